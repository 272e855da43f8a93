"""What every page needs: the store, kept open and scoped by the address, and links and templates."""

import json
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, TypeVar
from urllib.parse import urlencode

import duckdb
import jinja2
from flask import current_app, g, request

from ...schema.base import digest
from ...schema.run import Run
from ...traces import Store, UserError
from ...traces.store.batches import commit_marks
from ...traces.store.writer import Writer
from ..attribution import Question
from ..attribution.factors import Factor, stored_factors, without_idle
from ..connection import load
from ..pages.markup import html_templates

T = TypeVar("T")

_ANSWERS_KEPT = 32
PAGE_ROWS = 50

# These follow the reader from page to page, so that the way back leads to the same question.
CARRIED = ("study", "factor", "baseline", "by", "metric", "margin", "cluster")


@dataclass
class _Snapshot:
    connection: duckdb.DuckDBPyConnection
    answers: dict[Hashable, Any] = field(default_factory=dict)


class Snapshots:
    """Keep a store open, and its answers, for as long as it does not change."""

    def __init__(self, store: Store, where: str | None) -> None:
        """`where` runs with no limits on it, so it must never come from a browser."""
        self.store, self.where = store, where
        self._open = lru_cache(maxsize=2)(lambda version, study: _Snapshot(self._query(lambda db: db, study)))

    def version(self) -> str:
        """The version changes whenever the store does."""
        return digest(sorted(mark.name for mark in commit_marks(self.store.path)))

    def ask(
        self, question: Callable[[duckdb.DuckDBPyConnection], T], study: str | None, keep_as: Hashable = None
    ) -> T:
        snapshot = self._open(self.version(), study)
        if (answer := snapshot.answers.get(keep_as)) is not None:
            return answer
        try:
            with snapshot.connection.cursor() as cursor:
                answer = question(cursor)
        except duckdb.Error:
            # The store knows what to do about files that a compaction took, or that are damaged.
            return self._query(question, study)
        if keep_as is not None:
            if len(snapshot.answers) >= _ANSWERS_KEPT:
                snapshot.answers.clear()
            snapshot.answers[keep_as] = answer
        return answer

    def _query(self, question: Callable[[duckdb.DuckDBPyConnection], T], study: str | None) -> T:
        """The viewer may be started before the first run, when there is no store and no study yet."""
        study = study if commit_marks(self.store.path) else None
        return self.store.query(lambda connection: question(load(connection)), study=study, where=self.where)


def _templates() -> jinja2.Environment:
    environment = html_templates(__name__.rpartition(".")[0])
    environment.globals.update(link=link, changed=changed, carried=carried, PAGE_ROWS=PAGE_ROWS)
    environment.globals.update(baseline_in_address=baseline_in_address)
    environment.filters.update(as_text=_as_text, for_a_page=for_a_page)
    return environment


def for_a_page(message: str) -> str:
    """Reword a mistake's message for a reader who has the form, and no command line."""
    message = re.sub(r"(?<=\.) [^.]*(?:: traces [a-z]|--format |whyloop\.analysis).*", "", message)
    return re.sub(rf"--({'|'.join(CARRIED)})\b", r"“\1”", message)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


@dataclass
class Site:
    snapshots: Snapshots
    study: str | None
    """If the command named a study, no other is shown."""
    templates: jinja2.Environment = field(default_factory=_templates)

    @cached_property
    def writer(self) -> Writer:
        """Labels are all that the viewer writes."""
        return Writer(self.snapshots.store, Run(study=self.study, command="label"))


def site() -> Site:
    return current_app.extensions["site"]


def study() -> str | None:
    return site().study or request.args.get("study") or None


def look(question: Callable[[duckdb.DuckDBPyConnection], T], keep_as: object = None) -> T:
    g.setdefault("version", site().snapshots.version())
    return site().snapshots.ask(question, study(), keep_as)


def carried() -> list[tuple[str, str]]:
    return [(name, value) for name in CARRIED for value in request.args.getlist(name) if value]


def link(page: str, **query: Any) -> str:
    return _address(f"/{page}", carried(), query)


def changed(**query: Any) -> str:
    """Return this page's address, with other values for some of its parameters."""
    return _address(request.path, list(request.args.items(multi=True)), query)


def metric_in_address() -> str | None:
    """A behaviour that was typed comes after the menu's choice, and takes its place."""
    return next(filter(None, reversed(request.args.getlist("metric"))), None)


def baseline_in_address(factor: Factor) -> str | None:
    given = (text.removeprefix(f"{factor.name}=") for text in request.args.getlist("baseline"))
    return next(filter(None, map(factor.find, given)), None)


def question_in_address(connection: duckdb.DuckDBPyConnection) -> Question:
    factors, baselines, by = (
        list(filter(None, request.args.getlist(name))) for name in ("factor", "baseline", "by")
    )
    metric, cluster = metric_in_address(), request.args.get("cluster") or None
    baselines = baselines and without_idle(stored_factors(connection), factors, baselines, by)
    return Question(factors, baselines, by, metric, number("margin", float), cluster)


def number(name: str, kind: Callable[[str], T]) -> T | None:
    text = request.args.get(name)
    try:
        return kind(text) if text else None
    except ValueError:
        raise UserError(f"The {name} must be a number, not {text!r}.") from None


def first_row() -> int:
    return min(max(number("start", int) or 0, 0), 2**40)


def render(page: str, **context: Any) -> str:
    snapshots = site().snapshots
    template = site().templates.get_template(f"{page}.html")
    return template.render(
        context,
        page=page,
        args=request.args,
        store=snapshots.store.path.resolve(),
        scope={"study": study(), "where": snapshots.where},
        version=g.get("version") or snapshots.version(),
    )


def _address(path: str, kept: list[tuple[str, str]], query: dict[str, Any]) -> str:
    pairs = [pair for pair in kept if pair[0] not in query] + list(query.items())
    encoded = urlencode([pair for pair in pairs if pair[1] is not None], doseq=True)
    return f"{path}?{encoded}" if encoded else path
