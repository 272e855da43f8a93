"""What `runners improve` asks of SQL: what to show the reflector, and whether the winner is better."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import duckdb

from ..traces import Store
from ..traces.store.sql import literal
from .attribution import Question, estimate
from .attribution.answer import Answer
from .connection import Row, ask, fetch
from .reflection import CHARACTERS_PER_TOKEN, Reflection, fit, reflections, step_lines

_RECORD_TOKENS = 800
_STEPS_AFTER_PARTING = 4


def solved_episodes(store: Store, search: str, seen: Sequence[str]) -> list[str]:
    """List the solved episodes of training tasks, among those `seen` and those of other studies."""
    query = f"select trajectory_id from _solved_in_training({literal(search)}, {literal(seen)})"
    rows = ask(store, lambda connection: fetch(connection, query), only=["_solved_in_training"])
    return [row["trajectory_id"] for row in rows]


def briefing(store: Store, search: str, seen: Sequence[str], own: Sequence[str], shown: Sequence[str]) -> str:
    """Tell a reflector how a candidate's `own` episodes failed, and show it some of them.

    Each of those `shown` that failed is set against a solved episode of its task, if there is one.
    """

    def read(connection: duckdb.DuckDBPyConnection) -> tuple[list[Row], list[Row]]:
        kinds = f"""
            select kind, list(trajectory_id) as ids, count(*) as n from causes
            where list_contains({literal(own)}, trajectory_id) group by kind order by n desc, kind
        """
        partings = f"from _partings({literal(search)}, {literal(seen)}, {literal(shown)})"
        return fetch(connection, kinds), fetch(connection, partings)

    kinds, partings = ask(store, read, only=["causes", "_partings"])
    counts = ", ".join(f"{row['n']} {_in_words(row['kind'])}" for row in kinds) or "none"
    paragraphs = [f"Kinds of failure in its {len(own)} episodes so far: {counts}."]
    records = defaultdict(list)
    for record in reflections(store, where=f"trajectory_id in {literal(shown)}", max_tokens=_RECORD_TOKENS):
        records[record.trajectory_id].append(record)
    for trajectory_id in filter(records.__contains__, shown):
        lines = [_told(record, len(records[trajectory_id]) > 1) for record in records[trajectory_id]]
        lines += [
            f"Kind of failure: {_in_words(row['kind'])}." for row in kinds if trajectory_id in row["ids"]
        ]
        lines += [_parting(store, row) for row in partings if row["failed_id"] == trajectory_id]
        paragraphs.append("\n".join(lines))
    return "\n\n".join(paragraphs)


def _in_words(kind: str) -> str:
    return kind.replace("_", " ")


def _told(record: Reflection, is_one_of_several: bool) -> str:
    heading = f"In the module {record.module_id}:\n" if is_one_of_several else ""
    return f"{heading}Task: {record.inputs}\n{record.outputs}\nFeedback: {record.feedback}"


def _parting(store: Store, row: Row) -> str:
    sides = []
    for name, at, count in zip(
        ("failed_id", "solved_id"), row["steps"], (1, _STEPS_AFTER_PARTING), strict=True
    ):
        steps = [] if at is None else store.get(row[name]).steps[at : at + count]
        sides.append([line for step in steps for line in step_lines(step)] or ["(It had stopped.)"])
    failed, solved = fit(sides, _RECORD_TOKENS * CHARACTERS_PER_TOKEN // 2)
    return (
        f"Another episode solved this task. Where the two part, the failed one has:\n{failed}\n"
        f"The solved one has:\n{solved}"
    )


def effects(
    store: Store, comparison: Mapping[str, Any], aim: str, margin: float, *, in_words: bool = False
) -> list[Row]:
    """Compare two arms, given the arguments of `attribute`. The solve rate comes first, and then any cost.

    `aim` is `solved`, `cost` or `cheaper_model`. Each row says whether it `confirms` the second arm.
    """

    def read(connection: duckdb.DuckDBPyConnection) -> list[Row]:
        [known] = fetch(
            connection,
            "select count(solved) > 0 as has_solved, count(cost_usd) = count(prompt_tokens) "
            "and count(cost_usd) > 0 as is_priced from trajectories",
        )
        is_aim = {"solved" if known["has_solved"] else "score": aim == "solved"}
        if aim == "cost":
            is_aim["tokens"] = True
        elif aim == "cheaper_model" and known["is_priced"]:
            is_aim["dollars"] = True
        rows = []
        for metric in is_aim:
            question = Question(comparison["factors"], comparison["baseline"], metric=metric, margin=margin)
            found = estimate(connection, question)
            query = f"select *, _confirms(e, {is_aim[metric]}) as confirms from _explained as e"
            for row in fetch(connection, query):
                row |= row.pop("details") | {"metric": metric}
                if in_words:
                    row["answer"] = _headline(Answer.gather(connection, found))
                rows.append(row)
        return rows

    return ask(store, read, study=comparison.get("study"), where=comparison["where"])


def _headline(answer: Answer) -> str:
    """The study and the filter are the search's own, and it chose its one metric beforehand."""
    totals = answer.totals | {"study": None, "filter": None}
    return " ".join(replace(answer, totals=totals, decided=None).headline())
