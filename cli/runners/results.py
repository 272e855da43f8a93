"""What `runners run` takes from SQL."""

from collections import Counter
from collections.abc import Iterator, Sequence

from duckdb import DuckDBPyConnection

from ...runners import Progress, Study
from ...runners.execution.early_stopping import Until, in_plan
from ...runners.study.catalogue import ArmPreview
from ...traces import Store


def power_sentence(arms: Sequence[ArmPreview], until_decided: bool) -> str:
    from ...analysis.attribution import study_power

    tasks = min(arm.tasks for arm in arms)
    contrasts = max(Counter(arm.model for arm in arms).values()) - 1
    power = study_power(tasks, max(1, contrasts))
    if power.smallest_effect is None or power.likely_effect is None:
        return f"With {tasks} tasks no effect can be shown, however large. Add tasks."
    return (
        f"The smallest effect that {tasks} tasks can show is {power.smallest_effect:.3f}; "
        f"one of {power.likely_effect:.3f} would show in four studies of five."
    ) + " That is for a plain run: --until-decided needs larger effects." * until_decided


def question(study: Study) -> Until | None:
    if not study.until_decided:
        return None
    from ...analysis import decided

    return decided


def decision(store: Store, progress: Progress) -> Iterator[str]:
    """Where the contrasts stand after `--until-decided`."""
    from ...analysis.attribution import JUDGED_CONTRASTS, Question, estimate
    from ...analysis.attribution.wording import counted, effect_figures, effect_label, place_of
    from ...analysis.connection import Row, ask, fetch

    def judged(connection: DuckDBPyConnection) -> list[Row]:
        estimate(connection, Question())
        return fetch(connection, f"from _explained where {JUDGED_CONTRASTS}")

    contrasts = ask(store, judged, where=in_plan(progress.plan_id))
    n_decided = sum(row["verdict"] != "undecided" for row in contrasts)
    if progress.saved:
        share = progress.saved / progress.planned
        yield f"Every contrast is decided, which saved {share:.0%} of the episodes."
    else:
        ending = "So far" if progress.remaining else "With no task left to play"
        yield f"{ending}, {n_decided} of {counted(len(contrasts), 'contrast')} decided."
    for row in contrasts:
        figures = f", {effect_figures(row)} over {counted(row['n_tasks'], 'task')}" * bool(row["n_tasks"])
        yield f"  {place_of(row)}, {effect_label(row)}: {row['verdict']}{figures}"


def hampered(store: Store, plan_id: str) -> Iterator[str]:
    from ...analysis.attribution.hampered import hampered_sentences
    from ...analysis.connection import ask

    for sentences in ask(store, hampered_sentences, where=in_plan(plan_id), only=["_hampered_arms"]).values():
        yield from sentences


def by_task(store: Store, plan_id: str) -> tuple[list[str], list[tuple[object, ...]]]:
    from ...analysis.connection import ask, table
    from ...traces.store.sql import literal

    return ask(store, lambda connection: table(connection, f"from cases({literal(plan_id)})"), only=["cases"])
