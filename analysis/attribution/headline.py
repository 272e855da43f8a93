"""Choose the effects that matter most, and put them into the clauses of a paragraph."""

from collections import Counter
from collections.abc import Sequence

from ..connection import Row
from .behaviours import moves_phrase
from .prose import amount, listed, rate, rounded
from .wording import effect_label, finding, from_and_to, is_decided, is_ratio, place_of, quantity, size_figure

_NAMED = 3
_UNITS = ("dollars", "tokens")


def change_key(effect: Row) -> tuple[str | None, ...]:
    """A change's contrast and its share have the same key."""
    return effect["env"], effect["model"], effect["split_key"], effect["factor"], effect["level"]


def each_change_once(effects: Sequence[Row], with_shares: bool) -> list[Row]:
    """Keep each change's share, or else its contrast, after the gap that the shares add up to.

    Where a factor has several levels, no arm has all changes together, and the gap is left out.
    """
    shares = [row for row in effects if row["estimand"] == "shapley" and row["n_tasks"] and with_shares]
    by_change = {change_key(row): row for row in effects if row["estimand"] == "contrast"}
    by_change |= {change_key(row): row for row in shares}
    n_levels = Counter((place_of(row), row["factor"]) for row in shares)
    summed = {place for place, _ in n_levels} - {place for (place, _), n in n_levels.items() if n > 1}
    gaps = [row for row in effects if row["estimand"] == "gap" and place_of(row) in summed]
    places = {place: index for index, place in enumerate(dict.fromkeys(map(place_of, effects)))}
    return sorted([*gaps, *by_change.values()], key=lambda row: places[place_of(row)])


def by_importance(effects: Sequence[Row]) -> list[Row]:
    """Rank the effects that have a verdict: first what is decided, single changes first, then by size."""
    return sorted(
        (row for row in effects if row["n_tasks"] and row["verdict"] not in (None, "never acted")),
        key=lambda row: (
            not is_decided(row),
            row["estimand"] == "interaction",
            row["estimand"] == "gap",
            row["verdict"] == "no effect",
            -abs(row["effect"]),
        ),
    )


def lead_of(shown: Sequence[Row], effects: Sequence[Row]) -> Row | None:
    """An interaction leads only where it turns the largest effect around, as it does at twice that size."""
    if not (judged := by_importance(shown)):
        return next((row for row in shown if row["estimand"] != "gap"), None)
    largest = max(abs(row["effect"]) for row in judged)
    joint = _interactions(effects)
    return joint[0] if joint and abs(joint[0]["effect"]) > 2 * largest else judged[0]


def _interactions(effects: Sequence[Row]) -> list[Row]:
    return by_importance([row for row in effects if row["estimand"] == "interaction" and is_decided(row)])


def placed(effect: Row, clause: str, has_places: bool) -> str:
    return f"on {place_of(effect)}, {clause}" if has_places else clause


def paragraph(shown: Sequence[Row], effects: Sequence[Row], has_places: bool) -> list[str]:
    """Give the leading effect with its cost, and then whatever else is clear or was not tested."""
    lead = lead_of(shown, effects)
    assert lead
    changes = [row for row in shown if row["estimand"] != "gap"]
    clauses = [placed(lead, finding(lead), has_places), *consequences(lead)]
    if not is_decided(lead) and len(by_importance(changes)) > 1:
        measure = quantity(lead["metric"])
        clauses.insert(0, f"none of the {len(changes):,} changes is shown to change {measure}")
    others = [row for row in changes if row is not lead]
    # Beside an interaction that turns it around, an effect holds only as a mean.
    opening = "also clear, but only on average" if lead["estimand"] == "interaction" else "also clear"
    clauses += clear_effects(opening, others, has_places)
    for gap in shown:
        if (
            gap["estimand"] == "gap"
            and gap is not lead
            and is_decided(gap)
            and place_of(gap) == place_of(lead)
        ):
            figures = ", ".join(filter(None, [size_figure(gap), from_and_to(gap)]))
            clauses.append(f"all changes together: {figures}")
    # A small interaction changes no choice, and is left to the details.
    clauses += [
        placed(row, finding(row), has_places)
        for row in _interactions(effects)[:1]
        if row is not lead and abs(row["effect"]) > abs(lead["effect"] or 0) / 2
    ]
    acting = {row["factor"] for row in changes if row["verdict"] != "never acted"}
    if idle := list(dict.fromkeys(row["factor"] for row in others if row["factor"] not in acting)):
        clauses.append(f"not tested: {listed(idle, _NAMED)} never acted")
    return clauses


def clear_effects(opening: str, effects: Sequence[Row], has_places: bool = False) -> list[str]:
    names = [
        f"{effect_label(row)}{f' on {place_of(row)}' if has_places else ''} ({size_figure(row)})"
        for row in by_importance(effects)
        if is_decided(row)
    ]
    most = _NAMED if len(names) > _NAMED + 1 else None  # "1 more" would take as much room as naming it.
    return [f"{opening}: {listed(names, most)}"] if names else []


def consequences(effect: Row) -> list[str]:
    """Say what a change costs. Where the question is about a cost, say what it does to the solve rate."""
    clauses = [f"it moves {moves}"] if (moves := moves_phrase(effect)) else []
    if effect["is_corrected"]:
        clauses.append(effect["labels_note"])
    if effect["bill_note"]:
        clauses.append(effect["bill_note"])
    if effect["verdict"] == "never acted":
        return clauses
    costs = effect.get("costs")
    if is_ratio(effect) and costs and None not in costs["solved"]:
        before, after = map(rate, costs["solved"])
        way = f"stays at {before}" if before == after else f"goes from {before} to {after}"
        clauses.append(f"the solve rate {way}")
    elif not is_ratio(effect) and (cost := cost_phrase(effect)):
        clauses.append(f"with that change an episode costs {cost}")
    return clauses


def cost_phrase(effect: Row) -> str:
    """Compare the mean cost of the two sides, in the first unit that both know."""
    costs = effect.get("costs")
    unit = next((unit for unit in _UNITS if costs and None not in costs[unit] and any(costs[unit])), None)
    if not (costs and unit):
        return ""
    before, after = costs[unit]
    both = f"{amount(after, unit)} instead of {amount(before, unit).removesuffix(f' {unit}')}"
    if not before:
        return both
    change = rounded(100 * (after / before - 1), 0, "+", avoid=[-100])
    if change == "0":
        return f"{amount(after, unit)}, as before"
    if amount(before, unit) == amount(after, unit):
        return f"about {amount(after, unit)} ({change}%)"
    return f"{both} ({change}%)"
