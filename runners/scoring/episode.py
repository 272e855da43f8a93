"""Score an episode that has just been played."""

from collections.abc import Mapping

from ...schema import Score
from ..envs.base import Environment, Outcome, Problem


def score(env: Environment, problem: Problem, outcome: Outcome, parts: Mapping[str, Outcome]) -> list[Score]:
    """Those of the modules in `parts` come first, since the last score is the episode's outcome."""
    return [*module_scores(env, problem, parts), *env.score(problem, outcome)]


def module_scores(env: Environment, problem: Problem, parts: Mapping[str, Outcome]) -> list[Score]:
    return [
        each.model_copy(update={"module_id": module})
        for module, part in parts.items()
        for each in env.score(problem, part)
        if each.module_id is None
    ]
