"""A model behind chat completions, text completions or the Responses API."""

from dataclasses import replace
from functools import cached_property

import openai

from ....traces.errors import UserError, log
from ....traces.wire import openai_responses
from ....traces.wire.chat_completions import Completion, sendable, write_message, write_tool
from ....traces.wire.formats import CHAT, RESPONSES
from ....traces.wire.response import Json, Response
from ...messages import Request
from ...syntax.chat_template import CHATML, ChatTemplate
from ..abilities import Abilities
from .backend import Served
from .checks import TEMPLATE_SWITCH

_CONSTRAINTS = ("json_schema", "gbnf")

# Each switch, with its values for off and for on.
_SWITCHES = {
    TEMPLATE_SWITCH: (False, True),
    "reasoning_effort": ("none", "medium"),
    "thinking.type": ("disabled", "enabled"),
    "reasoning.enabled": (False, True),
}


class ServedByOpenAI(Served):
    sdk = openai
    client = openai.AsyncOpenAI
    usual_key_variable = "OPENAI_API_KEY"


class _Completions(ServedByOpenAI):
    takes_seed = True
    dispensable = (
        "temperature",
        "seed",
        "top_k",
        "min_p",
        "top_p",
        "max_tokens",
        "max_completion_tokens",
        "stream_options",
    )

    def _response(self) -> Response:
        return Completion()

    def _write(self, request: Request) -> Json:
        body = {
            "stop": request.stop or None,
            "temperature": request.temperature,
            "seed": request.seed,
            "max_tokens": request.max_tokens,
            # Sampling is by temperature alone. Left unsaid, llama-server would cut the tail three ways.
            **({"top_p": 1, "top_k": -1, "min_p": 0} if request.temperature else {}),
            "stream_options": {"include_usage": True},
        }
        if request.constraint and request.constraint[0] == "gbnf":  # In llama-server's words, and in vLLM's.
            body |= {
                "grammar": request.constraint[1],
                "structured_outputs": {"grammar": request.constraint[1]},
            }
        return body

    def _switches(self, request: Request) -> dict[str, Json]:
        server, names = self._server, list(_SWITCHES)
        if server.provider:
            names = [server.provider.switch]
        elif server.llama_server or server.is_ollama:
            names = [TEMPLATE_SWITCH if server.llama_server else "reasoning_effort"]
        return {name: {name: _SWITCHES[name][bool(request.thinking)]} for name in names}


class ServedChat(_Completions):
    path = "/chat/completions"
    wire = CHAT

    def abilities(self) -> Abilities:
        return replace(super().abilities(), constraints=_CONSTRAINTS)

    def _write(self, request: Request) -> Json:
        body = {
            "messages": sendable([write_message(message) for message in request.messages]),
            "tools": [write_tool(tool) for tool in request.tools] or None,
            **super()._write(request),
        }
        if request.constraint and request.constraint[0] == "json_schema":
            wanted = {"name": "reply", "strict": True, "schema": request.constraint[1]}
            body["response_format"] = {"type": "json_schema", "json_schema": wanted}
        return body | {"max_completion_tokens": request.max_tokens}


class ServedText(_Completions):
    path = "/completions"
    renders_template = False

    def abilities(self) -> Abilities:
        return Abilities(template=lambda: self._template, constraints=_CONSTRAINTS, request_fields=True)

    async def open(self, concurrency: int) -> None:
        await super().open(concurrency)
        self._refuse_ollama()

    def _refuse_ollama(self) -> None:
        if self._server.is_ollama:
            raise UserError(
                f"{self.url} is Ollama, which applies the model's template again to a text prompt. "
                f"Name the model openai:{self.model}@{self.url}."
            )

    def _write(self, request: Request) -> Json:
        body = {"prompt": request.prompt, **super()._write(request)}
        if request.constraint and request.constraint[0] == "json_schema":
            body |= {
                "json_schema": request.constraint[1],
                "structured_outputs": {"json": request.constraint[1]},
            }
        return body

    @cached_property
    def _template(self) -> ChatTemplate:
        if self._given_template:
            return ChatTemplate(self._given_template)
        if told := self._server.llama_server:  # It adds the start token itself.
            return ChatTemplate(told["chat_template"], "", told.get("eos_token", ""))
        self._refuse_ollama()
        log.warning(
            f"{self.url} tells no chat template, so ChatML is used. Give one with --set chat_template=FILE."
        )
        return CHATML


class ServedResponses(ServedByOpenAI):
    path = "/responses"
    wire = RESPONSES
    dispensable = ("temperature", "include", "store")

    def _response(self) -> Response:
        return openai_responses.ResponsesResponse()

    def _write(self, request: Request) -> Json:
        wanted = {"type": "json_schema", "name": "reply", "strict": True}
        return {
            "tools": [openai_responses.write_tool(tool) for tool in request.tools] or None,
            "input": [item for each in request.messages for item in openai_responses.write_items(each)],
            "max_output_tokens": request.max_tokens,
            "temperature": request.temperature,
            "text": request.constraint and {"format": wanted | {"schema": request.constraint[1]}},
            # The history is ours to cut and to replay, so the server keeps none, and gives us its reasoning.
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }

    def _switches(self, request: Request) -> dict[str, Json]:
        if self._server.llama_server:
            return {TEMPLATE_SWITCH: {TEMPLATE_SWITCH: request.thinking}}
        return {"reasoning.effort": {"reasoning.effort": "medium" if request.thinking else "none"}}
