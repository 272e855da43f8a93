"""The ReAct paper's transcript: numbered thoughts, actions such as `Search[Salzburg]`, and observations."""

import json
import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from .....schema.messages import Message
from .....traces.errors import UserError
from .... import prompts
from ....envs.base import Environment, Exemplar
from ....messages import Action, Call, Draft, Fault, Reply, Request, Tool, Turn
from ....models.abilities import Abilities
from ....syntax.chat_template import THINK
from ..components import Components
from .base import Dialect, ModelView, ModulePrompt, messages_of, observed, thinking_for_chat, with_results

_WORDS = tomllib.loads(prompts.text("react_text.toml"))
_LABEL = r"[ \t*]*+{}[ \t]*+\d*+[ \t*]*+:\**+"
_THOUGHT = re.compile(_LABEL.format("Thought"), re.I)
_ACTION = re.compile("^" + _LABEL.format("Action"), re.I | re.M)
_ANSWER = re.compile("^" + _LABEL.format("Answer"), re.I | re.M)
_OBSERVATION = re.compile("^" + _LABEL.format("Observation"), re.I | re.M)
_CALL = re.compile(r"(\w++)[ \t]*+\[(.*)\]")
_THINK = re.compile(r"think(?::(.*)|\[(.*)\])", re.I)
_PLACEHOLDER = "\0"


class ReactText(Dialect):
    wording = ("react_text.jinja", "react_text.toml")
    unused = frozenset({"rescue", "thinking"})
    constraints = ("gbnf",)

    def __init__(self, env: Environment, components: Components, abilities: Abilities) -> None:
        super().__init__(env, components, abilities)
        if not abilities.text:  # A raw prompt has no chat template, and so no think block to switch.
            self.unused = self.unused - {"thinking"}
            thinking_for_chat(components)
        for tool in env.tools:
            if len(tool.properties) > 1:
                raise UserError(
                    f"The tool {tool.name} has several parameters, and the react-text dialect writes one. "
                    "Use the tool-call dialect."
                )

    @property
    def _bare(self) -> bool:
        """With one tool and no answer to give, an action is just that tool's argument: `open drawer 1`."""
        return len(self.env.tools) == 1 and not self.env.tools[0].final

    def _dense(self, module: ModulePrompt) -> bool:
        return module.thinks and (module.one_shot or self.components.thoughts == "dense")

    def _sparse(self, module: ModulePrompt) -> bool:
        return module.thinks and not self._dense(module)

    def preamble(self, module: ModulePrompt) -> str:
        tools = [] if module.one_shot else module.tools
        actions = [(self._spell(tool.name, "".join(tool.properties)), tool.description) for tool in tools]
        if self._sparse(module):
            actions.append((self._spell_thought("thought"), _WORDS["think"]))
        exemplars = ["\n".join(self._exemplar(each, module)) for each in module.exemplars]
        parts = {"actions": actions, "exemplars": exemplars, "dense": self._dense(module)}
        return prompts.template("react_text.jinja").render(instructions=module.instructions, **parts).strip()

    def request(self, view: ModelView) -> Request:
        module, number = view.module, "" if view.module.one_shot else f" {view.step + 1}"
        thought_cue, action_cue = f"Thought{number}:", "Answer:" if module.one_shot else f"Action{number}:"
        thinking = view.draft is not None and view.draft.startswith(THINK.open)
        thought_due = self._dense(module) and (view.draft is None or thinking)
        lines = [view.preamble, "", *self._transcript(view.request.messages, module)]
        if self._dense(module) and not thought_due:
            lines.append(f"{thought_cue} {view.draft}")
        prompt = "\n".join([*lines, thought_cue if thought_due else action_cue])
        request = Request(max_tokens=self.components.max_new_tokens)
        if view.legal is not None:
            thought = f'" " [^\\n]+ "\\n{action_cue}" ' if thought_due else ""
            grammar = f'root ::= reply\nreply ::= {thought}" " ({self._grammar(view.legal, module)})\n'
            request = replace(request, constraint=("gbnf", grammar))
        # These two have no stop strings, which would fire inside thinking.
        if not self.abilities.text:
            messages = [Message.of("system", _WORDS["chat"]), Message.of("user", prompt)]
            return replace(request, messages=messages, thinking=thinking_for_chat(self.components))
        if thinking:
            return replace(request, prompt=f"{prompt} {view.draft}")
        next_task = f"\n{self.env.loop_options.input_label}"
        stop = ("\n\n", "\nObservation", "\nThought", next_task) if thought_due else ("\n",)
        return replace(request, prompt=prompt, stop=stop)

    def parse(self, reply: Reply, view: ModelView) -> Action | Fault | Draft:
        module, thought = view.module, view.draft
        begun, thought = (thought, None) if thought and thought.startswith(THINK.open) else ("", thought)
        thinking = THINK.split(begun + reply.text)
        if thinking.unclosed:
            if view.draft is None and self.abilities.text and not reply.truncated:
                return Draft(reply.text.lstrip())  # A stop string fired inside the block.
            return Fault("truncated", "The reply ended inside its thinking.", thinking.thought)
        # Models go on to write the environment's part too.
        text = _OBSERVATION.split(thinking.rest, maxsplit=1)[0].lstrip()
        cue, labelled = _ANSWER if module.one_shot else _ACTION, _THOUGHT.match(text)
        if labelled or cue.match(text) or (self._dense(module) and thought is None):
            before, *after = cue.split(text[labelled.end() if labelled else 0 :], maxsplit=1)
            thought = thought or before.strip() or None
            if thought and not after and view.draft is None and self._dense(module):
                return Draft(thought.splitlines()[0])
            text = "".join(after).lstrip()
        line, ended, _ = text.partition("\n")
        if reply.truncated and not ended:
            return Fault("truncated", "The reply was cut at the token limit.", thought, line.strip() or None)
        line = line.strip() if module.one_shot else _first_call(line.strip())
        parsed = self._action(line, module)
        return replace(parsed, thought=parsed.thought or thought, text=line or None)

    def say(self, action: Action, view: ModelView) -> Reply:
        if view.module.one_shot or action.calls:
            spelled = (
                self._spell(call.name, "".join(map(str, call.arguments.values()))) for call in action.calls
            )
            text = action.answer or "".join(spelled)
        else:
            text = action.text or ""
        cue = "Answer" if view.module.one_shot else f"Action {view.step + 1}"
        return Reply(f" {action.thought or ''}\n{cue}: {text}")

    def _action(self, line: str, module: ModulePrompt) -> Action | Fault:
        if not line:
            return Fault("empty", "There was no action.")
        if module.one_shot:
            return Action(answer=line)
        if self._sparse(module) and (think := _THINK.match(line)):
            return Action(thought=(think[1] or think[2] or "").strip())
        if self._bare:
            [tool] = module.tools
            return Action([Call(tool.name, dict.fromkeys(tool.properties, line))])
        usage = ", ".join(self._spell(tool.name, "".join(tool.properties)) for tool in module.tools)
        if not (match := _CALL.match(line)):
            return Fault("malformed", f"Write one of: {usage}.")
        tool = next((tool for tool in module.tools if tool.name.lower() == match[1].lower()), None)
        if tool is None:
            return Fault("unknown_tool", f"Write one of: {usage}.")
        argument = match[2].strip()
        if tool.properties and not argument:
            return Fault("bad_arguments", f"{match[1]} needs an argument.")
        return Action([Call(tool.name, dict.fromkeys(tool.properties, argument))])

    def _spell(self, name: str, argument: str) -> str:
        return argument if self._bare else f"{name.capitalize()}[{argument}]"

    def _spell_thought(self, thought: str) -> str:
        return f"think: {thought}" if self._bare else f"Think[{thought}]"

    def _grammar(self, legal: Sequence[Tool], module: ModulePrompt) -> str:
        # A line that no bracket closes ends with its newline, or nothing would end it.
        free, ending = ("[^\\n]+", ' "\\n"') if module.one_shot or self._bare else ("[^\\n\\]]+", "")
        options = []
        for tool in legal:
            [values] = [schema.get("enum") for schema in tool.properties.values()] or [[""]]
            argument = f"({' | '.join(_quoted(str(value)) for value in values)})" if values else free
            options.append(
                argument if module.one_shot else _around(self._spell(tool.name, _PLACEHOLDER), argument)
            )
        if self._sparse(module):
            options.append(_around(self._spell_thought(_PLACEHOLDER), free))
        return " | ".join(option + ending for option in options or [free])

    def _transcript(self, messages: Sequence[Message], module: ModulePrompt) -> Iterator[str]:
        (task, _), *history = with_results(messages)
        yield f"{self.env.loop_options.input_label}: {task.text}"
        number = 0
        for message, results in history:
            text = message.text or ""
            if message.role != "assistant":
                yield text
                continue
            number += 1
            if self._dense(module):
                yield f"Thought {number}: {message.reasoning or ''}".rstrip()
            yield f"Action {number}: {text}".rstrip()
            if results:
                yield f"Observation {number}: {observed(results[0])}".rstrip()
            elif _THINK.match(text):
                yield f"Observation {number}: {_WORDS['acknowledgement']}"

    def _exemplar(self, exemplar: Exemplar, module: ModulePrompt) -> Iterator[str]:
        """Every strategy's exemplars are cut from the same full ones."""
        thoughts = [turn.action.thought for turn in exemplar.turns]
        if module.one_shot:
            yield f"{self.env.loop_options.input_label}: {exemplar.input}"
            if module.thinks:
                yield f"Thought: {' '.join(filter(None, thoughts))}"
            yield f"Answer: {exemplar.answer or ''}"
            return
        if self._sparse(module) and all(thoughts):  # Keep the plan and the conclusion.
            thoughts[1:-1] = [None] * len(thoughts[1:-1])
        turns = []
        for thought, turn in zip(thoughts, exemplar.turns, strict=True):
            if thought and self._sparse(module):
                turns.append(Turn(Action(text=self._spell_thought(thought))))
            thought = thought or _WORDS["filler"].format(action=turn.action.text)
            turns.append(Turn(Action(thought=thought, text=turn.action.text), turn.results))
        history = [message for number, turn in enumerate(turns) for message in messages_of(turn, number)]
        yield from self._transcript([Message.of("user", exemplar.input), *history], module)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _around(spelling: str, argument: str) -> str:
    """A grammar for a spelling, with the rule `argument` where its argument goes."""
    before, _, after = spelling.partition(_PLACEHOLDER)
    return " ".join(filter(None, [before and _quoted(before), argument, after and _quoted(after)]))


def _first_call(line: str) -> str:
    """Up to the bracket that closes it: `Search[a] then Lookup[b]` is `Search[a]`."""
    if call := _CALL.match(line):
        depth = 0
        for bracket in re.finditer(r"[\[\]]", line):
            depth += 1 if bracket[0] == "[" else -1
            if depth == 0:
                return line[: bracket.end()]
    return call[0] if call else line
