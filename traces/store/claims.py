"""Let runs on one store tell each other which episodes they are playing, so that each is paid for once."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Protocol, TypeVar

from ...schema.base import new_id
from ..errors import log
from .locks import clear_if_abandoned, holding, marking


class Wanted(Protocol):
    keys: bytearray
    """The keys of the episodes that a run means to play, a line each."""


W = TypeVar("W", bound=Wanted)


@contextmanager
def claiming(root: Path, find_missing: Callable[[], W]) -> Iterator[W]:
    """Claim what `find_missing` gives. While another run has claimed some of it, wait and then ask again."""
    folder = root / "runs"
    with ExitStack() as held:
        while True:
            with holding(folder / ".claiming"):
                # A run that is not listed here has stored its episodes before `find_missing` looks.
                claims = {mark: _keys_of(mark) for mark in folder.glob(".*.claim")}
                missing = find_missing()
                rivals = [mark for mark, keys in claims.items() if _overlap(keys, missing.keys)]
                if not rivals:
                    held.enter_context(_claim(folder / f".{new_id()}.claim", missing.keys))
                    break
            log.info("Another run is playing some of these episodes into this store. Waiting for it to end.")
            with marking(rivals[0]):
                pass
        claims.clear()
        missing.keys.clear()  # They are in the claim now, and a million of them take 25 MB.
        yield missing


@contextmanager
def _claim(mark: Path, keys: bytearray) -> Iterator[None]:
    with marking(mark):
        with suppress(OSError):  # The run is about to find out that it cannot write.
            mark.with_suffix(".keys").write_bytes(keys)
        try:
            yield
        finally:
            mark.with_suffix(".keys").unlink(missing_ok=True)


def _keys_of(mark: Path) -> bytes:
    """A run that was killed has claimed nothing."""
    listed = mark.with_suffix(".keys")
    if clear_if_abandoned(mark):
        listed.unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        return listed.read_bytes()
    return b""


def _overlap(theirs: bytes, ours: bytearray) -> bool:
    return bool(theirs) and not set(theirs.split()).isdisjoint(bytes(ours).split())
