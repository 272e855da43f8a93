"""Run a command, and leave none of its processes behind: python keeper.py LIFELINE COMMAND...

The command is ended when the pipe LIFELINE closes, as it does however whyloop ends. This is a program of its
own, which starts once an episode, so it imports little.
"""

import ctypes
import os
import select
import signal
import sys

_SET_CHILD_SUBREAPER = 36
_GRACE_S = 1


def main(lifeline: int, command: list[str]) -> int:
    if sys.platform == "linux":  # Orphans become our children, also those that have left the process group.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.set_inheritable(lifeline, False)
    woken, waking = os.pipe()
    os.set_blocking(waking, False)
    signal.set_wakeup_fd(waking, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: None)  # Whoever sends it means whyloop too, and we outlast that.
    try:
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        child = os.posix_spawnp(command[0], command, os.environ, setpgroup=0, setsigdef=ignored_by_python)
    except OSError as error:
        print(f"Cannot start {command[0]}: {error.strerror}.", file=sys.stderr)
        return 127
    while (code := _exit_code(child)) is None:
        if lifeline in select.select([lifeline, woken], [], [])[0]:
            _send(-child, signal.SIGTERM)
            select.select([woken], [], [], _GRACE_S)
            break
        os.read(woken, 4096)
    _send(-child, signal.SIGKILL)
    _end_children()
    if code is None:
        return 1
    return code if code >= 0 else 128 - code


def _exit_code(child: int) -> int | None:
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if not ended:
            return None
        if ended == child:
            return os.waitstatus_to_exitcode(status)


def _end_children() -> None:
    """Each child that ends leaves its own children to us."""
    try:
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for child in _children():
                    _send(child, signal.SIGKILL)
                os.wait()
    except ChildProcessError:
        return


def _children() -> list[int]:
    if sys.platform != "linux":
        return []
    return [int(name) for name in os.listdir("/proc") if _is_child(name)]  # noqa: PTH208


def _is_child(name: str) -> bool:
    try:
        with open(f"/proc/{int(name)}/stat", "rb") as stat:  # noqa: PTH123
            return int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid()
    except (OSError, ValueError, IndexError):
        return False


def _send(target: int, number: int) -> None:
    try:
        os.kill(target, number)
    except OSError:  # It has ended already.
        return


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
