"""Terminal tasks in Harbor's format. Harbor starts each sandbox and runs each verifier."""

import os
import sys
from pathlib import Path

from pydantic import PositiveInt

from ....traces.errors import UserError, require
from ...envs.base import Environment

COMMAND_TIMEOUT_S = 120


def require_harbor(purpose: str) -> None:
    if sys.version_info < (3, 12):
        raise UserError(
            f"{purpose} needs Python 3.12 or later, as Harbor does. In whyloop's folder, run: "
            "python3.12 -m venv .venv-harbor && .venv-harbor/bin/pip install '.[harbor,openai]', "
            "and use the commands in .venv-harbor/bin."
        )
    require("harbor", extra="harbor", purpose=purpose)
    os.environ.setdefault("HARBOR_TELEMETRY", "0")


def environment(
    data: Path | None = None,
    *,
    sandbox: str = "docker",
    command_timeout: PositiveInt = COMMAND_TIMEOUT_S,
    open_sandboxes: PositiveInt = 4,
) -> Environment:
    """`sandbox` is one of Harbor's, `bubblewrap`, or MODULE:CLASS. `command_timeout` is in seconds."""
    require_harbor("The harbor study")
    if data is None:
        raise UserError(
            "The harbor study needs tasks. Add --data with a folder, such as examples/harbor_tasks."
        )
    from .env import Harbor, read_tasks
    from .trials import sandbox_class

    return Harbor(read_tasks(data), sandbox_class(sandbox), command_timeout, open_sandboxes)
