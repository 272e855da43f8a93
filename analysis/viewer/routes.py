"""The viewer's pages."""

from typing import Any

import duckdb
from flask import Blueprint, Response, request

from ...schema import Trajectory
from ...traces import UserError
from ...traces.store.sql import literal
from ..attribution import METRICS, estimate, metric_named
from ..attribution.answer import Answer, place_of
from ..attribution.why import own_parts, parts_of, tasks, why_sentence
from ..connection import Row, fetch
from ..pages import effects, outcomes, screens
from ..pages.figure import Source
from ..pages.pairs import Comparison, flips_sql, read_episodes, replay_command, with_divergences
from ..reading import request_of
from . import search, sql_box
from .site import PAGE_ROWS, asked, carried, first_row, link, look, number, render, site, study

pages = Blueprint("pages", __name__)

Connection = duckdb.DuckDBPyConnection
Context = dict[str, Any]

_SIBLINGS = 200


@pages.get("/")
def overview() -> str:
    choices = look(_choices, "choices")
    try:
        return render("overview", **look(_overview, ("overview", *carried())), **choices, mistake=None)
    except UserError as error:
        return render("overview", answer=None, sections=[], **choices, mistake=str(error))


@pages.get("/costs")
def costs() -> str:
    def gather(connection: Connection) -> Context:
        source, metric = Source(connection, link), metric_named(asked().metric)
        return {
            "sections": [
                outcomes.costs(source, metric),
                outcomes.failures(source),
                outcomes.regenerations(source),
            ]
        }

    return render("costs", **look(gather, ("costs", *carried())))


@pages.get("/flips")
def flips() -> str:
    answer: Answer = look(_overview, ("overview", *carried()))["answer"]
    effect = next(filter(_is_addressed, answer.effects), None)
    if effect is None or effect["estimand"] == "interaction":
        raise UserError("The store has no such contrast or share now. Choose one on the overview.")
    sql, start = flips_sql(answer.estimate, effect), first_row()
    found = look(lambda connection: fetch(connection, sql), sql)
    found = [flip for flip in found if request.args.get("only") != ("lost" if flip["is_win"] else "won")]
    shown = look(lambda connection: with_divergences(connection, found[start : start + PAGE_ROWS]))
    about = {"effect": effect, "metric": answer.metric, "place": place_of(effect), "query": sql}
    parts = []
    if answer.metric == "solved" and effect["estimand"] != "gap":
        parts = own_parts(effect, look(lambda db: parts_of(db, answer.estimate), ("why", *carried())))
    about |= {"parts": parts, "why": why_sentence(effect, parts), "tasks": tasks}
    return render("flips", **about, flips=shown, start=start, n_found=len(found))


@pages.get("/compare")
def compare() -> str:
    def read(connection: Connection) -> Comparison:
        return Comparison.read(
            connection, *(search.whole_id(connection, request.args.get(side, "")) for side in "ab")
        )

    return render("compare", comparison=look(read))


@pages.get("/episodes")
def episodes() -> str:
    start = first_row()
    found = look(lambda db: search.search(db, request.args, f"limit {PAGE_ROWS} offset {start}"))
    menus = look(search.menus, "menus")
    others = {
        name: value
        for name in search.FILTERS
        if name not in (*menus, "q") and (value := request.args.get(name))
    }
    return render("episodes", episodes=found, menus=menus, others=others, start=start)


@pages.get("/episode")
def episode() -> str:
    def gather(connection: Connection) -> Context:
        found = _episode(connection)
        own = f"where trajectory_id = {literal(found.trajectory_id)}"
        return {
            "episode": found,
            "siblings": search.siblings(connection, vars(found.task), _SIBLINGS),
            "causes": fetch(connection, f"from causes {own}") if found.solved is False else [],
        }

    return render("episode", **look(gather), replay_command=replay_command)


@pages.get("/prompt")
def prompt() -> str:
    found, step, attempt = look(_episode), number("step", int) or 0, number("attempt", int)
    sent = request_of(found, step, attempt)
    return render("prompt", episode=found, step=step, attempt=attempt, sent=sent)


@pages.get("/sql")
def sql() -> str:
    query, snapshots = request.args.get("q", "").strip(), site().snapshots
    context = {"query": query, "views": look(_views, "views"), "limits": sql_box}
    try:
        found = sql_box.run_limited(snapshots.store, query, study(), snapshots.where) if query else None
    except UserError as error:
        return render("sql", **context, found=None, mistake=str(error))
    return render("sql", **context, found=found, mistake=None)


@pages.get("/version")
def version() -> Response:
    return Response(site().snapshots.version(), mimetype="text/plain", headers={"Cache-Control": "no-store"})


def _overview(connection: Connection) -> Context:
    answer, source = Answer.gather(connection, estimate(connection, asked())), Source(connection, link)
    sections = [
        screens.parts(source, answer),
        effects.shares(source, answer),
        effects.waterfalls(source, answer),
        outcomes.solve_rates(source),
        outcomes.leaderboards(source),
        outcomes.grids(source),
    ]
    return {"answer": answer, "sections": sections}


def _is_addressed(effect: Row) -> bool:
    return all(request.args.get(name) == value for name, value in effects.address_of(effect).items())


def _choices(connection: Connection) -> Context:
    """What the overview's form offers."""
    studies = fetch(connection, "select distinct study from _file_runs where study is not null order by 1")
    return {
        "studies": [] if site().study else [row["study"] for row in studies],
        "factors": fetch(connection, "from factors where varies"),
        "metrics": METRICS,
    }


def _episode(connection: Connection) -> Trajectory:
    return read_episodes(connection, [search.whole_id(connection, request.args.get("id", ""))])[0]


def _views(connection: Connection) -> list[str]:
    query = "select view_name from duckdb_views() where not internal and view_name[1] != '_' order by 1"
    return [row["view_name"] for row in fetch(connection, query)]
