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
    """The tokens of the request, including `reused_tokens`."""
    completion_tokens: int | None = None
    """The tokens of the reply, including `reasoning_tokens`."""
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
    """One use of a tool, with its result."""

    name: Text
    """The tool's name."""
    arguments: Json = Field(default_factory=dict)
    """What the model passed to it."""
    result: Text | None = None
    """What the tool gave back."""
    is_error: bool | None = None
    """Whether the call failed."""
    call_id: Text | None = None
    """The id that joins the call to its result."""
    invented_id: bool | None = None
    """An argument is an id that no earlier result held. None where the environment declares no ids."""


class Timing(Record):
    started_at: Time | None = None
    model_s: float | None = None
    tool_s: float | None = None


class Step(Record):
    """One turn of the model, the user or the loop."""

    source: Source = "model"
    """Whose turn it is. `harness` is the loop's own, such as a system prompt or a vote."""
    segment: int = 0
    """Which call of the loop it belongs to. Each segment has its own history."""
    parent_segment: int | None = None
    """For a sub-agent's step, the segment that called the sub-agent."""
    module_id: ModuleName | None = None
    """The prompt, or the rule of the loop, that produced it."""
    thought: Text | None = None
    """What the model reasoned before it acted."""
    action: Text | None = None
    """What it did, as text."""
    observation: Text | None = None
    """What came back, or the text of a message to the model."""
    shown: Text | None = None
    """What the model saw of the observation at its next turn: empty when it was withheld."""
    tool_calls: list[ToolCall] = Field(default_factory=list)
    """The calls that it made."""
    attempts: list[Attempt] = Field(default_factory=list)
    """Each reply that the model gave for this step, rejected ones too."""
    timing: Timing = Field(default_factory=Timing)
    """When it began (`started_at`), and its seconds in the model (`model_s`) and in tools (`tool_s`)."""
