"""The page on which a person labels episodes, drawn at random and with the arm hidden."""

from collections.abc import Iterator
from typing import Any

import duckdb
from flask import Blueprint, redirect, request
from werkzeug import Response

from ...schema import Label, Trajectory
from ...schema.label import blind
from ...traces import UserError
from ...traces.imports.labels import own_name
from ...traces.store.sql import literal
from ..attribution.prose import rate
from ..connection import Row, fetch
from ..pages.pairs import read_episodes
from ..pages.steps import Field, call_fields
from .site import link, look, number, render, site

pages = Blueprint("labelling", __name__)

# A table of outcomes gives a person nothing to read.
_DRAW = """(
    select * replace (row_number() over (order by place) as place) from _label_draw semi join (
        from _file_trajectories
        where coalesce(input, answer) is not null or trajectory_id in (select trajectory_id from _file_steps)
    ) using (trajectory_id)
)"""


@pages.get("/label")
def ask() -> Response:
    """Each episode has its own address, so that Back leads to it. Without one, the next unlabelled opens."""
    place = number("place", int)
    [counts] = look(
        lambda connection: fetch(
            connection,
            f"""
            select count(label) as n_labelled, count(*) as n_episodes,
                min(place) filter (label is null) as due, (select count(*) from _label_draw) as n_scored,
                count(distinct draw) - count(distinct draw) filter (label is null) as n_tasks
            from {_DRAW}
            """,
        )
    )
    if place is not None and not 0 < place <= counts["n_episodes"]:
        return redirect(link("label"))
    if place is None and counts["due"]:
        return redirect(link("label", place=counts["due"]))

    def gather(connection: duckdb.DuckDBPyConnection) -> dict[str, Any]:
        drawn = next(iter(fetch(connection, f"from {_DRAW} where place = {place or 0:d}")), None)
        entries = drawn and list(_entries(read_episodes(connection, [drawn["trajectory_id"]])[0]))
        return {"drawn": drawn, "entries": entries, "agreement": _agreement(connection)}

    page = render("label", **counts, **look(gather))
    return Response(page, mimetype="text/html", headers={"Cache-Control": "no-store"})


@pages.post("/label")
def take() -> Response:
    episode, said = request.form.get("id", ""), request.form.get("solved")
    query = f"from {_DRAW} where trajectory_id = {literal(episode)}"
    if said not in ("yes", "no") or not (found := look(lambda connection: fetch(connection, query))):
        raise UserError("That episode is not among those to label. Go back to Label.")
    [drawn] = found
    label = Label(
        trajectory_id=episode,
        labeller=own_name(),
        solved=said == "yes",
        is_random=site().snapshots.where is None,  # A filter may pick by the outcome.
        reason=request.form.get("reason", "").strip() or None,
    )
    if (label.solved, label.reason, label.labeller) != (drawn["label"], drawn["reason"], drawn["labeller"]):
        writer = site().writer
        writer.add_labels([label])
        writer.flush()
        writer.compact_if_crowded()
    # Someone who went back to mend a label goes on from there.
    return redirect(link("label", place=None if drawn["label"] is None else drawn["place"] + 1), 303)


def _entries(episode: Trajectory) -> Iterator[Field]:
    """Show each call as an episode's page does, so that code keeps its lines."""
    calls = [iter(step.tool_calls) for step in episode.steps]
    for kind, text, step in blind(episode):
        if kind == "call" and step is not None:
            yield from call_fields(next(calls[step]))
        else:
            yield Field("observation" if kind == "result" else kind, kind, text)


def _agreement(connection: duckdb.DuckDBPyConnection) -> list[Row]:
    query = "select distinct env, scorer, columns('^overall_') from agreement order by all"
    return [
        {
            "environment": row["env"],
            "scorer": row["scorer"],
            "labelled": row["overall_labelled"],
            "they agree on": rate(row["overall_agreement"]),
            "kappa": None if row["overall_kappa"] is None else f"{row['overall_kappa']:.2f}",
        }
        for row in fetch(connection, query)
    ]
