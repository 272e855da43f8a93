"""The Berkeley Function Calling Leaderboard (Patil et al. 2025): one reply, judged by its calls."""

from importlib.util import find_spec
from pathlib import Path

from ....traces.errors import UserError, unknown
from .env import Bfcl
from .tasks import SETS, read_tasks


def environment(data: Path | None = None, *, sets: str = ",".join(SETS)) -> Bfcl:
    """Without `data`, the tasks are those of the installed bfcl-eval package."""
    names = [*dict.fromkeys(sets.lower().replace(",", " ").split())]
    for name in set(names) - SETS.keys():
        raise unknown("BFCL set", name, SETS)
    return Bfcl(read_tasks(data or _installed(), names))


def _installed() -> Path:
    # It is found and never imported, so that none of its dependencies are needed.
    if not (package := find_spec("bfcl_eval")) or not package.origin:
        raise UserError(
            "The bfcl study needs BFCL's data. Run `pip install --no-deps bfcl-eval`, "
            "or give a folder that holds its BFCL_v4_*.json files as --data."
        )
    return Path(package.origin).parent
