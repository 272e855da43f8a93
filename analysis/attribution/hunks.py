"""The words for a screen of the hunks between two commits."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..connection import Row
from .advice import NextStep
from .headline import clear_effects
from .prose import counted, listed
from .wording import finding, quantity

_MOST_LINES = 40
_NAMED = 5


class Charge(NamedTuple):
    """What there is to say of one guilty part."""

    sentence: str
    lines: list[str]
    example: Row | None
    """This has the ids of an episode that is `broken` with it, and of one that is `intact` without it."""


def guilty_among(rows: Sequence[Row]) -> list[Row]:
    return sorted(
        (row for row in rows if row["verdict"] == "hurts"), key=lambda row: row["effect"] * row["better"]
    )


def findings(rows: Sequence[Row], pieces: Sequence[Row], metric: str) -> list[str]:
    commits = pieces[0]["source"]
    if guilty := guilty_among(rows):
        return [f"in {commits}, {finding(guilty[0])}", *clear_effects("also guilty", guilty[1:])]
    if all(row["verdict"] in ("no effect", "helps") for row in rows):
        return [f"every hunk of {commits} is shown to do no harm to {quantity(metric)}"]
    return [f"no hunk of {commits} is shown to hurt {quantity(metric)}"]


def method(rows: Sequence[Row], pieces: Sequence[Row]) -> list[str]:
    cuts, tasks = rows[0]["design"]["cuts"], counted(max(row["n_tasks"] for row in rows), "task")
    n_pairs = max((row["hunk"]["n_pairs"] for row in rows if row["hunk"]), default=0)
    played = f"{counted(n_pairs, 'pair')} of episodes on {tasks}" if n_pairs else tasks
    text = []
    if cuts["idle"]:
        idle = counted(len(cuts["idle"]), "hunk")
        text.append(f"{idle} of {pieces[0]['source']} altered no request, which the record shows for free.")
    text.append(
        f"The screen of {counted(len(rows), 'part')} played {played}, each with a random half of the parts "
        "and with the other half. An effect is what a part adds on these tasks."
    )
    if any("+" in row["factor"] for row in rows):
        text.append("Hunks that cannot run apart are one part, joined by a +.")
    return text


def next_step(rows: Sequence[Row]) -> NextStep | None:
    is_open = any(row["verdict"] == "undecided" for row in rows)
    if not (guilty := guilty_among(rows)):
        return (
            NextStep("Next: repeat the run with a larger --budget, to show a smaller loss.")
            if is_open
            else None
        )
    text = f"Next: mend {listed([row['factor'] for row in guilty], _NAMED)}, and gate the commit again"
    text += ", as the search stopped before it had cleared the other hunks." if is_open else "."
    if example := guilty[0]["hunk"] and guilty[0]["hunk"]["example"]:
        command = f"traces diff {example['intact']} {example['broken']}"
        return NextStep(text, "To see an episode that it broke", command)
    return NextStep(text)


def charges(rows: Sequence[Row], pieces: Sequence[Row]) -> Iterator[Charge]:
    texts = {piece["name"]: piece["text"] for piece in pieces}
    for row in guilty_among(rows):
        lines, hunk = texts[row["factor"]].rstrip().splitlines(), row["hunk"]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"... and {counted(len(lines) - _MOST_LINES, 'more line')}"]
        yield Charge(f"Guilty: {row['factor']}.", lines, hunk and hunk["example"])


def all_idle_sentences(designs: Sequence[Row]) -> list[str]:
    """Explain the designs of hunks that had nothing left to screen."""
    sentences = []
    for design in designs:
        cuts, commits = design["cuts"], design["pieces"][0]["source"]
        idle = counted(len(cuts["idle"]), "hunk")
        text = f"Nothing is left to screen in {commits}: {idle} altered no request, and so did no harm."
        sentences.append(" ".join([text, *untested(cuts)]))
    return sentences


def untested(cuts: Row) -> list[str]:
    needed = listed(cuts["needed"], _NAMED) if cuts["needed"] else None
    return [f"Not tested, as the agent cannot start without it: {needed}."] if needed else []
