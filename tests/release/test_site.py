"""The manual as a site, in a real browser."""

import functools
import http.server
import importlib.util
import shutil
import subprocess
import sys
import threading

import pytest
from release.manual import PAGES
from support import ROOT, needs

pytestmark = pytest.mark.integration


def build(root, site):
    needs(importlib.util.find_spec("zensical"), "Zensical: pip install '.[site]'")
    building = [sys.executable, root / "scripts" / "build_site.py", site]
    return subprocess.run(building, capture_output=True, text=True)


@pytest.fixture
def address(tmp_path):
    built = build(ROOT, tmp_path)
    assert built.returncode == 0, built.stdout + built.stderr
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_every_page_opens_and_can_be_searched_with_nothing_from_another_host(address, browser):
    context, elsewhere = browser.new_context(viewport={"width": 1400, "height": 900}), []

    def refuse(route):
        elsewhere.append(route.request.url)
        route.abort()

    context.route(lambda url: not url.startswith(address), refuse)
    tab = context.new_page()
    tab.goto(address)
    links = tab.locator(".md-nav--primary a.md-nav__link:not([href*='#'])")
    pages = set(links.evaluate_all("all => all.map(each => each.href)"))
    assert len(pages) == len(PAGES)
    assert all(tab.goto(each).ok for each in pages)
    tab.locator(".md-search__button").click()
    tab.get_by_placeholder("Search").fill("bubblewrap")
    tab.locator("a[href*='/benchmarks/?h=bubblewrap']").first.wait_for()
    assert elsewhere == []


@pytest.mark.parametrize("link", ["gone.md", "index.md#gone"])
def test_a_broken_link_fails_the_build(tmp_path, link):
    for name in ("scripts/site.yml", "scripts/build_site.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "docs").mkdir()
    for name in ("README.md", "CONTRIBUTING.md"):
        (tmp_path / name).write_text("# Page\n")
    rows = "| [One](../README.md) |\n| [Two](../CONTRIBUTING.md) |"
    (tmp_path / "docs" / "index.md").write_text(f"# Manual\n\nSee [this]({link}).\n\n## Pages\n\n{rows}\n")
    built = build(tmp_path, tmp_path / "site")
    assert built.returncode != 0 and "does not exist" in built.stdout + built.stderr
