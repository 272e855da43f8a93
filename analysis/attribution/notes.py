"""What stands beside an answer: warnings, which a reader always gets, and notes on the method."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import duckdb

from ..arms import arm_namer, level_name, named, tell_apart
from ..connection import Row, fetch
from .behaviours import NOT_LIVE, STEPS, caveats_on, is_behaviour
from .factors import Choice
from .hunks import all_idle_sentences
from .prose import amount, as_sentence, counted, listed, p_figure, rate
from .question import Estimate
from .wording import OBSERVATIONAL, cautions_on, effect_figures, effect_label, place_of, rests_on_names

_NAMED = 3
_CAUSES = {
    "truncated": "cut replies. Set max_new_tokens {more}, or cap or stop the thinking with thinking",
    "context_overflow": "overflows. Raise context or the server's limit, or show fewer results with window",
    "malformed": "unreadable calls. Check chat_template and native_tools, or turn on constrain or rescue",
}
_SHARES = (
    "Every combination was played, so each change has a share: its effect averaged over every order of "
    "making the changes (its Shapley value). The shares add up to what all do together, where a factor of "
    "several levels counts as their mean. A plain contrast compares the arms that differ in that one change."
)
_POOLED_OVER_MODELS = (
    "The model is a factor here, so each other effect is a mean over the models, which may disagree. "
    "Split it with --by model, or name only the harness with --factor."
)


def totals_sentence(totals: Row) -> str:
    """Put the row of `_totals` into words."""
    episodes, arms, models, tasks = (
        counted(totals[f"n_{noun}s"], noun) for noun in ("episode", "arm", "model", "task")
    )
    sentence = (
        f"From {episodes}: {arms} of {models}, on {tasks} in {counted(totals['n_envs'], 'environment')}."
    )
    if totals["n_crashes"]:
        sentence += f" Crashed, and counted as failures: {totals['n_crashes']:,}."
    if totals["n_errors"]:
        sentence += f" Ended in an error, and in no rate: {totals['n_errors']:,}."
    if totals["n_missing"]:
        sentence += f" Planned and not yet played: {totals['n_missing']:,}."
    return sentence


def scope_phrase(totals: Row) -> str:
    """Say which episodes and scores the row of `_totals` is of, if not of all."""
    forms = {
        "study": "in the study {}",
        "filter": "among the episodes where {}",
        "scorer": "as {} scores them",
    }
    return ", ".join(form.format(totals[key]) for key, form in forms.items() if totals[key])


def cautions(effects: Sequence[Row]) -> list[str]:
    """List each caution once. One that does not hold for all the effects says which it is about."""
    has_places = len({place_of(row) for row in effects}) > 1
    holders: dict[str, list[str]] = {}
    for row in effects:
        name = f"{effect_label(row)} on {place_of(row)}" if has_places else effect_label(row)
        for caution in cautions_on(row):
            holders.setdefault(caution, []).append(name)
    sentences = [
        as_sentence(caution if len(names) == len(effects) else f"for {listed(names, _NAMED)}, {caution}")
        for caution, names in holders.items()
    ]
    return [*sentences, OBSERVATIONAL] if any(map(rests_on_names, effects)) else sentences


def method_notes(
    connection: duckdb.DuckDBPyConnection, estimate: Estimate, effects: list[Row]
) -> dict[str, list[str]]:
    """Say, by environment, how the effects were found and what else the arms show."""
    metric, notes = estimate.metric, {}
    for env, group in groupby(effects, lambda effect: effect["env"]):
        own = list(group)
        notes[env] = _repeated_looks_sentences(own)
        if any(effect["estimand"] == "shapley" for effect in own):
            notes[env].append(_SHARES)
        notes[env] += dict.fromkeys(as_sentence(each["grid_note"]) for each in own if each["grid_note"])
        if "model" in estimate.choice.names and any(effect["factor"] != "model" for effect in own):
            notes[env].append(_POOLED_OVER_MODELS)
    if metric == "solved" and fetch(connection, "select 1 from repeats limit 1"):
        for row in fetch(connection, "from noise_floor where n_tasks > 0"):
            notes.setdefault(row["env"], []).append(_noise_sentence(row))
    if metric not in ("solved", "score") and not is_behaviour(metric):
        arms = named(fetch(connection, f"from cost_frontier where metric = '{metric}'"))
        for env, best in groupby((arm for arm in arms if arm["on_frontier"]), lambda arm: arm["env"]):
            notes.setdefault(env, []).append(_frontier_sentence(list(best)))
    return notes


def unpaired(connection: duckdb.DuckDBPyConnection, estimate: Estimate) -> list[str]:
    """Say why some or all of what was asked for is in no effect."""
    if estimate.choice.factors or (estimate.screened and fetch(connection, "from _screened limit 1")):
        effects = fetch(connection, "select factor, level, baseline from _explained")
        return list(_unpaired_sentences(estimate.choice, effects))
    if idle := fetch(connection, "select pieces, cuts from _latest_designs where len(contrasts) = 0"):
        return all_idle_sentences(idle)
    return [_nothing_varies_sentence(fetch(connection, "from _arm_counts"), estimate.question.by)]


def caveats(connection: duckdb.DuckDBPyConnection, metric: str) -> dict[str, list[str]]:
    """Say, by environment, what could mislead a reader of the estimate's rows, in whatever format."""
    sentences = setting_warnings(connection)
    rows = fetch(connection, "select env, n_tasks, baseline_mean, effect, basis from _explained order by env")
    studies = sorted(
        row["study"] for row in fetch(connection, "select distinct study from runs") if row["study"]
    )
    for env, group in groupby(rows, lambda row: row["env"]):
        own = list(group)
        if len(studies) > 1 and any(row["basis"] == "confounded" for row in own):
            sentences.setdefault(env, []).append(
                f"This store holds several studies, such as {listed(studies[:5])}. Choose one with --study."
            )
        if is_behaviour(metric):
            sentences.setdefault(env, []).extend(caveats_on(connection, metric, own))
        if env == STEPS:
            sentences.setdefault(env, []).append(NOT_LIVE)
    return sentences


def setting_warnings(connection: duckdb.DuckDBPyConnection) -> dict[str, list[str]]:
    """Say, by environment, which arms' failures may be due to a setting and not to their model."""
    arms = tell_apart(fetch(connection, "from _setting_failures"))
    name, sentences = arm_namer(arms), {}
    for (env, cause), group in groupby(arms, lambda arm: (arm["env"], arm["cause"])):
        alike = list(group)
        # A model that may think has more room than its `max_new_tokens` says, so only its replies tell.
        longest = max(arm["longest_reply"] or 0 for arm in alike)
        cure = _CAUSES[cause].format(more=f"above {longest}" if longest else "higher")
        names = [f"{name(arm)} ({arm['n_by_setting']:,} of {arm['n_failed']:,})" for arm in alike]
        some = listed(names, _NAMED, "{:,} more arms")
        sentences.setdefault(env, []).append(
            f"Most failures of {some} never gave a whole answer, chiefly through {cure}."
        )
    return sentences


def _frontier_sentence(arms: Sequence[Row]) -> str:
    """Put rows of `cost_frontier` into words."""
    points = [
        f"{arm['name']} solves {rate(arm['solve_rate'])} for {amount(arm['cost'], arm['metric'])}"
        for arm in arms
    ]
    return f"The best value, which no arm beats on both cost and solve rate: {'; '.join(points)}."


def _noise_sentence(noise: Row) -> str:
    """Put a row of `noise_floor` into words."""
    return (
        f"Noise floor: played again unchanged, {noise['scaffold']} on {noise['model']} changed its outcome "
        f"in {rate(noise['flip_rate'])} of episodes, and its solve rate by {effect_figures(noise)}."
    )


def model_or_loop_sentence(shares: Row) -> str:
    """Put a row of `variance_shares` into words."""
    rates = {key: rate(value) for key, value in shares.items() if key.endswith(("_share", "_low", "_high"))}
    form = (
        "Model or loop: the loop explains {harness_share} of the spread in solve rates "
        "({harness_low} to {harness_high}) and the model {model_share} "
        "({model_low} to {model_high}), across {n_models} models and {n_harnesses} loops"
    )
    if shares["interaction_share"] >= 0.1:
        form += ". How the two are paired, and noise, explain the other {interaction_share}"
    if shares["n_systems"] < shares["n_all_systems"]:
        form += (
            ". That rests on the {n_models} of {n_all_models} models that ran in two loops, which is "
            "{n_systems} of {n_all_systems} systems"
        )
    return f"{form.format_map(shares | rates)}."


def one_arm_sentence(arm: Row) -> str:
    """Put a row of `solve_rates` into words."""
    return (
        f"The agent solves {rate(arm['solve_rate'])} of {counted(arm['n_tasks'], 'task')} "
        f"(95% interval {rate(arm['ci_low'])} to {rate(arm['ci_high'])})."
    )


def slices_sentences(effects: Sequence[Row], by: Sequence[str]) -> list[str]:
    """Say whether `--by` found a difference among one environment's effects."""
    tested = [row for row in effects if row["p_slices"] is not None and row["estimand"] == "contrast"]
    has_models = "model" not in by and len({row["model"] for row in tested}) > 1
    sentences = []
    for row in tested:
        model = f" with {row['model']}" if has_models and row["model"] else ""
        verb = "differs" if row["p_slices"] < 0.05 else "is not shown to differ"
        p_value = p_figure(row["p_slices"])
        sentences.append(f"The effect of {effect_label(row)}{model} {verb} by {listed(by)} (p {p_value}).")
    return list(dict.fromkeys(sentences))


def _nothing_varies_sentence(envs: Sequence[Row], by: Sequence[str]) -> str:
    """Say from the rows of `_arm_counts` why there is no factor."""
    if not envs:
        why = "there are no episodes here. Play or import some, or widen --where and --study"
    elif any(env["n_arms"] > 1 for env in envs):
        why = f"the arms differ only in what --by names. Leave {listed(by)} out of it"
    elif len(envs) == 1:
        why = f"{envs[0]['env']} has only one arm. Add another with --vary or --tag"
    else:
        why = (
            f"each of {len(envs):,} environments, such as {envs[0]['env']} and {envs[1]['env']}, has "
            "only one arm. If they are one benchmark, import them with the same --set env=NAME. "
            "Otherwise add arms with --vary or --tag"
        )
    return f"There is nothing to compare: {why}."


def _unpaired_sentences(choice: Choice, effects: Sequence[Row]) -> Iterator[str]:
    """Name what was asked for and is in no effect."""
    shown = {(row["factor"], row[side]) for row in effects for side in ("level", "baseline")}
    for factor in choice.factors:
        left_out = [
            level_name(level)
            for level in factor.set_levels
            if (factor.name, level) not in shown and level not in factor.earlier_texts
        ]
        if len(factor.levels) == 1:
            yield f"There is nothing to compare: every arm has {factor.name} {level_name(factor.levels[0])}."
        elif left_out:
            yield (
                f"No pair for {factor.name} {listed(left_out, 5)}: "
                "a level needs a baseline in its environment, with the same model and other factors."
            )


def _repeated_looks_sentences(effects: Sequence[Row]) -> list[str]:
    """Say which of one environment's effects are judged more strictly, as they were looked at before."""
    looked_at: dict[str, list[Row]] = {}
    for effect in effects:
        if effect["look"] > 1:
            cause = f"The study grew in steps, and this is look {effect['look']} at it"
            looked_at.setdefault(cause, []).append(effect)
        elif effect["is_watched"]:
            looked_at.setdefault("--until-decided looked after each round", []).append(effect)
    sentences = []
    for cause, own in looked_at.items():
        labels = listed(list(dict.fromkeys(map(effect_label, own))))
        sentences.append(
            f"{cause}. Each look gives chance another try, so the rule for repeated looks judges "
            f"{'these effects' if len(own) == len(effects) else labels}, with wider intervals than usual."
        )
    return sentences
