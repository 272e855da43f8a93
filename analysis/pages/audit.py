"""The sections of an audit. The report and the overview open on them if a store has nothing to compare."""

import duckdb

from ...schema.display import shorten
from ..attribution.answer import Answer
from ..attribution.prose import counted
from ..auditing import Audit, Finding, dollars, rule_cells, share, tokens
from ..connection import Row, fetch
from .charts import Bar, Line
from .figure import Figure, Section, Source
from .markup import Link

_LINES_OF_A_KIND = 8
_LONGEST_NOTE = 80


def in_place_of(answer: Answer, connection: duckdb.DuckDBPyConnection) -> Audit | None:
    """Audit a store in which no two arms have met a scored task, if its episodes have steps."""
    if answer.metric != "solved" or answer.screens or any(row["n_tasks"] for row in answer.effects):
        return None
    has_steps = fetch(
        connection, "select 1 from trajectories semi join _file_steps using (trajectory_id) limit 1"
    )
    return Audit.gather(connection) if has_steps else None


def sections(source: Source, audit: Audit, *, quotes: bool = True) -> list[Section]:
    """Without `quotes`, the tools' error messages are left out."""
    waste, parts = audit.waste(_LINES_OF_A_KIND), audit.parts(_LINES_OF_A_KIND)
    if not quotes:
        waste = [each._replace(note="") if each.row["finding"] == "failed_call" else each for each in waste]
    return [
        Section(
            "waste",
            "What goes wrong",
            "The costliest comes first. A call or a reply costs the turn that the model spent on it.",
            [_costs(source, audit, waste)] if waste else [],
            "No loop, failed call, cut reply, broken cache or unused tool was found.",
        ),
        Section(
            "tokens",
            "Where the tokens go",
            "A text is paid for again in every later turn. These parts sum to the whole.",
            [_costs(source, audit, parts)] if parts else [],
            "No episode has steps or tokens.",
        ),
        Section(
            "rules",
            "Is each rule obeyed?",
            "How often a judge found each rule followed where it applied, with a 95% interval. "
            "A stroke marks the rate where the agent was not told the rule.",
            [_rules(source, audit)] if audit.rules else [],
        ),
    ]


def _costs(source: Source, audit: Audit, findings: list[Finding]) -> Figure:
    lines = []
    for finding in findings:
        row = finding.row
        cost = dollars(row["dollars"]) or (row["tokens"] and f"{tokens(row['tokens'])} tokens") or "unknown"
        line = Line(finding.name, f"{share(row)} ({cost})" if row["share"] else cost, _url(source, finding))
        episodes = counted(row["n_episodes"], "episode") if row["n_episodes"] else None
        line.detail = " · ".join(filter(None, [episodes, shorten(finding.note, _LONGEST_NOTE)]))
        line.bars = [Bar(0, row["share"])] if row["share"] else []
        lines.append(line)
    axis = f"share of all {'dollars' if any(row['dollars'] for row in audit.rows) else 'tokens'}"
    return source.figure("", audit.sql, [_cells(source, each) for each in findings], lines, axis, "percent")


def _rules(source: Source, audit: Audit) -> Figure:
    lines, rows = [], []
    for rule in audit.rules:
        cells, url = rule_cells(rule), source.link("finding", kind="rule", subject=rule["subject"])
        line = Line(rule["subject"], cells["followed"] or "never applied", url, cells["verdict"] or "")
        if rule["followed"] is not None:
            line.span, line.point = (rule["ci_low"], rule["ci_high"]), rule["followed"]
        if rule["followed_without"] is not None:
            line.marks = {"without it": rule["followed_without"]}
        lines.append(line)
        rows.append({"rule": Link(rule["subject"], url), **cells})
    return source.figure("", "from rules", rows, lines, "followed", "percent")


def _url(source: Source, finding: Finding) -> str | None:
    subject = None if finding.is_merged else finding.row["subject"]
    return source.link("finding", kind=finding.row["finding"], subject=subject)


def _cells(source: Source, finding: Finding) -> Row:
    row, url = finding.row, _url(source, finding)
    return {
        "finding": Link(finding.name, url),
        "episodes": row["n_episodes"],
        "dollars": dollars(row["dollars"]),
        "tokens": tokens(row["tokens"]),
        "example": None if url else row["example"][:8],
        "in words": shorten(finding.note, _LONGEST_NOTE) or None,
    }
