"""Names for arms."""

from collections import Counter
from collections.abc import Callable, Sequence

from .connection import Row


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

    def scaffold(row: Row) -> str | None:
        shared = labels(row)
        if n_alike[shared] == 1:
            return row["scaffold"]
        pairs = settings[shared, row["arm_id"]]
        own = [f"{k}={v}" for k, v in sorted(pairs) if n_holders[shared, (k, v)] < n_alike[shared]]
        own += [f"@{row['arm_id'][:8]}"] * (n_twins[shared, frozenset(pairs)] > 1)
        return " ".join(filter(None, [row["scaffold"], *own]))

    return [row | {"scaffold": scaffold(row)} for row in rows]


def arm_namer(
    rows: Sequence[Row], labels: Sequence[str] = ("model", "strategy", "scaffold")
) -> Callable[[Row], str]:
    """Name the arms of `rows` by those of their labels that differ, or else by all."""
    telling = [label for label in labels if len({row[label] for row in rows}) > 1] or labels
    return lambda row: " / ".join(row[label] for label in telling if row[label]) or "(no label)"
