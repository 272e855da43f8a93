"""The program that runs TextWorld. Each of its processes serves one socket, and ends when that closes.

TextWorld cannot share a process with anything: its parsers are global, and its planner replaces
`sys.stdout` and `sys.argv`. It takes seconds to load a game, so episodes are forks of one that is loaded.
"""

import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any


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
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # No one waits for a fork.
    player = None
    while True:
        name, *arguments = connection.recv()
        try:
            player = player or GameHost()
            if name != "fork":
                connection.send(getattr(player, name)(*arguments))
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
