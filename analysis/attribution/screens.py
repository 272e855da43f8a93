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
from . import hunks
from .advice import NextStep
from .behaviours import CHANGES, moves_phrase
from .headline import clear_effects, paragraph, placed
from .prose import amount, as_sentence, counted, listed, rate
from .question import Estimate
from .wording import (
    interval_figures,
    is_decided,
    is_ratio,
    margin_figure,
    mean_figure,
    quantity,
    size_figure,
    with_cautious_interval,
)

Group = Literal["helps", "keep", "candidate", "cut", "other"]

GROUPS: dict[Group, str] = {
    "helps": "Keep: shown to help",
    "keep": "Keep: not shown to be safe to cut",
    "candidate": "Keep for now: a cut is proposed, and not confirmed",
    "cut": "Cut: confirmed on held-out tasks",
    "other": "No proposal",
}
_MOST_NAMED = 5
_MOST_CUTS_NAMED = 12
_FILE_NAMES = {"system": "system.md", "tools": "tools.json", "skills": "skills.txt", "mcp": "mcp.txt"}


@dataclass
class Screen:
    """One design's rows of the macro `_screen`, in one slice."""

    metric: str
    rows: list[Row]
    confirmations: list[Row]
    lean: Row | None
    """This is the design's row of `_lean_sets`, if the question allows a proposal."""
    pieces: list[Row]
    is_latest: bool
    """No run has played anything else since."""

    @property
    def design(self) -> Row:
        return self.rows[0]["design"]

    @property
    def is_of_hunks(self) -> bool:
        return self.design["kind"] == "halves"

    @property
    def cut(self) -> list[str]:
        """Name the parts that a confirmed set lacks."""
        return self.lean["left_out"] if self.lean and self.lean["verdict"] == "not worse" else []

    def grouped(self) -> Iterator[tuple[Group, list[Row]]]:
        """Within a group, the most useful part comes first, and of hunks the most harmful."""
        for group in GROUPS:
            if rows := [row for row in self.rows if group_of(row) == group]:
                worth = _share_at_stake if group == "helps" else _gain
                yield group, sorted(rows, key=worth, reverse=not self.is_of_hunks)

    def findings(self, has_places: bool) -> list[str]:
        """Give the one answer: which hunk did it, what to cut, or why nothing is cut yet."""
        if self.is_of_hunks and self.metric in ("solved", "score"):
            first, *others = hunks.findings(self.rows, self.pieces, self.metric)
        elif self.lean:
            first, *others = self._conclusion(self.lean)
            others += self._helpers()
            others += clear_effects("shown to hurt", [row for row in self.rows if row["verdict"] == "hurts"])
        else:
            first, *others = paragraph(self.rows, self.rows, has_places=False)
        return [placed(self.rows[0], first, has_places), *others]

    def _helpers(self) -> list[str]:
        helpful = [row for row in self.rows if row["verdict"] == "helps"]
        names = [
            f"{row['factor']} ({mean_figure(self.metric, row['baseline_mean'])} without it, "
            f"{mean_figure(self.metric, row['level_mean'])} with it)"
            for row in sorted(helpful, key=_share_at_stake, reverse=True)
        ]
        order = ", the most needed first" if len(names) > 1 else ""
        return [f"shown to help{order}: {listed(names, _MOST_NAMED)}"] if names else []

    def _conclusion(self, lean: Row) -> list[str]:
        names = lean["left_out"]
        n_parts = sum(row["tokens"] is not None for row in self.rows)
        if not names and self._n_in_doubt:
            return [f"cut nothing yet: none of the {counted(n_parts, 'part')} is shown to be safe to cut"]
        if not names:
            return ["cut nothing: every part that was judged is shown to help"]
        parts = f"{len(names)} of {counted(n_parts, 'part')}"
        if len(names) <= _MOST_CUTS_NAMED:
            parts += f" ({listed(names)})"
        if not self.confirmations:
            return [
                f"cut nothing yet: {parts} may be safe to cut, but that is not confirmed",
                self._saving(lean),
            ]
        check = self._check
        without = f"without {'it' if len(names) == 1 else 'them'} {self._confirmation(check)}"
        if self.cut:
            return [f"cut {parts}: {without}", self._saving(lean)]
        if lean["verdict"] == "worse":
            return [f"cut nothing: cutting {parts} did harm", without]
        if check["n_needed"]:
            doubt = f"the tasks are too few to rule out a loss of over {margin_figure(check)}"
            return [f"cut nothing yet: {parts} may be safe to cut, but {doubt}", without]
        return [f"cut nothing yet: cutting {parts} may lose more than {margin_figure(check)}", without]

    @property
    def _n_in_doubt(self) -> int:
        return sum(group_of(row) == "keep" for row in self.rows)

    @property
    def _check(self) -> Row:
        """This is the lean set against the whole, with the interval and the margin that judged it."""
        row = min(self.confirmations, key=lambda row: row["baseline"] != "whole")
        return with_cautious_interval(row) | {"margin": row["allowed_loss"]}

    def _confirmation(self, check: Row) -> str:
        if not check["n_tasks"]:
            return "no held-out task has a score"
        lean, whole = (mean_figure(self.metric, check[side]) for side in ("level_mean", "baseline_mean"))
        tasks = counted(check["n_tasks"], "held-out task")
        level = 100 - 2 / max(check["design"]["n_tries"], 1)
        return (
            f"{quantity(self.metric)} is {lean}, against {whole} with everything ({size_figure(check)}; "
            f"{level:.3g}% interval {interval_figures(check)}, on {tasks})"
        )

    def _saving(self, lean: Row) -> str:
        verb = "saves" if self.cut else "would save"
        tokens, share = lean["tokens"], lean["tokens"] / lean["all_tokens"]
        text = f"that {verb} {tokens:,} of the {lean['all_tokens']:,} tokens that the parts add to a request"
        text += f" ({rate(share)})"
        for unit in ("dollars", "tokens"):
            if (saved := lean[f"{unit}_per_1000"]) is not None:
                return f"{text}, or {amount(saved, unit)} in a thousand episodes"
        return text

    def next_step(self) -> NextStep | None:
        if self.is_of_hunks:
            return hunks.next_step(self.rows)
        if not (lean := self.lean):
            if self.pieces and is_ratio(self.rows[0]):
                text = "Next: see which parts earn what they cost, by their effect on the solve rate."
                return NextStep(text, "To judge that", "traces attribute")
            if not any(map(is_decided, self.rows)):
                return NextStep("Next: play more tasks or --samples, which can show smaller effects.")
            return None
        doubt = f"More tasks or --samples may settle the {counted(self._n_in_doubt, 'part')} in doubt."
        if self.cut:
            text = (
                f"Next: take {'that part' if len(self.cut) == 1 else 'those parts'} out, and keep the rest."
            )
            return NextStep(f"{text} {doubt}" if self._n_in_doubt else text)
        if not lean["left_out"]:
            return NextStep(f"Next: keep every part for now. {doubt}") if self._n_in_doubt else None
        if not self.confirmations:
            flags = "--confirm" if self.design["n_held_out"] else "--holdout 0.5 --confirm"
            return NextStep(f"Next: check that cut on other tasks, by repeating the run with {flags}.")
        needed = [row["n_needed"] for row in self.confirmations]
        if None not in needed:
            return NextStep(f"Next: confirm it on about {max(needed):,} held-out tasks, or widen --margin.")
        suspects = listed(self._suspects())
        return NextStep(f"Next: repeat the run with --keep PART to put a part back. Try {suspects} first.")

    def method(self) -> list[str]:
        """Say what was played, and what an effect means."""
        if self.is_of_hunks:
            return hunks.method(self.rows, self.pieces)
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
            if len({row["n_tasks"] for row in self.rows}) > 1:
                text.append("A part that clearly helped stayed in from then on, so it has fewer tasks.")
        if self.metric == CHANGES:
            text.append(
                "Here that is how often the next action differs with it and without it, beyond noise."
            )
        elif (
            self.pieces
            and not is_ratio(self.rows[0])
            and None not in (design["whole_mean"], design["reduced_mean"])
        ):
            whole, reduced = (mean_figure(self.metric, design[key]) for key in ("whole_mean", "reduced_mean"))
            text.append(f"With nothing out {quantity(self.metric)} is {whole}, and with parts out {reduced}.")
        if any(row["tokens_are_counted"] is False for row in self.rows):
            text.append("A ~ marks tokens that are estimated from the text's length.")
        if self.confirmations:
            text.append(self._confirmation_method())
        return text

    def charges(self) -> list[hunks.Charge]:
        return list(hunks.charges(self.rows, self.pieces)) if self.is_of_hunks else []

    def warnings(self) -> Iterator[str]:
        design = self.design
        if design["is_floored"]:
            yield (
                "With so much out the agent seldom succeeds, which shrinks every effect. --pin the parts "
                "that it cannot do without, or take out fewer with --at-once N."
            )
        if design["whole_mean"] == 0 and self.metric == "solved" and not self.is_of_hunks:
            yield "The whole set solves no task, so no part can be shown to help. Mend that before you cut."
        if draws := design["shared_draws"]:
            yield (
                f"The tasks share {counted(draws, 'draw')} of the design, so what several parts do only "
                "together may show as the effect of another."
            )
        if design["n_errors"]:
            n_errors, n_episodes = design["n_errors"], design["n_episodes"]
            yield f"{n_errors:,} of its {n_episodes:,} episodes crashed or ended in an error."
        if unused := [row["factor"] for row in self.rows if row["n_offered"] and not row["n_used"]]:
            yield f"The model never used {listed(unused, _MOST_NAMED)}."
        if self.is_of_hunks:
            yield from hunks.untested(design["cuts"])
        for row in self.rows:
            if moves := moves_phrase(row):
                yield f"{row['factor']} moves it {moves}."
        remarks = (each for row in self.rows for each in row["remarks"] if each not in row["routine_remarks"])
        yield from map(as_sentence, dict.fromkeys(remarks))

    def _confirmation_method(self) -> str:
        check = self._check
        text = (
            "A cut is confirmed if, on tasks that the screen never met, the interval rules out a loss of "
            f"over {margin_figure(check)}."
        )
        if (n_tries := check["design"]["n_tries"]) > 1:
            text += f" This is try {n_tries} on these tasks, so the test is stricter still."
        return text

    def _suspects(self) -> list[str]:
        """Name the parts that the lean set lacks and that did best in the screen."""
        ranked = sorted((row for row in self.rows if row["is_left_out"]), key=lambda row: -row["effect"])
        best = [row for row in ranked if row["effect"] > 0] or ranked
        return [row["factor"] for row in best[:_MOST_NAMED]]


def screens_of(connection: duckdb.DuckDBPyConnection, estimate: Estimate) -> list[Screen]:
    """Read each design's answer from the connection that made `estimate`."""
    if not estimate.screened:
        return []
    rows = estimate.effects(connection, "select *, unnest(details) from _explained where design_id != ''")
    # What to cut is a question about all parts and all tasks, and no cost answers it.
    is_partial = estimate.question.by or estimate.question.factors or any(row["better"] < 0 for row in rows)
    sets = [] if is_partial else fetch(connection, "from _lean_sets('_screened')")
    lean_sets = {each["design_id"]: each for each in sets}
    pieces = dict(connection.execute("select design_id, pieces from _latest_designs").fetchall())
    latest = fetch(
        connection, "select design_id from _latest_designs semi join _latest_run using (started_at)"
    )
    screens = []
    for (design_id, _), group in groupby(rows, lambda row: (row["design_id"], row["split_key"])):
        if own := [row for row in group if row["estimand"] != "confirmation"]:
            lean = lean_sets.get(design_id)
            checks = [row for row in rows if _confirms(row, lean)]
            screens.append(Screen(estimate.metric, own, checks, lean, pieces[design_id], bool(latest)))
    return screens


def _confirms(row: Row, lean: Row | None) -> bool:
    """An older store may also have the rows of a second set, which is not the answer."""
    return lean is not None and (row["design"]["confirms"], row["level"]) == (lean["design_id"], lean["name"])


def standing_of_parts(
    connection: duckdb.DuckDBPyConnection, design_id: str, metric: str
) -> dict[str, list[str]]:
    query = f"""
        with design as materialized (from _stored_designs where design_id = {literal(design_id)})
        select lean, needed, in_doubt from _proposals('design', {literal(metric)})
    """
    return next(iter(fetch(connection, query)), {})


def _gain(row: Row) -> float:
    return (row["effect"] or 0) * row["better"]


def _share_at_stake(row: Row) -> float:
    """Points would rank parts wrongly. One that is settled early was measured only while other needed parts
    were often out, so there were fewer successes for it to lose."""
    return _gain(row) / (abs(row["level_mean"]) or 1)


def group_of(row: Row) -> Group:
    if row["proposal"] == "keep" and row["verdict"] == "helps":
        return "helps"
    return row["proposal"] or "other"


def tokens_of(row: Row) -> str:
    if row["tokens"] is None:
        return ""
    return f"{row['tokens']:,}" if row["tokens_are_counted"] else f"~{row['tokens']:,}"


def uses_of(row: Row) -> str:
    return "" if row["n_used"] is None else f"{row['n_used']:,} of {row['n_offered']:,}"


def cost_of(row: Row) -> str:
    """Write a part's cost in a thousand episodes: in dollars where there is a price, else in tokens."""
    if row["dollars_per_1000"] is not None:
        return amount(row["dollars_per_1000"], "dollars")
    return "" if row["tokens_per_1000"] is None else f"{row['tokens_per_1000']:,}"


def write_lean(pieces: Sequence[Row], cut: Collection[str], folder: Path) -> list[Path]:
    """Write out each text, and each list of tools, skills or servers, without the parts that were cut."""
    written = []
    for source in dict.fromkeys(piece["source"] for piece in pieces):
        own = [piece for piece in pieces if piece["source"] == source and piece["name"] not in cut]
        kept = [piece["text"] for piece in own]
        if source == "tools":
            text = json.dumps([json.loads(tool) for tool in kept], indent=2, ensure_ascii=False) + "\n"
        elif source in ("skills", "mcp"):
            text = "".join(f"{piece['name'].partition('.')[2]}\n" for piece in own)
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
