"""Have a model say what kind of failure each unsolved episode is, and at which step."""

import re
from collections.abc import Iterable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...schema import Label, Trajectory
from ...schema.base import digest
from ...schema.blind import blind
from ...schema.label import kind_name
from ...schema.run import Run
from ...traces.errors import UserError
from ...traces.store import StoreLike, as_store
from ...traces.store.sql import literal
from ...traces.store.writer import Writer
from .. import prompts
from ..boundary.asking import Asker, object_of
from ..boundary.budget import Budget
from ..boundary.pool import Pool
from ..concurrency import complete
from ..models.base import Backend
from ..study.asked import open_asker
from .reading import Reading
from .stage import SCORABLE, Unscored, go_over, stored

OTHER = "other"

_PROMPT = "labeller.jinja"
_FAILURES = f"select trajectory_id from trajectories where not solved and {SCORABLE}"
_MOST_PROPOSED = 8
_TEXT = {"type": "string", "maxLength": 300}
_PROPOSAL = object_of(kinds={"type": "array", "items": object_of(name=_TEXT, meaning=_TEXT), "minItems": 1})


@dataclass(frozen=True, kw_only=True)
class Labelled:
    kinds: dict[str, str]
    """Those that were applied, each with its meaning."""
    labelled: int
    """Episodes that got a new label."""
    spent_usd: float


def label(
    store: StoreLike,
    model: str | Backend,
    kinds: Mapping[str, str] | Iterable[str] | None = None,
    *,
    sample: int = 20,
    study: str | None = None,
    where: str | None = None,
    settings: Mapping[str, str] | None = None,
    concurrency: int | None = None,
) -> Labelled:
    """Without `kinds`, the model first proposes some from a `sample` of the failures.

    If some labels fail, the others are stored and a `UserError` is raised. The same call resumes.
    """
    store, scope = as_store(store), {"study": study, "where": where}
    asker, budget = open_asker("labeller", model, Path(), settings or {}), Budget()
    given = (
        None if kinds is None else _tidied(kinds if isinstance(kinds, Mapping) else dict.fromkeys(kinds, ""))
    )
    drawn = [*stored(store, f"{_FAILURES} order by md5(episode_key) limit {sample:d}", **scope)]
    if not drawn:
        raise UserError("No scored episode here has failed, so there is nothing to label.")

    async def label_all(writer: Writer) -> Labelled:
        await asker.prepare()
        async with aclosing(Pool(budget, {}, concurrency=concurrency, share=True)) as pool:
            reading = Reading(asker, store, writer, pool)
            chosen = given or await _proposed(reading, drawn)
            labeller = _Labeller(asker, reading, writer, chosen)
            episodes = stored(store, f"{_FAILURES} and {labeller.is_due}", **scope)
            tally = await go_over(episodes, labeller.label, reading.at_once)
        reading.tell_of_cuts()
        if tally.failed:
            raise UserError(
                f"The labeller failed {(tally.last_error or '').rstrip('.')}. {tally.failed} episodes have "
                f"no label, and the other {tally.done} are stored. The same command goes on from here."
            )
        return Labelled(kinds=chosen, labelled=tally.done, spent_usd=budget.spent_usd)

    config: Any = {"where": where, "kinds": given}
    with Writer(store, Run(study=study, command="label", config=config)) as writer:
        return complete(label_all(writer))


def kinds_in(text: str) -> dict[str, str]:
    """A kind a line, as `name` or `name: meaning`. Headings and bullets may be Markdown's."""
    lines = (re.sub(r"^\s*([-*+]|\d+[.)])\s+", "", line).strip() for line in text.splitlines())
    pairs = (line.partition(":") for line in lines if line and not line.startswith("#"))
    return {name: meaning.strip() for name, _, meaning in pairs}


class _Labeller:
    def __init__(self, asker: Asker, reading: Reading, writer: Writer, kinds: Mapping[str, str]) -> None:
        self._asker, self._reading, self._writer, self._kinds = asker, reading, writer, kinds
        self._version = digest(asker.arm.arm_id, kinds, prompts.text(_PROMPT))[:8]

    @property
    def is_due(self) -> str:
        is_own = f"arg_max(version, origin) = {literal(self._version)}"
        done = f"select trajectory_id from _file_labels where by_model group by all having {is_own}"
        return f"trajectory_id not in ({done})"

    async def label(self, episode: Trajectory) -> None:
        def prompt(room: int | None) -> str:
            lines = _with_feedback(self._reading, episode, room)
            return prompts.template(_PROMPT).render(kinds=self._kinds, lines=lines)

        steps = sorted({entry.step for entry in blind(episode) if entry.step is not None})
        cited = {"step": {"type": "integer", "enum": steps}} if steps else {}
        schema = object_of(reason=_TEXT, kind={"type": "string", "enum": [*self._kinds]}, **cited)
        reply, cut = await self._reading.ask(prompt, schema)
        made = Label(
            trajectory_id=episode.trajectory_id,
            labeller=self._asker.backend.label,
            by_model=True,
            version=self._version,
            kind=reply["kind"],
            step=reply["step"] if steps else None,
            reason=cut + reply["reason"],
        )
        self._writer.add_labels([made])


async def _proposed(reading: Reading, failures: list[Trajectory]) -> dict[str, str]:
    def prompt(room: int | None) -> str:
        records = [_with_feedback(reading, episode, room) for episode in failures]
        return prompts.template("kinds.jinja").render(most=_MOST_PROPOSED, records=records)

    try:
        reply, _ = await reading.ask(prompt, _PROPOSAL)
    except UserError:
        raise
    except Exception as error:
        cure = " Or use a smaller --sample." * isinstance(error, Unscored)
        raise UserError(f"No kinds could be proposed from the sample. {error}{cure}") from error
    return _tidied({each["name"]: each["meaning"] for each in reply["kinds"][:_MOST_PROPOSED]})


def _with_feedback(reading: Reading, episode: Trajectory, room: int | None) -> list[str]:
    said = episode.outcome and episode.outcome.feedback
    return reading.lines(episode, room, numbered=True) + ([reading.line({"scorer": said})] if said else [])


def _tidied(kinds: Mapping[str, str]) -> dict[str, str]:
    """Named as the rules name theirs, and with one for what fits no other."""
    tidy = {name: meaning for given, meaning in kinds.items() if (name := kind_name(given))}
    if not tidy:
        raise UserError("The list of kinds is empty. Give a kind a line, as in `gave_up: it stopped early`.")
    return tidy | {OTHER: tidy.get(OTHER, "none of the others")}
