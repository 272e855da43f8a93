"""Play a search's plans, and tell a server that is down from one that refuses a candidate."""

from collections.abc import Callable

from ...traces import Store
from ...traces.errors import UserError, log
from ..boundary.budget import Budget
from ..execution.progress import Progress
from ..execution.run import play_plan
from ..messages import derived_seed
from ..study.plan import Plan
from .reflector import exhausted


class Player:
    def __init__(self, store: Store, budget: Budget) -> None:
        self._store, self._budget = store, budget
        self.control: Callable[[int], Plan] | None = None
        """Given a sampling seed, it plans anew an episode that has once ended without an error."""

    def play(self, plan: Plan) -> Plan:
        """An outage must not count against a candidate, and a refused candidate must not end the search."""
        progress = self._once(plan)
        if progress.errors:
            check = self._once(self.control(derived_seed(plan.plan_id))) if self.control else progress
            if check.errors == check.planned:
                raise UserError(
                    f"{_failure(progress)}. Mend that and start the search again: it goes on from here."
                )
            # A resumed search would try them again, and take another path if they then went well.
            progress = self._once(plan)
        if progress.errors:
            log.warning(_failure(progress))
        return plan

    def _once(self, plan: Plan) -> Progress:
        plan.has_run = self.control is not None
        try:
            progress = play_plan(plan, self._store, self._budget)
        finally:
            plan.env.close()
        if progress.remaining or (progress.unscored and self._budget.has_stopped):
            raise exhausted(self._budget)
        return progress


def _failure(progress: Progress) -> str:
    return f"{progress.errors} of {progress.planned} episodes ended in an error: {progress.last_error}"
