"""A model's own chat template, rendered as transformers renders it, and the tags around its thinking."""

import json
import re
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import SandboxedEnvironment

from ...traces.errors import UserError
from .. import prompts

# A template that printed today's date would make an arm's prompts differ from one day to the next.
TODAY = datetime(2026, 1, 1)

_QUESTION = {"role": "user", "content": "?"}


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
        """Only a block at the very start counts as thinking. `opened` says that the prompt began it."""
        body = text.lstrip()
        if not (opened or body.startswith(self.open)):
            return Thinking(None, text)
        thought, closed, rest = body.removeprefix(self.open).partition(self.close)
        return Thinking(thought.strip() or None, rest.removeprefix(self.after_close.strip()), not closed)

    def closed(self, text: str) -> str:
        """Close the block that the text ends inside, as templates close it."""
        return f"{text.rstrip()}{self.before_close}{self.close}{self.after_close}"


THINK = ThinkTags("<think>", "</think>", "\n", "\n\n")

_OTHER_TAGS = (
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


def _think_tags_in(template: str) -> ThinkTags:
    """Find the tags that a template's source, or a prompt that it wrote, names."""
    if named := _PREFIXED.search(template):
        return ThinkTags(named[0], f"</{named[1]}>")
    return next((tags for tags in _OTHER_TAGS if tags.open in template), THINK)


class TemplateFailed(UserError):
    pass


class _Generation(Extension):
    """`{% generation %}` marks the text to train on, and changes none."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    # Jinja's own filter sorts keys and escapes HTML.
    return json.dumps(value, ensure_ascii=ensure_ascii, default=list, **options)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _for_the_strict(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Some templates insist on every reply's reasoning, and Mistral's refuse a user's turn after a tool's."""
    joined: list[dict[str, Any]] = []
    for message in messages:
        if message["role"] == "user" and joined and joined[-1]["role"] == "tool":
            joined[-1]["content"] += f"\n\n{message['content']}"
        else:
            joined.append({"reasoning_content": "", **message})
    return joined


@dataclass(frozen=True)
class ChatTemplate:
    source: str
    bos_token: str = ""
    eos_token: str = ""

    @cached_property
    def think_tags(self) -> ThinkTags:
        return _think_tags_in(self.source + self.render([_QUESTION], thinking=True))

    @cached_property
    def has_thinking(self) -> bool:
        """A template that only names `<think>`, to cut it from old turns, may be for a plain model."""
        return self._has_switch or self.think_tags != THINK or self.opens_thinking()

    def opens_thinking(self, thinking: bool | None = None) -> bool:
        """Say whether the prompt itself begins the think block."""
        return self._openings[thinking].rstrip().endswith(self.think_tags.open)

    def prompt(
        self, messages: list[dict[str, Any]], tools: list[dict[str, Any]] | None, thinking: bool | None
    ) -> str:
        """Where the template has no switch that stops thinking, the prompt ends with an empty block."""
        prompt, tags = self.render(messages, tools=tools, thinking=thinking), self.think_tags
        # An empty block throws a model that never thinks off its tools.
        if thinking is not False or not self.has_thinking:
            return prompt
        if self.opens_thinking(False):
            return tags.closed(prompt)
        return prompt if self._has_switch else prompt + tags.closed(tags.open)

    def render(
        self,
        messages: list[dict[str, Any]],
        add_generation_prompt: bool = True,
        *,
        thinking: bool | None = None,
        **variables: Any,
    ) -> str:
        if thinking is not None:
            variables |= {"enable_thinking": thinking, "thinking": thinking}
        if variables.get("tools") and "xml_tools" in self.source:
            variables["xml_tools"] = variables["tools"]  # SmolLM3's name for them.
        if messages[0]["role"] == "system" and not self.shows_system:
            system, first, *rest = messages
            messages = [first | {"content": f"{system['content']}\n\n{first['content']}"}, *rest]
        variables["add_generation_prompt"] = add_generation_prompt
        try:
            return self._run(messages=messages, **variables)
        except TemplateFailed:
            return self._run(
                messages=_for_the_strict(messages), **variables | {"tools": variables.get("tools") or []}
            )

    @cached_property
    def shows_system(self) -> bool:
        """Where a template drops the system message at some turn, it heads the first user message."""
        messages = [
            {"role": "system", "content": "SYSTEM?"},
            _QUESTION,
            {"role": "assistant", "content": "!"},
        ]
        try:
            return "SYSTEM?" in self._run(messages=_for_the_strict(messages), tools=[])
        except TemplateFailed:
            return False

    @cached_property
    def _openings(self) -> dict[bool | None, str]:
        return {thinking: self.render([_QUESTION], thinking=thinking) for thinking in (None, True, False)}

    @property
    def _has_switch(self) -> bool:
        return "enable_thinking" in self.source or self._openings[True] != self._openings[False]

    def _run(self, **variables: Any) -> str:
        try:
            return self._compiled.render(variables)
        except Exception as error:  # A template is a program, and can raise anything.
            cure = "Give another with --set chat_template=FILE."
            raise TemplateFailed(f"The model's chat template failed: {error}. {cure}") from error

    @cached_property
    def _compiled(self) -> jinja2.Template:
        # Not the immutable sandbox, since some templates append to lists of their own.
        environment = SandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _Generation]
        )
        environment.filters["tojson"] = _to_json
        known = {
            "bos_token": self.bos_token,
            "eos_token": self.eos_token,
            "raise_exception": _refuse,
            "strftime_now": TODAY.strftime,
        }
        return environment.from_string(self.source, globals=known)


CHATML = ChatTemplate(prompts.text("chatml.jinja"))
