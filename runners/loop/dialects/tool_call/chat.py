"""The tool-call dialect."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from .....schema.base import to_json
from .....schema.messages import Message
from .....traces.errors import UserError
from .....traces.wire.chat_completions import write_message
from .... import prompts
from ....envs.base import Environment
from ....messages import Action, Draft, Fault, Reply, Request, Tool
from ...abilities import Abilities
from ...components import Components
from .. import thinking
from ..base import Dialect, ModelView, ModulePrompt
from .constraints import lark_grammar, reply_schema, without_nulls
from .history import Form, history, spelled, tool_spec
from .parsing import Found, Malformed, as_call, json_at, loose_calls, tagged_calls
from .validation import fault_in

_CALL_AS_SHOWN = re.compile(r"([\w.-]+)\((.*)\)")


class ToolCalling(Dialect):
    names_withheld = True
    unused = frozenset({"thoughts", "exemplars"})
    constraints = ("lark", "json_schema")

    def __init__(self, env: Environment, components: Components, abilities: Abilities) -> None:
        super().__init__(env, components, abilities)
        self._template = abilities.template() if abilities.text else None
        native = self._template.has_tool_calls if self._template else abilities.native_tools
        self.learned = [native, self._template and self._template.source]
        self._form: Form = "native" if native else "tags"
        if components.constrain:
            self.unused = self.unused | {"rescue"}
            self._form = "json" if self.constraint == "json_schema" else self._form
        self.wording = () if self._form == "native" else ("tool_call.jinja",)
        self.hands_back = self._form == "native" and not self._template and abilities.shows_thinking
        self._reasons = bool(self._template and self._template.has_thinking)
        self._chat_thinking = None if self._template else thinking.thinking_for_chat(components)
        if self._template and components.thinking != "template" and not self._reasons:
            raise UserError(
                f"thinking={components.thinking} cannot be honoured: the chat template has no think block. "
                "Use a reasoning model, or give its template with --set chat_template=FILE."
            )

    def preamble(self, module: ModulePrompt) -> str:
        if self._form == "native":
            return module.instructions.strip()
        listed = [to_json(tool_spec(tool)["function"]) for tool in module.tools]
        parts = {"instructions": module.instructions, "tools": listed, "json_replies": self._form == "json"}
        return prompts.template("tool_call.jinja").render(parts).strip()

    def request(self, view: ModelView) -> Request:
        as_text = not self._template
        messages = [write_message(each, arguments_as_text=as_text) for each in self._conversation(view)]
        tools = [*map(tool_spec, view.module.tools)] if self._form == "native" and view.module.tools else None
        constraint = self._constraint(view.legal)
        think, limit = self.components.thinking, self.components.max_new_tokens
        if not self._template:
            return Request(
                tools=tools,
                messages=messages,
                constraint=constraint,
                thinking=self._chat_thinking,
                max_tokens=limit,
            )
        switch = {"enable_thinking": think == "on"} if think in ("off", "on") else {}
        prompt = self._template.render(messages, tools=tools, **switch)
        if think == "off" and self._template.opens_thinking:
            prompt = thinking.closed(prompt)
        if view.draft is None and self._thinks_apart(view):
            cap = think if isinstance(think, int) else limit
            return Request(prompt=prompt, stop=(thinking.CLOSE,), max_tokens=cap)
        return Request(prompt=prompt + (view.draft or ""), constraint=constraint, max_tokens=limit)

    def parse(self, reply: Reply, view: ModelView) -> Action | Fault | Draft:
        opened = bool(self._template and self._template.opens_thinking and self.components.thinking != "off")
        thought, text, unclosed = thinking.split_thinking((view.draft or "") + reply.text, opened)
        thought = reply.reasoning or thought
        if view.draft is None and self._thinks_apart(view):
            capped = isinstance(self.components.thinking, int)
            if unclosed and (capped or not reply.truncated):
                return Draft(thinking.closed(reply.text))
            if not unclosed and (reply.truncated or view.legal is not None):
                # It did not think. Its answer must not be cut by the cap, nor escape the constraint.
                return Draft(reply.text if view.legal is None else reply.text.removesuffix(text))
        cut = Fault("truncated", "It was cut at the token limit; be brief.", thought, text.strip() or None)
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
        shown = "\n".join(f"{call.name}({to_json(call.arguments)})" for call in found.calls)
        for call in found.calls:
            if fault := fault_in(call, view.module.tools):
                return replace(fault, thought=thought, text=shown)
        return Action(found.calls, thought=thought, text=shown)

    def say(self, action: Action, view: ModelView) -> Reply:
        calls = action.calls
        with suppress(Malformed):
            lines = [_CALL_AS_SHOWN.fullmatch(line.strip()) for line in (action.text or "").splitlines()]
            if lines and all(lines):
                calls = [as_call({"name": line[1], "arguments": line[2]}) for line in lines if line]
        answer = to_json({"action": {"answer": action.answer}}) if self._form == "json" else action.answer
        thought = thinking.closed(thinking.OPEN) if self._reasons and view.draft is None else ""
        return Reply(thought + (spelled(calls, self._form) if calls else answer or ""))

    def _conversation(self, view: ModelView) -> list[Message]:
        messages = [Message.of("system", view.preamble)] if view.preamble else []
        messages += [Message.of("user", view.input), *history(view.turns, self._form)]
        if view.note and messages[-1].role == "user":  # Some templates refuse two user turns in a row.
            messages[-1] = Message.of("user", f"{messages[-1].text}\n\n{view.note}")
        elif view.note:
            messages.append(Message.of("user", view.note))
        return messages

    def _thinks_apart(self, view: ModelView) -> bool:
        """Thinking is a generation of its own when it has a cap, or when a constraint must not reach it."""
        think = self.components.thinking
        return self._reasons and think != "off" and (isinstance(think, int) or view.legal is not None)

    def _constraint(self, legal: Sequence[Tool] | None) -> Any:
        if legal is None:
            return None
        if self._form == "json":
            return "json_schema", reply_schema(legal)
        return "lark", lark_grammar(legal, self.abilities.special_tokens)

    def _calls_in(self, reply: Reply, text: str, view: ModelView) -> Found:
        if reply.calls:
            return Found(text, [*map(as_call, reply.calls)])
        if self._form == "json":
            match json_at(text)[0]:
                case {"action": {"answer": str(answer)}}:
                    return Found(answer, [])
                case {"action": call}:
                    return Found("", [without_nulls(as_call(call), view.module.tools)])
            raise Malformed('A reply is a JSON object with the key "action".')
        loose = loose_calls(text) if self.components.rescue and "rescue" not in self.unused else None
        # JSON that names no tool may well be the answer.
        if loose and not {call.name for call in loose.calls} <= {tool.name for tool in view.module.tools}:
            loose = None
        try:
            found = tagged_calls(text)
        except Malformed:
            if not loose:
                raise
            return loose
        return found if found.calls else loose or found
