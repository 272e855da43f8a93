"""An arm's id, which stays the same from release to release unless the arm would now play otherwise.

The id hashes an arm as the first release described it. What has been added or edited since joins the hash
only in the arms where it acts. tests/release/test_resume.py fails when an id moves.
"""

import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from typing import Any

from ...schema.base import digest
from .. import prompts
from ..envs.base import Environment, Exemplar
from ..loop.components import Components
from ..loop.dialects.base import Dialect
from ..loop.dialects.tool_call.chat import ToolCalling
from ..loop.dialects.tool_call.syntax.calls import TAGS
from ..loop.harness import Harness
from ..loop.strategies.base import Segment, Strategy
from ..loop.think_tags import THINK
from ..loop.thinking_room import THINKING_ROOM
from ..messages import Action, Call, Result, Tool, Turn

FIRST_COMPONENTS = {
    "tools": "on",
    "scratchpad": "on",
    "window": "all",
    "constrain": "off",
    "regenerate": "on",
    "rescue": "off",
    "thoughts": "dense",
    "thinking": "template",
    "exemplars": "all",
    "max_steps": "6",
    "temperature": "0",
    "max_new_tokens": "256",
}
"""With their defaults at the time. They are hashed at any value."""

ADDED_COMPONENTS: dict[str, str] = {"max_result": "all"}
"""Each later one, with the value at which it does what earlier releases did. That value is not hashed."""


@dataclass(frozen=True)
class Revision:
    """A change to our code that alters some episodes."""

    why: str
    """A sentence for the user, whose episodes are played again."""
    acts_in: Callable[[Harness], bool]


def _has_newer_template(harness: Harness) -> bool:
    """One with more to it than JSON in `<tool_call>`, `<think>` and a system message."""
    dialect = harness.dialect
    if not (isinstance(dialect, ToolCalling) and (template := dialect.template)):
        return False
    is_plain = dialect.calls.syntax == TAGS and dialect.calls.lists_tools == dialect.calls.renders_calls
    has_date = "strftime_now" in template.source
    return has_date or not (is_plain and template.think_tags == THINK and template.shows_system)


def _has_call_grammar(harness: Harness) -> bool:
    dialect = harness.dialect
    return harness.components.constrain and isinstance(dialect, ToolCalling) and dialect.constraint == "lark"


REVISIONS: dict[str, Revision] = {
    "sliding_window": Revision(
        "A model with a sliding window could reuse a prefix that its cache had lost.",
        lambda harness: harness.dialect.abilities.sliding_window,
    ),
    "chat_template": Revision(
        "This model's calls and thinking are now read as its chat template writes them, on a fixed date.",
        _has_newer_template,
    ),
    "bare_calls": Revision(
        "Under a constraint, a call in bare JSON is no longer taken for the answer.", _has_call_grammar
    ),
    "thinking_room": Revision(
        f"A model that may think now has {THINKING_ROOM} tokens for a reply, unless you set max_new_tokens.",
        lambda harness: harness.gives_room,
    ),
    "thoughts_handed_back": Revision(
        "A server now gets back the thinking that came with each call.",
        lambda harness: harness.thinks and harness.dialect.hands_back and harness.components.tools,
    ),
}

_FIRST_WORDING = {"ToolCalling": ["tool_call.jinja"], "ReactText": ["react_text.jinja", "react_text.toml"]}
_FIRST_FIELDS = {
    Action: "calls answer thought text",
    Call: "name arguments call_id",
    Exemplar: "input turns answer kind",
    Result: "text is_error excused ends answer data withheld seconds",
    Segment: "module_id tools thinks draw temperature max_steps prompt context",
    Tool: "name description parameters ids mutates repeatable final",
    Turn: "action results",
}


def arm_id(
    components: Mapping[str, str], strategy: Strategy, tags: Mapping[str, str], hashes: Mapping[str, str]
) -> str:
    """`hashes` are its fingerprints and its revisions."""
    added = added_components()
    return digest(
        {name: value for name, value in components.items() if added.get(name) != value},
        [strategy.name, strategy.version, strategy.settings, _plain(list(strategy.modules))],
        tags,
        hashes,
    )


def added_components() -> dict[str, str]:
    """One that `ADDED_COMPONENTS` does not list yet is taken to change nothing at its default."""
    defaults = {name: value for name, value in _defaults().items() if name not in FIRST_COMPONENTS}
    return defaults | ADDED_COMPONENTS


def moved_defaults() -> dict[str, str]:
    """The components whose default is not what earlier releases did, each with the value that is."""
    earlier = FIRST_COMPONENTS | ADDED_COMPONENTS
    return {name: earlier[name] for name, value in _defaults().items() if earlier.get(name, value) != value}


def environment_fingerprints(env: Environment, exemplars: Sequence[Exemplar]) -> dict[str, str]:
    name = _instructions_file(env)
    instructions = _first_texts()[name] if name else env.instructions
    return {
        "prompts": digest(instructions, _first_notes(), _plain(list(exemplars))),
        # As text, since the order of tools and of their parameters changes greedy replies.
        "tools": digest(repr(_plain(list(env.tools)))),
    }


def versions_fingerprint(env: Environment, dialect: Dialect) -> str:
    wording = [_first_texts()[name] for name in _FIRST_WORDING.get(type(dialect).__name__, ())]
    return digest("1", env.version, "1", wording)


def revisions(harness: Harness, segments: Sequence[Segment]) -> dict[str, str]:
    """The texts that an arm can use and that have been edited or added, and the revisions that act in it."""
    usable = [*(f"notes.{name}" for name in harness.notes_for(segments)), *harness.dialect.wording]
    if (name := _instructions_file(harness.env)) and harness.shows_instructions(segments):
        usable.append(name)
    edited = {name: digest(text) for name in usable if (text := _text(name)) != _first_text(name)}
    return edited | {name: "1" for name, each in REVISIONS.items() if each.acts_in(harness)}


def as_recorded(fingerprints: Mapping[str, str]) -> dict[str, str]:
    """With this release's revisions in `versions`, whether or not they act in the arm.

    Arms are compared only where their latest fingerprints agree. So one that a release has kept pairs with
    those that it has replaced, and one that it has never planned is not taken for their like.
    """
    names = [*(f"notes.{name}" for name in _first_notes()), *_first_texts().keys() - {"notes.toml"}]
    edited = {name: text for name in names if (text := _text(name)) != _first_text(name)}
    if not (edited or REVISIONS):
        return dict(fingerprints)
    return {**fingerprints, "versions": digest(fingerprints["versions"], edited, sorted(REVISIONS))}


@cache
def _text(name: str) -> str | None:
    if name.startswith("notes."):
        return prompts.notes.get(name.removeprefix("notes."))
    return prompts.text(name) if (prompts.FOLDER / name).is_file() else None


def _first_text(name: str) -> str | None:
    if name.startswith("notes."):
        return _first_notes().get(name.removeprefix("notes."))
    return _first_texts().get(name)


@cache
def _defaults() -> dict[str, str]:
    return Components().spelled()


@cache
def _first_texts() -> dict[str, str]:
    files = (prompts.FOLDER / "first_release").iterdir()
    return {file.name: prompts.text(f"first_release/{file.name}") for file in files}


@cache
def _first_notes() -> dict[str, str]:
    return tomllib.loads(_first_texts()["notes.toml"])


def _instructions_file(env: Environment) -> str | None:
    """None where the environment has instructions of its own."""
    ours = (name for name in sorted(_first_texts()) if name.endswith(".txt"))
    return next((name for name in ours if _text(name) == env.instructions), None)


def _plain(value: Any) -> Any:
    """Like `asdict`, without the fields that our types have gained since, unless they are set."""
    if is_dataclass(value) and not isinstance(value, type):
        first = _FIRST_FIELDS.get(type(value), "").split()
        return {
            field.name: _plain(getattr(value, field.name))
            for field in fields(value)
            if not first or field.name in first or getattr(value, field.name) != field.default
        }
    return _plain_items(value)


def _plain_items(value: Any) -> Any:
    kind: Any = type(value)
    if isinstance(value, dict):
        return kind((key, _plain(item)) for key, item in value.items())
    return kind(map(_plain, value)) if kind in (list, tuple) else value
