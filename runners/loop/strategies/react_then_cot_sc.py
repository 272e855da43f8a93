"""ReAct, and CoT-SC if that gives no answer in time."""

from dataclasses import replace

from ...envs.base import Environment
from .base import Program, Strategy, harness_step
from .cot_sc import DRAWS, vote
from .react import REACT


class ReactThenVote(Strategy):
    name = "react_then_cot_sc"
    modules = (REACT, DRAWS[0])

    def play(self, env: Environment) -> Program:
        [outcome] = yield [replace(REACT, max_steps=env.loop_options.backoff_steps)]
        if outcome.answer is None:
            yield harness_step("backoff", "backoff[cot_sc]", f"ReAct gave no answer: {outcome.end_reason}.")
            outcome, _ = yield from vote(env)
        return outcome


strategy = ReactThenVote()
