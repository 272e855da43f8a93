"""Let the `gepa` package optimize a search's prompts."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from ...schema import Candidate, Trajectory
from ...traces.errors import require
from ...traces.store.sql import literal
from .search import Search
from .trials import score_of

if TYPE_CHECKING:
    from gepa.core.adapter import EvaluationBatch

Texts = dict[str, str]


class GEPAAdapter:
    """To GEPA, a task is its id and a component is a text. Those left out of its seed stay as they are.

    `reflect` is `whyloop.analysis.reflections`, or a `partial` of it that sets `gold` or `max_tokens`.
    """

    propose_new_texts = None
    """GEPA's own proposer writes the new texts."""

    def __init__(self, search: Search, reflect: Callable[..., Sequence[Any]]) -> None:
        require("gepa", extra="gepa", purpose="GEPAAdapter")
        self._search, self._reflect = search, reflect
        self._met: list[Candidate] = [search.seed]
        self._reflected_on: dict[frozenset[str], Candidate] = {}

    def evaluate(
        self, batch: list[str], candidate: Texts, capture_traces: bool = False
    ) -> "EvaluationBatch[list[Trajectory], str | None]":
        from gepa.core.adapter import EvaluationBatch

        by_task = defaultdict(list)
        for episode in self._search.evaluate(self._stored(candidate, batch), batch):
            by_task[episode.task.task_id].append(episode)
        samples = [by_task[task] for task in batch]
        return EvaluationBatch(
            outputs=[each[0].answer for each in samples],
            scores=[fmean(map(score_of, each)) for each in samples],
            trajectories=samples if capture_traces else None,
        )

    def make_reflective_dataset(
        self,
        candidate: Texts,
        eval_batch: "EvaluationBatch[list[Trajectory], str | None]",
        components_to_update: list[str],
    ) -> Mapping[str, list[dict[str, str]]]:
        episodes = [episode for samples in eval_batch.trajectories or [] for episode in samples]
        tasks = [episode.task.task_id for episode in episodes]
        self._reflected_on[frozenset(tasks)] = self._stored(candidate, tasks)
        ids = [episode.trajectory_id for episode in episodes]
        records = self._reflect(self._search.store, where=f"trajectory_id in {literal(ids)}")
        return {
            module: [
                {"Inputs": record.inputs, "Generated Outputs": record.outputs, "Feedback": record.feedback}
                for record in records
                if record.module_id == module or self._search.candidates.component(module) == module
            ]
            for module in components_to_update
        }

    def _stored(self, texts: Texts, tasks: Sequence[str]) -> Candidate:
        """GEPA does not name a parent, but tries a child on the tasks on which it just reflected.

        A merge is tried on others, and is filed under the candidate that it shares most with.
        """
        parent = self._reflected_on.get(frozenset(tasks)) or max(
            self._met, key=lambda each: len(self._search.prompts(each).items() & texts.items())
        )
        candidate = self._search.derive(parent, prompts=texts)
        self._met.append(candidate)
        return candidate
