"""Run a command, and leave none of its processes behind: python keeper.py LIFELINE MOUNTS... -- COMMAND...

The command is ended when the pipe LIFELINE closes, as it does however whyloop ends. This is a program of its
own, which starts once an episode, so it imports little. Each mount is three words, as in `process.Mount`.
"""

import ctypes
import os
import select
import signal
import sys

_SET_CHILD_SUBREAPER = 36
_GRACE_S = 1
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_SLAVE = 1, 32, 0x1000, 0x4000, 0x80000


def main(lifeline: int, mounts: list[str], command: list[str]) -> int:
    try:
        if mounts:
            _mount_all(mounts)
    except OSError as error:
        print(f"Cannot start {command[0]} with its ignored files: {error}.", file=sys.stderr)
        return 127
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


def _mount_all(mounts: list[str]) -> None:
    """Mount the user's folders as overlays, their files read-only and the copies, for the command alone."""
    libc = ctypes.CDLL(None, use_errno=True)

    def check(result: int) -> None:
        if result:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
        names = [os.fsencode(each) for each in (source, target, kind)]
        check(libc.mount(*names, ctypes.c_ulong(flags), os.fsencode(options)))

    if libc.unshare(_CLONE_NEWNS):  # Anyone but root needs a user namespace, and stays themselves in it.
        user, group = os.getuid(), os.getgid()
        check(libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS))
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:  # noqa: PTH123
                file.write(text)
    mount("none", "/", _MS_REC | _MS_SLAVE)
    for source, target, layer in zip(mounts[::3], mounts[1::3], mounts[2::3], strict=True):
        if not layer:
            mount(source, target, _MS_BIND | _MS_REC)
        elif os.path.isdir(source):  # noqa: PTH112
            lower = os.open(source, os.O_RDONLY)  # Its path may hold the commas that separate options.
            options = f"lowerdir=/proc/self/fd/{lower},upperdir={layer}/upper,workdir={layer}/work,userxattr"
            mount("overlay", target, 0, "overlay", options)
        else:
            mount(source, target, _MS_BIND)
            kept = os.statvfs(source).f_flag & 0b1110  # A user may not lift nosuid, nodev or noexec.
            mount("none", target, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | kept)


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
    divide = sys.argv.index("--")
    sys.exit(main(int(sys.argv[1]), sys.argv[2:divide], sys.argv[divide + 1 :]))
