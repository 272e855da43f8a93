"""What `runners run` takes from SQL."""

from collections import Counter
from collections.abc import Sequence

from ...runners.catalogue import ArmPreview
from ...traces import Store


def power_sentence(arms: Sequence[ArmPreview]) -> str:
    from ...analysis.attribution import study_power

    tasks = min(arm.tasks for arm in arms)
    contrasts = max(Counter(arm.model for arm in arms).values()) - 1
    power = study_power(tasks, max(1, contrasts))
    if power.smallest_effect is None or power.likely_effect is None:
        return f"With {tasks} tasks no effect can be shown, however large. Add tasks."
    return (
        f"The smallest effect that {tasks} tasks can show is {power.smallest_effect:.3f}; "
        f"one of {power.likely_effect:.3f} would show in four studies of five."
    )


def by_task(store: Store, plan_id: str) -> tuple[list[str], list[tuple[object, ...]]]:
    from ...analysis.connection import ask, table
    from ...traces.sql import literal

    return ask(
        store, lambda connection: table(connection, f"from cases({literal(plan_id)})"), topics=["cases"]
    )
