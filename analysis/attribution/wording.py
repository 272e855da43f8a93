"""Name an effect, write its figures, and say in one sentence what it found."""

import math
import re
from collections.abc import Sequence

from ..arms import level_name
from ..connection import Row
from .behaviours import CHANGES, STEPS, behaviour_quantity, is_behaviour, moves_phrase
from .prose import as_sentence, counted, listed, p_figure, rate, rounded

OBSERVATIONAL = (
    "These arms were not played by one run, and match only by their names. "
    "So more than the change may differ between them."
)
DIFFERENCES = {
    "source": "where one has ended or it is another's turn",
    "thought": "in the thought",
    "action": "in the action",
    "observation": "in the observation",
    "shown": "in what the model was shown",
    "rejected": "in a reply that was rejected",
}

DECIDED = ("helps", "hurts", "more", "less")

_IDLE = {
    r"tool\..+\.description": "no request offered that tool with another description. Check its name",
    r"tool\..+": "no request offered that tool. Check its name",
    r"section\..+": "no prompt had that section",
    r"system|prompt\..+": "it changed no prompt",
    "window": "no request had more results than the window shows",
    "regenerate": "no reply was rejected",
    "rescue": "no call needed rescuing",
    "max_steps": "no episode reached the limit",
}
_QUANTITIES = {
    "solved": "the solve rate",
    "score": "the score",
    "tokens": "the tokens per episode",
    "prompt_tokens": "the prompt tokens per episode",
    "completion_tokens": "the completion tokens per episode",
    "steps": "the steps per episode",
    "seconds": "the time per episode",
    "dollars": "the cost per episode",
}


def quantity(metric: str) -> str:
    return behaviour_quantity(metric) if is_behaviour(metric) else _QUANTITIES[metric]


def is_decided(effect: Row) -> bool:
    return effect.get("verdict") in DECIDED


def rests_on_names(effect: Row) -> bool:
    """Tell whether an effect needs the sentence `OBSERVATIONAL`. Arms played apart have their own remark."""
    return effect["basis"] == "observational" and not effect["was_apart"]


def is_ratio(effect: Row) -> bool:
    """Tell whether an effect is on a cost, whose changes are shares of it."""
    return effect.get("better") == -1


def is_part(effect: Row) -> bool:
    """Tell whether an effect is that of a piece which a design took out: a section, a tool or a hunk."""
    return bool(effect.get("design_id")) and (effect["level"], effect["baseline"]) == ("on", "off")


def _number(effect: Row, change: float, sign: str = "") -> str:
    """Write a change with no more digits than the effect's interval bears, and with no unit."""
    width = (effect["ci_high"] or 0) - (effect["ci_low"] or 0)
    if effect.get("metric") == "score":
        scale, decimals = 1, max(0, 1 - math.floor(math.log10(width))) if width > 1e-9 else 2
    else:
        scale, decimals = 100, int(0 < width < 0.02 and abs(change) < 0.1)
    # A verdict rests on which side of 0, or of the margin, an end lies.
    limits = [0.0] if is_decided(effect) else []
    if is_ratio(effect) and change > -1:  # Only what is free is 100% cheaper.
        limits.append(-100)
    if change != effect["effect"] and "margin" in effect and (effect["is_suite"] or not is_decided(effect)):
        limits += [round(side * scale * effect["margin"], 9) for side in (-1, 1)]
    return rounded(scale * change, decimals, sign, limits)


def _is_in_percent(effect: Row) -> bool:
    return is_ratio(effect) or effect.get("metric") == CHANGES


def _with_unit(effect: Row, number: str) -> str:
    if _is_in_percent(effect):
        return f"{number}%"
    if effect.get("metric") == "score":
        return number
    return f"{number} point" if number.lstrip("+-") == "1" else f"{number} points"


def change_figure(effect: Row, change: float, sign: str = "") -> str:
    """Write a change in the metric of an effect: a rate's in points, and a cost's in percent."""
    return _with_unit(effect, _number(effect, change, sign))


def _unsigned_figure(effect: Row, change: float) -> str:
    return change_figure(effect, change).removeprefix("-")


def margin_figure(effect: Row) -> str:
    return _with_unit(effect, f"{effect['margin'] * (1 if effect['metric'] == 'score' else 100):g}")


def size_figure(effect: Row, key: str = "effect") -> str:
    """Write an effect, or an end of its interval, with its direction."""
    change = effect[key]
    if is_ratio(effect) and _number(effect, change) != "0":
        return f"{_unsigned_figure(effect, change)} {'costlier' if change > 0 else 'cheaper'}"
    return change_figure(effect, change, "+")


def _unsigned_interval(effect: Row) -> str:
    near, far = sorted([effect["ci_low"], effect["ci_high"]], key=abs)
    start = change_figure(effect, near) if _is_in_percent(effect) else _number(effect, near)
    return f"{start.removeprefix('-')} to {_unsigned_figure(effect, far)}"


def interval_figures(effect: Row) -> str:
    if not is_ratio(effect):
        return f"{_number(effect, effect['ci_low'], '+')} to {_number(effect, effect['ci_high'], '+')}"
    if effect["ci_low"] * effect["ci_high"] > 0:
        return _unsigned_interval(effect)
    return f"{size_figure(effect, 'ci_low')} to {size_figure(effect, 'ci_high')}"


def effect_figures(effect: Row) -> str:
    return "" if effect["effect"] is None else f"{size_figure(effect)} ({interval_figures(effect)})"


def mean_figure(metric: str, mean: float, more_digits: int = 0) -> str:
    """Write the level of the score, or of a rate. A correction by labels can overshoot, and a rate cannot."""
    if metric == "score":
        return rounded(mean, more_digits + (2 if abs(mean) < 10 else 0))
    return rate(min(max(mean, 0), 1), more_digits)


def from_and_to(effect: Row) -> str:
    """Give the metric on both sides. A share has no sides, and a cost's ratio is not that of its means."""
    if effect["estimand"] not in ("contrast", "gap") or is_ratio(effect) or not effect["n_tasks"]:
        return ""
    means = effect["baseline_mean"], effect["baseline_mean"] + effect["difference"]
    # The two sides look alike only if the effect does not show either.
    has_size = _number(effect, effect["effect"]) != "0"
    for more_digits in range(5 if has_size else 1):
        before, after = (mean_figure(effect["metric"], mean, more_digits) for mean in means)
        if before != after:
            return f"from {before} to {after}"
    return f"at {mean_figure(effect['metric'], means[0])} on both sides"


def place_of(row: Row) -> str:
    """Name the environment, model and `--by` values that an effect speaks of."""
    details = list(filter(None, [row["model"], row["split"]]))
    return f"{row['env']} with {listed(details)}" if details else row["env"]


def gap_ends(shares: Sequence[Row]) -> tuple[str, str]:
    """From the shares of one gap, name the arm at which it starts, and the one at which it ends."""

    def end(side: str) -> str:
        levels: dict[str, dict[str, None]] = {}
        for share in shares:
            levels.setdefault(share["factor"], {})[side_name(share, side)] = None
        names = {
            factor: f"the mean of {listed(list(own))}" if len(own) > 1 else next(iter(own))
            for factor, own in levels.items()
        }
        model = names.pop("model", None)
        if len(names) > 1 and set(names.values()) in ({"on"}, {"off"}):
            harness = f"{listed(list(names))} {next(iter(names.values()))}"
        else:
            harness = listed([f"{factor} {name}" for factor, name in names.items()])
        return " with ".join(filter(None, [model, harness]))

    return end("baseline"), end("level")


def flip_words(metric: str) -> tuple[str, str]:
    """Choose the words for a task on which the level did better, and one on which it did worse."""
    if metric == "solved":
        return "won", "lost"
    if metric == "score":
        return "higher score", "lower score"
    if metric == CHANGES:
        return "changed", "only noise"
    if is_behaviour(metric):
        return "more", "less"
    return f"fewer {metric.replace('_', ' ')}", f"more {metric.replace('_', ' ')}"


def within_and_across(interaction: Row) -> list[Row]:
    """Return the term whose effect is told, and then the one that it depends on. A model comes second."""
    return sorted(interaction["terms"], key=lambda term: term["factor"] == "model")


def is_named_by_level(effect: Row) -> bool:
    return effect["factor"] in ("scaffold", "model", "arm")


def verdict_of(effect: Row) -> str:
    """Every part of a prompt adds tokens, which is its price and no harm."""
    if is_part(effect) and is_ratio(effect) and is_decided(effect):
        return "costs" if effect["effect"] > 0 else "saves"
    return effect["verdict"] or "confounded"


def side_name(effect: Row, side: str) -> str:
    """Name an effect's `level` or `baseline`."""
    name = effect.get("names", {}).get(effect[side]) or level_name(effect[side])
    is_edited = effect["factor"] != "commit" and effect[side] in effect.get("earlier_texts", ())
    if " " in name:
        name = f"“{name}”"
    return f"{name} (before its edit)" if is_edited else name


def effect_label(effect: Row) -> str:
    factor = effect["factor"]
    if effect["estimand"] == "gap":
        return "all changes together"
    if effect["estimand"] == "interaction":
        levels = [side_name(each, "level") for each in effect.get("terms") or [effect]]
        return factor if set(levels) == {"on"} else f"{factor} ({' x '.join(levels)})"
    if is_part(effect):
        return factor
    sides = f"{side_name(effect, 'level')} vs {side_name(effect, 'baseline')}"
    return sides if is_named_by_level(effect) else f"{factor} {sides}"


def subject_of(effect: Row) -> str:
    """Name the change that an effect is of, as the subject of a sentence."""
    factor = effect["factor"]
    if effect["estimand"] == "gap":
        return "making all the changes together"
    if effect["estimand"] == "interaction":
        return f"the interaction {effect_label(effect)}"
    if is_part(effect):
        return f"the hunk {factor}" if effect["design"]["kind"] == "halves" else f"keeping {factor}"
    level, baseline = side_name(effect, "level"), side_name(effect, "baseline")
    if {level, baseline} == {"on", "off"}:
        return f"turning {factor} {level}"
    if factor in ("scaffold", "arm"):
        return f"going from {baseline} to {level}"
    if baseline == "(unset)":
        return f"setting {factor} to {level}"
    return f"changing {'the ' if factor in ('model', 'commit') else ''}{factor} from {baseline} to {level}"


def with_cautious_interval(effect: Row) -> Row:
    return effect | {"ci_low": effect["cautious_low"], "ci_high": effect["cautious_high"]}


def tasks_meant(effect: Row) -> str:
    """A gate speaks of the very tasks that were played, and any other answer of tasks like them."""
    tasks = counted(effect["n_tasks"], "step" if effect["env"] == STEPS else "task")
    return f"these {tasks}" if effect["is_suite"] and effect["n_tasks"] > 1 else tasks


def _tasks_of(effect: Row) -> str:
    tasks = tasks_meant(effect)
    if effect["grouped_by"] == "conversation_id" and effect["env"] == STEPS:
        tasks += f" from {counted(effect['n_units'], 'conversation')}"
    elif effect["grouped_by"]:
        tasks += f" in {counted(effect['n_units'], 'group')} by {effect['grouped_by']}"
    return f"{tasks}, with {effect['n_dropped']:,} more dropped" if effect["n_dropped"] else tasks


def evidence(effect: Row) -> str:
    """Give an effect's figures in brackets, for the end of a sentence that does not state its size."""
    size = ", ".join(filter(None, [size_figure(effect), from_and_to(effect)]))
    return f"({size}; 95% interval {interval_figures(effect)}, on {_tasks_of(effect)})"


def finding(effect: Row) -> str:
    """Say what changed, by how much and how surely, in a clause that stands alone."""
    subject, measure = subject_of(effect), quantity(effect["metric"])
    if not effect["n_tasks"]:
        return f"{subject} cannot be judged: {effect['no_task_note']}"
    if effect["verdict"] is None:
        return f"{subject} cannot be judged, as it is not all that changed {evidence(effect)}"
    if effect["verdict"] == "never acted":
        return f"{subject} was not tested: over {_tasks_of(effect)}, {_why_idle(effect)}"
    if effect["metric"] == CHANGES:
        measure = "the next action"
    if effect["verdict"] == "no effect":
        return (
            f"{subject} changes {measure} by less than {margin_figure(effect)}, if at all {evidence(effect)}"
        )
    if effect["hangs_on_missing"] and not is_decided(effect):
        low, high = (size_figure(effect, end) for end in ("cautious_low", "cautious_high"))
        return (
            f"too much is missing to call whether {subject} changes {measure}: "
            f"it could be anywhere from {low} to {high}, on {_tasks_of(effect)}"
        )
    if not is_decided(effect):
        return f"it is too close to call whether {subject} changes {measure} {evidence(effect)}"
    return f"{_clear_change(effect)} (95% interval {_unsigned_interval(effect)}, on {_tasks_of(effect)})"


def _clear_change(effect: Row) -> str:
    subject, measure = subject_of(effect), quantity(effect["metric"])
    size, rises = _unsigned_figure(effect, effect["effect"]), effect["effect"] > 0
    if effect["estimand"] == "interaction":
        own, other = within_and_across(effect)
        name = "the model" if other["factor"] == "model" else other["factor"]
        prefix = "" if is_named_by_level(other) else f"{other['factor']}="
        level, baseline = (prefix + side_name(other, side) for side in ("level", "baseline"))
        return (
            f"what {subject_of(own)} does to {measure} depends on {name}: "
            f"its effect is {size} {'higher' if rises else 'lower'} with {level} than with {baseline}"
        )
    if effect["metric"] == CHANGES and rises:
        return (
            f"{subject} changes the next action on {rate(effect['effect'])} of the steps, "
            f"beyond the {rate(effect['baseline_mean'])} that differ when one arm is asked twice"
        )
    if effect["basis"] == "observational":
        change = f"{subject} goes with a {'rise' if rises else 'fall'} of {size} in {measure}"
    else:
        change = f"{subject} {'raises' if rises else 'lowers'} {measure} by {size}"
    if is_ratio(effect):
        change += " on a typical task"
    if effect["estimand"] == "shapley":
        return f"{change}, averaged over the other changes"
    return ", ".join(filter(None, [change, from_and_to(effect)]))


def verdict_sentence(effect: Row) -> str:
    return as_sentence(finding(effect))


def tasks_needed(effect: Row) -> str:
    """Say how much would have to be played, in all, to decide an effect."""
    if not (needed := effect["n_needed"]):
        return "over 10 million tasks"
    if effect["grouped_by"]:
        return f"about {needed:,} tasks, with the added ones in new groups"
    if effect["is_suite"]:
        samples = math.ceil(needed * effect["n_units"] / effect["n_tasks"] ** 2)
        return f"about {samples:,} samples of each task (--samples), or {needed:,} tasks"
    return f"about {counted(needed, 'step' if effect['env'] == STEPS else 'task')}"


def _why_idle(effect: Row) -> str:
    if effect["estimand"] == "interaction":
        return "one of the two never acted"
    reasons = (why for pattern, why in _IDLE.items() if re.fullmatch(pattern, effect["factor"] or ""))
    return next(reasons, "it changed nothing that the model was asked")


def cautions_on(effect: Row) -> list[str]:
    """List the remarks on an effect that a reader must not miss."""
    errors = []
    if effect["estimand"] != "interaction" and effect["baseline_errors"] + effect["level_errors"] > 0:
        errors.append(
            "{baseline_errors:,} of {baseline_episodes:,} episodes crashed or ended in an error without the "
            "change, and {level_errors:,} of {level_episodes:,} with it".format_map(effect)
        )
    return errors + [remark for remark in effect["remarks"] if remark not in effect["routine_remarks"]]


def remarks_on(effect: Row) -> list[str]:
    """List all else that there is to say of an effect."""
    remarks = []
    if effect.get("ends"):
        remarks.append("it goes from {} to {}".format(*effect["ends"]))
    if moves := moves_phrase(effect):
        remarks.append(f"it moves {moves}")
    if effect["verdict"] in ("helps", "hurts") and effect["estimand"] != "interaction":
        remarks.append(f"it wins {effect['wins']:,} and loses {effect['losses']:,} of the tasks")
    if effect["verdict"] == "undecided" and effect["n_tasks"] and not effect["hangs_on_missing"]:
        remarks.append(f"it would take {tasks_needed(effect)}")
        if effect["p_value"] < 0.05:
            remarks.append(
                "alone it would be clear, but one of several effects can be so by luck. "
                f"Allowing for that, p is {p_figure(effect['p_holm'])}, and a verdict needs under 0.05"
            )
        elif effect["is_widened"]:
            remarks.append("its interval allows for rare tasks that this study missed")
    routine = [remark for remark in effect["remarks"] if remark in effect["routine_remarks"]]
    return remarks + cautions_on(effect) + [remark for remark in routine if remark != effect["no_task_note"]]


def divergence_sentence(step: int | None, field: str, n_recorded: int = 2) -> str:
    """Say where two episodes diverge. `n_recorded` of the two have steps."""
    if n_recorded < 2:
        return (
            f"The steps of {'one' if n_recorded else 'both'} were not recorded, so they cannot be compared."
        )
    if step is None:
        return "No recorded step differs."
    return f"They diverge at step {step}, {DIFFERENCES[field]}."
