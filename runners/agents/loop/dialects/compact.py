"""One word a token, for a policy with a vocabulary of its own: `<act> neighbors n3 <obs> n1 n5`."""

from ....messages import Action, Call, Fault, Reply, Request, Tool
from ....syntax import ACT, OBSERVE, START
from ..components import PROMPT_PREFIX
from .base import Dialect, ModelView, ModulePrompt, observed, with_results


class Compact(Dialect):
    unused = frozenset({"rescue", "thoughts", "thinking", "exemplars", PROMPT_PREFIX})
    constraints = ("choices",)

    def preamble(self, module: ModulePrompt) -> str:
        return START

    def request(self, view: ModelView) -> Request:
        (task, _), *history = with_results(view.request.messages)
        words = [view.preamble, task.text]
        for message, results in history:
            if message.role == "assistant":
                words += [ACT, message.text, OBSERVE, *map(observed, results)]
        # Even with no constraint, a reply is a tool and an argument of the right type.
        tools = view.module.tools if view.legal is None else view.legal
        return Request(
            prompt=" ".join(filter(None, [*words, ACT])),
            constraint=("choices", [choice for tool in tools for choice in _spellings(tool)]),
            max_tokens=self.components.max_new_tokens,
        )

    def parse(self, reply: Reply, view: ModelView) -> Action | Fault:
        text = " ".join(reply.text.split())
        name, *values = text.split(" ")
        tool = next((tool for tool in view.module.tools if tool.name == name), None)
        if reply.truncated:
            return Fault("truncated", "The action was cut short.", text=text)
        if tool is None:
            return Fault("unknown_tool", f"There is no tool {name!r}.", text=text)
        if text not in _spellings(tool):
            return Fault("bad_arguments", f"{name} does not take that argument.", text=text)
        return Action([Call(name, dict(zip(tool.properties, values, strict=True)))], text=text)

    def say(self, action: Action, view: ModelView) -> Reply:
        words = (word for call in action.calls for word in (call.name, *call.arguments.values()))
        return Reply(action.text or " ".join(words))


def _spellings(tool: Tool) -> list[str]:
    if not tool.properties:
        return [tool.name]
    [parameter] = tool.properties.values()
    return [f"{tool.name} {value}" for value in parameter["enum"]]
