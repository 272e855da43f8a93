"""Open a model that is asked beside the agent's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ...schema import Arm
from ...schema.base import digest
from ..boundary.asking import Asker
from ..models import open_model
from ..models.base import Backend, Settings
from .sources import source_hashes
from .study import explained

# The agent's key and chat template belong to its own server and model.
_INHERITED = ("context", "threads", "gpu_layers", "timeout", "reply_timeout", "retries")


def settings_of(role: str) -> list[str]:
    return [f"{role}.{name}" for name in Settings.model_fields]


def asker_for(role: str, backend: Backend, **options: Any) -> Asker:
    arm_id = digest(role, backend.name, backend.identity, source_hashes([backend, *backend.code]))
    return Asker(
        backend, Arm(arm_id=arm_id, model=backend.label, backend=backend.name, strategy=role), **options
    )


def open_asker(role: str, model: str | Backend, folder: Path, given: Mapping[str, str]) -> Asker:
    """`given` may hold settings for it alone, such as `judge.context`."""
    values = {name: given[name] for name in _INHERITED if name in given}
    values |= {name.partition(".")[2]: given[name] for name in settings_of(role) if name in given}
    try:
        settings = Settings.model_validate(values)
    except ValidationError as error:
        raise explained(error, Settings) from None
    return asker_for(role, open_model(model, folder, settings))
