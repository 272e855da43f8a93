"""Behaviours as metrics: check one against a store, and put it into words. See queries/behaviours.sql."""

import re
import shlex
from collections.abc import Iterator, Sequence

import duckdb

from ...traces.errors import UserError, unknown
from ...traces.store.sql import bad_sql, literal
from ..connection import Row, fetch
from .prose import listed, percent

CHANGES = "changes"
FORMS = ("calls:TOOL", "says:REGEX", "sql:CONDITION", "judge:QUESTION")
STEPS = "steps"
"""This is the name of the environment whose tasks are recorded requests."""
NOT_LIVE = (
    "These are rates on the recorded contexts, and not in live use, where one changed action also changes "
    "the contexts that follow it."
)

_SHARES = {
    "calls": "the share of episodes that call {}",
    "says": "the share of episodes that say /{}/",
    "sql": "the share of episodes where {}",
    "judge": "the share of episodes with a yes to “{}”",
}
_MOST_MOVES = 3
_MOST_NAMED = 8


def is_behaviour(metric: str) -> bool:
    return metric == CHANGES or ":" in metric


def behaviour_named(name: str) -> str | None:
    """Give a behaviour its one spelling. Whatever is more than a word, and has no prefix, is a condition."""
    kind, colon, argument = name.partition(":")
    if colon and (kind := kind.strip().lower()) in _SHARES:
        if not argument.strip():
            raise UserError(f"The metric {name} lacks what comes after the colon, as in calls:refund.")
        return f"{kind}:{argument if kind == 'says' else argument.strip()}"
    if re.fullmatch(r"\s*[\w-]*\s*(:[^:].*)?", name, re.S):
        return CHANGES if name == CHANGES else None
    return f"sql:{name.strip()}"


def behaviour_quantity(metric: str) -> str:
    if metric == CHANGES:
        return "the share of next actions that change"
    kind, _, argument = metric.partition(":")
    return _SHARES[kind].format(argument)


def checked(connection: duckdb.DuckDBPyConnection, metric: str) -> str:
    """Refuse a behaviour that cannot be measured here. A judge's question comes back in full."""
    kind, _, argument = metric.partition(":")
    if kind == "judge":
        return f"judge:{_question(connection, argument)}"
    if metric == CHANGES and not fetch(
        connection, f"select 1 from trajectories where env = '{STEPS}' limit 1"
    ):
        raise UserError(
            "The metric changes is for recorded steps. Ask some with: runners run steps --data STORE"
        )
    try:
        if kind == "says":
            connection.execute("select regexp_matches('', ?)", [argument])
        elif kind == "sql":
            connection.table("trajectories").filter(argument).aggregate("count(*)").fetchall()
    except duckdb.Error as error:
        raise bad_sql(f"The metric {metric!r}", error) from error
    return metric


def rates_sql(connection: duckdb.DuckDBPyConnection, name: str) -> str:
    """Check a behaviour, and return the query for each arm's rate of it."""
    metric = behaviour_named(name)
    if metric in (None, CHANGES):
        raise UserError(
            f"{name} is no behaviour that an arm has a rate of. Write one of: {', '.join(FORMS)}. "
            "For costs, use --view cost_frontier."
        )
    return f"from behaviour_rates({literal(checked(connection, metric))})"


def _question(connection: duckdb.DuckDBPyConnection, part: str) -> str:
    asked = [
        row["question"] for row in fetch(connection, "select distinct question from judge_answers order by 1")
    ]
    fitting = [part] if part in asked else [each for each in asked if part.casefold() in each.casefold()]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        raise unknown("question", part, fitting)
    known = f" It has answered: {listed([repr(each) for each in asked], _MOST_NAMED)}." if asked else ""
    raise UserError(
        f"No judge has answered {part!r} here.{known} "
        f"Ask one with: runners rescore --question {shlex.quote(part)} --judge-model M"
    )


def known_behaviours(connection: duckdb.DuckDBPyConnection) -> list[str]:
    """List the behaviours of a store that take no typing."""
    query = f"""
        (select '{CHANGES}' from trajectories where env = '{STEPS}' limit 1)
        union all (select 'calls:' || name from tool_calls group by name order by count(*) desc limit 30)
        union all (select distinct 'judge:' || question from judge_answers order by 1)
    """
    return [name for (name,) in connection.execute(query).fetchall()]


def default_metric(connection: duckdb.DuckDBPyConnection) -> str:
    """Recorded steps have no right answers, so if they were played last, the question is what changed."""
    query = f"""
        select arg_max(env, started_at) = '{STEPS}' and count(solved) filter (env = '{STEPS}') = 0
        from trajectories
    """
    return CHANGES if connection.execute(query).fetchall()[0][0] else "solved"


def caveats_on(connection: duckdb.DuckDBPyConnection, metric: str, effects: Sequence[Row]) -> Iterator[str]:
    """Say what a reader could not tell from one environment's effects on a behaviour."""
    judged = [row for row in effects if row["n_tasks"]]
    if not judged:
        return
    if metric.startswith("judge:"):
        yield "These are the judge's answers, with its errors."
    if metric == CHANGES:
        if not _tools_called(connection, STEPS):
            yield (
                "No reply called a tool, so its first three words stand for its action. "
                "For what comes after them, use --metric says:REGEX or judge:QUESTION."
            )
    elif not any(row["baseline_mean"] or row["effect"] for row in judged):
        # A misspelt name would otherwise read as no effect.
        names = _tools_called(connection, judged[0]["env"]) if metric.startswith("calls:") else []
        called = f" The tools that were called: {listed(names, _MOST_NAMED)}." if names else ""
        yield f"No episode shows {metric}.{called}"


def _tools_called(connection: duckdb.DuckDBPyConnection, env: str) -> list[str]:
    query = f"""
        select name from tool_calls join trajectories using (trajectory_id) where env = {literal(env)}
        group by name order by count(*) desc, name
    """
    return [row["name"] for row in fetch(connection, query)]


def moves_of(effect: Row) -> list[Row]:
    """List an effect's largest moves from one action to another, unless they may all be noise."""
    if effect["verdict"] != "more" or not (moves := effect["moves"]):
        return []
    return [move for move in moves[:_MOST_MOVES] if move["share"] >= moves[0]["share"] / 10]


def moves_phrase(effect: Row) -> str:
    """Name an effect's moves. Those between a reply's words are left out, as a report may quote no text."""
    return listed(
        [
            f"from {move['before']} to {move['after']} on {percent(move['share'])}% of the steps"
            for move in moves_of(effect)
            if "“" not in move["before"] + move["after"]
        ]
    )


def with_examples(connection: duckdb.DuckDBPyConnection, effects: Sequence[Row]) -> None:
    """Add to each of the effects' moves what its example's model had last read, and the two replies."""
    examples = [move["example"] for effect in effects for move in moves_of(effect)]
    if not examples:
        return
    ids = [each[side] for each in examples for side in ("baseline_id", "level_id")]
    query = f"""
        select trajectory_id, input, action from trajectories left join (from steps where source = 'model')
        using (trajectory_id) where list_contains({literal(ids)}, trajectory_id)
    """
    found = {row["trajectory_id"]: row for row in fetch(connection, query)}
    for each in examples:
        before, after = found[each["baseline_id"]], found[each["level_id"]]
        each |= {"context": before["input"], "before": before["action"], "after": after["action"]}
