"""Designs that are not full grids: which combinations of levels a task meets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count, product
from math import ceil, isqrt

from ...schema.base import digest
from ...schema.design import Contrast

Row = tuple[str, ...]
"""A level of each factor."""
Block = dict[Row, str]
"""Each row's sides: for each contrast, `+` if it has the level, `-` if the baseline, or else `.`."""

WHOLE = "whole"
# Against the fallback too, or cutting a part that hurts would hide the loss of one that helps.
_CONFIRMED_BY = [("lean", WHOLE), ("lean", "fallback"), ("fallback", WHOLE)]


@dataclass(frozen=True)
class Factor:
    name: str
    levels: Sequence[str]
    """The baseline first."""

    @property
    def usual(self) -> str:
        """Its level while it is not the one that varies."""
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
        rows = product(*(factor.levels for factor in self._factors))
        return self._block((row, dict(enumerate(row))) for row in rows)

    def leave_one_out(self) -> Block:
        changes = ({at: level} for at, factor in enumerate(self._factors) for level in factor.levels)
        return self._block((self._row(change), change) for change in changes)

    def screen(self, seed: str, at_once: int | None = None, *, mirrored: bool = False) -> Block:
        """A Hadamard design on each group of factors, with groups, columns and signs drawn from `seed`.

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
        """It has fewer rows where two come out alike."""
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
            row: "".join(
                "+" if varied[row].get(at) == level else "-" if varied[row].get(at) == baseline else "."
                for at, level, baseline in self._pairs
            )
            for row in sorted(varied, reverse=True)
        }


def sets_to_confirm(lean: Sequence[str], fallback: Sequence[str]) -> dict[str, list[str]]:
    """The parts that each set lacks, without a set that is the whole one or the lean one over again."""
    cuts = {"lean": sorted(lean), "fallback": sorted(fallback)}
    return {name: cut for name, cut in cuts.items() if cut and (name == "lean" or cut != cuts["lean"])}


def confirming(sets: Iterable[str]) -> tuple[list[Contrast], dict[str, str]]:
    """The contrasts of a confirmation, and the sides of each set and of the whole one."""
    names = [WHOLE, *sets]
    pairs = [(a, b) for a, b in _CONFIRMED_BY if a in names and b in names]
    sides = {
        name: "".join("+" if name == a else "-" if name == b else "." for a, b in pairs) for name in names
    }
    return [Contrast(factor="set", level=a, baseline=b) for a, b in pairs], sides


def _groups(order: Sequence[int], at_once: int | None) -> list[Sequence[int]]:
    n_groups = ceil(len(order) / (at_once or len(order)))
    return [order[start::n_groups] for start in range(n_groups)]


@cache
def hadamard(columns: int) -> list[list[bool]]:
    """The fewest rows that we can build in which that many columns, or a few more, are balanced in pairs."""
    return [row[1:] for row in next(filter(None, map(_of_order, count(columns + 1))))]


def _of_order(n: int) -> list[list[bool]]:
    """By Paley's construction, which gives Plackett and Burman's designs, or by Sylvester's doubling."""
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
