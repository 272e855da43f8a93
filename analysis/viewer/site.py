"""What every page needs: the store as the address scopes it, links, and templates."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlencode

import duckdb
import jinja2
from flask import current_app, g, request
from markupsafe import escape

from ...schema.run import Run
from ...traces import UserError
from ...traces.store.writer import Writer
from ..attribution import Question
from ..attribution.factors import stored_factors, without_idle
from ..pages.markup import html_templates
from .snapshots import Snapshots

T = TypeVar("T")

PAGE_ROWS = 50

# These follow the reader from page to page, so that the way back leads to the same question.
CARRIED = ("study", "factor", "baseline", "by", "metric", "margin", "cluster")


def _templates() -> jinja2.Environment:
    environment = html_templates(__name__.rpartition(".")[0])
    environment.globals.update(link=link, changed=changed, carried=carried, PAGE_ROWS=PAGE_ROWS)
    # What a form sends back has to be what the store holds, control characters and all.
    environment.filters.update(verbatim=escape, as_text=_as_text)
    return environment


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


@dataclass
class Site:
    snapshots: Snapshots
    study: str | None
    """The only study to show, if the command named one."""
    templates: jinja2.Environment = field(default_factory=_templates)

    @cached_property
    def writer(self) -> Writer:
        """For labels, which are all that the viewer writes."""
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
    """This page's address, with other values for some of its parameters."""
    return _address(request.path, list(request.args.items(multi=True)), query)


def asked(connection: duckdb.DuckDBPyConnection) -> Question:
    factors, baselines, by = (
        list(filter(None, request.args.getlist(name))) for name in ("factor", "baseline", "by")
    )
    metric, cluster = request.args.get("metric") or "solved", request.args.get("cluster") or None
    baselines = baselines and without_idle(stored_factors(connection), factors, baselines, by)
    return Question(factors, baselines, by, metric, number("margin", float), cluster)


def number(name: str, kind: Callable[[str], T]) -> T | None:
    text = request.args.get(name)
    try:
        return kind(text) if text else None
    except ValueError:
        raise UserError(f"The {name} must be a number, not {text!r}. Mend it in the address.") from None


def first_row() -> int:
    return min(max(number("start", int) or 0, 0), 2**40)


def render(page: str, **context: Any) -> str:
    snapshots = site().snapshots
    return (
        site()
        .templates.get_template(f"{page}.html")
        .render(
            context,
            page=page,
            args=request.args,
            store=str(snapshots.store.path),
            scope={"study": study(), "where": snapshots.where},
            version=g.get("version") or snapshots.version(),
        )
    )


def _address(path: str, kept: list[tuple[str, str]], query: dict[str, Any]) -> str:
    pairs = [pair for pair in kept if pair[0] not in query] + list(query.items())
    return f"{path}?{urlencode([pair for pair in pairs if pair[1] is not None], doseq=True)}".removesuffix(
        "?"
    )
