"""The records that runners write and everything else reads."""

from .arm import Arm, Candidate, Module, ModuleId
from .display import as_html
from .label import Label
from .step import Attempt, Source, Step, Timing, ToolCall, Verdict
from .trajectory import EndReason, Role, Score, Task, Trajectory

__all__ = [
    "Arm",
    "Attempt",
    "Candidate",
    "EndReason",
    "Label",
    "Module",
    "ModuleId",
    "Role",
    "Score",
    "Source",
    "Step",
    "Task",
    "Timing",
    "ToolCall",
    "Trajectory",
    "Verdict",
]

# Notebooks call it. It is set here, so that the records do not depend on how they are shown.
Trajectory._repr_html_ = as_html  # pyright: ignore[reportAttributeAccessIssue]
