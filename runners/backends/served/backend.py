"""Stream replies from a server. Its maker's SDK does the retrying, and honours `Retry-After`."""

import json
import os
import re
import time
from abc import abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import aclosing
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from types import ModuleType
from typing import Any, ClassVar

import httpx2

from ....schema.base import storable
from ....schema.messages import Message
from ....traces.capture.chat_log import redact, redacted
from ....traces.errors import UserError, log
from ....traces.wire.response import LIMITS, Json, Response, limit_in
from ...loop.abilities import Abilities
from ...loop.chat_template import ChatTemplate
from ...loop.dialects.thinking import split_thinking
from ...loop.request_fields import OMIT, with_fields
from ...messages import ConstraintKind, ContextOverflow, Reply, Request, rejected_call, reply_from
from ..base import Backend, OnText, Settings
from ..stopping import StopStrings
from .address import Address
from .adjustments import FOR_ONE_REQUEST, Adjustments, adjusted, asked_for, own_names
from .failures import Failure, RejectedCall, ServerError
from .prices import list_price
from .proof import prove
from .server import Server, provider_at

TEMPLATE_SWITCH = "chat_template_kwargs.enable_thinking"

# An empty think block takes a few tokens.
_EMPTY_THOUGHT_TOKENS = 4
# A model may answer without thinking now and then, but not this often from the start.
_THOUGHTLESS_REPLIES = 4

_WARNINGS = {
    "temperature": "refuses temperature, so none is sent, and it samples as it likes",
    "seed": "refuses seed, so none is sent",
    "reasoning_effort": "takes tools here only with reasoning_effort=none, so that is sent and it does not "
    "think. To let it think, name it openai-responses:MODEL",
}


class Served(Backend):
    sdk: ClassVar[ModuleType]
    path: ClassVar[str]
    key_variable: ClassVar[str]
    dispensable: ClassVar[tuple[str, ...]]
    """Fields that some servers need and others refuse by name."""
    takes_seed: ClassVar[bool] = False
    renders_template: ClassVar[bool] = True

    def __init__(self, address: Address, settings: Settings, template: str | None = None) -> None:
        self.name, self.model, self.url, api_version = address
        self.label, self._settings, self._given_template = self.model, settings, template
        if settings.chat_template and self.renders_template:
            log.warning(
                f"chat_template cannot act on {self.model}, whose server renders it. Use openai-text."
            )
        self.identity = {
            self.name: self.model,
            "url": f"{self.url}?api-version={api_version}" if api_version else self.url,
            "template": template,
            "native_tools": settings.native_tools,
        }
        self.environment = {self.sdk.__name__: version(self.sdk.__name__)}
        self._key_variable = self._variable_for_key()
        self._key = os.environ.get(self._key_variable, "").strip() or "none"
        self._client_options: dict[str, Any] = {
            "base_url": self.url,
            "api_key": self._key,
            "timeout": settings.timeout,
            "max_retries": settings.retries,
        }
        if api_version:
            azure = {"default_query": {"api-version": api_version}, "default_headers": {"api-key": self._key}}
            self._client_options |= azure
        self._server, self._reached = Server(self.url, self._key), False
        self._learned: dict[str, Adjustments] = {}
        self._warned: set[str] = set()
        self._has_thought: Counter[bool] = Counter()

    @abstractmethod
    def _connect(self, http: httpx2.AsyncClient) -> Any:
        """The SDK's client."""

    @abstractmethod
    def _write(self, request: Request) -> Json:
        """The body, in which None leaves a field out."""

    @abstractmethod
    def _switches(self, request: Request) -> dict[str, Json]:
        """The ways to set `request.thinking` that the server may have, by name, the likeliest first."""

    @abstractmethod
    def _response(self) -> Response: ...

    def abilities(self) -> Abilities:
        chosen = self._settings.native_tools
        # With the choice made, a study can be planned while its server is down.
        llama_server = self._server.llama_server if chosen is None else None
        return Abilities(
            text=False,
            # llama-server constrains native calls unasked, and drops tools that a template has no place for.
            native_tools=not llama_server if chosen is None else chosen,
            constraints=("json_schema",),
            thinks=not llama_server or self._template_thinks,
            request_fields=True,
        )

    def list_price(self) -> Callable[[Reply], float] | None:
        return list_price(self.model, self.url)

    async def prepare(self, constraints: Collection[ConstraintKind]) -> None:
        for kind in constraints:
            await prove(self, kind, self.url)

    async def open(self, concurrency: int) -> None:
        self._http = self.sdk.DefaultAsyncHttpxClient(event_hooks={"response": [_keep_rejections]})
        self._client = self._connect(self._http)

    async def close(self) -> None:
        await self._client.close()

    async def generate(self, request: Request, on_text: OnText | None = None) -> Reply:
        # What a server refuses beside one field it may take beside another, so arms learn apart.
        kind = json.dumps([request.thinking, request.fields, sorted(request.optional), bool(request.tools)])
        adjustments = dict(self._learned.get(kind, {} if self.takes_seed else {"seed": OMIT}))
        began = time.monotonic()
        while not isinstance(reply := await self._try(request, adjustments, on_text), Reply):
            adjustments.update([reply])
        # They are kept only now that they have worked.
        lasting = {name: value for name, value in adjustments.items() if name not in FOR_ONE_REQUEST}
        self._learned[kind] = {**self._learned.get(kind, {}), **lasting}
        for name in lasting.keys() & _WARNINGS.keys() - self._warned:
            if name != "seed" or self.takes_seed:
                self._warned.add(name)
                log.warning(f"{self.label} {_WARNINGS[name]}.")
        return replace(reply, adjustments=adjustments or None, seconds=time.monotonic() - began)

    def meaning(self, error: Exception) -> Exception:
        if not isinstance(error, self.sdk.APIError):
            return error
        return self._failure(error).meaning(self.url, self._key_variable)

    async def _try(
        self, request: Request, adjustments: Adjustments, on_text: OnText | None
    ) -> Reply | tuple[str, str]:
        """The reply, or one more adjustment to try with."""
        body = self._body(request, adjustments)
        try:
            reply = await self._receive(request, body, on_text)
        except _Failed as failed:
            for name, value in self._candidates(failed.failure, request, adjustments, body):
                is_final = adjustments.get(name) == OMIT  # Or two values could take turns for ever.
                if not is_final and self._body(request, {**adjustments, name: value}) != body:
                    return name, value
            match meaning := failed.failure.meaning(self.url, self._key_variable):
                case RejectedCall():
                    return rejected_call(failed.failure.said)
                case ServerError() if failed.failure.is_refusal:
                    raise self._refused_choice(failed.failure, request, adjustments) or meaning from None
            raise meaning from None
        if switch := self._other_switch_needed(request, adjustments, reply):
            return "thinking", switch
        names = own_names(request, adjustments)
        calls = [{**call, "name": names.get(call["name"], call["name"])} for call in reply.calls]
        return replace(reply, calls=calls)

    def _body(self, request: Request, adjustments: Adjustments) -> Json:
        request, fields = adjusted(request, adjustments), request.fields or {}
        body = {name: value for name, value in self._write(request).items() if value is not None}
        body |= {"model": self.model, "stream": True}
        if request.thinking is not None:
            body = with_fields(body, self._switches(request)[self._switch(request, adjustments)])
        elif "reasoning_effort" in adjustments:
            body["reasoning_effort"] = adjustments["reasoning_effort"]
        left_out = {name for name in self.dispensable if adjustments.get(name) == OMIT}
        if any(fields.get(name) is not None for name in LIMITS):  # Ours might be the one that counts.
            left_out.update(LIMITS)
        if "stream" in fields and not fields["stream"]:
            left_out.add("stream_options")
        return storable(with_fields(body, dict.fromkeys(left_out) | dict(fields)))

    def _candidates(
        self, failure: Failure, request: Request, adjustments: Adjustments, body: Json
    ) -> Iterator[tuple[str, str]]:
        yield from asked_for(failure, adjusted(request, adjustments))
        if not failure.is_refusal or failure.is_overflow:
            return
        free = {name: (name, OMIT) for name in self.dispensable}
        if "temperature" not in request.optional:
            del free["temperature"]
        if len(body.keys() & LIMITS) < 2:  # One of them has to stay.
            free = {name: each for name, each in free.items() if name not in LIMITS}
        if switch := self._next_switch(request, adjustments):
            free |= dict.fromkeys(self._switch_fields(request, adjustments), ("thinking", switch))
        yield from (free[name] for name in _named(free, failure))

    def _refused_choice(
        self, failure: Failure, request: Request, adjustments: Adjustments
    ) -> UserError | None:
        """What the study has chosen is never left out."""
        cures = {name: f"Change request.{name}, or take it out." for name in request.fields or ()}
        if "temperature" not in request.optional:
            cures.setdefault("temperature", "Take temperature out of the study, and none is sent.")
        for name in self._switch_fields(request, adjustments):
            cures.setdefault(name, "Take thinking out of the study, or set a request field in its place.")
        if name := next(iter(_named(cures, failure)), None):
            return UserError(f"{self.url} refused {name}. It says: {failure.quoted} {cures[name]}")
        return None

    def _switch(self, request: Request, adjustments: Adjustments) -> str:
        return adjustments.get("thinking") or next(iter(self._switches(request)))

    def _switch_fields(self, request: Request, adjustments: Adjustments) -> list[str]:
        if request.thinking is None:
            return []
        return [*self._switches(request)[self._switch(request, adjustments)]]

    def _next_switch(self, request: Request, adjustments: Adjustments) -> str | None:
        if request.thinking is None:
            return None
        names = [*self._switches(request)]
        return next(iter(names[names.index(self._switch(request, adjustments)) + 1 :]), None)

    def _other_switch_needed(self, request: Request, adjustments: Adjustments, reply: Reply) -> str | None:
        """Servers ignore a switch that they do not know, and then only the reply tells."""
        if request.thinking is None:
            return None
        switch, text = (
            self._switch(request, adjustments),
            reply.reasoning or split_thinking(reply.text).thought,
        )
        thought = bool(text and text.strip()) or (reply.reasoning_tokens or 0) > _EMPTY_THOUGHT_TOKENS
        if request.thinking:
            self._has_thought[thought] += switch == TEMPLATE_SWITCH
            if not self._has_thought[True] and self._has_thought[False] >= _THOUGHTLESS_REPLIES:
                raise UserError(
                    f"{self.url} ignored thinking=on: no reply has shown any. Use a model that thinks, or "
                    "give the server's own switch, as in --set request.reasoning_effort=high."
                )
        elif thought and switch != "between_tools":  # With that one, notes between calls come as thinking.
            if other := self._next_switch(request, adjustments):
                return other
            raise UserError(
                f"{self.url} ignored thinking=off. Use openai-text:MODEL@URL, which applies it here."
            )
        return None

    async def _receive(self, request: Request, body: Json, on_text: OnText | None) -> Reply:
        response, shown, stopped = self._response(), StopStrings(request.stop, on_text), False
        try:
            async with aclosing(self._events(body)) as events:
                async for event in events:
                    delta = response.receive(event)
                    if on_text and delta.reasoning:
                        on_text(delta.reasoning)
                    stopped = stopped or shown.add(delta.text)
        except self.sdk.APIError as error:
            raise _Failed(self._failure(error)) from None
        ending = response.ending(limit_in(body))
        reason, text, message = (
            redact(response.finish_reason or "", [self._key]),
            shown.finish(),
            response.message,
        )
        if ending == "aborted":
            said = (
                f"the server ended the reply with {reason}"
                if reason
                else "the stream ended before the reply did"
            )
            raise _Failed(Failure(f"{said}."))
        if ending == "overflow":
            raise ContextOverflow
        if ending == "rejected":
            return replace(rejected_call(reason), **response.usage)
        parts = [replace(part, **redacted(vars(part), [self._key])) for part in message.parts]
        reply = reply_from(Message("assistant", parts), truncated=ending == "cut" and not stopped)
        return replace(reply, text=redact(text, [self._key]) if stopped else reply.text, **response.usage)

    async def _events(self, body: Json) -> AsyncIterator[Json]:
        stream = await self._client.post(
            self.path, body=body, cast_to=object, stream=True, stream_cls=self.sdk.AsyncStream[Any]
        )
        self._reached = True
        async with stream:
            if stream.response.headers.get("content-type", "").startswith("application/json"):
                whole = json.loads(await stream.response.aread())
                if whole.get("error"):
                    raise _Failed(Failure(redact(str(whole["error"]), [self._key])))
                yield whole
            else:
                async for event in stream:
                    yield event

    def _failure(self, error: Any) -> Failure:
        told = error.body.get("error", error.body) if isinstance(error.body, dict) else None
        details = told if isinstance(told, dict) else {}
        said = details["message"] if isinstance(details.get("message"), str) else error.message
        more = [f"{key}: {details[key]}" for key in ("code", "type", "param", "metadata") if details.get(key)]
        unreachable = (
            type(error) is self.sdk.APIConnectionError and "Connect" in type(error.__cause__).__name__
        )
        return Failure(
            redact(f"{said} ({', '.join(more)})" if more else said, [self._key]),
            getattr(error, "status_code", None),
            unreachable and not self._reached,
        )

    def _variable_for_key(self) -> str:
        """A provider's own variable comes first, so that one study can compare several."""
        if "api_key_env" in self._settings.model_fields_set:
            return self._settings.api_key_env
        own = (provider := provider_at(self.url)) and provider.key_variable
        return (
            own if own and (own in os.environ or self.key_variable not in os.environ) else self.key_variable
        )

    @cached_property
    def _template_thinks(self) -> bool:
        try:
            return ChatTemplate((self._server.llama_server or {})["chat_template"]).has_thinking
        except UserError:  # The server may render what we cannot.
            return True


class _Failed(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def _named(fields: Collection[str], failure: Failure) -> list[str]:
    """Those that a refusal names, in its order. It may name only the first part of `thinking.type`."""
    found = {
        name: re.search(rf"\b{re.escape(name.partition('.')[0])}\b", failure.said, re.I) for name in fields
    }
    return [name for _, name in sorted((match.start(), name) for name, match in found.items() if match)]


async def _keep_rejections(response: httpx2.Response) -> None:
    """Ollama answers 500 to a bad call. To try that again would give the model tries that no one counts."""
    if (
        response.status_code >= 500
        and Failure((await response.aread()).decode(errors="replace")).is_rejected_call
    ):
        response.headers["x-should-retry"] = "false"
