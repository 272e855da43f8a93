"""The estimate that `runners run` shows, and its question before it spends more than a few dollars."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from ...runners import Progress
from ...runners.boundary.budget import ASK_ABOVE_USD
from ...runners.execution.forecast import ArmToPlay, CostEstimate, Forecast
from ...runners.study.missing import MissingEpisodes
from ...traces import Store
from ..app import notice
from ..output import many

# In benchmarks/until_decided.py and gate.py, a run whose change does nothing stops after about this share.
_LIKELY_SHARE = 0.7


def estimate(store: Store, arms: Sequence[ArmToPlay]) -> tuple[float | None, int, int]:
    from ...analysis import cost_estimate

    return cost_estimate(store, arms)


def cap_sentence(n_to_play: int) -> str:
    return (
        f"--until-decided plays at most {many(n_to_play, 'episode')}. Expect about "
        f"{round(_LIKELY_SHARE * n_to_play):,} if the effects are small, and fewer if they are large."
    )


def print_estimate(missing: MissingEpisodes) -> None:
    """Say what a dry run's episodes would cost, if their model has a price."""
    forecast, may_stop = Forecast(missing, estimate), missing.plan.study.until_decided
    if may_stop and missing.to_play:
        notice(cap_sentence(missing.to_play.total()))
    if found := forecast.at_start():
        notice(_sentence(found, may_stop))
    elif forecast.has_prices:
        notice(
            "There is no estimate of the cost until this model has played an episode here. "
            "A run shows one after its first, and --limit 3 plays only three tasks."
        )


def _dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 0.1 else f"${usd:.4f}"


def _sentence(found: CostEstimate, may_stop: bool) -> str:
    episodes = many(found.n_to_play, "episode")
    if found.n_covered < found.n_to_play:
        episodes = f"{found.n_covered:,} of the {episodes}"
    usd = _dollars(found.usd)
    sentence = f"Estimate: {usd} for the agent's requests in {episodes}, going by {found.n_basis:,} played."
    if found.is_ceiling:
        sentence += " What the stored replies answer is free."
    if may_stop:
        sentence += f" Stopping early, it is likely to cost {_dollars(_LIKELY_SHARE * found.usd)} or less."
    return sentence


class Spending:
    """Shows each new estimate, and asks whoever sits at the terminal."""

    def __init__(
        self, show: Callable[[Progress], None], hidden: Callable[[], AbstractContextManager[None]]
    ) -> None:
        """`hidden` takes the progress bar off the screen for a while."""
        self._show, self._hidden = show, hidden
        self._estimate: CostEstimate | None = None
        self._has_begun = False
        self.was_declined = False

    @property
    def approve(self) -> Callable[[], bool] | None:
        return self._ask if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() else None

    def show(self, progress: Progress) -> None:
        if progress.may_stop and progress.remaining and not self._has_begun:
            notice(cap_sentence(progress.remaining))
        self._has_begun = True
        if progress.estimate and progress.estimate != self._estimate:
            self._estimate = progress.estimate
            notice(_sentence(progress.estimate, progress.may_stop))
        self._show(progress)

    def _ask(self) -> bool:
        question = f"This run may cost more than ${ASK_ABOVE_USD:g}, and has no --max-cost. Go on? [y/N] "
        with self._hidden():
            print(question, end="", file=sys.stderr, flush=True)
            # Unlike sys.stdin, a raw file holds no lock that would keep Ctrl-C from ending the program.
            with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as terminal:
                self.was_declined = terminal.readline().strip().lower() not in (b"y", b"yes")
        return not self.was_declined
