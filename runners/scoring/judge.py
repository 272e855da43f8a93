"""A judge: a model that reads an episode, and passes or fails it by a rubric."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...schema import Score, Trajectory
from ...schema.base import digest
from ...traces import Store
from ...traces.errors import UserError
from ...traces.store.sql import literal
from ...traces.store.writer import Writer
from .. import prompts
from ..boundary.asking import object_of
from ..boundary.pool import Pool
from ..files import read_text
from ..models.base import Backend
from ..study.asked import open_asker
from .reading import Reading
from .stage import Tally, go_over

_PROMPT = "judge.jinja"
_REPLY = object_of(
    reason={"type": "string", "maxLength": 600}, verdict={"type": "string", "enum": ["pass", "fail"]}
)


class Judge:
    """`rubric` is a text file. `settings` are those of `--set`, such as `judge.context`."""

    def __init__(
        self,
        rubric: str | os.PathLike[str],
        model: str | Backend,
        *,
        settings: Mapping[str, str] | None = None,
        folder: Path = Path(),
    ) -> None:
        self._rubric = read_text(folder, os.fspath(rubric), "the rubric").strip()
        if not self._rubric:
            raise UserError(f"The rubric {rubric} is empty. Say in it when an episode passes.")
        self.asker = open_asker("judge", model, folder, settings or {})
        self.name = f"judge:{Path(rubric).stem}"
        self.version = digest(self._rubric, self.asker.arm.arm_id, prompts.text(_PROMPT))[:8]

    @property
    def is_due(self) -> str:
        """A SQL condition for the episodes whose outcome is not its own yet."""
        own = literal(f"{self.name} {self.version}")
        return f"role != 'chance' and solved_by is distinct from {own}"

    async def go_over(
        self, episodes: Iterator[Trajectory], store: Store, writer: Writer, pool: Pool
    ) -> Tally:
        await self.asker.prepare()
        reading = Reading(self.asker, store, writer, pool)

        async def judge(episode: Trajectory) -> None:
            def prompt(room: int | None) -> str:
                return prompts.template(_PROMPT).render(
                    rubric=self._rubric, lines=reading.lines(episode, room)
                )

            reply, cut = await reading.ask(prompt, _REPLY)
            passed = reply["verdict"] == "pass"
            score = Score(
                scorer=self.name,
                version=self.version,
                solved=passed,
                score=float(passed),
                feedback=cut + reply["reason"],
                uses_gold=episode.task.gold is not None,
            )
            writer.add_scores(episode.trajectory_id, [score])

        tally = await go_over(episodes, judge, reading.at_once)
        reading.tell_of_cuts()
        return tally


def judge_for(
    rubric: Path | None, model: str | Backend | None, settings: Mapping[str, str], folder: Path = Path()
) -> Judge | None:
    if (rubric is None) != (model is None):
        raise UserError("A judge needs both a rubric and a model. Give --judge FILE and --judge-model M.")
    return Judge(rubric, model, settings=settings, folder=folder) if rubric and model else None
