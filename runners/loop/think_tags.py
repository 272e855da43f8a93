"""The tags around a reasoning model's thinking, which differ from family to family."""

import re
from typing import NamedTuple


class Thinking(NamedTuple):
    thought: str | None
    rest: str
    unclosed: bool = False


class ThinkTags(NamedTuple):
    open: str
    close: str
    before_close: str = ""
    after_close: str = ""

    def split(self, text: str, opened: bool = False) -> Thinking:
        """Only a block at the very start is one. `opened` says that the prompt began it."""
        body = text.lstrip()
        if not (opened or body.startswith(self.open)):
            return Thinking(None, text)
        thought, closed, rest = body.removeprefix(self.open).partition(self.close)
        return Thinking(thought.strip() or None, rest.removeprefix(self.after_close.strip()), not closed)

    def closed(self, text: str) -> str:
        """Text that ends inside a block, with the block closed as templates close it."""
        return f"{text.rstrip()}{self.before_close}{self.close}{self.after_close}"


THINK = ThinkTags("<think>", "</think>", "\n", "\n\n")

_OTHERS = (
    ThinkTags("<|channel|>analysis<|message|>", "<|end|>", after_close="<|start|>assistant"),  # gpt-oss
    ThinkTags("<|channel>thought", "<channel|>", "\n"),  # Gemma 4
    ThinkTags("[THINK]", "[/THINK]"),  # Mistral
    ThinkTags("<|START_THINKING|>", "<|END_THINKING|>"),  # Cohere
    ThinkTags("<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
    ThinkTags("<|think|>", "<|end|>", after_close="<|begin|>assistant"),  # Solar
    ThinkTags("<|open|>think<|sep|>", "<|close|>think<|sep|>"),  # Kimi K3
    ThinkTags("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]", "\n", "\n"),  # Apriel
)
_PREFIXED = re.compile(r"<(\w+[:|]think|think:\w+)>")


def tags_in(template: str) -> ThinkTags:
    """Those that a template's source, or a prompt that it wrote, names."""
    if named := _PREFIXED.search(template):
        return ThinkTags(named[0], f"</{named[1]}>")
    return next((tags for tags in _OTHERS if tags.open in template), THINK)
