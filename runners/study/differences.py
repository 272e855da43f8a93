"""Say why arms that a study has stored before are played again."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from ...schema import Arm
from ...traces.errors import log
from .identity import REVISIONS, added_components

_PARTS = {
    "model": "The model or its settings have changed.",
    "environment": "The environment's settings or the dialect have changed.",
    "prompts": "The environment's instructions or exemplars have changed.",
    "tools": "The tools have changed.",
    "source": "Your code has changed.",
    "user": "The simulated user has changed.",
}
_VERSION = "The environment or the strategy has a new version."


def explain(to_play: Sequence[Arm], stored: Sequence[Arm], chosen: Collection[str]) -> None:
    """`stored` are the study's, the latest first. `chosen` are the components that it gives values."""
    known, reasons = {arm.arm_id for arm in stored}, Counter[str]()
    for arm in to_play:
        if arm.arm_id not in known:
            earlier = (
                [*_differences(old, arm)] or [_VERSION] for old in stored if _is_version_of(old, arm, chosen)
            )
            reasons.update(min(earlier, key=len, default=[]))
    for reason, count in reasons.items():
        arms = "1 stored arm is" if count == 1 else f"{count} stored arms are"
        # The user knows of their own edits, and not of ours.
        (log.info if reason in (*_PARTS.values(), _VERSION) else log.warning)(
            f"{reason} So {arms} played again."
        )


def _is_version_of(old: Arm, new: Arm, chosen: Collection[str]) -> bool:
    had = added_components() | old.components
    return (old.model, old.strategy, old.tags) == (new.model, new.strategy, new.tags) and all(
        had.get(name) == new.components.get(name) for name in chosen if name in new.components
    )


def _differences(old: Arm, new: Arm) -> Iterator[str]:
    had = added_components() | old.components
    for name, value in new.components.items():
        if had.get(name, value) != value:
            yield f"The component {name} was {had[name]}, and is now {value} by default."
    yield from (
        why for name, why in _PARTS.items() if old.fingerprints.get(name) != new.fingerprints.get(name)
    )
    for name in (name for name, value in new.revisions.items() if old.revisions.get(name) != value):
        yield REVISIONS[name].why if name in REVISIONS else f"This release has changed the prompt {name}."
