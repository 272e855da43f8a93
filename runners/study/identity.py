"""What an arm's id is made of, and why an arm that a study has stored before is played again.

The id is a hash of what the arm uses and of `VERSION`. Its parts are stored as the arm's fingerprints.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict

from ...schema import Arm
from ...schema.base import digest
from ...traces.errors import log
from ..agents.command import listed
from ..boundary.edits import UNCHANGED
from ..envs.base import Environment
from .code import changed_files

VERSION = 1
"""Raise it when a change to whyloop's code can alter an episode. Every arm is then played again."""

ADDED_COMPONENTS = {"max_result": "all"}
"""The components that older stored arms lack, each with the value that those arms had in effect."""

_CHANGES = {
    "model": "The model or its settings have changed.",
    "environment": "The environment's settings or the dialect have changed.",
    "prompts": "The environment's instructions or exemplars have changed.",
    "tools": "The tools have changed.",
    "source": "Your code has changed.",
    "user": "The simulated user has changed.",
}
_NEW_VERSION = "whyloop, the environment or the strategy has a new version."


def tools_fingerprint(env: Environment) -> str:
    # As text, since the order of tools and of their parameters changes greedy replies.
    return digest(repr([asdict(tool) for tool in env.tools]))


def explain(to_play: Sequence[Arm], stored: Sequence[Arm], chosen: Collection[str]) -> None:
    """Say why arms are played again. `chosen` are the components that the study gives values."""
    known = {arm.arm_id for arm in stored}
    reasons = Counter[str]()
    for arm in to_play:
        if arm.arm_id not in known:
            candidates = [_changes(old, arm) for old in stored if _is_version_of(old, arm, chosen)]
            reasons.update(min(candidates, key=lambda each: (len(each), len("".join(each))), default=[]))
    for reason, count in reasons.items():
        arms = "1 stored arm is" if count == 1 else f"{count} stored arms are"
        # The user knows of their own edits, and not of ours.
        say = log.warning if reason == _NEW_VERSION else log.info
        say(f"{reason} So {arms} played again.")


def _is_version_of(old: Arm, new: Arm, chosen: Collection[str]) -> bool:
    had = ADDED_COMPONENTS | old.components
    return (old.model, old.strategy, old.tags) == (new.model, new.strategy, new.tags) and all(
        had.get(name, UNCHANGED) == new.components[name] for name in chosen if name in new.components
    )


def _changes(old: Arm, new: Arm) -> list[str]:
    # Another version may hash the same parts differently, so their fingerprints tell nothing.
    if old.fingerprints.get("versions") != new.fingerprints["versions"]:
        return [_NEW_VERSION]
    changes = [
        f"The component {name} was {old.components[name]}, and is now {value} by default."
        for name, value in new.components.items()
        if old.components.get(name, value) != value
    ]
    changes += [
        _of_code(old, new) if part == "source" else sentence
        for part, sentence in _CHANGES.items()
        if old.fingerprints.get(part) != new.fingerprints.get(part)
    ]
    return changes or [_NEW_VERSION]


def _of_code(old: Arm, new: Arm) -> str:
    names = changed_files(old.fingerprints.get("source", ""), new.fingerprints["source"])
    return f"Your code has changed: {listed(names)}." if names else _CHANGES["source"]
