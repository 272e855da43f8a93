"""A syntax writes calls, and finds them in a reply. A tag inside a value, or in prose, is text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from .....messages import Call, Tool
from ..parsing import Found, Malformed, as_call, json_at, skip
from .arguments import Json, Notation
from .marks import SLOT, after, is_tag, pattern, tokens

_NAME = re.compile(r"[\w.-]++")
_BARE_START = re.compile(r'\s*+(?:<\|python_tag\|>)?\s*+(?=\{\s*+"(?:name|type)")')


@dataclass(frozen=True)
class Syntax:
    """A call is `opening` NAME `middle` ARGUMENTS `closing`. More open with `between`, until `ending`."""

    opening: str
    middle: str
    closing: str
    between: str | None
    """None where a reply holds one call at most."""
    ending: str = ""
    arguments: Notation = Json()  # noqa: RUF009
    keys: tuple[str, str] | None = None
    """Those of the name and the arguments, where a call is one JSON object. It is then read in any order."""
    answer: tuple[str, str] = ("", "")
    """The marks around a reply that is no call."""
    variants: tuple[str, str] | None = None
    """Patterns for `opening` and `middle`, where the model has more ways to write them than its template."""

    def write(self, calls: Sequence[Call]) -> str:
        starts = [self.opening, *[self.between or self.opening] * (len(calls) - 1)]
        return (
            "".join(
                f"{start}{call.name}{self.middle}".replace(SLOT, str(number))
                + self.arguments.write(call.arguments)
                + self.closing.replace(SLOT, str(number))
                for number, (start, call) in enumerate(zip(starts, calls, strict=False))
            )
            + self.ending
        )

    def read(self, text: str, tools: Sequence[Tool]) -> Found:
        """The first run of calls. What follows may be the model playing the tools' part, and is dropped."""
        opening, closing, between = self._read_marks
        if not (first := self._first_call(text)):
            return Found(self._plain(text), [])
        calls, at, start = [], first.end(), first.end()
        while start is not None:
            call, at = self._call_at(text, start, tools)
            if (at := after(closing, text, at)) is None:
                raise Malformed(f"The call does not end with {closing.strip()}.")
            calls.append(call)
            start = self._next_call(text, at)
        rest = text[skip(text, at) :]
        may_go_on = (between or opening).lstrip().startswith(rest) or self.ending.strip()[:-1].startswith(
            rest
        )
        return Found(self._unwrapped(text[: first.start()]), calls, not may_go_on, range(first.start(), at))

    @property
    def trigger(self) -> str:
        """The start of `opening`, which shows that a call was meant. Empty where a call is bare JSON."""
        opening = self._read_marks[0].strip()
        first = "".join(tokens(opening)[:1])
        return first if is_tag(first) else re.split(rf"[\n{SLOT}]", opening)[0]

    @cached_property
    def _read_marks(self) -> tuple[str, str, str | None]:
        """`opening`, `closing` and `between`, without what they hold of a JSON object."""
        if not self.keys:
            return self.opening, self.closing, self.between
        between = None if self.between is None else self.between.rpartition("{")[0]
        return self.opening.rpartition("{")[0], self.closing.partition("}")[2], between

    def _first_call(self, text: str) -> re.Match[str] | None:
        if not self.trigger:
            return self._bare_call(text)
        opening = self.variants[0] if self.variants else pattern(self._read_marks[0]).pattern
        return re.search(opening + (r"(?=\s*+\{)" if self.keys else r"(?=\s*+\w)"), text)

    def _bare_call(self, text: str) -> re.Match[str] | None:
        """Any other JSON may well be the answer."""
        start = _BARE_START.match(text)
        return (
            start
            if start and self.keys and re.search(rf'"(?:{self.keys[1]}|arguments)"\s*+:', text)
            else None
        )

    def _next_call(self, text: str, at: int) -> int | None:
        between = self._read_marks[2]
        start = None if between is None else after(between, text, at)
        # With no tag between two calls, only the next one's own start tells it from the end.
        is_marked = any(map(is_tag, tokens(between or ""))) or not self.keys
        return start if start is not None and (is_marked or text.startswith("{", skip(text, start))) else None

    def _call_at(self, text: str, at: int, tools: Sequence[Tool]) -> tuple[Call, int]:
        if self.keys:
            value, at = json_at(text, at)
            if isinstance(value, dict):
                value = value | {
                    ours: value[key]
                    for ours, key in zip(("name", "arguments"), self.keys, strict=True)
                    if key in value
                }
            return as_call(value), at
        name = _NAME.match(text, skip(text, at))
        middle = re.compile(self.variants[1]) if self.variants else self.middle
        if not name or (start := after(middle, text, name.end())) is None:
            raise Malformed(self._advice)
        schemas = next((tool.properties for tool in tools if tool.name == name[0]), {})
        arguments, at = self.arguments.read(text, start, schemas, self.closing)
        return as_call({"name": name[0], "arguments": arguments}), at

    def _plain(self, text: str) -> str:
        answer = self._unwrapped(text)
        if self.trigger and re.search(rf"^[ \t]*+{re.escape(self.trigger)}", answer, re.M):
            raise Malformed(self._advice)
        return answer

    def _unwrapped(self, text: str) -> str:
        before, behind = (mark.strip() for mark in self.answer)
        text = text.split(before, 1)[-1] if before else text
        return text.partition(behind)[0] if behind else text

    @property
    def _advice(self) -> str:
        return f"A call is written as {' '.join(self.write([Call('NAME', {})]).split())} with its arguments."


TAGS = Syntax(
    '<tool_call>\n{"name": "',
    '", "arguments": ',
    "}\n</tool_call>",
    '\n<tool_call>\n{"name": "',
    keys=("name", "arguments"),
)
"""JSON in tags, as Hermes and Qwen write it. It is also what our own prompt asks for."""

# Its template puts the recipient before the channel, and the model after it.
HARMONY = Syntax(
    "<|channel|>commentary to=functions.",
    " <|constrain|>json<|message|>",
    "",
    None,
    answer=("<|channel|>final<|message|>", ""),
    variants=(
        r"(?:<\|channel\|>\w++ )?to=functions\.",
        r"(?:<\|channel\|>|<\|constrain\|>|[\w ]){0,40}<\|message\|>",
    ),
)
