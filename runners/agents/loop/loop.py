"""The one loop. It does no I/O: it yields what it needs, and is sent the result."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ....schema import EndReason, Step
from ....schema.messages import Message, Tool
from ...boundary.repairs import regenerate, rejection_in, with_note
from ...envs.base import Outcome
from ...messages import Action, Call, ContextOverflow, Draft, Fault, Reply, Request, Result, Turn, changed
from ...prompts import notes
from .dialects.base import ModelView, messages_of
from .harness import SegmentSetup
from .rules import answer_in, ending, fault_in
from .step_log import StepLog


@dataclass
class Generate:
    """Send back a `Reply`, or throw `ContextOverflow` in."""

    request: Request
    attempt: int
    say: Callable[[Action], Reply]
    """Writes the reply that would be read as an action."""
    is_retry: bool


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
    env, log = setup.harness.env, StepLog(steps)
    turns: list[Turn] = []
    history: list[Message] = []
    answered = 0  # The turns before the user's latest message, which `max_steps` does not count.

    def end(reason: EndReason, answer: str | None = None) -> Outcome:
        return Outcome(reason, answer, steps)

    def take(turn: Turn) -> None:
        history.extend(messages_of(turn, len(turns)))
        turns.append(turn)

    while len(turns) - answered < (setup := setup.at(len(turns))).max_steps:
        legal, answer = setup.legal(turns), None
        view = setup.view(history, len(turns), legal)
        with log.step(setup, legal) as step:
            try:
                step.action = action = yield from _decide(setup, view, turns, log)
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
            step.results = results
        if answer is not None:
            if not has_user or (said := (yield AskUser(answer))) is None:
                return end("finished", answer)
            log.user(said)
            take(Turn(Action(answer=answer, text=answer), user=said))
            answered = len(turns)
            continue
        take(Turn(action, results))
        if ended := ending(env, turns):
            return end(ended.end_reason, ended.answer)
    setup.acted.add("max_steps")
    return end("step_limit")


def _decide(
    setup: SegmentSetup, view: ModelView, turns: Sequence[Turn], log: StepLog
) -> Generator[Generate, Reply, Action | Fault]:
    """Ask for the next action, and with `regenerate` ask again after a reply that is rejected."""
    dialect = setup.harness.dialect

    def attempt(
        request: Request, legal: Sequence[Tool] | None = view.legal
    ) -> Generator[Generate, Reply, Action | Fault]:
        current, is_retry = changed(view, request=request, legal=legal), request is not view.request
        while True:
            written = setup.request(current, log.attempts_made)
            reply = yield Generate(written, log.attempts_made, partial(dialect.say, view=current), is_retry)
            parsed = rejection_in(reply) or dialect.parse(reply, current)
            if isinstance(parsed, Action):
                parsed = fault_in(parsed, setup, turns) or changed(parsed, opaque=reply.opaque)
            log.attempt(written, reply, parsed)
            if not isinstance(parsed, Draft):
                return parsed
            current = changed(current, draft=parsed.text)

    if not setup.harness.components.regenerate:
        return (yield from attempt(view.request))
    outcome = yield from regenerate(attempt, view.request, setup.acted)
    if isinstance(outcome, Fault) and outcome.kind == "repeated_call":
        answering = view.legal and [tool for tool in view.legal if tool.final]
        outcome = yield from attempt(with_note(view.request, notes["answer_now"]), answering)
    return outcome
