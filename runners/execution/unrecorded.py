"""Name an outside agent that finds its model by some other way than the proxy."""

from ...schema import Trajectory
from ...traces.errors import UserError, log
from ..boundary.budget import Budget
from .common_faults import FIRST_FEW


class UnrecordedAgent:
    def __init__(self, budget: Budget) -> None:
        self._budget, self._episodes = budget, 0

    def see(self, episode: Trajectory) -> None:
        """An episode of an outside agent that has a model."""
        if episode.end_reason != "finished" or any(step.attempts for step in episode.steps):
            return
        self._episodes += 1
        has_limit = self._budget.max_cost is not None
        said = (
            f"The agent {episode.arm.strategy} made no recorded call in task {episode.task.task_id}. If it "
            f"asked a model there, that was not {episode.arm.model} behind the proxy, so no component acted"
            f"{' and --max-cost cannot hold' * has_limit}. A command has to take its server from "
            "OPENAI_BASE_URL or ANTHROPIC_BASE_URL, and a function from task.base_url in each episode."
        )
        if has_limit and self._episodes >= FIRST_FEW and not self._budget.spent_usd:
            raise UserError(said)
        if self._episodes == 1:
            log.warning(said)
