"""A trajectory: one execution of one episode."""

import json
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from .arm import Arm, ModuleName
from .base import Record, Text, Time, known_sum, new_id
from .request_log import RequestLog
from .step import Step

EndReason = Literal[
    # The agent's doing, and scored.
    "finished",
    "step_limit",
    "invalid_action",
    "retries_exhausted",
    "tool_errors",
    "context_overflow",
    "budget",
    "unknown",
    # The agent raised an exception: a failure that needs no score, and is tried again by the next run.
    "crashed",
    # Not the agent's doing: unscored, and tried again by the next run.
    "error",
    "aborted",
    # In no denominator.
    "skipped",
]

Role = Literal["study", "gold", "chance", "repeat", "replay", "ask"]
"""Why an episode was played. Only `study` episodes enter solve rates and attribution."""


SCORER_FAILED = "The scorer failed"
"""How the `error` of an episode begins that was played to its end, and waits for its score."""


class Task(Record):
    env: Text
    task_id: Text
    replicate: int = 0
    split: Text | None = None
    kind: Text | None = None
    input: Text | None = None
    gold: Text | None = None
    task_hash: Text | None = None
    """Covers the task's content and its corpus."""


class Score(Record):
    """A judgement of an episode or, with `module_id`, of one module in it."""

    scorer: Text
    version: Text | None = None
    module_id: ModuleName | None = None
    solved: bool | None = None
    score: float | None = None
    feedback: Text | None = None
    uses_gold: bool | None = None
    """The feedback gives away the gold label."""

    @property
    def is_label(self) -> bool:
        """It only says something in words, so it leaves the outcome as it is."""
        return self.solved is None and self.score is None


class Trajectory(Record):
    trajectory_id: Text = Field(default_factory=new_id)
    episode_key: Text
    """The same for every execution of this arm on this task, sample and seed."""
    arm: Arm
    task: Task
    sample: int = 0
    seed: int | None = None
    role: Role = "study"
    weights: Text | None = None
    """A hash of the model's weights."""
    steps: list[Step] = Field(default_factory=list)
    end_reason: EndReason = "unknown"
    answer: Text | None = None
    error: Text | None = None
    """Why it `crashed`, ended in `error` or was `skipped`, or why its first scoring failed."""
    scores: list[Score] = Field(default_factory=list)
    """The last one that has no `module_id` and is no label is the episode's outcome."""
    started_at: Time | None = None
    metadata: dict[Text, Text] = Field(default_factory=dict)
    acted: dict[Text, bool] = Field(default_factory=dict)
    """Whether a component changed anything in this episode. Of one that is not here, that is unknown."""

    # Each total defaults to its sum over the steps. An import may know a total and not its parts.
    n_steps: int | None = None
    """The model's turns."""
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cost_usd: float | None = None
    duration_s: float | None = None
    """Seconds in the model and in tools, so that waiting behind other episodes does not count."""

    @model_validator(mode="after")
    def _fill_totals(self) -> Self:
        attempts = [attempt for step in self.steps for attempt in step.attempts]
        parts = {
            "n_steps": (int(step.source == "model") for step in self.steps),
            "prompt_tokens": (attempt.prompt_tokens for attempt in attempts),
            "completion_tokens": (attempt.completion_tokens for attempt in attempts),
            "cost_usd": (attempt.cost_usd for attempt in attempts),
            "duration_s": (s for step in self.steps for s in (step.timing.model_s, step.timing.tool_s)),
        }
        for name, values in parts.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, known_sum(values))  # The record is frozen to everyone else.
        return self

    @property
    def outcome(self) -> Score | None:
        whole = (score for score in reversed(self.scores) if score.module_id is None)
        return next((score for score in whole if not score.is_label), None)

    @property
    def awaits_score(self) -> bool:
        return self.outcome is None and (self.error or "").startswith(SCORER_FAILED)

    @property
    def solved(self) -> bool | None:
        if self.end_reason == "crashed":
            return False
        whole = (score for score in reversed(self.scores) if score.module_id is None)
        return next((score.solved for score in whole if score.solved is not None), None)

    def request(self, step: int, attempt: int = -1) -> dict[str, Any] | None:
        """Exactly what the backend was asked for an attempt, or None if that was not recorded."""
        wanted = self.steps[step]
        log = RequestLog()
        for earlier in self.steps[:step]:
            if earlier.segment == wanted.segment:
                for each in earlier.attempts:
                    if each.request_edit:
                        log.apply(each.request_edit)
                log.advance(earlier)
        texts = [each.request_edit and log.apply(each.request_edit) for each in wanted.attempts]
        text = texts[attempt] if texts else None
        return json.loads(text) if text else None
