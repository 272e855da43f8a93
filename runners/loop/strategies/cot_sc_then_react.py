"""CoT-SC, and ReAct if its top answer has under half of the votes."""

from ...envs.base import Environment
from .base import Program, Strategy, harness_step
from .cot_sc import DRAWS, vote
from .react import REACT


class VoteThenReact(Strategy):
    name = "cot_sc_then_react"
    modules = (DRAWS[0], REACT)

    def play(self, env: Environment) -> Program:
        outcome, votes = yield from vote(env)
        if votes < len(DRAWS) / 2:
            yield harness_step(
                "backoff", "backoff[react]", f"The top answer has {votes} of {len(DRAWS)} votes."
            )
            [outcome] = yield [REACT]
        return outcome


strategy = VoteThenReact()
