"""The answer of a design: what each part is worth, what to cut, and whether that held."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Literal

import duckdb

from ...traces.errors import UserError
from ...traces.store.sql import literal
from ..connection import Row, fetch
from .question import Estimate
from .wording import as_sentence, counted, figure, listed, quantity, split_of

Group = Literal["keep", "cut", "unsure", "other"]

GROUPS: dict[Group, str] = {
    "keep": "Keep: shown to help",
    "cut": "Cut: shown to hurt, or to do nothing",
    "unsure": "Cut, but unsure: not shown to help",
    "other": "No proposal",
}
_MOST_NAMED = 5
_FILE_NAMES = {"system": "system.md", "tools": "tools.json"}


@dataclass
class Screen:
    """One design's rows of the macro `_screen`, in one slice."""

    metric: str
    rows: list[Row]
    confirmations: list[Row]
    sets: dict[str, Row]
    """The rows of `_sets` are here by name: `proposed`, and the sets that were played."""
    pieces: list[Row]

    @property
    def design(self) -> Row:
        return self.rows[0]["design"]

    @property
    def confirmed(self) -> Row | None:
        return next((each for each in self.sets.values() if each["is_confirmed"]), None)

    @property
    def cut(self) -> list[str]:
        """The confirmed set lacks these parts, or else the proposed one does."""
        chosen = self.confirmed or self.sets.get("proposed")
        return chosen["cut"] if chosen else []

    def grouped(self) -> Iterator[tuple[Group, list[Row]]]:
        """Within a group, the most useful part comes first."""
        for group in GROUPS:
            if rows := [row for row in self.rows if group_of(row) == group]:
                yield group, sorted(rows, key=lambda row: -(row["effect"] or 0) * row["better"])

    def finding(self) -> str:
        """Count the parts that help and hurt, for the end of a headline."""
        n_helps, n_hurts = (sum(row["verdict"] == each for row in self.rows) for each in ("helps", "hurts"))
        among = counted(len(self.rows), "part" if self.pieces else "change")
        return f"{n_helps} of {among} {'is' if n_helps == 1 else 'are'} shown to help" + (
            f", and {n_hurts} to hurt." if n_hurts else "."
        )

    def advice(self) -> list[str]:
        """Say where the proposal stands."""
        sentences = self.conclusion() or self.proposal()
        return [" ".join(sentences)] if sentences else []

    def method(self) -> list[str]:
        """Say what was played, and what an effect means."""
        design, noun = self.design, "part" if self.pieces else "factor"
        tasks = counted(max(row["n_tasks"] for row in self.rows), "task")
        if design["kind"] == "leave-one-out":
            text = [
                f"Each {noun} was changed alone, on {tasks}. Its effect is what it adds to all the others."
            ]
        else:
            others = f"up to {design['at_once'] - 1} others are" if design["at_once"] else "the others are"
            text = [
                f"A screen on {tasks}. An effect is what a {noun} adds on average, when {others} "
                f"{'left in or out' if self.pieces else 'set'} at random. It is no Shapley share: "
                "the effects need not add up."
            ]
        if self.pieces and None not in (design["whole_mean"], design["reduced_mean"]):
            whole, reduced = figure(design["whole_mean"]), figure(design["reduced_mean"])
            text.append(f"With nothing out {quantity(self.metric)} is {whole}, and with parts out {reduced}.")
        return text

    def warnings(self) -> Iterator[str]:
        design = self.design
        if design["is_floored"]:
            yield (
                "With so much out the agent seldom succeeds, which shrinks every effect. --pin the parts "
                "that it cannot do without, or take out fewer with --at-once N."
            )
        if design["whole_mean"] == 0 and self.metric == "solved":
            yield "The whole set solves no task, so no part can be shown to help. Mend that before you cut."
        if draws := design["shared_draws"]:
            yield (
                f"The tasks share {counted(draws, 'draw')} of the design, so what several parts do only "
                "together may show as the effect of another."
            )
        if design["n_errors"]:
            n_errors, n_episodes = design["n_errors"], design["n_episodes"]
            yield f"{n_errors:,} of its {n_episodes:,} episodes crashed or ended in an error."
        if any(row["tokens_are_counted"] is False for row in self.rows):
            yield "A ~ marks tokens that are estimated from the text's length."
        yield from map(as_sentence, dict.fromkeys(each for row in self.rows for each in row["remarks"]))

    def proposal(self) -> list[str]:
        if not (proposed := self.sets.get("proposed")):
            return []
        if not proposed["cut"]:
            return ["There is nothing to cut: every part that was judged is shown to help."]
        text = [f"Proposal: {self.saving(proposed)}"]
        if n_unsure := sum(row["is_unsure"] for row in self.rows):
            margin = figure(self.rows[0]["margin"])
            text.append(
                f"{n_unsure} of those {'is' if n_unsure == 1 else 'are'} unsure: "
                f"it is not ruled out that each moves {quantity(self.metric)} by over {margin}."
            )
        if not self.confirmations:
            flags = "--confirm" if self.design["n_held_out"] else "--holdout 0.5 --confirm"
            text.append(
                "Parts can stand in for each other, so check it on other tasks before you cut: "
                f"repeat the run with {flags}."
            )
        return text

    def saving(self, chosen: Row) -> str:
        """Say what a row of `_sets` cuts and saves."""
        n_parts = sum(row["tokens"] is not None for row in self.rows)
        tokens, share = chosen["tokens"], chosen["tokens"] / chosen["all_tokens"]
        text = (
            f"cut {len(chosen['cut'])} of {counted(n_parts, 'part')}, "
            f"or {tokens:,} of their {chosen['all_tokens']:,} tokens ({share:.0%})."
        )
        if chosen["tokens_per_1000"] is None:
            return text
        price = "" if chosen["dollars_per_1000"] is None else f", or {dollars(chosen['dollars_per_1000'])},"
        return f"{text} That saves {chosen['tokens_per_1000']:,} tokens{price} in a thousand episodes."

    def confirmation_method(self) -> str:
        first = self.confirmations[0]
        text = (
            f"Confirmation on {counted(first['n_tasks'], 'held-out task')}. A set is not worse than another "
            f"if a loss of over {figure(first['allowed_loss'])} is ruled out."
        )
        if spared := self._spared():
            text += f" The fallback set is the lean one with {listed(spared, _MOST_NAMED)} put back."
        if (n_tries := first["design"]["n_tries"]) > 1:
            text += f" This is try {n_tries} on these tasks, and each is a new chance to pass by luck."
        return text

    def conclusion(self) -> list[str]:
        if not (lean := self.sets.get("lean")):
            return []
        if lean["is_confirmed"]:
            return [f"The lean set is confirmed: {self.saving(lean)}"]
        text = ["The lean set is worse." if lean["verdict"] == "worse" else "The lean set is not confirmed."]
        if self.confirmed:
            return [*text, f"The fallback set is confirmed: {self.saving(self.confirmed)}"]
        needed = [row["n_needed"] for row in self._open("lean")]
        if needed and None not in needed:
            text.append(f"It would take about {max(needed):,} held-out tasks, or a wider --margin.")
        elif suspects := self.to_try_again():
            text.append(f"Try {listed(suspects, _MOST_NAMED)} again: add --keep PART to put one back.")
        return text

    def to_try_again(self) -> list[str]:
        """Name the parts that the lean set lacks and that did best in the screen."""
        cut = [row for row in self.rows if row["factor"] in self.sets["lean"]["cut"] and row["n_tasks"]]
        ranked = sorted(cut, key=lambda row: -row["effect"])
        best = [row for row in ranked if row["effect"] > 0] or ranked
        return [row["factor"] for row in best[:_MOST_NAMED]]

    def _spared(self) -> list[str]:
        fallback = self.sets.get("fallback")
        return [name for name in self.sets["lean"]["cut"] if name not in fallback["cut"]] if fallback else []

    def _open(self, name: str) -> list[Row]:
        return [row for row in self.confirmations if row["level"] == name and row["verdict"] != "not worse"]


def screens_of(connection: duckdb.DuckDBPyConnection, estimate: Estimate) -> list[Screen]:
    """Read each design's answer from the connection that made `estimate`."""
    if not estimate.screened:
        return []
    query = "select *, unnest(details), split_by::varchar as split_key from _explained where design_id != ''"
    rows: list[Row] = [row | {"split": split_of(row)} for row in fetch(connection, query)]
    # What to cut is a question about all parts and all tasks, and no cost answers it.
    is_partial = estimate.question.by or estimate.question.factors or any(row["better"] < 0 for row in rows)
    sets = [] if is_partial else fetch(connection, "from _sets('_screened')")
    pieces = dict(connection.execute("select design_id, pieces from _latest_designs").fetchall())
    screens = []
    for (design_id, _), group in groupby(rows, lambda row: (row["design_id"], row["split_key"])):
        if own := [row for row in group if row["estimand"] != "confirmation"]:
            played = {each["name"]: each for each in sets if each["design_id"] == design_id}
            checks = [row for row in rows if row["design"]["confirms"] == design_id and "lean" in played]
            screens.append(Screen(estimate.metric, own, checks, played, pieces[design_id]))
    return screens


def proposed_cuts(connection: duckdb.DuckDBPyConnection, design_id: str, metric: str) -> dict[str, list[str]]:
    query = f"""
        with
            design as materialized (
                select *, 0 as n_tries from _stored_designs where design_id = {literal(design_id)}
            ),
            screened as (from _screen('_unsplit', 'design', {literal(metric)}, null))
        select lean, fallback from _proposals('screened')
    """
    return next(iter(fetch(connection, query)), {})


def group_of(row: Row) -> Group:
    return "unsure" if row["is_unsure"] else row["proposal"] or "other"


def part_label(row: Row) -> str:
    is_switch = (row["level"], row["baseline"]) == ("on", "off")
    return row["factor"] if is_switch else f"{row['factor']} {row['level']} vs {row['baseline']}"


def tokens_of(row: Row) -> str:
    if row["tokens"] is None:
        return ""
    return f"{row['tokens']:,}" if row["tokens_are_counted"] else f"~{row['tokens']:,}"


def cost_of(row: Row) -> str:
    """Write a part's cost in a thousand episodes: in dollars where there is a price, else in tokens."""
    if row["dollars_per_1000"] is not None:
        return dollars(row["dollars_per_1000"])
    return "" if row["tokens_per_1000"] is None else f"{row['tokens_per_1000']:,}"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 10 else f"${amount:.3f}"


def write_lean(pieces: Sequence[Row], cut: Collection[str], folder: Path) -> list[Path]:
    """Write out a prompt, the files and the tool list without the parts that were cut."""
    written = []
    for source in dict.fromkeys(piece["source"] for piece in pieces):
        kept = [piece["text"] for piece in pieces if piece["source"] == source and piece["name"] not in cut]
        if source == "tools":
            text = json.dumps([json.loads(tool) for tool in kept], indent=2, ensure_ascii=False) + "\n"
        else:
            text = "".join(kept)
        path = folder / _FILE_NAMES.get(source, source)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8", newline="")
        except OSError as error:
            raise UserError(
                f"Cannot write {path}: {error.strerror}. Choose another folder with --out."
            ) from error
        written.append(path)
    return written
