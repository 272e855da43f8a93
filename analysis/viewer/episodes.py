"""The viewer's pages of episodes: the list, one, and two side by side."""

from functools import partial
from typing import Any

import duckdb
from flask import Blueprint, request

from ...schema import Trajectory
from ...traces.store.replayability import Replayability
from ...traces.store.sql import literal
from ..connection import fetch
from ..listing import request_of
from ..pages.pairs import Comparison, read_episodes
from ..pages.steps import handed_back, sub_agents
from .replays import obstacle, offer, replays_of
from .search import FILTERS, Index, whole_id
from .site import PAGE_ROWS, first_row, look, number, render, site

pages = Blueprint("episodes", __name__)

Connection = duckdb.DuckDBPyConnection
Context = dict[str, Any]

_REPLAYS = 10


@pages.get("/episodes")
def episodes() -> str:
    index, start = _index(), first_row()
    found = look(lambda connection: index.search(connection, request.args, start, PAGE_ROWS))
    others = {
        name: value for name in FILTERS if name not in index.menus and (value := request.args.get(name))
    }
    return render("episodes", found=found, menus=index.menus, others=others)


@pages.get("/episode")
def episode() -> str:
    index = _index()

    def gather(connection: Connection) -> Context:
        found = _episode(connection)
        own, task = f"where trajectory_id = {literal(found.trajectory_id)}", found.task
        alike = {"env": task.env, "task_id": task.task_id, "replicate": str(task.replicate), "role": "any"}
        alike["other_than"] = found.trajectory_id
        origin = _replayability(connection, found)
        return {
            "episode": found,
            "name": index.names.of_episode(found),
            "sub_agents": sub_agents(found.steps),
            "handed_back": handed_back(found.steps),
            "alike": alike,
            "siblings": index.search(connection, alike, 0, PAGE_ROWS),
            "causes": fetch(connection, f"from causes {own}") if found.solved is False else [],
            "replay_obstacle": obstacle(origin),
            "replay_from": partial(offer, origin),
            "replays": replays_of(connection, [found.trajectory_id], _REPLAYS),
        }

    return render("episode", **look(gather))


@pages.get("/compare")
def compare() -> str:
    index = _index()

    def gather(connection: Connection) -> Context:
        ids = [whole_id(connection, request.args.get(side, "")) for side in "ab"]
        comparison = Comparison.read(connection, *ids)
        first, second = (_replayability(connection, each) for each in comparison.episodes)
        return {
            "comparison": comparison,
            "names": [index.names.of_episode(each) for each in comparison.episodes],
            "offers": [
                offer(first, comparison.resumes_at[0], second),
                offer(second, comparison.resumes_at[1], first),
            ],
            "replays": replays_of(connection, ids, _REPLAYS),
        }

    return render("compare", **look(gather))


@pages.get("/prompt")
def prompt() -> str:
    found, step, attempt = look(_episode), number("step", int) or 0, number("attempt", int)
    sent = request_of(found, step, attempt)
    return render("prompt", episode=found, step=step, attempt=attempt, sent=sent)


def _replayability(connection: Connection, episode: Trajectory) -> Replayability:
    return Replayability.read(connection, site().snapshots.store.path, episode)


def _index() -> Index:
    return look(Index.read, "index")


def _episode(connection: Connection) -> Trajectory:
    return read_episodes(connection, [whole_id(connection, request.args.get("id", ""))])[0]
