"""A search for a better arm: its tasks, its candidates and its reflector, all kept in a store."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from ...schema import Candidate, Trajectory
from ...schema.arm import BulletTag, Split
from ...schema.base import digest
from ...schema.run import Run
from ...traces.errors import UserError, log, unknown
from ...traces.store import StoreLike, as_store
from ...traces.store.sql import literal
from ...traces.store.writer import Writer
from ..boundary.auxiliary import DEFAULT_TOKENS, open_auxiliary
from ..boundary.budget import Budget
from ..boundary.prices import check_limit_can_hold
from ..execution.run import ready_to_play
from ..messages import changed
from ..models.base import Backend
from ..study.file_parts import SYSTEM
from ..study.plan import Plan
from ..study.stored import config_of
from ..study.study import Study
from .candidates import Candidates
from .playing import Player
from .reflector import Reflector
from .splits import Tasks, deal, task_ids

Form = TypeVar("Form", bound=BaseModel)

MAX_EDITS = 8
ORIGINAL, IMPROVED = "original", "improved"


class Search:
    """`study` has one arm, which is the seed. `train`, `validation` and `test` are counts or task ids.

    `edit` names what may be rewritten: `system`, `tools`, `tool.NAME` or a file. `reflector` is the model
    that `ask` asks: the study's own by default. With `cheaper_model`, every candidate is played on that, and
    tested against the seed on the study's own. Every episode and reply is stored, so a program that was
    killed gets them back, unpaid, when it makes the same calls again.
    """

    name: str
    """The name is the study's and a hash of the seed and the splits. It is `search` in SQL, and a study."""
    seed: Candidate

    def __init__(
        self,
        study: Study,
        store: StoreLike,
        *,
        train: Tasks = None,
        validation: Tasks = None,
        test: Tasks = None,
        edit: str | Sequence[str] = SYSTEM,
        reflector: str | Backend | None = None,
        reflector_tokens: int | None = None,
        cheaper_model: str | Backend | None = None,
        approve: Callable[[], bool] | None = None,
        check: Callable[["Search"], None] = lambda search: None,
    ) -> None:
        """`check` may refuse the search before its splits are stored, after which they bind the store."""
        self.store = store = as_store(store)
        self.study = study = study.without_design().updated(until_decided=False, gate=False, aa=False)
        self._budget = Budget(study.max_cost, approve)
        # A plan wants a price for its own model, and here the reflector may be the only one that costs.
        plan = Plan(study.updated(prices={}, max_cost=None) if reflector else study)
        if sum(len(arms) for arms in plan.arms.values()) > 1 or study.shard:
            raise UserError(
                "A search improves one arm. Give its study one model, one agent or strategy and at most one "
                "scaffold, and no vary or shard."
            )
        self._original = self._backend = plan.backends[0]
        if cheaper_model:
            self._backend = plan.open_model(cheaper_model)
            if self._backend.identity == self._original.identity:
                raise UserError(f"{self._backend.label} is the study's own model. Name a cheaper one.")
        self._cheaper_model = cheaper_model
        self.reflector = self._original
        if reflector:
            self.reflector = open_auxiliary("reflector", reflector, study.folder, study.set).backend
        if study.max_cost is not None:
            models = [self.reflector, self._original, self._backend, *plan.builder.users.backends]
            check_limit_can_hold(models, study.prices)
        self._base = plan = ready_to_play(plan, store, self._budget)
        problems = plan.tasks[self._original.replicate].problems
        wanted: dict[Split, Tasks] = {"train": train, "validation": validation, "test": test}
        self._splits = deal(problems, wanted, store.splits(plan.env.name))
        self.candidates = Candidates(
            plan, task_ids(edit), [each for each in problems if self._splits.get(each.id) == "train"]
        )
        self.seed = self.candidates.seed
        self._known: dict[str, Candidate] = {}
        self._arm_ids: dict[str, str] = {}
        self._player = Player(store, self._budget)
        seed_arm = self.arm_id(self.seed)
        identity = digest(seed_arm, self._backend.replicate, self._splits, study.samples, study.seed)
        self.name = f"{plan.name}-{identity[:6]}"
        check(self)
        self._writer = Writer(store, Run(study=self.name, command="search", config=config_of(study)))
        # A reply has to have room for the longest text, at no fewer than two characters to a token.
        longest = max(map(len, self.prompts(self.seed).values()), default=0)
        limit = reflector_tokens or max(DEFAULT_TOKENS, longest // 2)
        self._reflector = Reflector(self.reflector, study, store, self._writer, self._budget, limit)
        env = plan.env.name
        self._keep(
            "splits", [{"env": env, "task_id": task, "split": split} for task, split in self._splits.items()]
        )
        self._add(self.seed, diff=None)

    @property
    def spent_usd(self) -> float:
        return self._budget.spent_usd

    def tasks(self, split: Split) -> list[str]:
        """Return the ids of a split's tasks, in an order that is shuffled and always the same."""
        if split not in get_args(Split):
            raise unknown("split", split, get_args(Split))
        return [task for task, its in self._splits.items() if its == split]

    def candidate(self, candidate_id: str) -> Candidate:
        """Look up the seed, or a candidate that `derive` has returned."""
        if candidate_id not in self._known:
            raise unknown("candidate", candidate_id, self._known)
        return self._known[candidate_id]

    def prompts(self, candidate: Candidate) -> dict[str, str]:
        """Return each text that may be rewritten, such as a module's instructions, edited or not."""
        return self.candidates.prompts(candidate)

    def arm_id(self, candidate: Candidate) -> str:
        if candidate.candidate_id not in self._arm_ids:
            plan = self._plan("", {"any": candidate}, list(self._splits)[:1])
            self._arm_ids[candidate.candidate_id] = plan.every_arm[0].record.arm_id
        return self._arm_ids[candidate.candidate_id]

    def derive(
        self,
        parent: Candidate,
        *,
        prompts: Mapping[str, str] | None = None,
        workflow: Iterable[Mapping[str, Any]] | None = None,
        playbook: Mapping[str, str | None] | None = None,
        change: str | None = None,
    ) -> Candidate:
        """Store a child of `parent`. A version that the search already has keeps its first parent.

        `prompts` rewrites texts, `workflow` replaces the nodes, and `playbook` adds or rewrites bullets, or
        with None removes them. `change` says why, in place of a list of the parts that differ.
        """
        parent = self.candidate(parent.candidate_id)
        child = self.candidates.child(parent, prompts or {}, workflow, playbook or {}, change)
        if child.candidate_id not in self._known:
            self._add(child, self.candidates.diff(parent, child))
        return self._known[child.candidate_id]

    def evaluate(self, candidate: Candidate, tasks: Sequence[str]) -> list[Trajectory]:
        """Return a candidate's episodes on training or validation tasks, in order, playing those missing."""
        return self.evaluate_all([candidate], tasks)[0]

    def evaluate_all(self, candidates: Sequence[Candidate], tasks: Sequence[str]) -> list[list[Trajectory]]:
        """Do what `evaluate` does for several candidates, which a local model plays in one batch."""
        tasks = self._open_to_search(tasks)
        if not tasks:
            return [[] for _ in candidates]
        episodes = self._episodes(self._play_apart(self.name, candidates, tasks), tasks)
        played = [[each for each in episodes if each.arm.arm_id == self.arm_id(own)] for own in candidates]
        for candidate, own in zip(candidates, played, strict=True):
            sound = [
                each.task.task_id for each in own if each.end_reason != "error" and not each.awaits_score
            ]
            if sound and not self._player.control:
                self._player.control = partial(self._control, candidate, sound[0])
        return played

    def explore(self, tasks: Sequence[str], draw: int) -> list[Trajectory]:
        """Play the seed on the study's own model, in search of solved episodes.

        Each draw after 0 has new random numbers. Our loop then also samples, and holds a local model to
        legal calls if it can.
        """
        tasks, seed = self._open_to_search(tasks), self.study.seed + draw
        plan = self._plan(self.name, {"seed": self.seed}, tasks, self._original, seed=seed)
        if draw and self.candidates.strategy(self.seed):
            sampling = partial(
                self._plan, self.name, {"explorer": self.seed}, tasks, self._original, seed=seed
            )
            plan = sampling({"temperature": "1"})
            if self._original.is_local:
                with suppress(UserError):
                    plan = sampling({"temperature": "1", "constrain": "on"})
        return self._episodes([self._player.play(plan)], tasks)

    def test(self, candidate: Candidate, *, each_edit: bool = False) -> dict[str, Any]:
        """Play a candidate and the seed on the test tasks, and return the arguments of `attribute` for them.

        With `each_edit`, every mix of the two is played, so that each text's edit, and the workflow's, is a
        factor with a share of its own.
        """
        name, tasks = f"{self.name}-test", self.tasks("test")
        if not tasks:
            raise UserError("This search has no test tasks. Give it some with test=N.")
        candidate = self.candidate(candidate.candidate_id)
        if each_edit and candidate != self.seed:
            plans, baseline = self._mixes(name, candidate, tasks)
        else:
            # One plan plays the two together, so that no drift of a served model can pass for an effect.
            plans = [self._plan(name, {ORIGINAL: self.seed, IMPROVED: candidate}, tasks)]
            if self._cheaper_model:
                original = self._plan(name, {ORIGINAL: self.seed}, tasks, self._original)
                plans = [original, self._plan(name, {IMPROVED: candidate}, tasks)]
            baseline = {"arm": plans[0].every_arm[0].record.arm_id}
        for plan in plans:
            self._player.play(plan)
        arms = literal(arm.record.arm_id for plan in plans for arm in plan.arms[plan.backends[0]])
        return {"factors": list(baseline), "baseline": baseline, "study": name, "where": f"arm_id in {arms}"}

    def test_parts(self, parts: Sequence[Candidate]) -> None:
        """Play parts of a tested candidate on the test tasks, as the study NAME-edits."""
        self._play_apart(f"{self.name}-edits", parts, self.tasks("test"))

    def ask(self, prompt: str) -> str:
        """Return the reflector's reply. Asking the same again draws another."""
        return self.ask_all([prompt])[0]

    def ask_all(self, prompts: Sequence[str]) -> list[str]:
        """Put several questions to the reflector at once."""
        return self._reflector.ask(prompts)

    def ask_for(self, form: type[Form], prompt: str) -> Form | None:
        """Return the reply as a pydantic model, enforced in decoding if it can be, or None for a misfit."""
        return self.ask_all_for(form, [prompt])[0]

    def ask_all_for(self, form: type[Form], prompts: Sequence[str]) -> list[Form | None]:
        return [_filled(form, reply) for reply in self._reflector.ask(prompts, form.model_json_schema())]

    def tag_bullets(self, trajectory_id: str, bullets: Mapping[str, BulletTag]) -> None:
        """Record what the bullets of a playbook did for an episode."""
        for tag in bullets.values():
            if tag not in get_args(BulletTag):
                raise unknown("tag", tag, get_args(BulletTag))
        rows = [
            {"trajectory_id": trajectory_id, "bullet_id": key, "tag": tag} for key, tag in bullets.items()
        ]
        self._keep("bullet_tags", rows)

    def _add(self, candidate: Candidate, diff: str | None) -> None:
        row = candidate.model_dump() | {
            "workflow": candidate.workflow and json.dumps(candidate.workflow),
            "candidate_id": candidate.candidate_id,
            "arm_id": self.arm_id(candidate),
            "diff": diff,
        }
        self._keep("candidates", [row])
        self._known[candidate.candidate_id] = candidate

    def _keep(self, table: str, rows: Iterable[Mapping[str, Any]]) -> None:
        self._writer.add_rows(table, ({**row, "search": self.name} for row in rows))
        self._writer.flush()

    def _label(self, candidate: Candidate) -> str:
        return "seed" if candidate.candidate_id == self.seed.candidate_id else candidate.candidate_id

    def _open_to_search(self, tasks: Sequence[str]) -> list[str]:
        tasks = list(dict.fromkeys(task_ids(tasks)))
        for task in tasks:
            if self._splits.get(task, "test") == "test":
                raise UserError(f"{task!r} is no training or validation task. Take them from Search.tasks.")
        return tasks

    def _mixes(self, name: str, candidate: Candidate, tasks: list[str]) -> tuple[list[Plan], dict[str, str]]:
        """Plan every mix of a candidate's edits with the seed, and give each factor's baseline."""
        before, after = self.candidates.components(self.seed), self.candidates.components(candidate)
        edits = [edit for edit in after if before.get(edit) != after[edit]]
        if len(edits) > MAX_EDITS:
            raise UserError(f"Every mix of {len(edits)} edits is too many arms. Leave each_edit off.")
        mixes = {}
        for chosen in product([False, True], repeat=len(edits)):
            applied = [edit for edit, is_on in zip(edits, chosen, strict=True) if is_on]
            label = f"{self._label(candidate)}[{','.join(applied)}]" if applied else "seed"
            mixes[label] = before | {edit: after[edit] for edit in applied}
        plan = self._grid(name, [self.seed, candidate], mixes, tasks, self._backend)
        seed = plan.every_arm[0].record
        baseline = {edit: seed.components.get(edit, "(unset)") for edit in edits}
        if candidate.workflow != self.seed.workflow:
            baseline["strategy"] = seed.strategy or ""
        return [plan], baseline

    def _plan(
        self,
        name: str,
        versions: Mapping[str, Candidate],
        tasks: Sequence[str],
        backend: Backend | None = None,
        values: Mapping[str, str] = {},
        **changes: Any,
    ) -> Plan:
        """Plan an arm for each of the versions, which are given by their labels."""
        backend = backend or self._backend
        scaffolds = {
            label: {**self.candidates.components(each), **values} for label, each in versions.items()
        }
        plan = self._grid(name, versions.values(), scaffolds, tasks, backend, **changes)
        if len(versions) > 1:  # The grid also has each version's texts in the others' workflows.
            arms = {arm.record.arm_id: arm for arm in plan.arms[backend]}
            labels = {self.arm_id(each): label for label, each in reversed(list(versions.items()))}
            plan.arms[backend] = [
                replace(arms[key], record=arms[key].record.model_copy(update={"scaffold": labels[key]}))
                for key in dict.fromkeys(map(self.arm_id, versions.values()))
            ]
        return plan

    def _grid(
        self,
        name: str,
        versions: Iterable[Candidate],
        scaffolds: dict[str, dict[str, str]],
        tasks: Sequence[str],
        backend: Backend,
        **changes: Any,
    ) -> Plan:
        """Plan each of the scaffolds with the strategy of each of the versions."""
        study, seed = self.study, self._base.every_arm[0]
        changes |= {
            "name": name,
            "scaffolds": scaffolds,
            "vary": {},
            # A component here would override the scaffolds, which have the study's own values too.
            "set": {key: value for key, value in study.set.items() if key not in seed.values},
            "only": list(tasks),
        }
        if backend is not self._original:
            changes["models"] = [self._cheaper_model]
        # A strategy that the study names stays a name, which a replay can look up.
        strategies = list(dict.fromkeys(self.candidates.strategy(each) for each in versions))
        if strategies != [self.candidates.strategy(self.seed)]:
            changes["strategies"] = strategies
        plan = Plan(Study(**dict(study) | changes), like=changed(self._base, backends=[backend]))
        for chosen in plan.tasks.values():  # A task's hash does not cover its split.
            chosen.problems = [replace(each, split=self._splits[each.id]) for each in chosen.problems]
        return plan

    def _play_apart(self, name: str, candidates: Sequence[Candidate], tasks: Sequence[str]) -> list[Plan]:
        """Each candidate pays from its own fork. In one plan, a served model would play them all again."""
        versions = {self._label(each): self.candidate(each.candidate_id) for each in candidates}
        if versions and self._backend.is_pinned:
            return [self._player.play(self._plan(name, versions, tasks))]
        return [self._player.play(self._plan(name, {label: each}, tasks)) for label, each in versions.items()]

    def _control(self, candidate: Candidate, task: str, seed: int) -> Plan:
        return self._plan(self.name, {self._label(candidate): candidate}, [task], seed=seed)

    def _episodes(self, plans: Sequence[Plan], tasks: Sequence[str]) -> list[Trajectory]:
        keys = literal(job.key for plan in plans for job in plan.jobs(plan.backends[0]))
        episodes = self.store.read(f"episode_key in (select unnest({keys}))")
        place = {task: number for number, task in enumerate(tasks)}
        return sorted(episodes, key=lambda each: (place[each.task.task_id], each.sample))


def _filled(form: type[Form], reply: str) -> Form | None:
    try:
        return form.model_validate_json(reply[reply.find("{") : reply.rfind("}") + 1])
    except ValidationError as error:
        log.warning(f"The reflector's reply is no {form.__name__}: {error.errors()[0]['msg']}.")
        return None
