"""Search for a better version of an agent, test the winner on held-out tasks, and write it if it holds."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from ...schema import Candidate
from ...traces.errors import UserError, log, require, unknown
from ...traces.store import StoreLike
from ...traces.store.sql import literal
from ..models.base import Backend
from ..models.hosting import AS_ASKED, NoModel
from ..study.study import Study
from .differences import PARAGRAPHS, SENTENCES, Differences
from .methods import aflow
from .output import check_folder, write_out
from .search import Search
from .splits import Tasks
from .trials import Evidence, Trials

METHODS = {"gepa": (12, 1), "ace": (6, 2), "aflow": (6, 2), "examples": (3, 4)}
"""Each method has so many rounds by default, and so many proposals in each."""
AIMS = ("solved", "cost")

_DEFAULT_MARGIN = 0.05
# With fewer, to win every one of them could still be luck.
_FEWEST_TEST_TASKS = 6

Row = dict[str, Any]


class Share(NamedTuple):
    edit: str
    effect: Row
    """This row of `attribute` says what the edit adds to those before it."""
    is_dropped: bool


@dataclass(kw_only=True)
class Improvement:
    """What a search came to. Every figure in it is from the held-out tasks."""

    search: str
    """The search's name. Its test is the study NAME-test."""
    winner: Candidate | None = None
    """The candidate that was tested. None if no candidate beat the original in the search."""
    effects: list[Row] = field(default_factory=list)
    """The rows of `attribute` for the winner against the original: the solve rate, and then any cost."""
    is_confirmed: bool = False
    shares: list[Share] = field(default_factory=list)
    diff: str = ""
    """How what was written differs from the original."""
    files: list[Path] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    """With these options, `runners run` plays what was written."""
    spent_usd: float = 0.0

    @property
    def answer(self) -> str:
        return " ".join(row["answer"] for row in self.effects)


def improve(
    study: Study,
    store: StoreLike,
    evidence: Evidence,
    *,
    method: str = "gepa",
    edit: str | Sequence[str] = "system",
    reflector: str | Backend | None = None,
    reflector_tokens: int | None = None,
    aim: str = "solved",
    cheaper_model: str | Backend | None = None,
    margin: float | None = None,
    rounds: int | None = None,
    proposals: int | None = None,
    train: Tasks = None,
    validation: Tasks = None,
    test: Tasks = None,
    out: str | os.PathLike[str] | None = None,
    approve: Callable[[], bool] | None = None,
) -> Improvement:
    """Do what `runners improve` does, with the same options. `evidence` is `whyloop.analysis.evidence`.

    Interrupt it at any moment: the same call goes on from there.
    """
    method, aim = method.lower(), aim.lower()
    margin = (study.margin or _DEFAULT_MARGIN) if margin is None else margin
    _check_options(method, aim, margin, rounds, proposals)
    rounds, proposals = rounds or METHODS[method][0], proposals or METHODS[method][1]
    if cheaper_model and aim == "cost":
        raise UserError("--cheaper-model aims at cost already, by its price. Leave out --aim.")
    folder = Path(out).expanduser() if out else None
    if folder:
        check_folder(folder)
    search = Search(
        study,
        store,
        train=train,
        validation=validation,
        test=test,
        edit=edit,
        reflector=reflector,
        reflector_tokens=reflector_tokens,
        cheaper_model=cheaper_model,
        approve=approve,
        check=partial(_check_search, method=method),
    )
    sizes = [len(search.tasks(split)) for split in ("train", "validation", "test")]
    log.info("The search has {} training and {} validation tasks, and holds out {}.".format(*sizes))
    trials = Trials(search, evidence, saving_weight=margin if aim == "cost" else 0)
    if cheaper_model:  # What the dearer model solves is there to learn from.
        trials.explore(0)
    import_module(f".methods.{method}", __package__).run(trials, rounds, proposals)

    result, winner = Improvement(search=search.name), trials.winner()
    if winner != search.seed or cheaper_model:
        log.info(f"Playing the winner against the original on the {sizes[-1]} held-out tasks.")
        held_out = _HeldOut(search, evidence, "cheaper_model" if cheaper_model else aim, margin, winner)
        result.winner, result.effects, result.is_confirmed = winner, held_out.effects, held_out.is_confirmed
        if result.is_confirmed:
            pieces = PARAGRAPHS if method == "examples" else SENTENCES
            kept, result.shares = held_out.split(Differences(search, winner, pieces))
            result.diff = search.candidates.diff(search.seed, kept)
            if kept != search.seed:
                folder = folder or search.store.path / "improved" / kept.candidate_id
                result.files, result.options = write_out(search, kept, result.diff, folder)
            if isinstance(cheaper_model, str):
                result.options += ["--model", cheaper_model]
    result.spent_usd = search.spent_usd
    return result


def _check_options(method: str, aim: str, margin: float, *counts: int | None) -> None:
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if aim not in AIMS:
        raise unknown("aim", aim, AIMS)
    if not 0 < margin < 1:
        raise UserError(f"--margin is a share between 0 and 1, such as 0.05, not {margin:g}.")
    if any(count is not None and count < 1 for count in counts):
        raise UserError("--rounds and --proposals have to be 1 or more.")
    if method == "gepa":
        require("gepa", extra="gepa", purpose="--method gepa")


def _check_search(search: Search, method: str) -> None:
    if (count := len(search.tasks("test"))) < _FEWEST_TEST_TASKS or not search.tasks("train"):
        raise UserError(
            f"That leaves {len(search.tasks('train'))} tasks to learn from and {count} to hold out. It takes "
            f"at least 1 and {_FEWEST_TEST_TASKS} to confirm anything. Give the study more tasks."
        )
    if method != "examples" and (isinstance(search.reflector, NoModel) or search.reflector.label == AS_ASKED):
        raise UserError("The study names no model that could reflect. Name one with --reflector.")
    if method == "aflow":
        aflow.check(search)
    elif method != "gepa" and not search.candidates.instructions(search.seed):
        raise UserError(f"{method} adds to a prompt or a file, and not to a tool. Add --edit system.")


class _HeldOut:
    """The test of one winner, and what each of its edits adds there."""

    def __init__(
        self, search: Search, evidence: Evidence, aim: str, margin: float, winner: Candidate
    ) -> None:
        self._search, self._evidence, self._aim, self._margin = search, evidence, aim, margin
        self._winner = winner
        comparison = search.test(winner)
        self._original: str = comparison["baseline"]["arm"]
        self.effects = evidence.effects(search.store, comparison, aim, margin, in_words=True)
        self.is_confirmed = _all_confirm(self.effects)

    def split(self, differences: Differences) -> tuple[Candidate, list[Share]]:
        """Add the edits one by one, so that their shares make up the gain. Return what is worth keeping."""
        search, numbers = self._search, list(range(len(differences.labels)))
        has_own_seed = search.arm_id(search.seed) != self._original
        if not numbers or (len(numbers) == 1 and not has_own_seed):
            return self._winner, []
        log.info(f"It is confirmed. Splitting the gain among its {len(numbers)} edits.")
        steps = [
            search.seed,
            *(differences.with_only(numbers[:count]) for count in numbers[1:]),
            self._winner,
        ]
        search.test_parts(steps[:-1] if has_own_seed else steps[1:-1])
        aim = "cost" if self._aim == "cost" else "solved"
        rows = [self._compared(search.arm_id(before), after, aim) for before, after in pairwise(steps)]
        kept, needed = self._winner, numbers
        for number in reversed(numbers):
            if rows[number] and rows[number][-1]["verdict"] == "helps":
                continue
            others = [each for each in needed if each != number]
            if self._is_as_good(lean := differences.with_only(others)):
                kept, needed = lean, others
        shares = [
            Share(label, own[-1], number not in needed)
            for number, (label, own) in enumerate(zip(differences.labels, rows, strict=True))
            if own
        ]
        return kept, shares

    def _is_as_good(self, part: Candidate) -> bool:
        """A part has to be confirmed too, and to do at least as well as the whole winner in every metric."""
        if self._search.arm_id(part) == self._original:
            return False
        self._search.test_parts([part])
        rows = self._compared(self._original, part, self._aim)
        return _all_confirm(rows) and all(
            own["better"] * own["effect"] >= whole["better"] * whole["effect"]
            for own, whole in zip(rows, self.effects, strict=True)
        )

    def _compared(self, baseline: str, candidate: Candidate, aim: str) -> list[Row]:
        """There are no rows if the two are one arm, as when an edit changes only the space at an end."""
        search = self._search
        arms, studies = (
            [baseline, search.arm_id(candidate)],
            [f"{search.name}-{each}" for each in ("test", "edits")],
        )
        if arms[0] == arms[1]:
            return []
        planned = f"select episode_key from plans join runs using (plan_id) where study in {literal(studies)}"
        comparison: Mapping[str, Any] = {
            "factors": ["arm"],
            "baseline": {"arm": baseline},
            "where": f"arm_id in {literal(arms)} and episode_key in ({planned})",
        }
        return self._evidence.effects(search.store, comparison, aim, self._margin)


def _all_confirm(effects: Sequence[Row]) -> bool:
    return bool(effects) and all(row["confirms"] for row in effects)
