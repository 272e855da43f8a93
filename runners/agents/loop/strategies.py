"""A strategy says which segments to play and which answer to keep. The built-in ones are ReAct's seven."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from ....schema import ModuleId, Step, Timing
from ....schema.base import now
from ...envs.base import Environment, Outcome


@dataclass(frozen=True)
class Segment:
    """One call of the loop, with its own history."""

    module_id: str
    _: KW_ONLY
    tools: bool = True
    thinks: bool = True
    draw: int = 0
    """Segments that repeat are numbered, so that each gets its own seeds."""
    temperature: float | None = None
    """A temperature here replaces the arm's."""
    max_steps: int | None = None
    """A limit here counts only if it is below the arm's."""
    prompt: str | None = None
    """A prompt replaces the environment's instructions. The component `prompt.MODULE` replaces both."""
    context: str | None = None
    """The context, such as what earlier segments found, is shown after the task."""


# Yield segments to play them all at once and be sent their outcomes; yield a step to record it.
Program = Generator[Sequence[Segment] | Step, Sequence[Outcome], Outcome]


class Strategy(ABC):
    name: str
    description: str = ""
    version: str = "1"
    modules: Sequence[Segment]
    """A strategy lists one segment for each prompt that it may use."""
    settings: Mapping[str, Any] = {}
    """Settings are whatever else decides what the strategy does. They are part of the arm."""
    judged: Sequence[str] = ()
    """The environment also scores these modules, of one segment each, on their own steps and answer."""

    @abstractmethod
    def play(self, env: Environment) -> Program: ...


def harness_step(rule: str, action: str, observation: str) -> Step:
    timing = Timing(started_at=now())
    return Step(
        source="harness", module_id=ModuleId(rule), action=action, observation=observation, timing=timing
    )


REACT = Segment("react")
COT = Segment("cot", tools=False)
DRAWS = [replace(COT, draw=draw, temperature=0.7) for draw in range(21)]


def vote(
    env: Environment, draws: Sequence[Segment] = DRAWS
) -> Generator[Sequence[Segment] | Step, Sequence[Outcome], tuple[Outcome, int]]:
    """Return the winning draw and its votes. A tie goes to the answer that was drawn first."""
    outcomes = yield draws
    ballots = [
        (env.loop_options.normalize(each.answer), each) for each in outcomes if each.answer is not None
    ]
    tally = Counter(answer for answer, _ in ballots).most_common()
    winner, votes = tally[0] if tally else (None, 0)
    chosen = next((outcome for answer, outcome in ballots if answer == winner), outcomes[0])
    counts = "; ".join(f"{answer}: {count}" for answer, count in tally)
    summary = f"{votes} of {len(draws)} votes. {counts}".strip()
    yield harness_step("vote", f"vote[{chosen.answer or ''}]", summary)
    return chosen, votes


class Single(Strategy):
    """A strategy of one segment, whose answer is the episode's."""

    def __init__(self, segment: Segment, description: str) -> None:
        self.name = segment.module_id
        self.description = description
        self.modules = [segment]

    def play(self, env: Environment) -> Program:
        [outcome] = yield self.modules
        return outcome


class SelfConsistency(Strategy):
    name = "cot_sc"
    description = "Take the majority of 21 sampled chains of thought."
    modules = DRAWS[:1]

    def play(self, env: Environment) -> Program:
        outcome, _ = yield from vote(env)
        return outcome


class VoteThenReact(Strategy):
    name = "cot_sc_then_react"
    description = "CoT-SC, and ReAct if its top answer has under half of the votes."
    modules = (DRAWS[0], REACT)

    def play(self, env: Environment) -> Program:
        outcome, votes = yield from vote(env)
        if votes < len(DRAWS) / 2:
            reason = f"The top answer has {votes} of {len(DRAWS)} votes."
            yield harness_step("backoff", "backoff[react]", reason)
            [outcome] = yield [REACT]
        return outcome


class ReactThenVote(Strategy):
    name = "react_then_cot_sc"
    description = "ReAct, and CoT-SC if that gives no answer in time."
    modules = (REACT, DRAWS[0])

    def play(self, env: Environment) -> Program:
        [outcome] = yield [replace(REACT, max_steps=env.loop_options.backoff_steps)]
        if outcome.answer is None:
            yield harness_step("backoff", "backoff[cot_sc]", f"ReAct gave no answer: {outcome.end_reason}.")
            outcome, _ = yield from vote(env)
        return outcome


STRATEGIES: dict[str, Strategy] = {
    strategy.name: strategy
    for strategy in [
        Single(Segment("act", thinks=False), "Call tools, with no thoughts."),
        Single(COT, "Think once, then answer, with no tools."),
        SelfConsistency(),
        VoteThenReact(),
        Single(REACT, "Think, call a tool, read the result, and go on."),
        ReactThenVote(),
        Single(Segment("standard", tools=False, thinks=False), "Answer at once."),
    ]
}
