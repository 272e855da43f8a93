"""A search for a better arm: its tasks, its candidates and its reflector, all kept in a store."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from ...schema import Candidate, Trajectory
from ...schema.arm import BulletTag, Split
from ...schema.base import digest
from ...schema.run import Run
from ...traces import Store
from ...traces.errors import UserError, log, unknown
from ...traces.store import StoreLike, as_store
from ...traces.store.sql import literal
from ...traces.store.writer import Writer
from ..agents.loop.components import PROMPT_PREFIX
from ..agents.loop.strategies import Strategy
from ..boundary.auxiliary import DEFAULT_TOKENS
from ..boundary.budget import Budget
from ..boundary.prices import check_limit_can_hold
from ..envs.base import Problem
from ..execution.run import play_plan
from ..models.base import Backend
from ..study.plan import Plan
from ..study.stored import config_of
from ..study.study import Study
from .candidates import Candidates
from .reflector import Reflector, exhausted

Form = TypeVar("Form", bound=BaseModel)

MAX_EDITS = 8

Tasks = int | Sequence[str]
"""Tasks are given as a count, or by their ids."""


class Search:
    """`study` has one arm, which is the seed. `train`, `validation` and `test` are counts or task ids.

    `reflector` is the model that `ask` asks: the study's own by default. Every episode and reply is stored,
    so a program that was killed gets them back, unpaid, when it makes the same calls again.
    """

    name: str
    """The name is the study's and a hash of the seed and the splits. It is `search` in SQL, and a study."""
    seed: Candidate

    def __init__(
        self,
        study: Study,
        store: StoreLike,
        *,
        train: Tasks,
        validation: Tasks,
        test: Tasks,
        reflector: str | Backend | None = None,
        reflector_tokens: int = DEFAULT_TOKENS,
    ) -> None:
        store = as_store(store)
        self.store, self._study, self._budget = store, study, Budget(study.max_cost)
        # A plan wants a price for its own model, and here the reflector may be the only one that costs.
        self._base = Plan(study.updated(prices={}, max_cost=None) if reflector else study)
        env, backend = self._base.env, self._base.backends[0]
        arms = [arm for each in self._base.arms.values() for arm in each]
        if len(arms) > 1 or study.agent or study.shard:
            raise UserError(
                "A search improves one arm of whyloop's own loop. Give its study one model, one strategy and "
                "at most one scaffold, and no vary, agent or shard."
            )
        reflector_model = self._base.open_model(reflector) if reflector else backend
        if study.max_cost is not None:
            check_limit_can_hold([reflector_model, backend, *self._base.builder.users.backends], study.prices)
        problems = self._base.tasks[backend.replicate].problems
        self._splits = deal(problems, {"train": train, "validation": validation, "test": test})
        check_agreement(store, env.name, self._splits)
        identity = digest(arms[0].record.arm_id, backend.replicate, self._splits, study.samples, study.seed)
        self.name = f"{study.name or env.name}-{identity[:6]}"
        self._candidates = Candidates(arms[0])
        self.seed = self._candidates.seed
        self._known: dict[str, Candidate] = {}
        self._writer = Writer(store, Run(study=self.name, command="search", config=config_of(study)))
        self._reflector = Reflector(
            reflector_model, study, store, self._writer, self._budget, reflector_tokens
        )
        rows = [{"env": env.name, "task_id": task, "split": split} for task, split in self._splits.items()]
        self._keep("splits", rows)
        self._add(self.seed, diff=None)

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
        """Return each module's instructions, edited or not."""
        return self._candidates.prompts(candidate)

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

        `prompts` rewrites modules, `workflow` replaces the nodes, and `playbook` adds or rewrites bullets, or
        with None removes them. `change` says why, in place of a list of the parts that differ.
        """
        parent = self.candidate(parent.candidate_id)
        child = self._candidates.child(parent, prompts or {}, workflow, playbook or {}, change)
        if child.candidate_id not in self._known:
            self._add(child, self._candidates.diff(parent, child))
        return self._known[child.candidate_id]

    def evaluate(self, candidate: Candidate, tasks: Sequence[str]) -> list[Trajectory]:
        """Return a candidate's episodes on training or validation tasks, in order, playing those missing."""
        tasks = list(dict.fromkeys(task_ids(tasks)))
        for task in tasks:
            if self._splits.get(task, "test") == "test":
                raise UserError(f"{task!r} is no training or validation task. Take them from Search.tasks.")
        if not tasks:
            return []
        plan = self._plan_of(self.candidate(candidate.candidate_id), tasks)
        self._play(plan)
        keys = literal(job.key for job in plan.jobs(plan.backends[0]))
        episodes = self.store.read(f"episode_key in (select unnest({keys}))")
        place = {task: number for number, task in enumerate(tasks)}
        return sorted(episodes, key=lambda each: (place[each.task.task_id], each.sample))

    def test(self, candidate: Candidate, *, each_edit: bool = False) -> dict[str, Any]:
        """Play a candidate and the seed on the test tasks, and return the arguments of `attribute` for them.

        With `each_edit`, every mix of the two is played, so that each module's edit, and the workflow's, is a
        factor with a share of its own.
        """
        if not self.tasks("test"):
            raise UserError("This search has no test tasks. Give it some with test=N.")
        pair = [self.seed, self.candidate(candidate.candidate_id)]
        strategies = list(dict.fromkeys(map(self._candidates.strategy, pair)))
        before, after = map(self._candidates.components, pair)
        edits = [name for name in after if before.get(name) != after[name]]
        name, tasks = f"{self.name}-test", self.tasks("test")
        if each_edit and (edits or len(strategies) > 1):
            if len(edits) > MAX_EDITS:
                raise UserError(f"Every mix of {len(edits)} edits is too many arms. Leave each_edit off.")
            mixes = {}
            for chosen in product([False, True], repeat=len(edits)):
                applied = [edit for edit, is_on in zip(edits, chosen, strict=True) if is_on]
                label = f"{self._label(candidate)}[{','.join(applied)}]" if applied else "seed"
                mixes[label] = before | {edit: after[edit] for edit in applied}
            plans = [self._plan(name, strategies, mixes, tasks)]
            baseline = {edit: plans[0].every_arm[0].record.components.get(edit, "(unset)") for edit in edits}
            if len(strategies) > 1:
                baseline["strategy"] = strategies[0].name
        else:
            plans = [self._plan_of(each, tasks, name) for each in pair]
            baseline = {"arm": plans[0].every_arm[0].record.arm_id}
        for plan in plans:
            self._play(plan)
        arms = literal(arm.record.arm_id for plan in plans for arm in plan.arms[plan.backends[0]])
        return {"factors": list(baseline), "baseline": baseline, "study": name, "where": f"arm_id in {arms}"}

    def ask(self, prompt: str) -> str:
        """Return the reflector's reply. Asking the same again draws another."""
        return self._reflector.ask(prompt)

    def ask_for(self, form: type[Form], prompt: str) -> Form | None:
        """Return the reply as a pydantic model, enforced in decoding if it can be, or None for a misfit."""
        reply = self._reflector.ask(prompt, form.model_json_schema())
        try:
            return form.model_validate_json(reply[reply.find("{") : reply.rfind("}") + 1])
        except ValidationError as error:
            log.warning(f"The reflector's reply is no {form.__name__}: {error.errors()[0]['msg']}.")
            return None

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
        arm = self._plan_of(candidate, list(self._splits)[:1]).every_arm[0].record
        row = candidate.model_dump() | {"workflow": candidate.workflow and json.dumps(candidate.workflow)}
        self._keep(
            "candidates", [row | {"candidate_id": candidate.candidate_id, "arm_id": arm.arm_id, "diff": diff}]
        )
        self._known[candidate.candidate_id] = candidate

    def _keep(self, table: str, rows: Iterable[Mapping[str, Any]]) -> None:
        self._writer.add_rows(table, ({**row, "search": self.name} for row in rows))
        self._writer.flush()

    def _label(self, candidate: Candidate) -> str:
        return "seed" if candidate.candidate_id == self.seed.candidate_id else candidate.candidate_id

    def _plan_of(self, candidate: Candidate, tasks: Sequence[str], name: str | None = None) -> Plan:
        scaffolds = {self._label(candidate): self._candidates.components(candidate)}
        return self._plan(name or self.name, [self._candidates.strategy(candidate)], scaffolds, tasks)

    def _plan(
        self,
        name: str,
        strategies: list[Strategy],
        scaffolds: dict[str, dict[str, str]],
        tasks: Sequence[str],
    ) -> Plan:
        study = self._study
        changes = {
            "name": name,
            "scaffolds": scaffolds,
            "vary": {},
            # These would override the candidate's, which include them.
            "set": {key: value for key, value in study.set.items() if not key.startswith(PROMPT_PREFIX)},
            "only": list(tasks),
            "aa": False,
        }
        # A strategy that the study names stays a name, which a replay can look up.
        if strategies != [self._candidates.strategy(self.seed)]:
            changes["strategies"] = strategies
        plan = Plan(Study(**dict(study) | changes), like=self._base)
        for chosen in plan.tasks.values():  # A task's hash does not cover its split.
            chosen.problems = [replace(each, split=self._splits[each.id]) for each in chosen.problems]
        return plan

    def _play(self, plan: Plan) -> None:
        try:
            progress = play_plan(plan, self.store, self._budget)
        finally:
            plan.env.close()
        if progress.remaining:
            raise exhausted(self._budget)
        if progress.errors:
            count = f"{progress.errors} of {progress.planned} episodes"
            failure = f"{count} ended in an error: {progress.last_error}"
            if progress.errors == progress.planned:
                raise UserError(f"{failure}. Mend that and start the search again: it goes on from here.")
            log.warning(failure)


def deal(problems: Sequence[Problem], wanted: Mapping[Split, Tasks]) -> dict[str, Split]:
    """Give each task its split. A task that names one of the three itself goes to no other."""
    by_id = {problem.id: problem for problem in problems if problem.skip is None}
    own = {task: split for task, each in by_id.items() if (split := (each.split or "").lower()) in wanted}
    shuffled = sorted(by_id, key=digest)
    dealt: dict[str, Split] = {}
    for split, tasks in sorted(wanted.items(), key=lambda item: isinstance(item[1], int)):
        if isinstance(tasks, int):
            # Test tasks come from the far end, so searches of different sizes agree on them.
            order = shuffled[::-1] if split == "test" else shuffled
            free = [task for task in order if task not in dealt and own.get(task, split) == split]
            if not 0 <= tasks <= len(free):
                raise UserError(
                    f"{split} cannot have {tasks} tasks: {len(free)} of the study's {len(by_id)} are left "
                    "for it. Ask for fewer, or give the study more."
                )
            tasks = sorted(free, key=lambda task: task not in own)[:tasks]
        for task in task_ids(tasks):
            if task not in by_id:
                raise unknown("task", task, [*list(by_id)[:12], "..."])
            if (other := dealt.get(task) or own.get(task, split)) != split:
                raise UserError(f"The task {task!r} belongs to {other}. Leave it out of {split}.")
            dealt[task] = split
    return dealt


def task_ids(tasks: Sequence[str]) -> list[str]:
    return [tasks] if isinstance(tasks, str) else [str(task) for task in tasks]


def check_agreement(store: Store, env: str, splits: Mapping[str, Split]) -> None:
    """Within a store, a task is held out by every search or by none."""
    for task, split, search in store.splits(env):
        if task in splits and (split == "test") != (splits[task] == "test"):
            raise UserError(
                f"The task {task!r} would be in {splits[task]}, and the search {search} has it in {split}. "
                "Keep that search's test tasks, or use another store."
            )
