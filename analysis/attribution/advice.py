"""What to do next about an effect, and the command that does it."""

import shlex
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from ..arms import level_name
from ..connection import Row
from .behaviours import is_behaviour
from .headline import by_importance
from .prose import listed
from .question import Estimate
from .wording import (
    is_decided,
    is_named_by_level,
    is_ratio,
    place_of,
    side_name,
    tasks_needed,
    within_and_across,
)


class NextStep(NamedTuple):
    text: str
    """This is a whole sentence, with no shell command in it."""
    purpose: str = ""
    command: str = ""
    effect: Row | None = None
    """A page can link to this effect's tasks, in place of the command."""


MEND_ERRORS = NextStep(
    "Next: mend the errors, and repeat the run.",
    "To list them",
    "traces ls --where \"end_reason in ('crashed', 'error', 'aborted')\"",
)
NOTHING_SOLVED = NextStep(
    "Next: check the scorer and the setup. No arm solves any task, so no change could show.",
    "To list the episodes",
    "traces ls",
)


def next_step(lead: Row, shown: Sequence[Row], estimate: Estimate) -> NextStep | None:
    """Advise on the leading effect. There is no advice where a warning already names the cure."""
    if _is_held_up_by_errors(lead):
        return MEND_ERRORS
    if not by_importance([lead]):
        return None
    if lead["estimand"] == "interaction":
        own, other = within_and_across(lead)
        text = f"Next: choose {own['factor']} for each {other['factor']} by itself."
        options = _naming("--factor", own, estimate), ["--by", other["factor"]], _measuring(estimate)
        return NextStep(text, "To see each", shlex.join(["traces", "attribute", *chain(*options)]), lead)
    if lead["hangs_on_missing"] and not is_decided(lead):
        return NextStep("Next: play the episodes that are missing, by repeating the run.")
    if lead["verdict"] == "undecided":
        return NextStep(f"Next: to decide it, play {tasks_needed(lead)}.", *_flips(lead, estimate))
    if lead["verdict"] == "no effect":
        return NextStep(
            "Next: take whichever is simpler or does better in other ways, as this cannot choose."
        )
    if is_behaviour(estimate.metric):
        return NextStep("Next: read some of the episodes, to judge whether you want that.", effect=lead)
    if is_ratio(lead):
        command = shlex.join(["traces", "attribute", *_naming("--factor", lead, estimate)])
        return NextStep("Next: weigh that against the solve rate.", "To judge that", command)
    return NextStep(f"Next: {_choices(lead, shown)}.", *_flips(lead, estimate))


def _is_held_up_by_errors(effect: Row) -> bool:
    """More tasks are no cure where errors leave no pair, or fall on one side."""
    if is_decided(effect) or effect["verdict"] is None:
        return False
    if not effect["n_tasks"]:
        return 0 < effect["n_met"] <= effect["baseline_errors"] + effect["level_errors"]
    return effect["p_errors"] is not None and effect["p_errors"] < 0.05


def _choices(lead: Row, shown: Sequence[Row]) -> str:
    """Name the best level of each factor that has a clear effect where the leading one is."""
    clear = [row for row in by_importance(shown) if is_decided(row) and row["estimand"] != "gap"]
    best: dict[str, Row] = {}
    for row in sorted(clear, key=lambda row: row["verdict"] != "helps"):
        if place_of(row) == place_of(lead):
            best.setdefault(row["factor"], row)
    if not best:
        return f"make {'all' if lead['verdict'] == 'helps' else 'not all'} of the changes together"
    better = [_setting(row, "level") for row in best.values() if row["verdict"] == "helps"]
    kept, avoided = [], []
    for factor in (factor for factor, row in best.items() if row["verdict"] == "hurts"):
        own = [row for row in shown if (row["factor"], place_of(row)) == (factor, place_of(lead))]
        worse = [row for row in own if row["verdict"] == "hurts"]
        # The baseline is not shown to be the best while another level may be as good.
        if len(worse) == len(own):
            kept.append(_setting(worse[0], "baseline"))
        else:
            avoided += [_setting(row, "level") for row in worse]
    verbs = [("use", better), ("stay with", kept), ("avoid", avoided)]
    choices = [f"{verb} {listed(some, 5)}" for verb, some in verbs if some]
    text = ", and ".join(choices)
    if len({place_of(row) for row in shown}) > 1:
        text = f"on {place_of(lead)}, {text}"
    if lead["factor"] == "commit" and lead["verdict"] == "hurts" and lead["is_commit"]:
        commits = f"{lead['baseline']}..{lead['level']}"
        text += f", or find the hunk that did it: repeat the run with --ablate {commits} in place of --vary"
    return text


def _setting(effect: Row, side: str) -> str:
    name = side_name(effect, side)
    return name if is_named_by_level(effect) else f"{effect['factor']}={name}"


def _flips(effect: Row, estimate: Estimate) -> tuple[str, str, Row | None]:
    if not effect["wins"] + effect["losses"]:
        return "", "", None
    if estimate.metric != "solved" or effect["estimand"] not in ("contrast", "shapley"):
        return "", "", effect
    command = shlex.join(["traces", "ls", *_naming("--flipped-by", effect, estimate)])
    name = "the change" if is_named_by_level(effect) or effect["is_commit"] else effect["factor"]
    return f"To see the tasks that {name} won and lost", command, effect


def _measuring(estimate: Estimate) -> list[str]:
    """Write the options by which another command measures what this question did."""
    question = estimate.question
    given = [("--metric", question.metric), ("--margin", question.margin), ("--cluster", question.cluster)]
    given += [("--by", column) for column in question.by]
    return [word for flag, value in given if value for word in (flag, str(value))]


def _naming(flag: str, effect: Row, estimate: Estimate) -> list[str]:
    """Write the options that name an effect's factor, and its baseline if the user chose that."""
    if not (factor := effect["factor"]):
        return []
    if factor not in estimate.choice.baselines:
        return [flag, factor]
    return [flag, factor, "--baseline", level_name(effect["baseline"])]
