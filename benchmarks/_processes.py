"""What a command costs, from the start of its process to its end."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent.absolute()
BIN = Path(sys.executable).parent
PEER_PYTHON = (
    Path(os.environ.get("WHYLOOP_HARBOR_VENV", HERE.parent / ".venv-harbor")).absolute() / "bin/python"
)


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    output: str


def measure(command: Sequence[str | Path], **options: Any) -> Cost:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=output, stderr=errors, **options) as process:
            _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{errors.read()}")
        peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        return Cost(wall_s, usage.ru_utime + usage.ru_stime, peak_mb, output.read())


def bare_rates(store: Path) -> Cost:
    """Solve rates cost at least this: a new Python has DuckDB average one column of the store's files."""
    query = f"select scaffold, avg(solved::int) from '{store}/trajectories/*.parquet' group by all"
    return measure([sys.executable, "-c", f"import duckdb; print(duckdb.sql({query!r}).fetchall())"])


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
