"""The commands' answers from Python, as DuckDB relations."""

import re
import shlex
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from shutil import rmtree
from typing import Any, Protocol, cast, runtime_checkable

import duckdb

from ..traces import Store, UserError
from ..traces.errors import log
from ..traces.store import StoreLike, as_store
from .attribution import Question, estimate, metric_named, outlook
from .attribution.answer import Answer
from .attribution.factors import Baseline
from .attribution.gate import conditions
from .attribution.notes import unpaired
from .attribution.screens import standing_of_parts
from .attribution.text import as_text
from .auditing import AUDIT_SQL, held_rows
from .connection import ask, fetch


@runtime_checkable
class OutcomeTable(Protocol):
    """Anything that speaks Arrow's stream interface, with a row for each episode."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class Attribution(duckdb.DuckDBPyRelation):
    """The rows of `traces attribute`, which print as its answer. `df()` gives them as a data frame."""

    __slots__ = ()  # With a relation's own layout, the one that DuckDB makes can take this class.
    _gather: Callable[[], Answer]
    _html: Callable[[], str]
    _options: str | None

    @property
    def answer(self) -> str:
        """This is the paragraph that opens the answer."""
        return " ".join(self._gather().headline())

    @property
    def details(self) -> str:
        """This is what `traces attribute --details` prints."""
        return as_text(self._gather(), details=True, options=self._options)

    def __str__(self) -> str:
        try:
            return as_text(self._gather(), options=self._options)
        except UserError as error:
            return f"{error}\n{super().__str__()}"

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self._html()

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        try:
            return {"text/plain": str(self), "text/html": self._html()}
        except UserError:
            return {"text/plain": str(self)}


def attribute(
    store: StoreLike | OutcomeTable,
    factors: str | Sequence[str] = (),
    *,
    baseline: Baseline = None,
    by: str | Sequence[str] = (),
    metric: str | None = None,
    margin: float | None = None,
    cluster: str | None = None,
    scorer: str | None = None,
    study: str | None = None,
    where: str | None = None,
) -> Attribution:
    """Return the rows of `traces attribute`, which has the same options. No `factors` means all that vary.

    `store` may also be a pandas, polars or Arrow table of outcomes, with the columns that an import reads.
    `baseline` is a value, or a mapping from factors to values. The rows are held in memory, so the relation
    outlives any change to the store. Printed, or in a notebook, it shows the answer and its picture.
    """
    question = Question(_as_list(factors), baseline, _as_list(by), metric, margin, cluster)
    return _attribution(store, question, (), {"study": study, "where": where, "scorer": scorer})


def gate(
    store: StoreLike | OutcomeTable,
    factors: str | Sequence[str] = (),
    *,
    fail_on: str | Sequence[str] = "worse",
    baseline: Baseline = None,
    by: str | Sequence[str] = (),
    metric: str | None = None,
    margin: float | None = None,
    cluster: str | None = None,
    scorer: str | None = None,
    study: str | None = None,
    where: str | None = None,
) -> Attribution:
    """Assert what `traces attribute --fail-on` checks, with the options of `attribute`.

    A failure raises AssertionError, whose message is the answer. A pass returns what `attribute` does.
    """
    __tracebackhide__ = True  # pytest then shows the user's own line.
    if not (failing := conditions(_as_list(fail_on))):
        raise UserError('fail_on names no verdict, so every change would pass. Give one, such as "worse".')
    question = Question(_as_list(factors), baseline, _as_list(by), metric, margin, cluster, is_gate=True)
    result = _attribution(store, question, failing, {"study": study, "where": where, "scorer": scorer})
    judged = result._gather().gate
    if not (judged and judged.passes):
        raise AssertionError(str(result))
    return result


def _attribution(
    store: StoreLike | OutcomeTable, question: Question, failing: Sequence[str], scope: dict[str, Any]
) -> Attribution:
    is_table = isinstance(store, OutcomeTable)
    source = _store_of(store, question.factors) if is_table else as_store(store)

    def rows(connection: duckdb.DuckDBPyConnection) -> Attribution:
        found = estimate(connection, question)
        if not failing and not fetch(connection, "from _attributed limit 1"):
            log.warning(" ".join(unpaired(connection, found)))

        # Most callers want only the rows, so the words wait until they are asked for. A gate needs them now.
        judged = Answer.gather(connection, found, failing) if failing else None

        @cache
        def gather() -> Answer:
            try:
                return judged or Answer.gather(connection, found)
            except duckdb.IOException:
                raise UserError(
                    "The store has changed since this result was made. Call attribute again for its answer."
                ) from None

        def html() -> str:
            from .pages.overview import attribution_html

            return attribution_html(connection, gather())

        class Result(Attribution):
            __slots__ = ()
            _source = source  # A table's store has to last until the relation is shown.
            _gather, _html = staticmethod(gather), staticmethod(html)
            _options = None if is_table else f"--store {shlex.quote(str(source.path))}"

        relation = connection.sql("from _attributed")
        relation.__class__ = Result
        return cast(Attribution, relation)

    return ask(source, rows, **scope)


def audit(store: StoreLike, *, study: str | None = None, where: str | None = None) -> duckdb.DuckDBPyRelation:
    """Return the rows of `traces audit --format json`, the costliest first. They are held in memory."""
    return ask(store, held_rows, study=study, where=where, only=AUDIT_SQL)


def decided(
    store: StoreLike,
    factors: str | Sequence[str] = (),
    *,
    baseline: Baseline = None,
    margin: float | None = None,
    where: str | None = None,
    gate: bool = False,
) -> list[tuple[str, ...]]:
    """Tell `run(study, store, until=decided)` when to stop. The options are those of `attribute`.

    It gives each contrast's env, model, factor, level and verdict, or nothing while the rest of the run may
    yet decide one. With `gate` it asks what `--fail-on worse` asks, and answers `passes` or `fails`.
    """
    question = Question(_as_list(factors), baseline, margin=margin, is_gate=gate)
    rows = ask(store, lambda connection: outlook(connection, question), where=where)
    if any(row["is_open"] for row in rows):
        return []
    return [(row["env"], row["model"], row["factor"], row["level"], row["standing"]) for row in rows]


def proposal(store: StoreLike, design_id: str, *, metric: str = "solved") -> dict[str, list[str]]:
    """Tell `run(study, store, confirm=proposal)` where each part of a screen stands.

    `lean` has the parts that the evidence lets go, and `needed` those that clearly help. `in_doubt` has
    the other parts, and whatever else the screen varies.
    """
    question = partial(standing_of_parts, design_id=design_id, metric=metric_named(metric))
    return ask(store, question, only=["_stored_designs", "_proposals"])


def _as_list(one_or_many: str | Sequence[str]) -> Sequence[str]:
    return [one_or_many] if isinstance(one_or_many, str) else one_or_many


def _store_of(table: OutcomeTable, factors: Iterable[str]) -> Store:
    """Import a table into a folder that lasts as long as its store. Any column can be a factor."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from ..traces import import_traces
    from ..traces.tables.columns import column_name, parser

    try:
        rows = pa.table(table)
    except (pa.ArrowException, ValueError) as error:
        raise UserError(
            f"The table cannot be read: {error}. Give each column one name and one type."
        ) from None
    folder = Path(tempfile.mkdtemp(prefix="whyloop-"))
    store, file = Store(folder / "store"), folder / "table.parquet"
    weakref.finalize(store, rmtree, folder, ignore_errors=True)
    pq.write_table(rows, file)
    own = [name for name in factors if name in rows.column_names and not parser(column_name(name))]
    # The factor `arm` goes by its arms' labels.
    columns = {"scaffold" if name == "arm" else f"components.{name}": name for name in own}
    imported = import_traces(file, store, columns=columns)
    if imported.failed:
        [cause] = imported.failed.values()
        without_flags = [each for each in re.split(r"(?<=\.) ", cause) if " --" not in each]
        raise UserError(f"The table cannot be read: {' '.join(without_flags)}")
    if not imported.added:
        raise UserError("The table has no rows.")
    return store
