"""Start the processes that play games, and talk to them. Every call here blocks."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any, NamedTuple

# A task's arms are played together, so a few loaded games serve them all.
_GAMES_KEPT = 12


class State(NamedTuple):
    text: str
    commands: list[str]
    won: bool


class Process:
    """It ends when this object is dropped, and when this program dies."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._turn = connection, threading.RLock()

    def ask(self, *message: str) -> Any:
        with self._turn:
            try:
                self._connection.send(message)
                reply = self._connection.recv()
            except (EOFError, OSError):
                raise RuntimeError("The process that ran TextWorld has died.") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def fork(self) -> "Process":
        with self._turn:
            self.ask("fork")
            ours, theirs = Pipe()
            with theirs:
                send_handle(self._connection, theirs.fileno(), 0)
        return Process(ours)


class _Loaded:
    """A game at its start, which is loaded by the first episode that needs it."""

    def __init__(self, path: Path) -> None:
        self.path, self.turn = path, threading.Lock()
        self.start: tuple[Process, State] | None = None


class GameProcess:
    def __init__(self) -> None:
        ours, theirs = Pipe()
        with theirs:
            self._worker = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("worker.py"), str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                # TextWorld iterates over sets, and a process that forks must have no threads.
                env=os.environ | {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for us to handle.
            )
        self._root = Process(ours)
        self._loading = threading.Semaphore(max(1, (os.cpu_count() or 1) // 2))
        self._loaded = lru_cache(_GAMES_KEPT)(_Loaded)

    def start(self, path: Path) -> tuple[Process, State]:
        """A new copy of the game, and its opening."""
        game = self._loaded(path)
        with game.turn:
            if game.start is None:
                with self._loading:
                    process = self._root.fork()
                    game.start = process, State(*process.ask("load", str(path.absolute())))
        process, opening = game.start
        return process.fork(), opening

    def close(self) -> None:
        """Also ends the processes that are busy, and would not see their sockets close."""
        with suppress(ProcessLookupError):
            os.killpg(self._worker.pid, signal.SIGKILL)
        self._worker.wait()
