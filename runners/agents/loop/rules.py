"""What the loop reads from actions and results."""

from collections.abc import Sequence
from itertools import takewhile

from ...envs.base import Environment, Outcome
from ...messages import Action, Call, Fault, Tool, Turn
from ...prompts import notes
from .harness import SegmentSetup


def answer_in(action: Action, tools: Sequence[Tool]) -> str | None:
    """A reply's answer. A final tool called beside others is premature, and does not count as one."""
    match action.calls:
        case [call] if any(tool.final and tool.name == call.name for tool in tools):
            return str(next(iter(call.arguments.values()), ""))
    return action.answer


def fault_in(action: Action, setup: SegmentSetup, turns: Sequence[Turn]) -> Fault | None:
    """What is wrong with a well-formed action now. A repeat is a fault only where the loop can ask again."""
    if setup.module.one_shot:
        return None
    for call in action.calls:
        if objection := setup.harness.env.objection(setup.problem, call, turns):
            return Fault("bad_arguments", objection, action.thought, action.text)
    if setup.harness.components.regenerate and (call := _repeat_in(action, turns, setup.module.tools)):
        return Fault("repeated_call", notes["repeat"].format(name=call.name), action.thought, action.text)
    return None


def _repeat_in(action: Action, turns: Sequence[Turn], tools: Sequence[Tool]) -> Call | None:
    """Find a call that already succeeded. After a write, a read may well give something new."""
    writes = {tool.name for tool in tools if tool.mutates}
    repeatable = {tool.name for tool in tools if tool.repeatable}
    done: list[Call] = []

    def note(call: Call) -> None:
        if call.name in writes:
            done[:] = [earlier for earlier in done if earlier.name in writes]
        done.append(call)

    for turn in turns:
        if turn.user is not None:  # The user may well ask for the same again.
            done.clear()
        elif isinstance(turn.action, Action):
            for call, result in zip(turn.action.calls, turn.results, strict=True):
                if not result.is_error:
                    note(call)
    for call in action.calls:
        if call in done and call.name not in repeatable:
            return call
        note(call)
    return None


def ending(env: Environment, turns: Sequence[Turn]) -> Outcome | None:
    """How the environment ends the episode after the latest turn, if it does. It holds for every agent."""
    for result in turns[-1].results:
        if result.ends:
            return Outcome(result.ends, result.answer)
    if env.loop_options.max_tool_errors and _failing_streak(turns) >= env.loop_options.max_tool_errors:
        return Outcome("tool_errors")
    return None


def _failing_streak(turns: Sequence[Turn]) -> int:
    latest_first = (
        result for turn in reversed(turns) for result in reversed(turn.results) if not result.excused
    )
    return sum(1 for _ in takewhile(lambda result: result.is_error, latest_first))
