"""Have an environment score an episode, as it ends or from its record."""

from collections.abc import Iterator, Mapping

from ...schema import Score, Step, Trajectory
from ..concurrency import awaited
from ..envs.base import Environment, Outcome, Problem


def score(env: Environment, problem: Problem, outcome: Outcome, parts: Mapping[str, Outcome]) -> list[Score]:
    """Those of the modules in `parts` come first, since the last score is the episode's outcome."""
    return [*_module_scores(env, problem, parts), *awaited(env.score(problem, outcome))]


def score_record(env: Environment, problem: Problem, episode: Trajectory) -> list[Score]:
    if episode.role == "chance":
        return [Score(scorer="chance", score=env.chance(problem))]
    outcome = Outcome(end_reason=episode.end_reason, answer=episode.answer, steps=episode.steps)
    whole = awaited(env.score(problem, outcome))
    scored = {each.module_id for each in whole}
    parts = {module: part for module, part in _judged_parts(episode, env) if module not in scored}
    return _module_scores(env, problem, parts) + whole


def _module_scores(env: Environment, problem: Problem, parts: Mapping[str, Outcome]) -> list[Score]:
    return [
        each.model_copy(update={"module_id": module})
        for module, part in parts.items()
        for each in awaited(env.score(problem, part))
        if each.module_id is None
    ]


def _judged_parts(episode: Trajectory, env: Environment) -> Iterator[tuple[str, Outcome]]:
    """The scored modules that answered. Why another ended is not stored, so it keeps its score."""
    for module in dict.fromkeys(score.module_id for score in episode.scores if score.module_id):
        steps = [step for step in episode.steps if step.module_id == module]
        if steps and (answer := _answer_in(steps[-1], env)) is not None:
            yield module, Outcome(end_reason="finished", answer=answer, steps=steps)


def _answer_in(step: Step, env: Environment) -> str | None:
    if step.observation is not None or not step.attempts or step.attempts[-1].verdict != "accepted":
        return None
    match step.tool_calls:
        case [call] if isinstance(call.arguments, dict):
            is_final = any(tool.final and tool.name == call.name for tool in env.tools)
            return str(next(iter(call.arguments.values()), "")) if is_final else None
        case [] if not (step.thought and step.thought in (step.action or "")):  # Or it is a thought alone.
            return step.action
