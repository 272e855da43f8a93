"""Cut texts to a budget. The longest lose their middles first, so that actions outlast long observations."""

from collections.abc import Sequence

CHARACTERS_PER_TOKEN = 4

_GAP = "[...]"
# Below this a line says nothing, so whole lines go instead.
_SHORTEST_LINE = 80


def fit(texts: Sequence[Sequence[str]], budget: int | None) -> list[str]:
    """Join each text's lines, in at most `budget` characters for them all."""
    whole = ["\n".join(lines) for lines in texts]
    if budget is None:
        return whole
    room = _cap([len(text) for text in whole], budget)
    fitted = []
    for lines in texts:
        width = max(_SHORTEST_LINE, _cap([len(line) for line in lines], room - len(lines) + 1))
        fitted.append(_cut("\n".join(_cut(line, width) for line in lines), room))
    return fitted


def _cap(lengths: Sequence[int], budget: int) -> int:
    """The largest limit under which the lengths sum to no more than the budget."""
    for done, length in enumerate(sorted(lengths)):
        if length > (share := budget // (len(lengths) - done)):
            return share
        budget -= length
    return max(lengths, default=0)


def _cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    tail = (limit - len(_GAP)) // 3
    return text[: limit - len(_GAP) - tail] + _GAP + text[len(text) - tail :]
