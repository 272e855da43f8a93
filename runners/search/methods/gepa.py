"""GEPA (Agrawal et al. 2025), by its own package. It rewrites one text at a time.

The package chooses parents from its Pareto front, writes the prompt, and accepts or rejects a child on the
tasks that it was written for. We choose those tasks, and race what it accepts.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch
from gepa.strategies.proposal_sampling import ProposalTask

from ....schema import Candidate
from ....traces.errors import log
from ... import prompts
from ..trials import Trials

_TASKS_SHOWN = 3

Texts = dict[str, str]


class _Stopped(BaseException):
    """The package takes any Exception of a reflection for a bad proposal, and would go on without it."""


@contextmanager
def _past_the_package() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _Stopped(error) from None


def run(trials: Trials, rounds: int, proposals: int) -> None:
    search, remaining = trials.search, trials.rounds(rounds)
    seed, hooks = search.prompts(search.seed), _Hooks(trials, proposals)
    template = prompts.template("gepa.jinja")
    options: dict[str, Any] = {
        "valset": [(task,) for task in trials.validation],
        "adapter": hooks,
        "sampling_strategy": hooks,
        "reflection_lm": hooks,
        "logger": hooks,
        "callbacks": [hooks],
        "stop_callbacks": lambda state: next(remaining, None) is None,
    }
    try:
        optimize(
            seed,
            trainset=trials.train,
            reflection_prompt_template={
                name: template.render(component=search.candidates.component(name), cost=trials.aims_at_cost)
                for name in seed
            },
            skip_perfect_score=False,
            seed=search.study.seed,
            use_wandb=False,
            use_mlflow=False,
            **options,
        )
    except _Stopped as stopped:
        raise stopped.args[0] from None


class _Hooks:
    """All that the package calls. A validation task comes in a tuple, since it may also be for training."""

    propose_new_texts = None
    total_cost = 0.0
    """Without this the package wraps the reflector, to count its tokens."""

    def __init__(self, trials: Trials, proposals: int) -> None:
        self._trials, self._search, self._proposals = trials, trials.search, proposals
        self._stored = {_key(self._search.prompts(self._search.seed)): self._search.seed}
        self._parents: dict[tuple[str, ...], Candidate] = {}

    def sample_tasks(self, state: Any, selector: Any, sampler: Any, trainset: Any) -> list[ProposalTask]:
        tasks = []
        for _ in range(self._proposals):
            index = selector.select_candidate_idx(state)
            texts = state.program_candidates[index]
            parent = self._stored[_key(texts)]
            batch = self._trials.telling_tasks(parent, _TASKS_SHOWN)
            self._parents[tuple(batch)] = parent
            tasks.append(
                ProposalTask(index, texts, [self._trials.train.index(each) for each in batch], batch)
            )
        return tasks

    def evaluate(self, batch: list[Any], candidate: Texts, capture_traces: bool = False) -> EvaluationBatch:
        return self.batch_evaluate([(candidate, batch)])[0]

    def batch_evaluate(self, items: Sequence[tuple[Texts, list[Any]]]) -> list[EvaluationBatch]:
        for texts, batch in items:
            if _key(texts) not in self._stored:
                self._stored[_key(texts)] = self._search.derive(self._parents[tuple(batch)], prompts=texts)
        candidates, batches = [self._stored[_key(texts)] for texts, _ in items], [batch for _, batch in items]
        if isinstance(batches[0][0], tuple):
            self._trials.race(candidates)
            scores = [self._trials.known_fitness(each) for each in candidates]
        else:
            scores = [
                self._trials.fitness([each], batch)[0]
                for each, batch in zip(candidates, batches, strict=True)
            ]
        return [EvaluationBatch(batch, own, batch) for batch, own in zip(batches, scores, strict=True)]

    def make_reflective_dataset(
        self, candidate: Texts, evaluated: EvaluationBatch, names: list[str]
    ) -> dict[str, list[dict[str, str]]]:
        with _past_the_package():
            briefing = self._trials.briefing(self._stored[_key(candidate)], evaluated.outputs)
        return {name: [{"Episodes": briefing}] for name in names}

    def __call__(self, prompt: str) -> str:
        return self.batch_complete([[{"content": prompt}]])[0]

    def batch_complete(self, conversations: list[list[dict[str, str]]]) -> list[str]:
        with _past_the_package():
            return self._search.ask_all([messages[0]["content"] for messages in conversations])

    def on_candidate_rejected(self, event: Any) -> None:
        log.info("  A candidate is dropped, as it did no better on the tasks that it was written for.")

    def log(self, message: str) -> None:
        """The package's own log has scores that flatter its candidates, so it is not shown."""


def _key(texts: Texts) -> frozenset[tuple[str, str]]:
    return frozenset(texts.items())
