"""An arm: a model, a strategy and component values."""

from typing import Annotated, NewType

from pydantic import BeforeValidator, Field

from .base import Record, Text, storable

ModuleId = NewType("ModuleId", str)
"""The prompt that produced a step (`react`), or the harness rule that did (`vote`)."""

ModuleName = Annotated[ModuleId, BeforeValidator(storable)]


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
    """A label. Like `scaffold`, it is no part of `arm_id`."""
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
