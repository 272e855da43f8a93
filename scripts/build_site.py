"""Build the manual as a static site with Zensical, and fail on a broken link.

The pages are written to be read in a clone, so they are first gathered in one folder with their links moved.

Usage: python scripts/build_site.py build/site
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent.resolve()
DOCS = ROOT / "docs"
OUTSIDE_PAGES = {ROOT / "README.md": "overview.md", ROOT / "CONTRIBUTING.md": "contributing.md"}

# Code comes first, so that what looks like a link inside it is passed over.
_CODE_OR_LINK = re.compile(r"(?ms)^```.*?^```|`[^`\n]*`|\[([^\]]*)\]\((?!\w+:)([^)#\s]+)(#[^)\s]*)?\)")


def _name_in_site(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return OUTSIDE_PAGES.get(path) or f"source/{path.relative_to(ROOT).as_posix()}.md"


def _add_source_file(path: Path, folder: Path) -> None:
    page = folder / _name_in_site(path)
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(
        f"---\nsearch: {{exclude: true}}\n---\n# `{path.relative_to(ROOT).as_posix()}`\n\n"
        f"`````{path.suffix[1:]}\n{path.read_text(encoding='utf-8')}`````\n",
        encoding="utf-8",
    )


def _add_page(page: Path, folder: Path) -> None:
    """A link to a source file leads to a page that shows it, and a link to a folder becomes text."""

    def moved(found: re.Match[str]) -> str:
        if not found[2]:
            # GitHub needs a bar in a table's code to be escaped, and here the backslash would show.
            return found[0] if found[0].startswith("```") else found[0].replace("\\|", "|")
        target = (page.parent / found[2]).resolve()
        if not target.exists():
            sys.exit(f"{page.name} links to {found[2]}, which does not exist.")
        if target.is_dir():
            return found[1]
        if not (target.is_relative_to(DOCS) or target in OUTSIDE_PAGES):
            _add_source_file(target, folder)
        return f"[{found[1]}]({_name_in_site(target)}{found[3] or ''})"

    text = _CODE_OR_LINK.sub(moved, page.read_text(encoding="utf-8"))
    (folder / _name_in_site(page)).write_text(text, encoding="utf-8")


def navigation() -> list[dict[str, object]]:
    """Each heading of the index is a section, and the link that starts each row below it is a page."""
    found: list[dict[str, object]] = [{"Contents": "index.md"}]
    for section in (DOCS / "index.md").read_text(encoding="utf-8").split("\n## ")[1:]:
        rows = re.findall(r"(?m)^\| \[(.+?)\]\((.+?)\)", section)
        pages = [{title: _name_in_site((DOCS / link).resolve())} for title, link in rows]
        found.append({section.partition("\n")[0]: pages})
    return found


def build(out: Path, scratch: Path) -> None:
    folder = shutil.copytree(DOCS, scratch / "docs")
    for page in [*OUTSIDE_PAGES, *DOCS.glob("*.md")]:
        _add_page(page, folder)
    settings = Path(__file__).with_name("site.yml").read_text(encoding="utf-8")
    (scratch / "mkdocs.yml").write_text(f"{settings}\nnav: {json.dumps(navigation())}\n", encoding="utf-8")
    built = subprocess.run([sys.executable, "-m", "zensical", "build", "--strict"], cwd=scratch)
    if built.returncode != 0:
        sys.exit(built.returncode)
    shutil.copytree(scratch / "site", out, dirs_exist_ok=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        build(Path(sys.argv[1]), Path(temporary))
