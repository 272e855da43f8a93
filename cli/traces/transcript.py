"""One episode, or two, as a terminal shows them."""

from itertools import groupby

from ...analysis.attribution.wording import divergence_sentence
from ...schema import Trajectory
from ...schema.display import ending, rejections, settings, step_fields, step_title, summary
from .layout import Row, one_line, print_field, say

_INDENT = 16


def print_transcript(episode: Trajectory) -> None:
    _print_fields(summary(episode) | {"input": episode.task.input, "gold": episode.task.gold})
    for number, step in enumerate(episode.steps):
        print()
        say(step_title(number, step))
        for rejection in rejections(step):
            print_field("  rejected", rejection, _INDENT)
        _print_fields(step_fields(step), margin="  ")
    print()
    _print_fields(ending(episode))


def print_comparison(first: Trajectory, second: Trajectory, differences: list[Row]) -> None:
    """`differences` are the rows of the macro `_step_differences`."""
    a, b = (summary(each) | settings(each) | ending(each) for each in (first, second))
    for name in a | b:
        if name not in ("components", "tags") and (a.get(name) != b.get(name) or name == "task"):
            _print_sides(name, a.get(name), b.get(name))
    print()
    if not differences:
        return say(f"Their {len(first.steps)} steps are the same." if first.steps else "They have no steps.")
    parting = differences[0]
    for number, step in enumerate(first.steps[: parting["step"]]):
        say(f"Step {number}, the same: {one_line(step.action or step.observation or step.thought or '', 60)}")
    say(divergence_sentence(parting["step"], parting["field"]))
    for number, fields in groupby(differences, lambda row: row["step"]):
        print(f"\nStep {number}")
        sides = [
            step_fields(each.steps[number]) if number < len(each.steps) else {} for each in (first, second)
        ]
        changed = {row["field"] for row in fields}
        for name in ("thought", "action", "observation", "shown"):
            texts = [side.get(name) for side in sides]
            if name == "shown" and name in changed and any(texts) and all(sides):
                texts = [text or "(the whole observation)" for text in texts]
            _print_sides(f"  {name}", *texts)


def _print_fields(fields: Row, margin: str = "") -> None:
    for name, value in fields.items():
        if value is not None:
            print_field(margin + one_line(name), value, _INDENT)


def _print_sides(name: str, first: str | None, second: str | None) -> None:
    label = one_line(name).ljust(_INDENT - 2)
    for mark, text in [(" ", first)] if first == second else [("-", first), ("+", second)]:
        if text is not None:
            print_field(f"{label} {mark}", text, _INDENT + 1)
            label = " " * len(label)
