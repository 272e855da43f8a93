"""Stream replies from a server. The `openai` package does the retrying, and honours `Retry-After`."""

import os
import re
import time
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

import openai

from ....schema.base import storable
from ....schema.messages import Message
from ....traces.capture.chat_log import redact, redacted
from ....traces.errors import UserError, log
from ....traces.wire.chat_completions import Completion, read_message, sendable, write_message
from ...loop.abilities import Abilities
from ...loop.chat_template import CHATML, ChatTemplate
from ...loop.dialects.thinking import split_thinking
from ...messages import ConstraintKind, ContextOverflow, Reply, Request, reply_from
from ..base import Backend, OnText, Settings
from ..hosting import AgentHost, Gateway
from ..stopping import StopStrings
from .agent_client import agent_client
from .failures import ServerError, meaning

# Fields that some servers need and others refuse by name. One that is refused is left out from then on.
_DISPENSABLE = ("top_k", "min_p", "top_p", "max_tokens", "max_completion_tokens", "stream_options")

_ASKING_S = 10

_PROOF = "zq7-constraint-holds"
_PROOF_SCHEMA = {
    "type": "object",
    "properties": {"proof": {"type": "string", "enum": [_PROOF]}},
    "required": ["proof"],
    "additionalProperties": False,
}


class Served(Backend):
    def __init__(self, kind: str, model: str, url: str, settings: Settings, template: str | None) -> None:
        self.name, self.label, self.model, self.url = kind, model, model, url
        self.identity = {
            kind: model,
            "url": url,
            "template": template,
            "native_tools": settings.native_tools,
        }
        self.environment = {"openai": version("openai")}
        self._settings, self._given_template, self._chat = settings, template, kind == "openai"
        key = os.environ.get(settings.api_key_env, "").strip() or "none"
        self._client_options: dict[str, Any] = {
            "base_url": url,
            "api_key": key,
            "timeout": settings.timeout,
            "max_retries": settings.retries,
        }
        self._keys = [key]
        self._refused: set[str] = set()
        self._reached = False

    def abilities(self) -> Abilities:
        return Abilities(
            text=not self._chat,
            template=lambda: self._template,
            native_tools=self._chat and self._native_tools(),
            constraints=("json_schema", "gbnf"),
        )

    async def prepare(self, constraints: Collection[ConstraintKind]) -> None:
        """Servers ignore what they do not know, so force a string that no model would write by itself."""
        for kind in constraints:
            question = "Say hello."
            asked = (
                Request(messages=[write_message(Message.of("user", question))])
                if self._chat
                else Request(prompt=question)
            )
            forced = _PROOF_SCHEMA if kind == "json_schema" else f'root ::= "{_PROOF}"'
            await self.open(1)
            try:
                said = (await self.generate(replace(asked, constraint=(kind, forced)))).text
            except (ServerError, ContextOverflow) as error:
                raise UserError(
                    f"The request that tests constrain=on failed: {str(error) or 'its context is too small'} "
                    "Try again or, if the server takes no constraints, use --vary constrain=off."
                ) from None
            finally:
                await self.close()
            if _PROOF not in said:
                raise UserError(
                    f"{self.url} did not honour a {kind} constraint (it gave: {said[:200]!r}), so "
                    "constrain=on would show as having no effect. Use --vary constrain=off."
                )

    async def open(self, concurrency: int) -> None:
        self._http = openai.DefaultAsyncHttpxClient()
        self._client = openai.AsyncOpenAI(http_client=self._http, **self._client_options)

    async def close(self) -> None:
        await self._client.close()

    async def generate(self, request: Request, on_text: OnText | None = None) -> Reply:
        while True:
            body = self._body(request)
            try:
                return await self._stream(request, body, on_text)
            except openai.APIError as error:
                failure = self.meaning(error)
                named = (
                    name for name in _DISPENSABLE if name in body and re.search(rf"\b{name}\b", error.message)
                )
                refusal = isinstance(error, openai.BadRequestError | openai.UnprocessableEntityError)
                if not (refusal and isinstance(failure, ServerError) and (name := next(named, None))):
                    raise failure from None
                if name.startswith("max") and not {"max_tokens", "max_completion_tokens"} <= body.keys():
                    raise failure from None  # One of the two has to stay.
                self._refused.add(name)

    def meaning(self, error: Exception) -> Exception:
        if not isinstance(error, openai.APIError):
            return error
        error.message = redact(error.message, self._keys)
        return meaning(error, self.url, self._settings.api_key_env, self._reached)

    def _body(self, request: Request) -> dict[str, Any]:
        body: dict[str, Any] = {
            "model": self.model,
            "messages": request.messages and sendable(request.messages),
            "tools": request.tools,
            "prompt": request.prompt,
            "stop": request.stop or None,
            "temperature": request.temperature,
            "seed": request.seed,
            "max_tokens": request.max_tokens,
            "max_completion_tokens": request.max_tokens if self._chat else None,
            # Sampling is by temperature alone. Left unsaid, llama-server would cut the tail three ways.
            **({"top_p": 1, "top_k": -1, "min_p": 0} if request.temperature else {}),
            "chat_template_kwargs": None
            if request.thinking is None
            else {"enable_thinking": request.thinking},
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        match request.constraint:
            case ("json_schema", schema) if self._chat:
                wanted = {"name": "reply", "strict": True, "schema": schema}
                body["response_format"] = {"type": "json_schema", "json_schema": wanted}
            case ("json_schema", schema):  # In llama-server's words, and in vLLM's.
                body |= {"json_schema": schema, "structured_outputs": {"json": schema}}
            case ("gbnf", grammar):
                body |= {"grammar": grammar, "structured_outputs": {"grammar": grammar}}
        return storable(
            {name: value for name, value in body.items() if value is not None and name not in self._refused}
        )

    async def _stream(self, request: Request, body: dict[str, Any], on_text: OnText | None) -> Reply:
        completion, shown, began = Completion(), StopStrings(request.stop, on_text), time.monotonic()
        path = "/chat/completions" if self._chat else "/completions"
        stream = await self._client.post(
            path, body=body, cast_to=object, stream=True, stream_cls=openai.AsyncStream[Any]
        )
        self._reached, stopped = True, False
        async with stream:
            async for chunk in stream:
                delta = completion.receive(chunk)
                if on_text and delta.reasoning:
                    on_text(delta.reasoning)
                stopped = stopped or shown.add(delta.text)
        if completion.finish_reason is None:
            raise ServerError(f"{self.url}: the stream ended before the reply did.")
        message = read_message(redacted({**completion.fields, "content": shown.finish()}, self._keys))
        if request.thinking is False and (message.reasoning or split_thinking(message.text or "").thought):
            raise UserError(
                f"{self.url} ignored thinking=off. Use openai-text:MODEL@URL, which applies it here."
            )
        truncated, seconds = completion.truncated and not stopped, time.monotonic() - began
        return reply_from(message, truncated=truncated, seconds=seconds, **completion.usage)

    def _native_tools(self) -> bool:
        """llama-server constrains native calls unasked, and drops tools that a template has no place for."""
        chosen = self._settings.native_tools
        return not self._llama_server if chosen is None else chosen

    @cached_property
    def _template(self) -> ChatTemplate:
        if self._given_template:
            return ChatTemplate(self._given_template)
        if told := self._llama_server:  # It adds the start token itself.
            return ChatTemplate(told["chat_template"], "", told.get("eos_token", ""))
        log.warning(
            f"{self.url} tells no chat template, so ChatML is used. Give one with --set chat_template=FILE."
        )
        return CHATML

    @cached_property
    def _llama_server(self) -> dict[str, Any] | None:
        """What llama-server tells of itself. None for any other server."""
        with openai.OpenAI(**self._client_options).with_options(max_retries=0, timeout=_ASKING_S) as client:
            try:
                told: Any = client.get(f"{self.url.removesuffix('/v1')}/props", cast_to=object)
            except (openai.APIError, ValueError) as error:
                if "Loading model" in str(error):
                    raise UserError(
                        f"{self.url} is still loading its model. Run again when it is up."
                    ) from None
                return None
        return told if isinstance(told, dict) and told.get("chat_template") else None


class ServedChat(Served, AgentHost):
    def client_for_agent(self, gateway: Gateway, *, is_async: bool) -> tuple[str, Any]:
        return self.model, agent_client(self._http, gateway, self._client_options, is_async)
