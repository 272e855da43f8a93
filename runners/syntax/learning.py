"""Learn a template's syntax by having it render calls whose names and values are known."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

from ...schema.messages import CallPart, Message
from ...traces.errors import log
from ...traces.wire.chat_completions import write_message, write_tool
from ..messages import Call, Tool
from .calls import (
    HARMONY,
    SLOT,
    TAGS,
    Elements,
    Json,
    Keywords,
    Notation,
    Quoted,
    Syntax,
    after,
    is_tag,
    json_type,
    pattern,
    tokens,
)
from .chat_template import ChatTemplate, TemplateFailed
from .parsing import Malformed

_USER, _ANSWER, _NAME = "PROBEUSER", "PROBEANSWER", "probetool"
_IDS = ("probeid01", "probeid02")  # Some templates want nine characters.
_TEXTS = {"probea": "PROBEX", "probeb": "PROBEY"}
_OF_EACH_TYPE = {"a": ' It\'s "7",\n<é> ', "b": 7.5, "c": True, "d": ["x", 7], "e": {"k": "v"}, "f": "7"}
_TOOL = Tool(
    _NAME,
    "A probe.",
    {
        "type": "object",
        "properties": {
            key: {"type": json_type(value), "description": "A value."}
            for key, value in (_TEXTS | _OF_EACH_TYPE).items()
        },
        "required": [],
    },
)
_TOOLS = [write_tool(_TOOL)]
_VARYING = re.compile(rf"{_NAME}|{'|'.join(_IDS)}|(?<!\w)\d(?!\w)")


class Learned(NamedTuple):
    syntax: Syntax = TAGS
    lists_tools: bool = False
    renders_calls: bool = False
    """Where the template does not render calls, they go into the history as text."""
    arguments_as_text: bool = False


class _UnknownSyntax(Exception):
    pass


@cache
def learn(template: ChatTemplate) -> Learned:
    """A syntax is only trusted if it reads back, whole, other calls that the template rendered."""
    for as_text in (False, True):
        probe = _Probe(template, as_text)
        try:
            if _NAME not in (prompt := probe.rendered([], True)):
                break
            if probe.reply([Call(_NAME, _TEXTS)]) is None:
                if TAGS.trigger in prompt:  # SmolLM3's asks for our tags, and leaves writing them to us.
                    return Learned(lists_tools=True)
                break
            return Learned(probe.verified(probe.syntax()), True, True, as_text)
        except (TemplateFailed, Malformed, _UnknownSyntax):
            continue
    if re.search(r"\btools\b|tool_calls", template.source):
        log.warning(
            "whyloop cannot learn this chat template's syntax of calls. So it lists the tools in the system "
            f"prompt and asks for {TAGS.trigger} tags, which the model may follow less well than its own."
        )
    return Learned()


class _Probe(NamedTuple):
    template: ChatTemplate
    as_text: bool

    def rendered(self, replies: Sequence[Message], add_generation_prompt: bool) -> str:
        conversation = [Message.of("user", _USER), *replies]
        messages = [write_message(each, arguments_as_text=self.as_text) for each in conversation]
        return self.template.render(messages, add_generation_prompt, tools=_TOOLS)

    def turn(self, text: str, calls: Sequence[Call] = ()) -> str:
        """Return what the model would write for this turn, after its prompt and its thinking."""
        parts = [CallPart(call.name, call.arguments, id_) for call, id_ in zip(calls, _IDS, strict=False)]
        tags = self.template.think_tags
        prompt = self.rendered([], True).partition(_USER)[2]
        header = prompt.partition(tags.open)[0].partition(tags.close)[0]
        turn = self.rendered([Message.of("assistant", text, parts)], False).partition(_USER)[2]
        if (start := after(header, turn, 0)) is None:
            raise _UnknownSyntax
        for tag in (tags.open, tags.close, tags.after_close):
            start = after(tag, turn, start) or start
        return turn[start:].lstrip()

    def reply(self, calls: Sequence[Call], text: str = "") -> str | None:
        """Render the calls, or return None where the template leaves out a call, or refuses several."""
        try:
            turn = self.turn(text, calls)
        except TemplateFailed:
            if len(calls) == 1 and not text:
                raise
            return None
        return turn if turn.count(_NAME) >= len(calls) else None

    def syntax(self) -> Syntax:
        call = Call(_NAME, _TEXTS)
        one = self.reply([call]) or ""
        if "to=functions." in one:
            return HARMONY
        opening, middle, notation, rest = self._parts(one)
        before_answer, _, end_of_answer = self.turn(_ANSWER).rstrip().partition(_ANSWER)
        if with_text := self.reply([call], _ANSWER):
            _, shows_text, after_text = self._parts(with_text)[0].partition(_ANSWER)
            if shows_text:
                opening = _shared_end(opening, after_text)
        end_of_turn = _shared_end(rest.rstrip(), end_of_answer)
        if tokens(opening.strip())[:1] == tokens(end_of_turn.strip())[:1]:
            raise _UnknownSyntax  # A call is a turn of its own there, and generation stops before it.
        closing = "}" if rest.startswith("}") else ""
        between = None
        if (two := self.reply([call, call])) and two.count(_TEXTS["probeb"]) == 2:
            joint = self._parts(two)[3].partition("probea")[0].rpartition(_NAME)[0]
            closing = _shared_start(_slotted(joint), _slotted(rest)).rstrip()
            between = _slotted(joint).removeprefix(closing)
        ending = _slotted(rest).removeprefix(closing).rstrip()
        name_key = re.search(r'"(\w+)": ?"$', opening)
        arguments_key = re.search(r'^",\s*"(\w+)": ?$', middle)
        return Syntax(
            _slotted(opening).lstrip(),
            _slotted(middle),
            closing,
            between,
            ending.removesuffix(_shared_end(ending, end_of_turn)),
            notation,
            (name_key[1], arguments_key[1]) if name_key and arguments_key else None,
            (before_answer, end_of_answer.removesuffix(end_of_turn).strip()),
        )

    def verified(self, syntax: Syntax) -> Syntax:
        calls = [Call(_NAME, _OF_EACH_TYPE), Call(_NAME, {})]
        for some in (calls[:1], calls[1:], calls if syntax.between is not None else calls[:1]):
            found = syntax.read(self.reply(some) or "", [_TOOL]).calls
            if [replace(call, call_id=None) for call in found] != some:
                raise _UnknownSyntax
        return syntax

    def _parts(self, reply: str) -> tuple[str, str, Notation, str]:
        """Return the text before the first name, that before the arguments, their notation, and the rest."""
        words = [word for pair in _TEXTS.items() for word in pair]
        places = [reply.find(word) for word in words]
        if places != sorted(places) or places[0] < 0:
            raise _UnknownSyntax
        after_key, after_value, _, rest = (
            reply[start + len(word) : end]
            for word, (start, end) in zip(words, pairwise([*places, len(reply)]), strict=True)
        )
        opening, _, head = reply[: places[0]].rpartition(_NAME)
        if after_key.startswith(":") and is_tag(quote := after_key[1:]):
            return opening, head.rpartition("{")[0], Quoted(quote), rest.partition("}")[2]
        if pattern('": "').fullmatch(after_key):
            return opening, head.rpartition("{")[0], Json(), rest.partition("}")[2]
        if after_key in ("='", '="') and head == "(":
            return opening, head, Keywords(), rest[1:]
        before_key = _shared_end(head, after_value)
        end = _shared_start(after_value.removesuffix(before_key), rest)
        if not (before_key.strip() and end.strip()):
            raise _UnknownSyntax
        marks = (("string", after_key), *self._after_other_keys(after_key))
        notation = Elements(before_key, marks, end, after_value.removesuffix(before_key).removeprefix(end))
        return opening, head.removesuffix(before_key), notation, rest.removeprefix(end)

    def _after_other_keys(self, after_text: str) -> list[tuple[str, str]]:
        """Find the mark after the key for each other type. Each ends as the mark before a text does."""
        values: list[Any] = [7, True, [], {}, None]
        last = tokens(after_text.rstrip())[-1] + after_text[len(after_text.rstrip()) :]
        found = []
        for value in values:
            mark = (self.reply([Call(_NAME, {"probea": value})]) or "").partition("probea")[2]
            mark = after_text if mark.startswith(after_text) else "".join(mark.partition(last)[:2])
            found.append((json_type(value), mark or after_text))
        return found


def _shared_start(first: str, second: str) -> str:
    return "".join(_shared(tokens(first), tokens(second)))


def _shared_end(first: str, second: str) -> str:
    return "".join(_shared(tokens(first)[::-1], tokens(second)[::-1])[::-1])


def _shared(first: list[str], second: list[str]) -> list[str]:
    return [one for one, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))]


def _slotted(mark: str) -> str:
    return _VARYING.sub(SLOT, mark)
