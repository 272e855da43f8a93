"""Attribution from Python, as DuckDB relations."""

from collections.abc import Sequence

import duckdb

from ..traces.errors import log
from ..traces.store import StoreLike
from .attribution import JUDGED_CONTRASTS, Question, estimate, metric_named
from .attribution.answer import unpaired
from .attribution.factors import Baseline
from .attribution.outcome_tables import OutcomeTable, store_of
from .attribution.screens import proposed_cuts
from .connection import ask, fetch


def attribute(
    store: StoreLike | OutcomeTable,
    factors: str | Sequence[str] = (),
    *,
    baseline: Baseline = None,
    by: str | Sequence[str] = (),
    metric: str = "solved",
    margin: float | None = None,
    cluster: str | None = None,
    scorer: str | None = None,
    study: str | None = None,
    where: str | None = None,
) -> duckdb.DuckDBPyRelation:
    """The rows of `traces attribute`, which has the same options. With no `factors`, it takes what varies.

    `store` may also be a pandas, polars or Arrow table of outcomes, with the columns that an import reads.
    `baseline` is a value, or a mapping from factors to values. The rows are held in memory, so the relation
    outlives any change to the store. In a notebook it shows itself as a chart and sentences.
    """
    question = Question(_listed(factors), baseline, _listed(by), metric, margin, cluster)
    source = store_of(store, question.factors) if isinstance(store, OutcomeTable) else store

    def rows(connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyRelation:
        found = estimate(connection, question)
        if not fetch(connection, "from _attributed limit 1"):
            log.warning(" ".join(unpaired(connection, found)))

        class Attribution(duckdb.DuckDBPyRelation):
            __slots__ = ()  # With a relation's own layout, the one that DuckDB makes can take this class.
            _source = source  # A table's store has to last until the relation is shown.

            def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
                return {"text/plain": repr(self), "text/html": self._repr_html_()}

            def _repr_html_(self) -> str:
                from .pages.notebook import attribution_html

                return attribution_html(connection, found)

        relation = connection.sql("from _attributed")
        relation.__class__ = Attribution
        return relation

    return ask(source, rows, study=study, where=where, scorer=scorer)


def decided(
    store: StoreLike,
    factors: str | Sequence[str] = (),
    *,
    baseline: Baseline = None,
    margin: float | None = None,
    where: str | None = None,
) -> list[tuple[str, ...]]:
    """The question for `run(study, store, until=decided)`. Its options are those of `attribute`.

    It gives each contrast's env, model, factor, level and verdict, or nothing while any is undecided.
    """
    contrasts = attribute(store, factors, baseline=baseline, margin=margin, where=where).filter(
        JUDGED_CONTRASTS
    )
    # A component that has not acted yet may well do so on a later task.
    if contrasts.filter("verdict = 'undecided' or n_needed is not null").fetchall():
        return []
    return contrasts.select("env, model, factor, level, verdict").fetchall()


def proposal(store: StoreLike, design_id: str, *, metric: str = "solved") -> dict[str, list[str]]:
    """The question for `run(study, store, confirm=proposal)`: the parts that each set leaves out.

    `lean` lacks every part that the screen did not show to help. `fallback` keeps the runners-up among those.
    """
    return ask(store, lambda connection: proposed_cuts(connection, design_id, metric_named(metric)))


def _listed(one_or_many: str | Sequence[str]) -> Sequence[str]:
    return [one_or_many] if isinstance(one_or_many, str) else one_or_many
