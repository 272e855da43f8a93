"""Say in a sentence what a row of SQL found."""

from .connection import Row

_QUANTITIES = {
    "solved": "the solve rate",
    "score": "the score",
    "tokens": "an episode's tokens",
    "prompt_tokens": "an episode's prompt tokens",
    "completion_tokens": "an episode's completion tokens",
    "steps": "an episode's steps",
    "seconds": "an episode's seconds",
    "dollars": "an episode's dollars",
}


def quantity(metric: str) -> str:
    return _QUANTITIES[metric]


def figure(value: float, sign: str = "") -> str:
    """Three decimals, but whole numbers for the large and two digits for the tiny."""
    if abs(value) >= 100:
        return f"{value:{sign},.0f}"
    return f"{value:{sign}.3f}" if value == 0 or abs(value) >= 0.001 else f"{value:{sign}.1e}"


def verdict_sentence(effect: Row, metric: str) -> str:
    """For a row of the macro `_attribution`."""
    if effect["verdict"] is None:
        return "No verdict, as the factor is not all that changed."
    if not effect["n_tasks"]:
        return "Nothing to compare."
    tasks = f"{effect['n_tasks']:,} task" + "s" * (effect["n_tasks"] != 1)
    tasks += f" ({effect['n_dropped']:,} more dropped)" if effect["n_dropped"] else ""
    if effect["verdict"] == "no effect":
        return f"Moves {quantity(metric)} by less than {figure(effect['margin'])}, over {tasks}."
    if effect["hangs_on_dropped"]:
        return f"Too few are scored to call it: {tasks}."
    if effect["verdict"] == "undecided":
        needed = f"about {effect['n_needed']:,}" if effect["n_needed"] else "over 10 million"
        return f"Too close to call on {tasks} (Holm's p {effect['p_holm']:.2f}): it would take {needed}."
    size, rises = figure(abs(effect["effect"])), effect["effect"] > 0
    if effect["estimand"] == "interaction":
        return f"Together they add {size} {'more' if rises else 'less'} than apart, over {tasks}."
    if effect["basis"] == "observational":
        change = f"{quantity(metric).capitalize()} came out {size} {'higher' if rises else 'lower'}"
    else:
        change = f"{'Raises' if rises else 'Lowers'} {quantity(metric)} by {size}"
    return f"{change}: wins {effect['wins']:,} and loses {effect['losses']:,} of {tasks}."


def noise_sentence(noise: Row) -> str:
    """For a row of `noise_floor`."""
    effect, low, high = (figure(noise[key], "+") for key in ("effect", "ci_low", "ci_high"))
    return (
        f"Noise floor: played again unchanged, {noise['scaffold']} on {noise['model']} changed its outcome "
        f"in {noise['flip_rate']:.1%} of episodes, and its solve rate by {effect} [{low}, {high}]."
    )


def variance_sentence(shares: Row) -> str:
    """For a row of `variance_shares`."""
    return (
        "Model or loop: across {n_models} models x {n_harnesses} harnesses, whose solve rates have a "
        "standard deviation of {sd:.3f}, the model explains {model_share:.0%} of the variance, the harness "
        "{harness_share:.0%} and their interaction {interaction_share:.0%}."
    ).format_map(shares)
