"""Serve a model that continues a prompt to an outside agent, in any format, tool calls included."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ...schema.base import digest, to_json
from ...schema.messages import CallPart, HttpResponse, Message
from ...traces.errors import UserError
from ...traces.transcript import parse_arguments
from ...traces.wire.chat_completions import write_message, write_tool
from ...traces.wire.formats import CHAT
from ...traces.wire.response import MISSHAPEN, Json, limit_in
from ..messages import Call, ContextOverflow, HttpRequest, Reply, Request, Tool, changed
from ..syntax.chat_template import TemplateFailed
from ..syntax.grammar import lark_grammar
from ..syntax.learning import learn
from ..syntax.parsing import Found, Malformed
from .base import OnText
from .hosting import AgentHost, NoReply, refusal
from .served.failures import ServerError
from .translation import COUNT_TOKENS, Translator, overflow

_UNASKED_LIMIT = 2048


class ChatServing(AgentHost):
    """A model that continues a prompt. An outside agent's messages go through its chat template."""

    is_local = True
    fields = (
        "temperature",
        "seed",
        "stop",
        "max_tokens",
        "max_completion_tokens",
        "response_format",
        "tool_choice",
        "parallel_tool_calls",
        "reasoning_effort",
        "chat_template_kwargs",
    )

    @abstractmethod
    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        """Continue a request's prompt."""

    async def generate(self, request: Request, on_text: OnText | None = None) -> Reply:
        if request.http is None:
            return await self.complete(request, on_text)
        http = request.http
        await self.check_others(http)
        if http.wire is CHAT:
            self._translator.refuse_media(request.messages)
            return await self._answer_agent(request, http.body)
        translation = self._translator.translate(http)
        asked = changed(translation.request, seed=request.seed)
        body = {**(asked.options or {}), "tools": [write_tool(tool) for tool in asked.tools]}
        return translation.reply(await self._answer_agent(asked, body))

    async def check(self, http: HttpRequest) -> None:
        if http.wire is CHAT:
            self._translator.refuse_media(Request.read(http, seed=0).messages)
        else:
            self._translator.check(http)

    async def pass_on(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> HttpResponse:
        if path.partition("?")[0] == COUNT_TOKENS:
            return self._translator.estimate(body)
        return await super().pass_on(method, path, headers, body)

    @cached_property
    def _translator(self) -> Translator:
        return Translator(self.label, None, self.fields or ())

    async def _answer_agent(self, request: Request, body: Json) -> Reply:
        """`body` has the tools and the settings as chat completions spell them."""
        tools = request.tools if body.get("tool_choice") != "none" else []
        try:
            prompted = self._prompted(request, body, tools)
        except (TemplateFailed, *MISSHAPEN) as error:
            said = f"{self.label} cannot take this request: {error}"
            raise NoReply(refusal(400, said), ServerError(said)) from None
        except UserError as error:
            raise NoReply(refusal(400, str(error)), error) from None
        try:
            reply = await self.complete(prompted)
        except ContextOverflow:
            raise overflow() from None
        return self._parsed(reply, prompted, tools, body)

    def _prompted(self, request: Request, body: Json, tools: Sequence[Tool]) -> Request:
        template = self.abilities().template()
        if tools and not learn(template).lists_tools:
            raise UserError(
                f"The agent offers tools, and the chat template of {self.label} has no place for them. "
                "Choose a model that calls tools, or give a template with --set chat_template=FILE."
            )
        if (body.get("n") or 1) > 1:
            raise ValueError("n has to be 1.")
        if not request.messages:
            raise ValueError("it has no messages that can be read.")
        messages = [self._shown(each) for each in request.messages]
        stop, seed = body.get("stop") or (), body.get("seed")
        return Request(
            prompt=template.prompt(messages, body["tools"] if tools else None, _thinking(body)),
            constraint=self._constraint(body, tools),
            stop=(stop,) if isinstance(stop, str) else tuple(stop),
            max_tokens=int(limit_in(body) or _UNASKED_LIMIT),
            temperature=float(body.get("temperature") or 0),
            seed=request.seed if seed is None else abs(int(seed)),
        )

    def _shown(self, message: Message) -> Json:
        """Write a message as the chat template takes it."""
        learned = learn(self.abilities().template())
        calls = [replace(each, arguments=parse_arguments(each.arguments)) for each in message.calls]
        if calls and not learned.renders_calls:
            text = learned.syntax.write([Call(each.name or "", each.arguments) for each in calls])
            return {"role": "assistant", "content": "\n".join(filter(None, [message.text, text]))}
        parts = [*(part for part in message.parts if not isinstance(part, CallPart)), *calls]
        fields = write_message(Message(message.role, parts), arguments_as_text=learned.arguments_as_text)
        return fields | {"content": fields["content"] or ""}

    def _constraint(self, body: Json, tools: Sequence[Tool]) -> Any:
        choice, wanted = body.get("tool_choice"), body.get("response_format") or {}
        if tools and (choice == "required" or isinstance(choice, dict)):
            named = [
                each for each in tools if choice == "required" or each.name == choice["function"]["name"]
            ]
            if not named:
                raise ValueError("tool_choice names none of its tools.")
            abilities = self.abilities()
            syntax = learn(abilities.template()).syntax
            return "lark", lark_grammar(syntax, tools, named, abilities.special_tokens, must_call=True)
        # Beside tools, a schema would forbid every call.
        if not tools and wanted.get("type") in ("json_object", "json_schema"):
            return "json_schema", wanted.get("json_schema", {}).get("schema", {"type": "object"})
        return None

    def _parsed(self, reply: Reply, request: Request, tools: Sequence[Tool], body: Json) -> Reply:
        """A call that cannot be read stays text, for the agent or `rescue` to make sense of."""
        template, thinking = self.abilities().template(), _thinking(body)
        is_open = thinking is not False and template.opens_thinking(thinking)
        thought, text, _ = template.think_tags.split(reply.text, is_open)
        try:
            found = learn(template).syntax.read(text, tools) if tools else Found(text, [])
        except Malformed:
            found = Found(text, [])
        most = 1 if body.get("parallel_tool_calls") is False else None
        calls = [
            CallPart(call.name, to_json(call.arguments), digest(request.prompt, n)[:9])
            for n, call in enumerate(found.calls[:most])
        ]
        return changed(reply, text=found.before.strip(), calls=calls, reasoning=thought or None)


def _thinking(body: Json) -> bool | None:
    effort = body.get("reasoning_effort")
    return (body.get("chat_template_kwargs") or {}).get("enable_thinking", effort and effort != "none")
