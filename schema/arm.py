"""An arm: a model, a strategy and component values. A search proposes candidates for its prompts."""

from typing import Annotated, Literal, NewType

from pydantic import BeforeValidator, Field

from .base import Json, Record, Text, digest, storable

ModuleId = NewType("ModuleId", str)
"""The prompt that produced a step (`react`), or the harness rule that did (`vote`)."""

ModuleName = Annotated[ModuleId, BeforeValidator(storable)]

Split = Literal["train", "validation", "test"]
BulletTag = Literal["helpful", "harmful", "neutral"]


class Module(Record):
    """One prompt of an arm."""

    module_id: ModuleName
    prompt: Text | None = None
    model: Text | None = None
    temperature: float | None = None


class Arm(Record):
    """All that decides an episode but its task, sample, seed and replicate."""

    arm_id: Text
    play_id: Text | None = None
    """Older arms have a second id, which left out their scorer's code."""
    model: Text | None = None
    """The model's label. Like `scaffold`, it is no part of `arm_id`."""
    scaffold: Text | None = None
    backend: Text | None = None
    strategy: Text | None = None
    components: dict[Text, Text] = Field(default_factory=dict)
    files: dict[Text, Text] = Field(default_factory=dict)
    """For each component whose value was read from a file, the name by which that level is shown."""
    neutral: dict[Text, Text] = Field(default_factory=dict)
    """The components at a value that changes nothing. They are no part of `arm_id`."""
    tags: dict[Text, Text] = Field(default_factory=dict)
    fingerprints: dict[Text, Text] = Field(default_factory=dict)
    """A hash for each other part of the arm, so that analysis can name the one in which two arms differ.

    Runners write `model`, `prompts`, `tools`, `environment`, `source` and `versions`. `prompts` covers the
    texts that all strategies and components cut their prompts from, so it does not change with them.
    """
    revisions: dict[Text, Text] = Field(default_factory=dict)
    """Older arms list the changes to whyloop's prompts and code that acted in them."""
    adjustments: dict[Text, Text] = Field(default_factory=dict)
    """How its requests were changed for its server to take them. It is no part of `arm_id`."""
    modules: list[Module] = Field(default_factory=list)

    @property
    def levels(self) -> dict[str, str]:
        """The components as they are shown."""
        return self.components | self.files


class Candidate(Record):
    """One version of an arm's prompts, workflow or playbook, as a search proposed it."""

    prompts: dict[Text, Text] = Field(default_factory=dict)
    """The texts that replace the study's, by their module or else their component."""
    workflow: list[dict[Text, Json]] | None = None
    """The nodes of the candidate's `Workflow`. None where the study's strategy is not one."""
    playbook: dict[Text, Text] = Field(default_factory=dict)
    """By id, the bullets that follow every module's instructions."""
    parent_id: Text | None = None
    change: Text | None = None
    """What sets the candidate apart from its parent, in words."""

    @property
    def candidate_id(self) -> str:
        """The id is a hash of the content, so that a version proposed twice is one candidate."""
        return digest(self.prompts, self.workflow, list(self.playbook.items()))[:10]
