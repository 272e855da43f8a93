"""Write numbers and lists as a sentence has them."""

import math
from collections.abc import Collection, Sequence


def figure(value: float, sign: str = "") -> str:
    """Write three decimals, but whole numbers for the large and two digits for the tiny."""
    if abs(value) >= 100:
        return f"{value:{sign},.0f}"
    if not 1e-12 < abs(value) < 0.001:
        return f"{round(value, 3) + 0.0:{sign}.3f}"
    return f"{value:{sign}.{1 - math.floor(math.log10(abs(value)))}f}".rstrip("0")


def percent(share: float, sign: str = "") -> str:
    """Write a share as a number of percent: whole, but with a digit of its own if it is under 1."""
    points = round(100 * share, 9) + 0.0
    if 0 < abs(points) < 0.95:
        return f"{points:{sign}.{-math.floor(math.log10(abs(points)))}f}"
    return f"{points:{sign},.0f}"


def rounded(value: float, decimals: int, sign: str = "", avoid: Collection[float] = ()) -> str:
    """Round a number, but not onto one in `avoid`, where it matters on which side of that it is."""
    value = round(value, 9)
    while round(value, decimals) in avoid and value not in avoid and decimals < 6:
        decimals += 1
    return f"{value:{sign},.{decimals}f}" if round(value, decimals) else "0"


def rate(share: float, decimals: int = 0) -> str:
    """Write a rate as a percentage, which is 0% or 100% only if that is exact."""
    return f"{rounded(100 * share, decimals, avoid=(0, 100))}%"


def amount(value: float, unit: str) -> str:
    """Write a cost, whole if it is 10 or more and otherwise with two digits."""
    decimals = 1 - math.floor(math.log10(value)) if 0 < value < 10 else 0
    if unit == "dollars":
        return f"${value:,.{max(decimals, 2) if value < 100 else 0}f}"
    return f"{value:,.{decimals}f} {unit}"


def p_figure(p: float) -> str:
    """Write a p-value with enough digits to show on which side of 0.05 it is."""
    if p < 0.001:
        return "under 0.001"
    digits = next((n for n in range(2 if p >= 0.01 else 3, 6) if round(p, n) != 0.05), 2)
    return f"{p:.{digits}f}"


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(items: Sequence[str], most: int | None = None, rest: str = "{:,} more") -> str:
    """Join items as a sentence does. Those after the first `most` are only counted, in the form of `rest`."""
    if most is not None and len(items) > most:
        items = [*items[:most], rest.format(len(items) - most)]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def as_sentence(text: str) -> str:
    return text[0].upper() + text[1:] + "."
