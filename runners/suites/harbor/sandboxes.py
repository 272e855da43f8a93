"""Find the sandbox that a study names, and check that it can start."""

import inspect

from harbor.environments.base import BaseEnvironment
from harbor.environments.factory import EnvironmentFactory
from harbor.models.environment_type import EnvironmentType

from ....traces.errors import UserError, unknown
from ...files import load
from .bubblewrap import Bubblewrap

Sandbox = type[BaseEnvironment]


def sandbox_class(name: str) -> Sandbox:
    if ":" in name:
        found = load(name, None)
        if not (inspect.isclass(found) and issubclass(found, BaseEnvironment)):
            raise UserError(f"{name} is no sandbox. Name a subclass of Harbor's BaseEnvironment.")
        return found
    if name.lower() == Bubblewrap.type():
        return Bubblewrap
    if name.lower() not in (harbors := EnvironmentFactory.registered_names()):
        raise unknown("sandbox", name, [Bubblewrap.type(), *harbors, "MODULE:CLASS"])
    try:
        return EnvironmentFactory.get_environment_class(EnvironmentType(name.lower()))
    except ImportError as error:
        raise UserError(str(error)) from None


def check(sandbox: Sandbox) -> None:
    try:
        sandbox.preflight()
    except (SystemExit, Exception) as error:  # Harbor's sandboxes exit when they lack an engine or a key.
        raise UserError(
            f"The sandbox cannot start. {error} To use another, add --set sandbox=NAME: "
            "bubblewrap needs no container engine."
        ) from None
