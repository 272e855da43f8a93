"""Designs: which combinations of levels a task meets."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import ceil, isqrt, prod

from ...schema.base import digest
from ...schema.run import Contrast
from ...traces.errors import UserError

Row = tuple[str, ...]
"""A row has a level of each factor."""
Block = dict[Row, str]
"""Each row has a side in each contrast: `+` if it has the level, `-` if the baseline, or else `.`."""

WHOLE = "whole"
_MOST_IN_A_GRID = 4096
# Against the fallback too, or cutting a part that hurts would hide the loss of one that helps.
_CONFIRMED_BY = [("lean", WHOLE), ("lean", "fallback"), ("fallback", WHOLE)]


@dataclass(frozen=True)
class Factor:
    name: str
    levels: Sequence[str]
    """The first level is the baseline."""

    @property
    def usual(self) -> str:
        """A factor has this level while it is not the one that varies."""
        return "on" if "on" in self.levels else self.levels[0]


class Factors:
    def __init__(self, factors: Iterable[Factor]) -> None:
        self._factors = list(factors)
        self.names = [factor.name for factor in self._factors]
        self.whole: Row = tuple(factor.usual for factor in self._factors)
        self._pairs = [
            (at, level, factor.levels[0])
            for at, factor in enumerate(self._factors)
            for level in factor.levels[1:]
        ]

    @property
    def contrasts(self) -> list[Contrast]:
        return [
            Contrast(factor=self.names[at], level=level, baseline=baseline)
            for at, level, baseline in self._pairs
        ]

    def without(self, names: Iterable[str]) -> Row:
        return self._row({self.names.index(name): "off" for name in names})

    def full(self) -> Block:
        rows = full_grid([factor.levels for factor in self._factors])
        return self._block((row, dict(enumerate(row))) for row in rows)

    def leave_one_out(self) -> Block:
        changes = ({at: level} for at, factor in enumerate(self._factors) for level in factor.levels)
        return self._block((self._row(change), change) for change in changes)

    def screen(self, seed: str, at_once: int | None = None, *, mirrored: bool = False) -> Block:
        """Lay a Hadamard design on each group of factors. Groups, columns and signs are drawn from `seed`.

        The signs make every row a uniform draw, so no interaction can lean on a factor that does nothing.
        Where tasks share their draws, a draw's mirror image cancels what pairs of factors lend to others.
        """
        order = sorted(range(len(self.names)), key=lambda at: digest(seed, self.names[at]))
        marked = []
        for group in _groups(order, at_once):
            for turn in range(max(len(self._factors[at].levels) for at in group) - 1):
                sides = [self._two_levels(at, turn, seed, mirrored) for at in group]
                for signs in hadamard(len(group)):
                    change = {at: two[sign] for at, two, sign in zip(group, sides, signs, strict=False)}
                    marked.append((self._row(change), change))
        return self._block(marked)

    def most_in_a_screen(self, at_once: int | None = None) -> int:
        """Count the rows of a screen. It has fewer where two come out alike."""
        turns = max(len(factor.levels) for factor in self._factors) - 1
        return turns * sum(len(hadamard(len(group))) for group in _groups(range(len(self.names)), at_once))

    def _two_levels(self, at: int, turn: int, seed: str, mirrored: bool) -> tuple[str, str]:
        baseline, *levels = self._factors[at].levels
        level = levels[turn % len(levels)]
        is_flipped = (int(digest(seed, turn, self.names[at]), 16) + mirrored) % 2
        return (level, baseline) if is_flipped else (baseline, level)

    def _row(self, change: Mapping[int, str]) -> Row:
        return tuple(change.get(at, usual) for at, usual in enumerate(self.whole))

    def _block(self, marked: Iterable[tuple[Row, Mapping[int, str]]]) -> Block:
        """A row is in the contrasts of the factors that were varied to make it.

        Rows that begin alike follow each other, so that a model can reuse the start of a prompt.
        """
        varied: dict[Row, dict[int, str]] = {}
        for row, change in marked:
            varied.setdefault(row, {}).update(change)
        return {
            row: "".join(_side(varied[row].get(at), level, baseline) for at, level, baseline in self._pairs)
            for row in sorted(varied, reverse=True)
        }


def full_grid(levels: Collection[Sequence[str]]) -> list[Row]:
    """Cross the levels of all factors, unless that is more than anyone could play."""
    size = prod(len(each) for each in levels)
    if size > _MOST_IN_A_GRID:
        raise UserError(
            f"A full grid of {len(levels)} factors has {size:,} arms, and the most is {_MOST_IN_A_GRID:,}. "
            "Use --design screen, or vary less. With --ablate, --pin leaves a part alone."
        )
    return list(product(*levels))


def sets_to_confirm(lean: Sequence[str], fallback: Sequence[str]) -> dict[str, list[str]]:
    """Return the parts that each set lacks. A set that repeats the whole or the lean one is left out."""
    cuts = {"lean": sorted(lean), "fallback": sorted(fallback)}
    return {name: cut for name, cut in cuts.items() if cut and (name == "lean" or cut != cuts["lean"])}


def confirming(sets: Iterable[str]) -> tuple[list[Contrast], dict[str, str]]:
    """Return the contrasts of a confirmation, and the sides of each set and of the whole one."""
    names = [WHOLE, *sets]
    pairs = [(a, b) for a, b in _CONFIRMED_BY if a in names and b in names]
    sides = {name: "".join(_side(name, a, b) for a, b in pairs) for name in names}
    return [Contrast(factor="set", level=a, baseline=b) for a, b in pairs], sides


def _side(value: str | None, level: str, baseline: str) -> str:
    if value == level:
        return "+"
    return "-" if value == baseline else "."


def _groups(order: Sequence[int], at_once: int | None) -> list[Sequence[int]]:
    n_groups = ceil(len(order) / (at_once or len(order)))
    return [order[start::n_groups] for start in range(n_groups)]


@cache
def hadamard(columns: int) -> list[list[bool]]:
    """Build the fewest rows that we can in which that many columns, or a few more, are balanced in pairs."""
    order = columns + 1
    while not (matrix := _of_order(order)):
        order += 1
    return [row[1:] for row in matrix]


def _of_order(n: int) -> list[list[bool]]:
    """Try Paley's construction, which gives Plackett and Burman's designs, and then Sylvester's doubling."""
    if n == 1:
        return [[True]]
    prime = n - 1
    if n % 4 == 0 and all(prime % divisor for divisor in range(2, isqrt(prime) + 1)):
        squares = {k * k % prime for k in range(1, prime)}
        return [
            [True] * n,
            *([True, *((j - i) % prime in squares for j in range(prime))] for i in range(prime)),
        ]
    half = [] if n % 2 else _of_order(n // 2)
    return [row + row for row in half] + [row + [not sign for sign in row] for row in half]
