"""The last release's manual and examples, taken from git. What they show has to keep working."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from release.manual import Page
from support import ROOT

RELEASE = "551f765"


class Break(NamedTuple):
    """An example that changed on purpose. It is run with the step that upgrades it."""

    file: str
    """A page or a file of examples/, by its path in the release."""
    old: str
    new: str
    changelog: str
    """Words of the entry in CHANGELOG.md that tells users."""


BREAKS: list[Break] = [
    Break("docs/agents.md", " --share-agent", "", "`share_agent` are gone"),
    Break(
        "docs/tutorial.md",
        "--factor system --fail-on",
        "--factor system --margin 0.1 --fail-on",
        "give a wider `--margin`",
    ),
    Break(
        "docs/tutorial.md",
        '--tag commit="$commit"',
        '--samples 2 --tag commit="$commit"',
        "add `--samples 2`",
    ),
    Break(
        "docs/agents.md",
        "--vary verify",
        "--set needs_model=off --vary verify",
        "add `--set needs_model=off`",
    ),
    Break("examples/lean_prompt/study.toml", "draws = 2\n", "", "`--draws` is gone"),
    Break(
        "docs/tools.md", "localhost:8000/mcp\n", "localhost:8000/mcp --set mcp_fresh=true\n", "mcp_fresh=true"
    ),
]

_FOLDER = tempfile.TemporaryDirectory(prefix="whyloop-release-")


def _released_pages():
    """There are none in a checkout that lacks the history."""
    root = Path(_FOLDER.name)
    archive = subprocess.run(
        ["git", "archive", RELEASE, "README.md", "docs", "examples"], cwd=ROOT, capture_output=True
    )
    if archive.returncode != 0:
        return {}
    subprocess.run(["tar", "--extract", "--directory", root], input=archive.stdout, check=True)
    for each in BREAKS:
        text = (root / each.file).read_text(encoding="utf-8")
        assert each.old in text, f"{each.file} did not say {each.old!r} in the release"
        (root / each.file).write_text(text.replace(each.old, each.new), encoding="utf-8")
    pages = [Page(path, root) for path in [root / "README.md", *sorted(root.glob("docs/*.md"))]]
    return {page.name: page for page in pages}


RELEASED_PAGES = _released_pages()
