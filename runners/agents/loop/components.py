"""The switches of the harness, and the scaffolds that name sets of them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from ....traces.errors import UserError
from .strategies import Segment

PROMPT_PREFIX = "prompt."

_FULL = {"tools": "on", "scratchpad": "on", "constrain": "on"}
SCAFFOLDS: dict[str, dict[str, str]] = {
    "react": _FULL,
    "no_scratchpad": _FULL | {"scratchpad": "off"},
    "no_constrain": _FULL | {"constrain": "off"},
    "direct": _FULL | {"tools": "off"},
}


def _about(values: str, switches: str) -> Any:
    return Field(title=values, description=switches)


class Components(BaseModel):
    """The component values of one arm. An environment may have other defaults."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    tools: Annotated[bool, _about("on, off", "off: answer in one shot")] = True
    scratchpad: Annotated[bool, _about("on, off", "tool results are written back into the context")] = True
    constrain: Annotated[bool, _about("off, on", "decode only legal actions and ids already seen")] = False
    regenerate: Annotated[bool, _about("on, off", "ask again after a rejected reply")] = True
    rescue: Annotated[bool, _about("off, on", "accept bare or fenced JSON as a call")] = False
    thoughts: Annotated[
        Literal["dense", "sparse"],
        _about("dense, sparse", "think before every action, or when the model chooses"),
    ] = "dense"
    thinking: Annotated[
        Literal["template", "off", "on"] | PositiveInt,
        _about("template, off, on, N", "as the model has it, off, on, or capped at N tokens"),
    ] = "template"
    exemplars: Annotated[
        NonNegativeInt | str,
        _about("all, N, PATH", "worked examples in the prompt"),
        Field(union_mode="left_to_right"),
    ] = "all"
    max_steps: Annotated[PositiveInt, _about("N", "the model's turns in one segment")] = 6
    temperature: Annotated[float, _about("0 or more", "0 decodes greedily"), Field(ge=0)] = 0.0
    max_new_tokens: Annotated[PositiveInt, _about("N", "the longest reply")] = 256

    @classmethod
    def parse(cls, values: Mapping[str, str]) -> Self:
        """Read the built-in components among `values`, in any letter case."""
        try:
            given = {name: values[name].lower() for name in cls.model_fields if name in values}
            if given.get("exemplars", "all") != "all":  # A path keeps its case.
                given["exemplars"] = values["exemplars"]
            if switch := {"true": "on", "false": "off"}.get(given.get("thinking", "")):
                given["thinking"] = switch
            return cls.model_validate(given)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            allowed = cls.model_fields[name].title
            raise UserError(
                f"The component {name} cannot be {values[name]!r}. It takes: {allowed}."
            ) from error

    def spelled(self) -> dict[str, str]:
        return {name: spell(value) for name, value in self}

    def inert(self, unused: Iterable[str], segments: Sequence[Segment]) -> set[str]:
        """The components that cannot act beside these values, with those that nothing in the arm reads."""
        idle = set(unused)
        if not any(segment.tools for segment in segments):
            idle.add("tools")
        if not any(segment.thinks for segment in segments):
            idle.add("thoughts")
        if all(segment.temperature is not None for segment in segments):
            idle.add("temperature")
        if not self.tools or "tools" in idle:
            idle |= {"scratchpad", "window", "max_result", "thoughts", "max_steps"}
        if not self.scratchpad:
            idle |= {"window", "max_result"}
        return idle


def default_values(given: Mapping[str, str]) -> dict[str, str]:
    """Return the values that every arm of the loop records, where `given` are an environment's defaults."""
    limits = {name: given.get(name, "all") for name in ("window", "max_result")}
    return Components.parse(given).spelled() | limits


def spell(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip()


def named_values(name: str) -> list[str] | None:
    """What `--vary NAME` runs without values of its own: every value, where each has a name."""
    if name == "thinking":  # Most templates that can think do so unasked, so `on` would be a third like arm.
        return ["template", "off"]
    values = (Components.model_fields[name].title or "").split(", ")
    named = [value for value in values if value.isalpha() and value.islower()]
    return named if len(named) > 1 else None
