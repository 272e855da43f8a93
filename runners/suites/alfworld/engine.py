"""Start the processes that run TextWorld, and talk to them. Every call here blocks.

TextWorld cannot share a process with anything: its parsers are global, and its planner replaces
`sys.stdout` and `sys.argv`. It takes seconds to load a game, so episodes are forks of one that is loaded.
Those processes run this file as their program, so it imports nothing of whyloop's.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from typing import Any, NamedTuple

# A task's arms are played together, so a few loaded games serve them all.
_GAMES_KEPT = 12


class State(NamedTuple):
    text: str
    commands: list[str]
    won: bool


class Process:
    """The process ends when this object is dropped, and when this program dies."""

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
    """A game is kept at its start, once it is loaded by the first episode that needs it."""

    def __init__(self, path: Path) -> None:
        self.path, self.turn = path, threading.Lock()
        self.start: tuple[Process, State] | None = None


class Engine:
    def __init__(self) -> None:
        ours, theirs = Pipe()
        with theirs:
            self._worker = subprocess.Popen(
                [sys.executable, "-P", __file__, str(theirs.fileno())],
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
        """Return a new copy of the game, and its opening."""
        game = self._loaded(path)
        with game.turn:
            if game.start is None:
                with self._loading:
                    process = self._root.fork()
                    game.start = process, State(*process.ask("load", str(path.absolute())))
        process, opening = game.start
        return process.fork(), opening

    def close(self) -> None:
        """Kill the whole group, since a process that is busy would not see its socket close."""
        with suppress(ProcessLookupError):
            os.killpg(self._worker.pid, signal.SIGKILL)
        self._worker.wait()


class GameHost:
    def __init__(self) -> None:
        from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
        from textworld.envs import PddlEnv

        self._new_game = lambda: AlfredDemangler(PddlEnv())

    def load(self, path: str) -> tuple[str, list[str], bool]:
        self._game: Any = self._new_game()
        self._game.load(path)
        return _seen(self._game.reset())

    def step(self, command: str) -> tuple[str, list[str], bool]:
        return _seen(self._game.step(command)[0])

    def plan(self) -> list[str]:
        # The planner runs after any step, and a command that is none changes nothing.
        self._game.unwrapped.request_infos.policy_commands = True
        return self._game.step("")[0]["policy_commands"]


def _seen(state: Any) -> tuple[str, list[str], bool]:
    return state.feedback, state["admissible_commands"], bool(state["won"])


def serve(connection: Connection) -> None:
    """Each process serves one socket, and ends when that closes."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # No one waits for a fork.
    host = None
    while True:
        name, *arguments = connection.recv()
        try:
            host = host or GameHost()
            if name != "fork":
                connection.send(getattr(host, name)(*arguments))
                continue
            connection.send(None)
            socket = Connection(recv_handle(connection))
            if os.fork() == 0:
                connection, socket = socket, connection
            socket.close()
        except Exception as error:
            connection.send(RuntimeError(f"TextWorld failed with {type(error).__name__}: {error}"))


if __name__ == "__main__":
    with suppress(EOFError, OSError):
        serve(Connection(int(sys.argv[1])))
    os._exit(0)
