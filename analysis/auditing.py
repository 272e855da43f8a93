"""An audit: what a store's episodes say with no scores and no model, as rows and in words."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import duckdb

from ..traces.errors import unknown
from ..traces.personal import without_personal_data
from ..traces.prices import token_prices
from ..traces.store.sql import literal
from .attribution.prose import counted, listed, percent
from .connection import Row, fetch

# A connection for an audit starts sooner if it declares only these views and macros.
AUDIT_SQL = ("audit", "audit_episodes", "_audited", "_audited_models")

NAMES = {
    "loop": "loops",
    "failed_call": "{} fails",
    "declined_call": "calls that the user declined",
    "ignored_error": "ignored errors",
    "cut_reply": "cut replies",
    "rejected_reply": "rejected replies",
    "empty_answer": "empty answers",
    "logged_error": "errors outside tools",
    "cache_break": "cache broken by {}",
    "unused_tool": "unused tool {}",
    "unused_skill": "unused skill {}",
    "system_prompt": "system prompt",
    "tool_definitions": "tools' definitions",
    "user_messages": "users' messages",
    "harness_messages": "reminders and other messages",
    "tool_results": "results of {}",
    "earlier_replies": "replies, read again",
    "replies": "replies, as written",
    "unlogged": "unlogged prompt and tools",
    "rule": "{}",
}
_QUOTED = ("subject", "detail")
_MERGED = {
    "failed_call": "{:,} other tools fail",
    "cache_break": "cache broken by {:,} other causes",
    "tool_results": "results of {:,} other tools",
    "unused_tool": "{:,} unused tools",
    "unused_skill": "{:,} unused skills",
}


class Finding(NamedTuple):
    """A finding in words. It may stand for several rows of one kind, of which `row` is the costliest."""

    name: str
    note: str
    row: Row
    is_merged: bool = False


@dataclass
class Audit:
    sql: str
    rows: list[Row]
    totals: Row
    """This is the row of `_audited`."""
    priced: list[str]

    @classmethod
    def gather(cls, connection: duckdb.DuckDBPyConnection) -> Self:
        prices = _list_prices(connection)
        sql = f"from audit({_as_sql(prices)})"
        [totals] = fetch(connection, "from _audited")
        return cls(sql, _to_quote(fetch(connection, sql)), totals, list(prices))

    @property
    def stands_alone(self) -> bool:
        """With no scores, a page has no rates or effects to show beside the audit."""
        return not self.totals["n_scored"]

    @property
    def rules(self) -> list[Row]:
        return [row for row in self.rows if row["finding"] == "rule"]

    def waste(self, most_each: int) -> list[Finding]:
        """List what goes wrong and what is never used, with at most so many lines for each kind."""
        return _lines(
            (row for row in self.rows if not row["is_part"] and row["finding"] != "rule"), most_each
        )

    def parts(self, most_each: int) -> list[Finding]:
        return _lines((row for row in self.rows if row["is_part"] and row["tokens"]), most_each)

    def headline(self) -> str:
        parts = [row for row in self.rows if row["is_part"]]
        episodes = counted(self.totals["n_episodes"], "episode")
        if not parts:
            return f"{episodes}, with no steps or tokens to audit."
        whole = _summed(parts)
        about = "about " if self.totals["n_estimated"] else ""
        cost = "" if whole["dollars"] is None else f" and {dollars(whole['dollars'])}"
        return f"{episodes} took {about}{whole['tokens'] or 0:,} tokens{cost}."

    def leads(self) -> Iterator[str]:
        """Name the costliest thing that goes wrong, and the largest part."""
        for opening, findings in [("The costliest fault", self.waste), ("The largest part", self.parts)]:
            if found := findings(len(self.rows)):
                name, _, row, _ = found[0]
                cost = f", for {share(row)} of the whole" if row["share"] else ""
                yield f"{opening} is “{name}”, in {counted(row['n_episodes'], 'episode')}{cost}."

    def caveats(self) -> Iterator[str]:
        if n_estimated := self.totals["n_estimated"]:
            which = "No episode logs its" if n_estimated == self.totals["n_episodes"] else ""
            which = which or f"{counted(n_estimated, 'episode')} logged no"
            yield f"{which} usage, so tokens are estimated from the text, with no cache."
        without_cost = self.totals["without_cost"] or []
        unpriced = [model or "an unnamed model" for model in without_cost if model not in self.priced]
        if len(unpriced) < len(without_cost):
            yield "Dollars are at list prices" + (
                " where none are logged." if self.totals["n_with_cost"] else "."
            )
        if unpriced:
            yield without_personal_data(f"No price is known for {listed(sorted(unpriced), 2)}.")
        if any(rule["n_episodes"] and not rule["is_corrected"] for rule in self.rules):
            yield "Rules are as the judge saw them. Correct it with: traces label sheet.csv --draw 60 --rules"


def held_rows(connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyRelation:
    """Keep an audit's rows in a table, with no personal data in them."""
    connection.execute(f"create table _audit_rows as from audit({_as_sql(_list_prices(connection))})")
    for name in _QUOTED:
        for row in fetch(connection, f"select distinct {name} from _audit_rows where {name} is not null"):
            if (clean := without_personal_data(row[name])) != row[name]:
                connection.execute(
                    f"update _audit_rows set {name} = {literal(clean)} where {name} = {literal(row[name])}"
                )
    return connection.sql("from _audit_rows")


def episodes_sql(connection: duckdb.DuckDBPyConnection, finding: str, subject: str | None = None) -> str:
    """Select a finding's episodes. A rule may be named by any part of its text."""
    if finding not in NAMES:
        raise unknown("finding", finding, NAMES)
    query = f"from audit_episodes({_as_sql(_list_prices(connection))}) where finding = {literal(finding)}"
    if subject and finding in ("rule", "cache_break"):
        return f"{query} and contains(lower(subject), lower({literal(subject)}))"
    return f"{query} and subject = {literal(subject)}" if subject else query


def episodes_of(connection: duckdb.DuckDBPyConnection, query: str) -> list[Row]:
    return _to_quote(fetch(connection, query))


def dollars(amount: float | None) -> str | None:
    if amount is None:
        return None
    return f"${amount:,.4f}" if 0 < amount < 0.095 else f"${amount:,.2f}"


def tokens(count: int | None) -> str | None:
    """Write three digits, as in 3.78M."""
    if count is None:
        return None
    rounded = float(f"{count:.3g}")
    size, unit = next(
        each for each in [(1e9, "B"), (1e6, "M"), (1e3, "k"), (1, "")] if max(rounded, 1) >= each[0]
    )
    return f"{rounded / size:g}{unit}"


def share(row: Row) -> str | None:
    return None if row["share"] is None else f"{percent(row['share'])}%"


def rule_cells(rule: Row) -> Row:
    followed = None
    if rule["followed"] is not None:
        followed = f"{rule['followed']:.0%} ({100 * rule['ci_low']:.0f}-{100 * rule['ci_high']:.0f})"
    return {
        "applied": f"{rule['n_episodes']:,}",
        "followed": followed and followed + (", corrected" if rule["is_corrected"] else ""),
        "without": None if rule["followed_without"] is None else f"{rule['followed_without']:.0%}",
        "verdict": rule["detail"],
    }


def _lines(rows: Iterable[Row], most_each: int) -> list[Finding]:
    by_kind: dict[str, list[Row]] = {}
    for row in rows:
        by_kind.setdefault(row["finding"], []).append(row)
    lines = []
    for finding, own in by_kind.items():
        n_alone = len(own)
        if len(own) > most_each:
            n_alone = 0 if finding.startswith("unused") else most_each - 1
        lines += [
            Finding(NAMES[finding].format(row["subject"] or "tools"), _note(row), row)
            for row in own[:n_alone]
        ]
        if rest := own[n_alone:]:
            names = ", ".join(_with_cost(row) if n_alone == 0 else row["subject"] or "" for row in rest)
            lines.append(Finding(_MERGED[finding].format(len(rest)), names, _summed(rest), is_merged=True))
    return sorted(lines, key=lambda line: (line.row["dollars"] or 0, line.row["tokens"] or 0), reverse=True)


def _with_cost(row: Row) -> str:
    cost = dollars(row["dollars"]) or tokens(row["tokens"])
    return f"{row['subject']} ({cost})" if cost else row["subject"]


def _summed(rows: list[Row]) -> Row:
    """Add up rows for one line. Their episodes may overlap, so those are not counted."""
    known = {
        name: [row[name] for row in rows if row[name] is not None] for name in ("tokens", "dollars", "share")
    }
    sums = {name: sum(values) if values else None for name, values in known.items()}
    return rows[0] | sums | {"n_episodes": None}


def _note(row: Row) -> str:
    match row["finding"]:
        case "failed_call":
            return f"{row['count']:,} of {row['out_of']:,}, most often: {row['detail'] or 'no message'}"
        case "loop" if row["detail"]:
            return f"{counted(row['count'], 'repeat')}, most often of {row['detail']}"
        case "ignored_error" | "declined_call":
            return f"{row['count']:,}, most often of {row['detail']}"
        case "rejected_reply":
            return f"{row['count']:,}, most often {row['detail']}"
        case "logged_error":
            return f"most often: {row['detail']}"
        case "cut_reply" | "cache_break":
            return counted(row["count"], "time")
        case "tool_results":
            return counted(row["count"], "result")
    return ""


def _to_quote(rows: list[Row]) -> list[Row]:
    for row in rows:
        row.update({name: without_personal_data(row[name]) for name in _QUOTED if row[name]})
    return rows


def _list_prices(connection: duckdb.DuckDBPyConnection) -> dict[str, dict[str, float]]:
    models = sorted(row["model"] for row in fetch(connection, "from _audited_models"))
    return {model: prices for model in models if (prices := token_prices(model))}


def _as_sql(prices: dict[str, dict[str, float]]) -> str:
    entries = [
        f"{{model: {literal(model)}, {', '.join(f'{name}: {price:.6e}' for name, price in own.items())}}}"
        for model, own in prices.items()
    ]
    return f"prices := [{', '.join(entries)}]"
