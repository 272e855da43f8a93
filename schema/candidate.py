"""A candidate: one version of an arm's prompts, workflow or playbook, as a search proposed it."""

from typing import Literal

from pydantic import Field

from .base import Json, Record, Text, digest

Split = Literal["train", "validation", "test"]
BulletTag = Literal["helpful", "harmful", "neutral"]


class Candidate(Record):
    prompts: dict[Text, Text] = Field(default_factory=dict)
    """By module, the instructions that replace the study's."""
    workflow: list[dict[Text, Json]] | None = None
    """The nodes of its `Workflow`. None where the study's strategy is not one."""
    playbook: dict[Text, Text] = Field(default_factory=dict)
    """By id, the bullets that follow every module's instructions."""
    parent_id: Text | None = None
    change: Text | None = None
    """What sets it apart from its parent, in words."""

    @property
    def candidate_id(self) -> str:
        """A hash of its content, so that a version proposed twice is one candidate."""
        return digest(self.prompts, self.workflow, list(self.playbook.items()))[:10]
