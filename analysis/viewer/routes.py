"""The viewer's pages of figures, and its SQL box."""

from dataclasses import replace
from functools import partial
from typing import Any

import duckdb
from flask import Blueprint, redirect, request
from werkzeug import Response

from ...traces import UserError
from ..attribution import METRICS, estimate, metric_named
from ..attribution.answer import Answer
from ..attribution.behaviours import known_behaviours
from ..attribution.factors import metadata_keys, stored_factors
from ..attribution.why import own_parts, parts_of, rates_of, why_sentence
from ..auditing import NAMES, Audit, dollars, episodes_of, episodes_sql
from ..connection import Row, fetch
from ..pages import audit, costs, effects, screens
from ..pages.figure import Source
from ..pages.markup import Link
from ..pages.overview import Overview
from ..pages.pairs import flips_sql, with_divergences
from . import sql_box
from .search import page_start
from .site import (
    PAGE_ROWS,
    carried,
    first_row,
    link,
    look,
    metric_in_address,
    question_in_address,
    render,
    site,
    study,
)

pages = Blueprint("pages", __name__)

Connection = duckdb.DuckDBPyConnection
Context = dict[str, Any]

# Python's server takes an address of 64 kB, which a browser also sends as the next request's referrer.
_LONGEST_ADDRESS = 8000


@pages.get("/")
def overview() -> str:
    choices = look(_choices, "choices") | {"envs": look(_envs, "envs")}
    try:
        found = _overview(_chosen_env())
    except UserError as error:
        return render("overview", overview=None, **choices, mistake=str(error))
    url_of = partial(effects.url_of, found.source, found.answer)
    return render("overview", overview=found, url_of=url_of, **choices, mistake=None)


@pages.get("/audit")
def audit_page() -> str:
    def gather(connection: Connection) -> Context:
        found = Audit.gather(connection)
        return {"audit": found, "sections": audit.sections(Source(connection, link), found)}

    return render("audit", **look(gather, ("audit", *carried())))


@pages.get("/finding")
def finding() -> str:
    kind, subject = request.args.get("kind", ""), request.args.get("subject")
    query = look(lambda connection: episodes_sql(connection, kind, subject))
    found = look(lambda connection: episodes_of(connection, query), query)
    start, rows = page_start(first_row(), len(found), PAGE_ROWS), []
    for row in found[start : start + PAGE_ROWS]:
        place = "" if row["step"] is None else f"#step-{row['step']}"
        rows.append(
            {
                "episode": Link(row["trajectory_id"], link("episode", id=row["trajectory_id"]) + place),
                "of": None if subject else row["subject"],
                **{name: row[name] for name in ("step", "count", "tokens")},
                "dollars": dollars(row["dollars"]),
                "in words": row["detail"],
            }
        )
    name = NAMES[kind].format(subject) if subject else kind.replace("_", " ")
    return render("finding", name=name, rows=rows, query=query, start=start, n_found=len(found))


@pages.get("/costs")
def costs_and_failures() -> str:
    env, metric = _chosen_env(), metric_named(metric_in_address() or "solved")
    sections = look(lambda db: costs.sections(Source(db, link, only=env), metric), ("costs", env, *carried()))
    return render("costs", sections=sections, envs=look(_envs, "envs"))


@pages.get("/flips")
def flips() -> str:
    answer, among = _overview(None).answer, request.args.getlist("among")
    if among and among != answer.estimate.choice.names:
        answer = look(lambda db: _answer(db, among), ("answer", *among, *carried()))
    screened = [row for screen in answer.screens for row in screen.rows]
    effect = next(filter(_is_addressed, answer.effects + screened), None)
    if effect is None or effect["estimand"] == "interaction":
        raise UserError("The store has no such effect now. Choose one on the overview.")
    sql = flips_sql(answer.estimate, effect)
    found = look(lambda connection: fetch(connection, sql), sql)
    found = [flip for flip in found if request.args.get("only") != ("lost" if flip["is_win"] else "won")]
    start = page_start(first_row(), len(found), PAGE_ROWS)
    shown = look(lambda connection: with_divergences(connection, found[start : start + PAGE_ROWS]))
    kinds = []
    if answer.metric == "solved" and effect["estimand"] in ("contrast", "shapley"):
        every = look(lambda db: parts_of(db, answer.estimate), ("why", *among, *carried()))
        kinds = own_parts(effect, every)
    texts = [
        screens.text_of(piece)
        for screen in answer.screens
        for piece in screen.pieces
        if effect in screen.rows and piece["name"] == effect["factor"]
    ]
    return render(
        "flips",
        effect=effect,
        query=sql,
        kinds=[(kind, *rates_of(effect, kind)) for kind in kinds if kind["kind"] != "other" or kinds[1:]],
        why=why_sentence(effect, kinds),
        texts=texts,
        changes=[] if texts else look(lambda connection: effects.text_changes(connection, [effect])),
        flips=shown,
        start=start,
        n_found=len(found),
    )


@pages.route("/sql", methods=["GET", "POST"])
def sql() -> str | Response:
    """The box posts its query, which goes into the address if it fits there."""
    query, snapshots = request.values.get("q", "").strip(), site().snapshots
    if request.method == "POST" and len(address := link("sql", q=query)) <= _LONGEST_ADDRESS:
        return redirect(address, 303)
    context = {"query": query, "views": look(_views, "views"), "limits": sql_box}
    try:
        found = sql_box.run_limited(snapshots.store, query, study(), snapshots.where) if query else None
    except UserError as error:
        return render("sql", **context, found=None, mistake=str(error))
    return render("sql", **context, found=found, mistake=None)


@pages.get("/version")
def version() -> Response:
    return Response(site().snapshots.version(), mimetype="text/plain", headers={"Cache-Control": "no-store"})


def _answer(connection: Connection, factors: list[str] | None = None) -> Answer:
    question = question_in_address(connection)
    kind, _, condition = metric_named(question.metric or "solved").partition(":")
    if kind == "sql":
        sql_box.check_condition(site().snapshots.store, condition)
    return Answer.gather(
        connection, estimate(connection, replace(question, factors=factors or question.factors))
    )


def _overview(env: str | None) -> Overview:
    def gather(connection: Connection) -> Overview:
        answer = _answer(connection)
        return Overview.gather(connection, answer.within(env) if env else answer, link, env=env)

    return look(gather, ("overview", env, *carried()))


def _is_addressed(effect: Row) -> bool:
    return all(request.args.get(name) == value for name, value in effects.address_of(effect).items())


def _choices(connection: Connection) -> Context:
    """List what the overview's form offers."""
    studies = fetch(connection, "select distinct study from _file_runs where study is not null order by 1")
    return {
        "studies": [] if site().study else [row["study"] for row in studies],
        "factors": [factor for factor in stored_factors(connection).values() if factor.varies],
        "columns": metadata_keys(connection),
        "metrics": [*METRICS, *known_behaviours(connection)],
    }


def _chosen_env() -> str | None:
    if (env := request.args.get("env")) and env not in look(_envs, "envs"):
        raise UserError(f"There is no environment {env!r} here. Choose one on the overview.")
    return env or None


def _envs(connection: Connection) -> list[str]:
    return [row["env"] for row in fetch(connection, "from _arm_counts")]


def _views(connection: Connection) -> list[str]:
    query = "select view_name from duckdb_views() where not internal and view_name[1] != '_' order by 1"
    return [row["view_name"] for row in fetch(connection, query)]
