"""A model's own chat template, rendered as transformers renders it."""

import json
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ...traces.errors import UserError
from .. import prompts


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    # Jinja's own filter sorts keys and escapes HTML.
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@dataclass(frozen=True)
class ChatTemplate:
    source: str
    bos_token: str = ""
    eos_token: str = ""

    @property
    def has_tool_calls(self) -> bool:
        """It lists tools, and writes calls in the one format that we read."""
        return "tools" in self.source and "<tool_call>" in self.source

    @property
    def has_thinking(self) -> bool:
        return "enable_thinking" in self.source or self.opens_thinking

    @cached_property
    def opens_thinking(self) -> bool:
        """The prompt itself begins the think block."""
        return self.render([{"role": "user", "content": "?"}]).rstrip().endswith("<think>")

    def render(
        self, messages: list[dict[str, Any]], add_generation_prompt: bool = True, **variables: Any
    ) -> str:
        try:
            return self._compiled.render(
                messages=messages, add_generation_prompt=add_generation_prompt, **variables
            )
        except jinja2.TemplateError as error:
            cure = "Give another with --set chat_template=FILE."
            raise UserError(f"The model's chat template failed: {error}. {cure}") from error

    @cached_property
    def _compiled(self) -> jinja2.Template:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        known = {
            "bos_token": self.bos_token,
            "eos_token": self.eos_token,
            "raise_exception": _refuse,
            "strftime_now": lambda form: datetime.now().strftime(form),
        }
        return environment.from_string(self.source, globals=known)


CHATML = ChatTemplate(prompts.text("chatml.jinja"))
