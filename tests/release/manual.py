"""The manual's pages, taken apart."""

import re
from dataclasses import dataclass

from markdown_it import MarkdownIt
from support import ROOT

RUN = ("sh", "python", "sql", "toml", "json", "csv")
# `output` is held to what the page's commands print, `text` is a formula or the like, `yaml` is for CI
# and `js` for a browser.
SHOWN = ("output", "text", "yaml", "js")


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str
    line_above: str

    @property
    def excuse(self):
        found = re.fullmatch(r"<!-- not run: (.+) -->", self.line_above.strip())
        return found and found[1]

    @property
    def file(self):
        """The file that a comment on its first line names."""
        found = re.match(r"(?:#|--) ([\w/-]+\.\w+)\n", self.text)
        return found and found[1]


class Page:
    def __init__(self, path, root=ROOT):
        text = path.read_text(encoding="utf-8")
        tokens, above = MarkdownIt().enable("table").parse(text), ["", *text.split("\n")]
        inline = [child for token in tokens for child in token.children or ()]
        self.path, self.root, self.name = path, root, path.stem.lower()
        self.is_released = root != ROOT
        self.id = f"released-{self.name}" if self.is_released else self.name
        self.blocks = [
            Block(f"{path.name}:{token.map[0] + 1}", token.info, token.content, above[token.map[0]])
            for token in tokens
            if token.type in ("fence", "code_block")
        ]
        self.to_run = [
            block for block in self.blocks if block.language not in ("text", "js") and not block.excuse
        ]
        self.spans = [each.content for each in inline if each.type == "code_inline"]
        self.links = [each.attrs[key] for each in inline for key in ("href", "src") if key in each.attrs]
        self.anchors = {
            re.sub(r"[^\w -]", "", tokens[number + 1].content.lower()).replace(" ", "-")
            for number, token in enumerate(tokens)
            if token.type == "heading_open"
        }


_PATHS = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES = {page.name: page for page in map(Page, _PATHS)}
SKILL = Page(ROOT / "cli" / "runners" / "SKILL.md")
