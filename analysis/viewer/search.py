"""Find episodes by their labels, outcome and text. The browser's words only ever become literals."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import duckdb

from ...schema.display import OUTCOMES
from ...traces import UserError
from ...traces.store.sql import literal
from ..arms import ArmNames, level_name
from ..connection import Row, fetch
from ..listing import EPISODE_ORDER
from ..pages.steps import TERMINAL_CODE

_COLUMNS = ("env", "model", "strategy", "scaffold", "end_reason")
_SETTING = "with."
# A shorter text would be the start of some id by chance.
_SHORTEST_ID = 8

_OUTCOME = f"if(solved is null, '{OUTCOMES[None]}', if(solved, '{OUTCOMES[True]}', '{OUTCOMES[False]}'))"
_SHOWN = "(from _current anti join _filtered_out using (trajectory_id) where role not in ('chance', 'ask'))"

# Each filter's condition on an execution, with {0} for its value.
FILTERS = {
    **{name: f"{name} = {{0}}" for name in (*_COLUMNS, "arm_id", "task_id")},
    "replicate": "replicate::varchar = {0}",
    "outcome": f"{_OUTCOME} = {{0}}",
    "arms": "list_contains(string_split({0}, ','), arm_id)",
    "replay_of": "list_contains(string_split({0}, ','), metadata['replay_of'])",
    "cause": "trajectory_id in (select trajectory_id from causes where kind = {0})",
    "symptom": """trajectory_id in (
        select trajectory_id from _failures where aspect = 'symptom' and kind = {0}
    )""",
    "rejected": """trajectory_id in (
        select trajectory_id from _rejections where was_retried and {0} in (verdict, 'any')
    )""",
    "other_than": "trajectory_id != {0}",
}


class Menu(NamedTuple):
    label: str
    options: dict[str, str]
    """Each value is here with its name."""
    blank: str = "any"


class Found(NamedTuple):
    rows: list[Row]
    start: int
    n_found: int


@dataclass
class Index:
    """What a store's episodes can be found by."""

    names: ArmNames
    menus: dict[str, Menu]
    arms_with: dict[tuple[str, str], list[str]]
    """Each value in the menu of a component or a tag is here with the arms that have it."""

    @classmethod
    def read(cls, connection: duckdb.DuckDBPyConnection) -> Self:
        names = ArmNames(connection)
        lists = (f"list(distinct {name}) filter ({name} is not null) as {name}" for name in _COLUMNS)
        [found] = fetch(connection, f"select {', '.join(lists)} from trajectories")
        columns = {name: _menu(name.replace("_", " "), values) for name, values in found.items()}
        [(roles,)] = connection.execute(
            f"select list(distinct role) from {_SHOWN} where role != 'study'"
        ).fetchall()
        settings = fetch(connection, "from _varied_settings")
        own = {
            _SETTING + row["name"]: _menu(row["name"], [level_name(level) for level in row["levels"]])
            for row in settings
        }
        prefix = "{env}: " if len(columns["env"].options) > 1 else ""
        arms = {arm["arm_id"]: prefix.format_map(arm) + arm["name"] for arm in reversed(names.arms)}
        menus = {
            **{name: columns[name] for name in ("env", "model", "strategy")},
            # Where components vary, a scaffold's label only repeats them.
            **(own or {"scaffold": columns["scaffold"]}),
            "arm_id": Menu("arm", dict(reversed(arms.items()))),
            "end_reason": columns["end_reason"],
            "outcome": _menu("outcome", list(OUTCOMES.values())),
            "role": _menu("role", [*roles, "any"] if roles else [])._replace(blank="study"),
        }
        arms_with = {
            (_SETTING + row["name"], level_name(level)): arms
            for row in settings
            for level, arms in zip(row["levels"], row["arms"], strict=True)
        }
        return cls(names, menus, arms_with)

    def search(
        self, connection: duckdb.DuckDBPyConnection, given: Mapping[str, str], start: int, most: int
    ) -> Found:
        """Each row has its arm's `name`, and its `first_hit`. A start past the end gives the last page."""
        wanted = {name: value for name, value in given.items() if value}
        conditions = [
            FILTERS[name].format(literal(value)) for name, value in wanted.items() if name in FILTERS
        ]
        conditions += [
            f"list_contains({literal(self.arms_with.get((name, value), []))}, arm_id)"
            for name, value in wanted.items()
            if name.startswith(_SETTING)
        ]
        has_role = f"{literal(wanted.get('role', 'study'))} in (role, 'any')"
        hits = "select null::varchar as trajectory_id, null::bigint as first_hit"
        if text := wanted.get("q", "").strip():
            hits, compare = _hits(text), "^@" if len(text) >= _SHORTEST_ID else "="
            own_text = _holds("concat_ws(chr(10), task_id, input, gold, answer, error)", text)
            is_named = f"lower(trajectory_id) {compare} lower({literal(text)})"
            has_role = f"({is_named} or {has_role} and (hits.trajectory_id is not null or {own_text}))"
        found = f"""
            from {_SHOWN} left join ({hits}) as hits using (trajectory_id)
            where {" and ".join([has_role, *conditions])}
        """
        query = f"""
            select
                trajectory_id, env, replicate, task_id, sample, role, arm_id, model, strategy, scaffold, tags,
                if(cardinality(files) > 0, map_concat(components, files), components) as components,
                {_OUTCOME} as outcome, end_reason, n_steps, left(input, 200) as input, first_hit,
                metadata['replay_step'] as step, metadata['replay_change'] as change,
                count(*) over () as n_found
            {found} order by role != 'study', {EPISODE_ORDER} limit {most:d} offset
        """
        rows = fetch(connection, f"{query} {start:d}")
        if start and not rows:
            [(n_found,)] = connection.execute(f"select count(*) {found}").fetchall()
            start = page_start(start, n_found, most)
            rows = fetch(connection, f"{query} {start:d}")
        named = [row | {"name": self.names.of(row)} for row in rows]
        return Found(named, start, rows[0]["n_found"] if rows else 0)


def page_start(wanted: int, n_found: int, page_rows: int) -> int:
    return wanted if wanted < n_found else max(n_found - 1, 0) // page_rows * page_rows


def whole_id(connection: duckdb.DuckDBPyConnection, start: str) -> str:
    query = f"""
        select trajectory_id from _file_trajectories where starts_with(trajectory_id, {literal(start)})
        order by trajectory_id limit 2
    """
    found = [row["trajectory_id"] for row in fetch(connection, query)]
    if start not in found and len(found) != 1:
        how_many = "Several episodes have" if found else "No episode has"
        raise UserError(f"{how_many} an id that starts with {start!r}. Find it under Episodes.")
    return found[0]


def _menu(label: str, values: list[str] | None) -> Menu:
    return Menu(label, {value: level_name(value) for value in sorted(values or [])})


def _holds(column: str, text: str) -> str:
    """Test for a text in any letter case, and as a page shows it: without a terminal's codes."""
    plain = f"regexp_replace({column}, {literal(TERMINAL_CODE)}, '', 'g')"
    return f"contains(lower(if(contains({column}, chr(27)), {plain}, {column})), lower({literal(text)}))"


def _hits(text: str) -> str:
    """Select the episodes with a step or a score that holds the text, and the first such step."""
    # A call's arguments are stored as JSON, and shown as they were meant.
    escaped = json.dumps(text, ensure_ascii=False)[1:-1]
    in_arguments = _holds("arguments", escaped) if escaped != text else "false"
    return f"""
        select trajectory_id, min(step) as first_hit
        from (
            select trajectory_id, step from (
                select trajectory_id, step, concat_ws(chr(10), thought, action, observation, shown) as text
                from _file_steps
                union all select trajectory_id, step, verdict || ': ' || reply
                from _attempts where verdict != 'accepted'
                union all select trajectory_id, step, concat(name, '(', arguments, ')', chr(10), result)
                from _file_tool_calls
                union all select trajectory_id, null, feedback from _file_scores
            )
            where {_holds("text", text)}
            union all
            select trajectory_id, step from _file_tool_calls where {in_arguments}
        )
        group by trajectory_id
    """
