"""The simulated users of a study. Each makes arms of its own, and is a level of the factor `user`."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ...schema import Arm
from ...schema.base import digest
from ...traces.errors import UserError
from ..agents.base import Agent
from ..agents.user import SCRIPT, User
from ..boundary.auxiliary import open_auxiliary
from ..envs.base import Environment, Problem
from ..models.base import Backend
from .study import Study

FACTOR = "user"


class Users:
    def __init__(self, study: Study, agent: Agent) -> None:
        if study.users and FACTOR in agent.switches:
            raise UserError(f"The agent has a switch named {FACTOR}. Rename it, or leave out --user.")
        if len(study.users) > 1 and study.has_design:
            raise UserError("A design has one simulated user. Give --user once.")
        self._users: dict[str, User] = {}
        labels = Counter[str]()
        for given in study.users:
            model = None if given == SCRIPT else open_auxiliary(FACTOR, given, study.folder, study.set)
            labels[label := model.backend.label if model else SCRIPT] += 1
            user = User(f"{label}#{labels[label]}" if labels[label] > 1 else label, model, study.user_turns)
            self._users.setdefault(user.identity, user)

    def __iter__(self) -> Iterator[User]:
        return iter(self._users.values())

    @property
    def backends(self) -> list[Backend]:
        return [user.model.backend for user in self if user.model]

    def record(self, arm: Arm, user: User) -> Arm:
        own = f"{FACTOR}={user.label}"
        is_named = len(self._users) == 1 or own in (arm.scaffold or "").split(",")
        return arm.model_copy(
            update={
                "arm_id": digest(arm.arm_id, user.identity),
                "scaffold": arm.scaffold if is_named else f"{arm.scaffold},{own}",
                "components": arm.components | {FACTOR: user.label},
                "fingerprints": arm.fingerprints | {FACTOR: user.identity},
            }
        )

    def check_tasks(self, env: Environment, problems: Sequence[Problem]) -> None:
        for user in self:
            for problem in problems:
                user.check(problem.id, env.metadata(problem))
