"""Names for arms and for levels."""

import os
import re
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import duckdb

from .connection import Row, fetch

if TYPE_CHECKING:
    from ..schema import Trajectory

LABELS = ("model", "strategy", "scaffold")

_LONGEST_PHRASE = 48
_LONGEST_WORD = 200
_OPENING = 24
_FOLDERS = re.compile(r"(?<![\w./])(?:~|\.\.)?/(?:[^\s/,]+/)+")


def level_name(level: str) -> str:
    """A level that is a text, such as a prompt, goes by its opening and a hash. Any other is its own name."""
    longest = _LONGEST_PHRASE if re.search(r"\s", level) else _LONGEST_WORD
    if len(level) <= longest and level.isprintable():
        return level
    opening = " ".join(level[:200].split())[:_OPENING].rstrip()
    return f"{opening}…{zlib.crc32(level.encode(errors='replace')) >> 8:06x}"


def short_names(levels: Collection[str], *, are_arms: bool = False) -> dict[str, str]:
    """Name levels by what tells them apart. A path keeps only the folders that are needed for that.

    The level of an arm has its labels between slashes, and loses those that all the others have too.
    """

    def with_folders(level: str, count: int) -> str:
        kept = _FOLDERS.sub(lambda path: "/".join(path[0].split("/")[-count - 1 :]), level)
        return kept.replace("cmd:", "", 1)

    for count in range(4):
        names = {level: with_folders(level, count) for level in levels}
        if len(set(names.values())) == len(names):
            break
    else:
        names = {level: level for level in levels}
    if are_arms and len(names) > 1:
        pieces = [name.split("/") for name in names.values()]
        for end in (0, -1):
            while all(len(own) > 1 and own[end] == pieces[0][end] for own in pieces):
                for own in pieces:
                    del own[end]
        names = {level: "/".join(own) for level, own in zip(names, pieces, strict=True)}
    texts = {level: name for level, name in names.items() if level_name(name) != name}
    return names | _from_their_difference(texts)


def _from_their_difference(texts: dict[str, str]) -> dict[str, str]:
    """Two prompts often open alike, so each is quoted from the word at which they part."""
    shared = os.path.commonprefix(list(texts.values()))  # noqa: RUF071 (these are no paths)
    start = shared.rfind(" ") + 1 if len(texts) > 1 else 0
    excerpts = {}
    for level, text in texts.items():
        rest = " ".join(text[start : start + _LONGEST_WORD].split())
        excerpts[level] = f"…{rest[:_OPENING].rstrip()}…" if len(rest) > _OPENING else f"…{rest}"
    if start and len(set(excerpts.values())) == len(excerpts):
        return excerpts
    return {level: level_name(text) for level, text in texts.items()}


def with_short_labels(rows: Sequence[Row]) -> list[Row]:
    """Shorten the models and strategies of some rows, which may be paths and command lines."""
    models, strategies = (short_names({row[key] for row in rows} - {None}) for key in ("model", "strategy"))
    return [
        row | {"model": models.get(row["model"]), "strategy": strategies.get(row["strategy"])} for row in rows
    ]


def is_earlier_text(level: str) -> bool:
    """Tell whether a level is what a file held before an edit. The latest text has the file's own name."""
    return bool(re.search(r"@[0-9a-f]{8}$", level))


def tell_apart(rows: Sequence[Row]) -> list[Row]:
    """Where arms share all labels, add to their scaffolds the settings that differ, or else their ids."""

    def labels(row: Row) -> tuple[str, ...]:
        return row["env"], row["model"], row["strategy"], row["scaffold"]

    settings = {
        (labels(row), row["arm_id"]): {*(row["components"] or {}).items(), *(row["tags"] or {}).items()}
        for row in rows
    }
    n_alike = Counter(shared for shared, _ in settings)
    n_holders = Counter((shared, pair) for (shared, _), pairs in settings.items() for pair in pairs)
    n_twins = Counter((shared, frozenset(pairs)) for (shared, _), pairs in settings.items())

    levels: dict[str, set[str]] = {}
    for key, value in set().union(*settings.values()):
        levels.setdefault(key, set()).add(value)
    names = {key: short_names(own) for key, own in levels.items()}

    def scaffold(row: Row) -> str | None:
        shared = labels(row)
        pairs = sorted(settings[shared, row["arm_id"]])
        label = row["scaffold"] and _with_level_names(row["scaffold"], pairs, names)
        if n_alike[shared] == 1:
            return label
        own = [f"{k}={names[k][v]}" for k, v in pairs if n_holders[shared, (k, v)] < n_alike[shared]]
        if n_twins[shared, frozenset(pairs)] > 1:
            own.append(f"@{row['arm_id'][:8]}")
        added = [setting for setting in own if setting not in (label or "").split(",")]
        return " ".join(filter(None, [None if label == "default" else label, *added])) or label

    return [row | {"scaffold": scaffold(row)} for row in rows]


def arm_namer(rows: Sequence[Row], labels: Sequence[str] = LABELS) -> Callable[[Row], str]:
    """Name the arms of `rows` by those of their labels that differ, or else by all."""
    telling = [label for label in labels if len({row[label] for row in rows}) > 1] or labels
    names = {label: short_names({row[label] for row in rows} - {None}) for label in telling}

    def name(row: Row) -> str:
        own = [
            row[label] if label == "scaffold" else names[label].get(row[label], row[label])
            for label in telling
        ]
        return " / ".join(filter(None, own)) or "(no label)"

    return name


def named(arms: Sequence[Row]) -> list[Row]:
    """Give each arm its `name` among those of its environment. They come in the order of environments."""
    found = []
    for _, group in groupby(tell_apart(arms), lambda arm: arm["env"]):
        own = list(group)
        name = arm_namer(own)
        found += [arm | {"name": name(arm)} for arm in own]
    return found


class ArmNames:
    """The one name of each arm of a study. Any other arm, such as a replay's, is named in that style."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.arms = named(fetch(connection, "from _named_arms"))
        self._names = {(arm["env"], arm["arm_id"]): arm["name"] for arm in self.arms}
        self._namers = {env: arm_namer(list(own)) for env, own in groupby(self.arms, lambda arm: arm["env"])}

    def of(self, arm: Row) -> str:
        """Name the arm of a row that has `env` and the columns of `_arm_labels`."""
        if name := self._names.get((arm["env"], arm["arm_id"])):
            return name
        [arm] = tell_apart([arm])
        own = self._namers.get(arm["env"], arm_namer([arm]))(arm)
        return own if not arm["scaffold"] or arm["scaffold"] in own else f"{own} / {arm['scaffold']}"

    def of_episode(self, episode: "Trajectory") -> str:
        return self.of(vars(episode.arm) | {"env": episode.task.env, "components": episode.arm.levels})


def _with_level_names(
    scaffold: str, settings: Iterable[tuple[str, str]], names: dict[str, dict[str, str]]
) -> str:
    """A label spells out the values that were varied, and has a file or a commit as the user typed it."""
    for key, value in settings:
        given = value.rpartition("@")[0] if is_earlier_text(value) else value
        for spelling in (value, f"@{given}", given):
            if f"{key}={spelling}," in f"{scaffold},":
                named = f"{scaffold},".replace(f"{key}={spelling},", f"{key}={names[key][value]},")
                scaffold = named.removesuffix(",")
                break
    return scaffold
