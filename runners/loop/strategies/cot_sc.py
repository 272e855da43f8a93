"""Take the majority of 21 sampled chains of thought."""

from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import replace

from ....schema import Step
from ...envs.base import Environment, Outcome
from .base import Program, Segment, Strategy, harness_step
from .cot import COT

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
    yield harness_step(
        "vote", f"vote[{chosen.answer or ''}]", f"{votes} of {len(draws)} votes. {counts}".strip()
    )
    return chosen, votes


class SelfConsistency(Strategy):
    name = "cot_sc"
    modules = DRAWS[:1]

    def play(self, env: Environment) -> Program:
        outcome, _ = yield from vote(env)
        return outcome


strategy = SelfConsistency()
