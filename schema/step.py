"""A step: one turn of the model, the user or the harness."""

from typing import Literal

from pydantic import Field

from .arm import ModuleName
from .base import Json, Record, Text, Time

Source = Literal["model", "user", "harness"]
Verdict = Literal[
    "accepted", "malformed", "unknown_tool", "bad_arguments", "repeated_call", "empty", "truncated"
]


class Attempt(Record):
    """One generation, kept or rejected."""

    reply: Text
    verdict: Verdict = "accepted"
    prompt_tokens: int | None = None
    """Includes `reused_tokens`."""
    completion_tokens: int | None = None
    """Includes `reasoning_tokens`."""
    reused_tokens: int | None = None
    cache_write_tokens: int | None = None
    """The prompt tokens that a provider wrote to its cache."""
    reasoning_tokens: int | None = None
    shared: bool = False
    """The generation was made for another episode. Its tokens, time and cost are the original's."""
    cost_usd: float | None = None
    served_by: Text | None = None
    """The model and fingerprint that a server reported."""
    request_edit: Text | None = None
    """The request, as a change to the one before it. `Trajectory.request` rebuilds it."""
    parts: Text | None = None
    """The reply's text, reasoning, calls and opaque parts, as JSON. None where it was text alone."""


class ToolCall(Record):
    name: Text
    arguments: Json = Field(default_factory=dict)
    result: Text | None = None
    is_error: bool | None = None
    call_id: Text | None = None
    invented_id: bool | None = None
    """An argument is an id that no earlier result held. None where the environment declares no ids."""


class Timing(Record):
    started_at: Time | None = None
    model_s: float | None = None
    tool_s: float | None = None


class Step(Record):
    source: Source = "model"
    segment: int = 0
    """Which call of the loop it belongs to. Each segment has its own history."""
    module_id: ModuleName | None = None
    thought: Text | None = None
    action: Text | None = None
    observation: Text | None = None
    shown: Text | None = None
    """What the model saw of the observation at its next turn: empty when it was withheld."""
    tool_calls: list[ToolCall] = Field(default_factory=list)
    attempts: list[Attempt] = Field(default_factory=list)
    timing: Timing = Field(default_factory=Timing)
