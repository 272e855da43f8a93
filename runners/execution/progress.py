"""How far a run has come."""

from dataclasses import dataclass, field, replace

from .forecast import CostEstimate


@dataclass(kw_only=True)
class Progress:
    """A run's episodes so far, without its controls."""

    plan_id: str
    """The id of the run's rows in the SQL view `plans`."""
    planned: int = 0
    stored_before: int = 0
    played: int = 0
    cut_short: int = 0
    """Of the episodes that were played, those that did not end as `finished`."""
    skipped: int = 0
    errors: int = 0
    """The episodes that the next run tries again."""
    crashes: int = 0
    """Of the episodes that were played or stored before, those in which the agent crashed."""
    may_stop: bool = False
    """The run plays until it is decided, so `planned` is only its cap."""
    saved: int = 0
    """The episodes that were left unplayed, as the study was decided or they were unlikely to decide it."""
    scored: int = 0
    """Stored episodes that got a new score, from a scorer that had changed or failed, or from the judge."""
    unscored: int = 0
    """Stored episodes that the next run tries to score again."""
    spent_usd: float = 0.0
    """What the run has cost, with the judge and the simulated user."""
    estimate: CostEstimate | None = None
    """What the episodes that this run set out to play will cost, once some stored ones tell."""
    last_error: str | None = field(default=None, repr=False)

    @property
    def remaining(self) -> int:
        return self.planned - self.stored_before - self.played - self.skipped - self.errors - self.saved

    def then(self, later: "Progress") -> "Progress":
        """Add up the two, under the later one's plan."""
        sums = {
            name: value + vars(later)[name]
            for name, value in vars(self).items()
            if type(value) in (int, float)
        }
        return replace(later, **sums, last_error=later.last_error or self.last_error)
