"""All that a worker needs to make the driver's plan, and to prove that it made the same one."""

import copyreg
import os
import pickle
import platform
import sys
from collections.abc import Collection, Iterator
from dataclasses import astuple, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ray.cloudpickle import cloudpickle

from ....schema.base import digest
from ....traces.cache import content_hash
from ....traces.errors import UserError
from ....traces.plugins import describe
from ...agents.function import PythonAgent
from ...agents.loading import is_command
from ...commands.command import Command
from ...files import file_of
from ...loop.chat_template import ChatTemplate
from ...models.base import Backend
from ...study.plan import Plan
from ...study.sources import definition
from .files import Files

# Its compiled form does not survive pickling, and a backend given in Python holds one.
copyreg.pickle(ChatTemplate, lambda template: (ChatTemplate, astuple(template)))


def is_trained(backend: Backend) -> bool:
    """Training gives other weights on another processor, so the driver does it, and sends the result."""
    return backend.name == "tiny"


class StudyBundle:
    def __init__(self, plan: Plan, *, same_disk: bool) -> None:
        self._facts, self._files = _facts(plan), Files()
        study = plan.study if same_disk else self._files.pack(plan.study)
        try:  # A worker can load its objects only once their modules have arrived.
            self._study = cloudpickle.dumps(study)
        except (TypeError, pickle.PicklingError, RuntimeError) as error:
            raise UserError(
                f"An object in this study cannot be sent to Ray's workers: {error}. "
                "Name it as module:attribute instead, so that each worker makes its own."
            ) from error
        self._records = [[arm.record for arm in plan.arms[backend]] for backend in plan.backends]
        self.add_trained(plan, [])
        # The key goes with the bundle, since Ray's dashboard and logs can show a `runtime_env`.
        variables = {
            each.key_variable for each in (*plan.backends, *plan.builder.users.backends)
        } & os.environ.keys()
        self._secrets = {name: os.environ[name] for name in variables}

    def add_trained(self, plan: Plan, backends: Collection[Backend]) -> None:
        self._trained = cloudpickle.dumps({plan.backends.index(each): vars(each) for each in backends})

    def unpack(self, root: Path) -> Plan:
        """On a worker. The plan has the driver's labels and episode keys."""
        worker = f"The Ray worker on {platform.node()}"
        os.environ.update(self._secrets)
        try:
            self._files.unpack(root)
            plan, trained = Plan(pickle.loads(self._study)), pickle.loads(self._trained)
        except Exception as error:
            cause = error if isinstance(error, UserError) else describe(error)
            raise UserError(f"{worker} cannot load the study: {cause}\n{self._cure()}") from None
        facts = _facts(plan)
        if other := [name for name, value in self._facts.items() if facts.get(name, value) != value]:
            plan.env.close()
            raise UserError(f"{worker} differs from this machine in {' and '.join(other)}.\n{self._cure()}")
        for index, (backend, records) in enumerate(zip(plan.backends, self._records, strict=True)):
            vars(backend).update(trained.get(index, {}))
            arms = zip(plan.arms[backend], records, strict=True)
            plan.arms[backend] = [replace(arm, record=record) for arm, record in arms]
        return plan

    def _cure(self) -> str:
        if large := ", ".join(sorted(map(str, self._files.too_large))):
            return (
                f"Too large to send: {large}. Put the same at that path on every node, "
                "or name a model as hf:REPO/FILE, which each node fetches."
            )
        return "Give every node the same packages, and the same files where they are not sent."


def _facts(plan: Plan) -> dict[str, Any]:
    """What episode keys are made of, by names that a user knows.

    Code goes by its module, since a function that came pickled has lost the file that its arm hashed.
    """
    arms = [arm.record for arm in plan.every_arm]
    parts = sorted({name for arm in arms for name in arm.fingerprints} - {"source"})
    return {
        "whyloop's version": version("whyloop"),
        **{f"the code of {name}": content_hash(file) for name, file in _modules(plan)},
        **{f"its {part}": digest([arm.fingerprints.get(part) for arm in arms]) for part in parts},
        "its components": digest([(arm.strategy, arm.components) for arm in arms]),
        "its tasks": digest([tasks.hashes for tasks in plan.tasks.values()]),
    }


def _modules(plan: Plan) -> Iterator[tuple[str, Path]]:
    study = plan.study
    for spec in (study.env, study.agent):
        if isinstance(spec, str) and ":" in spec and not is_command(spec):
            yield Path(spec.rpartition(":")[0]).name.removesuffix(".py"), file_of(spec, study.folder)
    if is_command(study.agent):
        yield from Command.load(str(study.agent), study.folder).files.items()
    things = [plan.env, *plan.env.code, *(each for model in plan.backends for each in (model, *model.code))]
    for arm in plan.every_arm:
        things += [
            arm.strategy,
            arm.harness.dialect,
            *(arm.agent.code if isinstance(arm.agent, PythonAgent) else []),
        ]
    for name in {getattr(definition(thing), "__module__", None) or "" for thing in things} - {"__main__"}:
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and not name.startswith("whyloop.") and Path(file).is_file():
            yield name, Path(file)
