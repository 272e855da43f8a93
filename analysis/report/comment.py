"""An answer as a short comment on a pull request, in markdown."""

from collections.abc import Iterator

import duckdb

from ..attribution.answer import MOST_COSTED, Answer
from ..attribution.behaviours import is_behaviour
from ..attribution.headline import cost_phrase
from ..attribution.prose import counted, listed
from ..attribution.wording import effect_figures, effect_label, from_and_to, place_of, quantity, verdict_of
from ..connection import Row, fetch
from ..pages.markup import as_markdown

_MOST_TASKS, _MOST_NOTES = 8, 3


def comment(connection: duckdb.DuckDBPyConnection, answer: Answer) -> Iterator[str]:
    """Yield a comment's lines, from the connection that `answer` was read from."""
    paragraph = " ".join(answer.headline())
    if answer.gate:
        result, _, reason = paragraph.partition(": ")
        yield f"**whyloop: {result.lower()}.** {_text(reason[0].upper() + reason[1:])}"
    else:
        yield f"**whyloop:** {_text(paragraph)}"
    if shown := answer.ranked[:MOST_COSTED]:
        yield from ["", *_table(answer, shown)]
    notes = answer.warnings()[:_MOST_NOTES]
    if broken := _broken(connection, answer, shown):
        notes.insert(0, f"{counted(len(broken), 'task')} broke: {listed(broken, _MOST_TASKS)}.")
    if n_hidden := len(answer.ranked) - len(shown):
        notes.append(f"Not shown: {counted(n_hidden, 'more row')}.")
    if notes:
        yield from ["", *(f"- {_text(note)}" for note in notes)]
    for charge in [each for screen in answer.screens for each in screen.charges()][:_MOST_NOTES]:
        # Nothing can end an indented block of code from within.
        yield from ["", _text(charge.sentence), "", *(f"    {line}" for line in charge.lines)]
    if step := answer.next_step():
        yield from ["", _text(step.text)]


def _table(answer: Answer, effects: list[Row]) -> Iterator[str]:
    metric = _text(quantity(answer.metric).removeprefix("the "))
    yield f"| Change | {metric[0].upper()}{metric[1:]} | Effect (95% interval) | Verdict | An episode costs |"
    yield "|---" * 5 + "|"
    for row in effects:
        cells = [
            _text(f"{effect_label(row)}, on {place_of(row)}"),
            from_and_to(row),
            effect_figures(row),
            verdict_of(row),
            _text(cost_phrase(row) or "unknown"),
        ]
        yield f"| {' | '.join(cells)} |"


def _broken(connection: duckdb.DuckDBPyConnection, answer: Answer, effects: list[Row]) -> list[str]:
    """Name the tasks that the effects lost, the worst first."""
    if is_behaviour(answer.metric):
        return []
    losing = [row for row in effects if row["losses"]]
    keys = {(row["effect_id"], row["split_key"]) for row in losing}
    form = "{env}/{task_id:.60}" if len({row["env"] for row in effects}) > 1 else "{task_id:.60}"
    names = []
    for estimand in dict.fromkeys(row["estimand"] for row in losing):
        query = f"""
            select effect_id, split_by::varchar as split_key, env, task_id
            from ({answer.estimate.flips_sql(estimand)})
            where not is_win order by abs(contrast) desc, env, try_cast(task_id as bigint), task_id
        """
        lost = fetch(connection, query)
        names += [form.format_map(task) for task in lost if (task["effect_id"], task["split_key"]) in keys]
    return list(dict.fromkeys(names))


def _text(text: str) -> str:
    """In a comment, @name would notify someone even if it is escaped."""
    return as_markdown(text).replace("@", "@\N{WORD JOINER}")
