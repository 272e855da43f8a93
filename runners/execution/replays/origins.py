"""Rebuild, from a stored episode, the study and the arm that played it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ....schema import Trajectory
from ....traces import Store
from ....traces.errors import UserError
from ...models.base import Backend
from ...study.plan import Job, Plan
from ...study.stored import stored_study
from ...study.study import Study
from .change import Change


@dataclass(frozen=True)
class Origin:
    plan: Plan
    job: Job
    own_backend: Backend
    backend: Backend
    """The one that plays from here on."""
    study_name: str | None

    def jobs_after(self, changes: Sequence[Change]) -> list[Job]:
        """The episode as it stands after each change."""
        jobs, backend = [replace(self.job, role="replay")], self.own_backend
        for change in changes:
            backend = self.backend if change.model else backend
            arm = self.plan.builder.changed(jobs[-1].arm, backend, change.set)
            jobs.append(
                replace(jobs[-1], arm=arm, seed=jobs[-1].seed if change.seed is None else change.seed)
            )
        return jobs[1:]


def study_of(store: Store, episode: Trajectory, given: Study | None) -> Study:
    if episode.role in ("gold", "chance", "ask"):
        raise UserError(
            f"{episode.trajectory_id} is a {episode.role} episode. Replay one of a study: traces ls"
        )
    needs, cure = ["env", "agent", "models", "strategies"], "Call this from Python, with study=..."
    study = given or stored_study(store, store.run_id_of(episode.trajectory_id), needs=needs, cure=cure)
    return study


def find_origin(episode: Trajectory, study: Study, model: str | None) -> Origin:
    # Which arms a task meets in a design, and whether it is played at all, can depend on the other tasks.
    is_drawn = study.has_design or study.budget
    plan = Plan(study if is_drawn else study.updated(only=[episode.task.task_id]))
    key = episode.metadata.get("replay_key", episode.episode_key)
    for backend in plan.backends:
        if job := next((job for job in plan.jobs(backend) if job.key == key), None):
            return Origin(plan, job, backend, plan.open_model(model) if model else backend, study.name)
    plan.env.close()
    raise UserError(
        "The code, prompts, model or data of this episode have changed since it was played, so it cannot be "
        "restored. Run its study again, and replay the new episode."
    )
