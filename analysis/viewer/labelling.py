"""The page on which a person labels episodes, drawn at random and with the arm hidden."""

from typing import Any

import duckdb
from flask import Blueprint, redirect, request
from werkzeug import Response

from ...schema import Label
from ...schema.label import blind
from ...traces import UserError
from ...traces.imports.labels import own_name
from ...traces.store.sql import literal
from ..connection import fetch
from ..pages.pairs import read_episodes
from .site import link, look, number, render, site

pages = Blueprint("labelling", __name__)


@pages.get("/label")
def ask() -> str:
    def gather(connection: duckdb.DuckDBPyConnection) -> dict[str, Any]:
        place = number("place", int)
        wanted = "label is null" if place is None else f"place = {min(place, 2**40)}"
        [counts] = fetch(
            connection,
            """
            select count(label) as n_labelled, count(*) as n_episodes,
                coalesce(min(draw) filter (label is null) - 1, max(draw), 0) as n_tasks
            from _label_draw
            """,
        )
        drawn = next(iter(fetch(connection, f"from _label_draw where {wanted} order by place limit 1")), None)
        entries = drawn and blind(read_episodes(connection, [drawn["trajectory_id"]])[0])
        return {"drawn": drawn, "entries": entries, **counts}

    return render("label", **look(gather))


@pages.post("/label")
def take() -> Response:
    episode, said = request.form.get("id", ""), request.form.get("solved")
    query = f"from _label_draw where trajectory_id = {literal(episode)}"
    if said not in ("yes", "no") or not look(lambda connection: fetch(connection, query)):
        raise UserError("That episode is not among those to label. Go back to Label.")
    label = Label(
        trajectory_id=episode,
        labeller=own_name(),
        solved=said == "yes",
        is_random=site().snapshots.where is None,  # A filter may pick by the outcome.
        reason=request.form.get("reason", "").strip() or None,
    )
    writer = site().writer
    writer.add_labels([label])
    writer.flush()
    writer.compact_if_crowded()
    return redirect(link("label"), 303)
