"""Look at each episode as it ends. Warn of what spoils a result, and stop a run that cannot give one."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise

from ...schema import Trajectory
from ...traces import Store
from ...traces.errors import UserError, log
from ..models.base import Backend
from ..study.missing import MissingEpisodes
from ..study.plan import Job, Plan
from .episode import Keep

# How many episodes must show a fault before a run stops for it.
_FIRST_FEW = 5
# An agent may well crash by chance, so that takes more.
_FIRST_CRASHES = 20
# Tokens are about four characters long, so fewer than this cannot hold a list of tools.
_MOST_CHARACTERS_A_TOKEN = 16


@dataclass
class _FirstEpisodes:
    has_ended: dict[str, bool] = field(default_factory=dict)
    """The keys are the first tasks to begin. Errors come back sooner than answers do, so all are awaited."""
    errors: list[str] = field(default_factory=list)


class CommonFaults:
    """Stops a run in which every episode of an arm would end in the same error."""

    def __init__(self, working_arms: Collection[str], n_tasks: int, *, as_one: bool) -> None:
        """`working_arms` have finished an episode before, so what is left of them may just be hard cases.

        The arms of a screen count `as_one`, since each may have a single episode.
        """
        self._as_one = as_one
        self._n_tasks = min(n_tasks, _FIRST_FEW)
        self._cleared = {self._group(arm_id) for arm_id in working_arms}
        self._first: dict[str, _FirstEpisodes] = {}

    def watching(self, jobs: Iterable[Job]) -> Iterator[Job]:
        for job in jobs:
            group = self._group(job.arm.record.arm_id)
            if group not in self._cleared and job.problem.skip is None:
                first = self._first.setdefault(group, _FirstEpisodes())
                if len(first.has_ended) < self._n_tasks:
                    first.has_ended.setdefault(job.task.task_id, False)
            yield job

    def see(self, episode: Trajectory) -> None:
        arm = episode.arm
        group = self._group(arm.arm_id)
        first = self._first.get(group)
        if first is None or episode.end_reason in ("skipped", "aborted"):
            return
        # Ids and counts differ from one telling of a fault to the next.
        first.errors.append(re.sub(r"[\w-]*\d[\w-]*", "", episode.error or ""))
        has_failed = episode.end_reason == "error" or episode.awaits_score
        if not has_failed or first.errors[-1] != first.errors[0]:
            self._cleared.add(group)
            del self._first[group]
            return
        if episode.task.task_id in first.has_ended:
            first.has_ended[episode.task.task_id] = True
        if len(first.errors) >= _FIRST_FEW and sum(first.has_ended.values()) == self._n_tasks:
            raise UserError(
                f"The first {len(first.errors)} episodes of {arm.model} ({arm.scaffold}) all ended in one "
                f"error, so the run has stopped: {(episode.error or '').rstrip('.')}. Mend that, and the "
                "same command goes on. A field that a server refuses is left out by --set request.FIELD=omit."
            )

    def _group(self, arm_id: str) -> str:
        return "" if self._as_one else arm_id


class FirstCrashes:
    """Holds a run's crashes back until some episode has shown that the agent can run here at all.

    If the first episodes of every arm crash, as with a missing package, they are stored as errors.
    """

    def __init__(self, plan: Plan, missing: MissingEpisodes) -> None:
        self._can_run = not plan.study.agent or plan.study.retry_crashes or plan.has_run
        self._has_run_before = bool(missing.begun_arms)
        self._as_one, self._unbegun_models = plan.study.has_design, set(missing.to_play)
        self._held: list[Trajectory] = []
        self._first: dict[object, dict[str, bool]] = {}
        """For each arm, whether each of the first episodes to begin has crashed. Crashes end soonest."""

    def watching(self, backend: Backend, jobs: Iterable[Job]) -> Iterator[Job]:
        self._unbegun_models.discard(backend)
        for job in jobs:
            if not self._can_run and job.problem.skip is None:
                first = self._first.setdefault(backend if self._as_one else job.arm.record.arm_id, {})
                if len(first) < _FIRST_CRASHES:
                    first[job.key] = False
            yield job

    def see(self, episode: Trajectory, store: Keep) -> None:
        if episode.end_reason not in ("crashed", "error", "aborted", "skipped"):
            self._can_run = True
        if self._can_run or episode.end_reason != "crashed":
            store(episode)
        else:
            self._held.append(episode)
            for first in self._first.values():
                if episode.episode_key in first:
                    first[episode.episode_key] = True
        if self._can_run:
            self._release(store)
        elif self._have_all_crashed():
            self._has_run_before = False  # Something has broken since.
            raise self._stopped()

    @contextmanager
    def settling(self, store: Keep) -> Iterator[None]:
        """Store what is still held when the run ends, however it does."""
        try:
            yield
            if self._held and not self._has_run_before:
                raise self._stopped()
        finally:
            if not self._has_run_before:
                self._held = [each.model_copy(update={"end_reason": "error"}) for each in self._held]
            self._release(store)

    def _have_all_crashed(self) -> bool:
        counts = [sum(first.values()) for first in self._first.values()]
        return not self._unbegun_models and min(counts, default=0) >= _FIRST_CRASHES

    def _release(self, store: Keep) -> None:
        while self._held:
            store(self._held.pop(0))

    def _stopped(self) -> UserError:
        last = self._held[-1]
        return UserError(
            f"The agent crashed in every episode so far, so the run has stopped and counts none of them: "
            f"{(last.error or '').rstrip('.')}. Mend that, and the same command goes on. "
            f"To count such crashes, add --retry-crashes. For more, see: traces show {last.trajectory_id}"
        )


class ServerChecks:
    """Warns of what a server does behind the user's back."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._reported: dict[str, set[str]] | None = None
        self._asked_for: dict[str, dict[str, str | None]] = {}
        """For each arm and each name that its server has reported in this run, the model that was asked."""
        self._shrinking: set[str | None] = set()
        self._tools_checked: set[str | None] = set()

    def see(self, episode: Trajectory) -> None:
        if any(each.served_by for step in episode.steps for each in step.attempts):
            self._same_model(episode)
            self._whole_history(episode)
            self._tools_arrive(episode)

    def _same_model(self, episode: Trajectory) -> None:
        """An agent may ask for several models, so only the answers for one of them are compared."""
        if self._reported is None:
            self._reported = self._store.servers()
        stored = self._reported.get(episode.arm.arm_id, set())
        asked_for = self._asked_for.setdefault(episode.arm.arm_id, {})
        new = []
        for number, step in enumerate(episode.steps):
            for index, attempt in enumerate(step.attempts):
                if attempt.served_by and attempt.served_by not in asked_for:
                    request = episode.request(number, index) if episode.asked_model else None
                    asked_for[attempt.served_by] = (request or {}).get("model")
                    new.append(attempt.served_by)
        for model in {asked_for[name] for name in new if name not in stored}:
            names = {name for name, asked in asked_for.items() if asked == model}
            if model in (None, episode.sent_model):  # The store does not say what each name answered for.
                names |= stored - asked_for.keys()
            if len(names) > 1:
                log.warning(
                    f"The server behind {episode.arm.model} has changed within one arm. It has reported: "
                    f"{', '.join(sorted(names))}. Keep different models apart with --tag revision=..."
                )

    def _whole_history(self, episode: Trajectory) -> None:
        """With no window our prompts only grow. One that does not was cut by the server, as Ollama does."""
        arm = episode.arm
        # An outside agent, whose window is neutral at `all`, may trim its own history.
        if arm.components.get("window") != "all" or "window" in arm.neutral or arm.model in self._shrinking:
            return
        sizes = [(step.segment, step.attempts[0].prompt_tokens) for step in episode.steps if step.attempts]
        for (segment, before), (next_segment, after) in pairwise(sizes):
            if segment == next_segment and before and after and after <= before:
                self._shrinking.add(episode.arm.model)
                change = f"shrank from {before} to {after}" if after < before else f"stayed at {after}"
                log.warning(
                    f"The prompt tokens of {episode.arm.model} {change} in episode "
                    f"{episode.trajectory_id}: the server may drop old messages. Raise its context."
                )
                return

    def _tools_arrive(self, episode: Trajectory) -> None:
        """A server drops the tools if its model's template has no place for them, as llama-server does."""
        number, first = next((number, step) for number, step in enumerate(episode.steps) if step.attempts)
        model = episode.arm.model
        if model in self._tools_checked or first.tool_calls:
            return
        if tools := (episode.request(number, 0) or {}).get("tools"):
            self._tools_checked.add(model)
            tokens = first.attempts[0].prompt_tokens
            if tokens and tokens * _MOST_CHARACTERS_A_TOKEN < len(json.dumps(tools)):
                log.warning(
                    f"{model} was sent {len(tools)} tools and read only {tokens} tokens, so its server has "
                    "dropped them. Use a model whose chat template takes tools, or list them in the prompt "
                    "(in whyloop's loop: --set native_tools=off)."
                )
