"""A set of episode keys in a third of the memory that a `set` takes."""

from collections.abc import Iterable

_BUCKETS = 1 << 16


class KeySet:
    """The keys of a bucket are the lines of one string, which spares an object for each."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._buckets: dict[int, str] = {}
        for key in keys:
            bucket = hash(key) % _BUCKETS
            self._buckets[bucket] = self._buckets.get(bucket, "\n") + f"{key}\n"

    def __bool__(self) -> bool:
        return bool(self._buckets)

    def __contains__(self, key: str) -> bool:
        return f"\n{key}\n" in self._buckets.get(hash(key) % _BUCKETS, "")
