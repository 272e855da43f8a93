"""The tool-call dialect: a chat, in which the model calls tools as it was trained to."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from .....schema.base import to_json
from .....schema.messages import CallPart, Message, ReasoningPart, Reply, ResultPart, TextPart
from .....traces.errors import UserError
from .....traces.wire.chat_completions import write_message, write_tool
from .... import prompts
from ....boundary.repairs import TRUNCATED, rescue
from ....envs.base import Environment
from ....messages import Action, Call, Draft, Fault, Request, calls_shown, shown
from ....models.abilities import Abilities
from ....syntax.calls import TAGS, Syntax
from ....syntax.chat_template import THINK, Thinking
from ....syntax.grammar import can_constrain, lark_grammar
from ....syntax.learning import Learned, learn
from ....syntax.parsing import Found, Malformed, as_call, bare_call, call_of, fault_in, json_at
from ..components import Components
from .base import Dialect, ModelView, ModulePrompt, thinking_for_chat, with_results
from .reply_schema import reply_schema, without_nulls

Form = Literal["native", "listed", "tags", "json"]
"""`native` leaves tools and calls to the template or the server, and `listed` only tools and results.

The others put them all in the messages.
"""


class ToolCalling(Dialect):
    wording = ("tool_call.jinja",)
    unused = frozenset({"thoughts", "exemplars"})
    constraints = ("lark", "json_schema")

    def __init__(self, env: Environment, components: Components, abilities: Abilities) -> None:
        super().__init__(env, components, abilities)
        self.template = template = abilities.template() if abilities.text else None
        self.calls = learned = (
            learn(template) if template else Learned(lists_tools=abilities.native_tools, renders_calls=True)
        )
        self.learned = [learned.lists_tools, template and template.source]
        self._form: Form = (
            ("native" if learned.renders_calls else "listed") if learned.lists_tools else "tags"
        )
        if self.constraint == "lark" and not can_constrain(learned.syntax, abilities.special_tokens):
            self.constraint = None
        if components.constrain and self.constraint == "json_schema":
            self._form, self.unused = "json", self.unused | {"rescue"}
        self._lists_tools = self._form in ("tags", "json")
        self._tags = template.think_tags if template else THINK
        # A cap asks for thinking, since some models think only when asked.
        self._thinking = None if components.thinking == "template" else components.thinking != "off"
        self._reasons = bool(template and template.has_thinking)
        self._chat_thinking = None if self.template else thinking_for_chat(components)
        if self.template and components.thinking != "template" and not self._reasons:
            raise UserError(
                f"thinking={components.thinking} cannot be honoured: the chat template has no think block. "
                "Use a reasoning model, or give its template with --set chat_template=FILE."
            )

    def preamble(self, module: ModulePrompt) -> str:
        if not self._lists_tools:
            return module.instructions.strip()
        listed = [to_json(write_tool(tool)["function"]) for tool in module.tools]
        parts = {"instructions": module.instructions, "tools": listed, "json_replies": self._form == "json"}
        return prompts.template("tool_call.jinja").render(parts).strip()

    def request(self, view: ModelView) -> Request:
        messages = self._conversation(view)
        tools = () if self._lists_tools else view.module.tools
        constraint = self._constraint(view)
        think, limit = self.components.thinking, self.components.max_new_tokens
        if not self.template:
            return Request(
                tools=tools,
                messages=messages,
                constraint=constraint,
                thinking=self._chat_thinking,
                max_tokens=limit,
            )
        written = [write_message(each, arguments_as_text=self.calls.arguments_as_text) for each in messages]
        prompt = self.template.prompt(written, [write_tool(tool) for tool in tools] or None, self._thinking)
        if view.draft is None and self._thinks_apart(view):
            cap = think if isinstance(think, int) else limit
            return Request(prompt=prompt, stop=(self._tags.close,), max_tokens=cap)
        return Request(prompt=prompt + (view.draft or ""), constraint=constraint, max_tokens=limit)

    def parse(self, reply: Reply, view: ModelView) -> Action | Fault | Draft:
        thought, text, unclosed = self._split((view.draft or "") + reply.text, view)
        thought = reply.reasoning or thought
        if view.draft is None and self._thinks_apart(view):
            capped = isinstance(self.components.thinking, int)
            if unclosed and (capped or not reply.truncated):
                return Draft(self._tags.closed(reply.text))
            if not unclosed and (reply.truncated or view.legal is not None):
                # It did not think. Its answer must not be cut by the cap, nor escape the constraint.
                return Draft(reply.text if view.legal is None else reply.text.removesuffix(text))
        cut = Fault(TRUNCATED.kind, TRUNCATED.detail, thought, text.strip() or None)
        try:
            found = self._calls_in(reply, text, view)
        except Malformed as error:
            return cut if reply.truncated else Fault("malformed", str(error), thought, text.strip() or None)
        if reply.truncated and not found.went_on:
            return cut
        if not found.calls:
            answer = found.before.strip()
            return (
                Action(answer=answer, thought=thought, text=answer)
                if answer
                else Fault("empty", "It was empty.", thought)
            )
        thought = "\n".join(filter(None, [thought, found.before.strip()])) or None
        text = shown(found.calls)
        for call in found.calls:
            if fault := fault_in(call, view.module.tools):
                return replace(fault, thought=thought, text=text)
        return Action(found.calls, thought=thought, text=text)

    def say(self, action: Action, view: ModelView) -> Reply:
        calls = calls_shown(action.text or "") or action.calls
        answer = to_json({"action": {"answer": action.answer}}) if self._form == "json" else action.answer
        thought = self._tags.closed(self._tags.open) if self._reasons and view.draft is None else ""
        return Reply(thought + (self._spelled(calls, self.calls.syntax) if calls else answer or ""))

    def _split(self, text: str, view: ModelView) -> Thinking:
        tags, template = self._tags, self.template
        opened = bool(template and self._thinking is not False and template.opens_thinking(self._thinking))
        split, at = tags.split(text, opened), text.find(tags.close)
        if split.rest is not text or at < 0:
            return split
        # A server's template may have begun the block. In a call, or in a sentence, its end tag is only text.
        with suppress(Malformed):
            found = self.calls.syntax.read(text, view.module.tools)
            if at in found.span or not (found.calls or text.startswith("\n", at + len(tags.close))):
                return split
        return tags.split(text, opened=True)

    def _conversation(self, view: ModelView) -> list[Message]:
        messages = [Message.of("system", view.preamble)] if view.preamble else []
        for message, results in with_results(view.request.messages):
            if message.role == "assistant":
                messages += self._turn(message, results)
            elif message.role == "user" and messages and messages[-1].role == "user":
                # Some templates refuse two turns of the user's in a row.
                messages[-1] = Message.of("user", f"{messages[-1].text}\n\n{message.text}")
            else:
                messages.append(message)
        return messages

    def _turn(self, message: Message, results: Sequence[Message]) -> Iterator[Message]:
        """Thinking, and text beside a call, are left out, but for what a provider wants back."""
        kept = [part for part in message.parts if not isinstance(part, (TextPart, ReasoningPart))]
        if kept and results and self._form == "native":
            yield Message("assistant", [TextPart(""), *kept])
            yield from results
            return
        calls = message.calls
        texts = [result.text or "" for result in results]
        if calls:
            yield Message.of("assistant", self._spelled(calls))
        elif self._form == "json" and not results:
            yield Message.of("assistant", to_json({"action": {"answer": message.text}}))
        else:
            yield Message.of("assistant", message.text)
        if calls and self._form == "listed":
            yield from (Message("tool", [ResultPart(text)]) for text in texts)
        elif calls:
            yield Message.of(
                "user", "\n".join(f"<tool_response>\n{text}\n</tool_response>" for text in texts)
            )
        elif results:
            yield Message.of("user", "\n".join(texts))

    def _spelled(self, calls: Sequence[Call | CallPart], syntax: Syntax = TAGS) -> str:
        if self._form == "json":
            actions = ({"action": {"name": call.name, "arguments": call.arguments}} for call in calls)
            return "\n".join(to_json(action) for action in actions)
        return syntax.write([Call(call.name or "", call.arguments) for call in calls])

    def _thinks_apart(self, view: ModelView) -> bool:
        """Thinking is a generation of its own when it has a cap, or when a constraint must not reach it."""
        think = self.components.thinking
        return self._reasons and think != "off" and (isinstance(think, int) or view.legal is not None)

    def _constraint(self, view: ModelView) -> Any:
        if view.legal is None:
            return None
        if self._form == "json":
            return "json_schema", reply_schema(view.legal)
        return "lark", lark_grammar(
            self.calls.syntax, view.module.tools, view.legal, self.abilities.special_tokens
        )

    def _calls_in(self, reply: Reply, text: str, view: ModelView) -> Found:
        if reply.calls:
            return Found(text, [call_of(call) for call in reply.calls])
        if self._form == "json":
            match json_at(text)[0]:
                case {"action": {"answer": str(answer)}}:
                    return Found(answer, [])
                case {"action": call}:
                    return Found("", [without_nulls(as_call(call), view.module.tools)])
            raise Malformed('A reply is a JSON object with the key "action".')
        try:
            found = self.calls.syntax.read(text, view.module.tools)
        except Malformed:
            if near_miss := self._near_miss(text, view):
                return near_miss
            raise
        return found if found.calls else self._near_miss(text, view) or found

    def _near_miss(self, text: str, view: ModelView) -> Found | None:
        """A constraint completes a call that the model began bare. Any other near miss needs `rescue`."""
        tools = view.module.tools
        found = None if view.legal is None else bare_call(text)
        if found and found.calls[0].name not in {tool.name for tool in tools}:
            found = None
        if self.components.rescue and (rescued := rescue(text, self.calls.syntax, tools)) != found:
            view.acted.add("rescue")
            found = rescued
        if found and view.legal is not None:  # It may have slipped past the constraint.
            for call in found.calls:
                if fault := fault_in(call, view.legal):
                    raise Malformed(fault.detail)
        return found
