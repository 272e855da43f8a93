"""The one loop. It does no I/O: it yields what it needs, and is sent the result."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ....schema import EndReason, Step
from ...envs.base import Outcome
from ...messages import Action, Call, ContextOverflow, Draft, Fault, Reply, Request, Result, Turn
from ...prompts import notes
from .dialects.base import ModelView
from .harness import SegmentSetup
from .rules import answer_in, ending, fault_in, rejection_in
from .step_log import StepLog

RETRIES = 2


@dataclass(frozen=True)
class Generate:
    """Send back a `Reply`, or throw `ContextOverflow` in."""

    request: Request
    view: ModelView
    attempt: int


@dataclass(frozen=True)
class CallTools:
    """Send back a `Result` for each call, in order."""

    calls: Sequence[Call]


@dataclass(frozen=True)
class AskUser:
    """Send back what the user replies, or None if the conversation is over."""

    answer: str


Need = Generate | CallTools | AskUser
Loop = Generator[Need, Any, Outcome]


def play(setup: SegmentSetup, steps: list[Step], *, has_user: bool = False) -> Loop:
    """Play one segment. Its steps go into `steps` as they end, so that an interruption loses none."""
    env, log = setup.harness.env, StepLog(setup, steps)
    turns: list[Turn] = []
    answered = 0  # The turns before the user's latest message, which `max_steps` does not count.

    def end(reason: EndReason, answer: str | None = None) -> Outcome:
        return Outcome(reason, answer, steps)

    while len(turns) - answered < (setup := setup.at(len(turns))).max_steps:
        legal, answer = setup.legal(turns), None
        with log.step(legal) as step:
            try:
                step.action = action = yield from _decide(setup, setup.view(turns, legal), turns, log)
            except ContextOverflow:
                return end("context_overflow")
            if isinstance(action, Fault):
                if setup.harness.components.regenerate:
                    return end("retries_exhausted")
                if setup.module.one_shot or not env.loop_options.forgiving:
                    return end("invalid_action")
                results = [Result(notes["invalid"].format(detail=action.detail), is_error=True)]
            elif (answer := answer_in(action, env.tools)) is not None:
                results = []
            else:
                results = (yield CallTools(action.calls)) if action.calls else []
            step.results = setup.remembered(results)
        if answer is not None:
            if not has_user or (said := (yield AskUser(answer))) is None:
                return end("finished", answer)
            log.user(said)
            turns.append(Turn(Action(answer=answer, text=answer), user=said))
            answered = len(turns)
            continue
        turns.append(Turn(action, results))
        if ended := ending(env, turns):
            return end(ended.end_reason, ended.answer)
    setup.acted.add("max_steps")
    return end("step_limit")


def _decide(
    setup: SegmentSetup, view: ModelView, turns: Sequence[Turn], log: StepLog
) -> Generator[Generate, Reply, Action | Fault]:
    """Ask until a reply is accepted or the retries run out."""
    rejected = 0
    while True:
        request = setup.request(view, log.attempts_made)
        reply = yield Generate(request, view, log.attempts_made)
        parsed = rejection_in(reply) or setup.parse(reply, view)
        if isinstance(parsed, Action):
            parsed = fault_in(parsed, setup, turns) or replace(parsed, opaque=reply.opaque)
        log.attempt(request, reply, parsed)
        if isinstance(parsed, Fault) and setup.harness.components.regenerate:
            setup.acted.add("regenerate")
        if isinstance(parsed, Draft):
            view = replace(view, draft=parsed.text)
        elif isinstance(parsed, Action) or not setup.harness.components.regenerate:
            return parsed
        elif (rejected := rejected + 1) <= RETRIES:
            view = replace(view, draft=None, note=notes["retry"].format(detail=parsed.detail))
        elif rejected == RETRIES + 1 and parsed.kind == "repeated_call":
            answering = view.legal and [tool for tool in view.legal if tool.final]
            view = replace(view, draft=None, note=notes["answer_now"], legal=answering)
        else:
            return parsed
