"""Effects and their intervals, drawn in characters."""

from ...analysis.connection import Row


def bars(effects: list[Row], width: int) -> list[str]:
    """On one scale, a bar from zero to each effect, which a thin line brackets with its interval."""
    keys = ("ci_low", "effect", "ci_high")
    values = [0, *(effect[key] for effect in effects for key in keys if effect[key] is not None)]
    least, span = min(values), max(values) - min(values) or 1

    def place(value: float) -> int:
        return round((value - least) / span * (width - 1))

    def bar(effect: Row) -> str:
        cells = [" "] * width
        if effect["effect"] is not None:
            zero, low, point, high = place(0), *(place(effect[key]) for key in keys)
            cells[min(zero, point) : max(zero, point)] = "█" * abs(point - zero)
            cells[low:high] = "─" * (high - low)
            cells[zero] = "┼" if low <= zero <= high else "│"
            cells[low], cells[high], cells[point] = "├", "┤", "●"
        return "".join(cells)

    return [bar(effect) for effect in effects]
