"""What MkDocs needs to build pages that were written to be read in a clone."""

# `make lint` does not install MkDocs.
# pyright: reportMissingImports=false

import re
from pathlib import Path
from typing import Any

from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parent.parent.resolve()
DOCS = ROOT / "docs"
OUTSIDE_PAGES = {ROOT / "README.md": "overview.md", ROOT / "CONTRIBUTING.md": "contributing.md"}

# Code comes first, so that what looks like a link inside it is passed over.
_LINK = re.compile(r"(?ms)^```.*?^```|`[^`\n]*`|\[([^\]]*)\]\((?!\w+:)([^)#\s]+)(#[^)\s]*)?\)")


def _name_in_site(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return OUTSIDE_PAGES.get(path) or f"source/{path.relative_to(ROOT).as_posix()}.md"


def _targets(page: Path) -> list[Path]:
    links = _LINK.finditer(page.read_text(encoding="utf-8"))
    return [(page.parent / link[2]).resolve() for link in links if link[2]]


def on_config(config: Any) -> None:
    """Each heading of the index is a section, and the first link of each row below it is a page."""
    config.nav = [{"Contents": "index.md"}]
    for section in (DOCS / "index.md").read_text(encoding="utf-8").split("\n## ")[1:]:
        rows = re.findall(r"(?m)^\| \[(.+?)\]\((.+?)\)", section)
        pages = [{title: _name_in_site((DOCS / link).resolve())} for title, link in rows]
        config.nav.append({section.partition("\n")[0]: pages})


def on_files(files: Any, config: Any) -> None:
    """Add the pages from outside docs/, and a page for each source file that the manual links to."""
    for path, name in OUTSIDE_PAGES.items():
        files.append(File.generated(config, name, abs_src_path=str(path)))
    linked = {target for page in [*OUTSIDE_PAGES, *DOCS.glob("*.md")] for target in _targets(page)}
    for path in sorted(linked - OUTSIDE_PAGES.keys()):
        if path.is_file() and not path.is_relative_to(DOCS):
            text = (
                f"---\nsearch: {{exclude: true}}\n---\n# `{path.relative_to(ROOT).as_posix()}`\n\n"
                f"`````{path.suffix[1:]}\n{path.read_text(encoding='utf-8')}`````\n"
            )
            kind = InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, _name_in_site(path), content=text, inclusion=kind))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if not page.file.abs_src_path:
        return markdown
    source = Path(page.file.abs_src_path)

    def moved(link: re.Match[str]) -> str:
        if not link[2]:
            # GitHub needs a bar in a table's code to be escaped, and here the backslash would show.
            return link[0] if link[0].startswith("```") else link[0].replace("\\|", "|")
        target = (source.parent / link[2]).resolve()
        if not target.exists():
            raise PluginError(f"{source.name} links to {link[2]}, which does not exist.")
        return link[1] if target.is_dir() else f"[{link[1]}]({_name_in_site(target)}{link[3] or ''})"

    return _LINK.sub(moved, markdown)
