"""Reflection records: what one module of an episode was given, what it did, and what went wrong."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from ..traces import Store
from ..traces.errors import UserError, log, unknown
from ..traces.store import StoreLike
from .connection import ask

# pydantic takes longer to import than most queries take to run.
if TYPE_CHECKING:
    from ..schema import ModuleId, Score, Step, Trajectory

CHARACTERS_PER_TOKEN = 4
MIN_TOKENS = 16
UNNAMED_MODULE = "agent"

_REJECTIONS = {
    "malformed": "was not in the form of an action",
    "unknown_tool": "called a tool that does not exist",
    "bad_arguments": "gave a tool the wrong arguments",
    "repeated_call": "repeated an earlier call",
    "empty": "held no action",
    "truncated": "was cut at the token limit",
}

_GAP = "[...]"
# Below this a line says nothing, so whole lines go instead.
_SHORTEST_LINE = 80


@dataclass(frozen=True, kw_only=True)
class Reflection:
    """One module's part in one episode. None means unknown or absent."""

    trajectory_id: str
    module_id: ModuleId
    arm_id: str
    """With `module_id`, this id finds the prompt in the view `modules`."""
    env: str
    task_id: str
    sample: int
    inputs: str
    """The inputs are the task, and what earlier modules handed to this one."""
    outputs: str
    """The outputs are the module's own thoughts and actions, with what it saw of their results."""
    solved: bool | None
    """Like `score`, this judges the whole episode."""
    score: float | None
    feedback: str
    """Feedback is never empty, and never about another module's steps."""
    gold: str | None


def reflections(
    store: StoreLike,
    *,
    study: str | None = None,
    where: str | None = None,
    module: str | None = None,
    gold: bool = True,
    max_tokens: int | None = None,
) -> list[Reflection]:
    """Return a record for each episode and prompt in it, by task. Test tasks never have any.

    `where` is a SQL condition on `trajectories`. Without `gold`, the label is left out, as is any feedback
    that might give it away. `max_tokens` bounds the texts of each record, at four characters to a token.
    """
    records = ask(
        store, lambda db: list(_records(db, module, gold, max_tokens)), study=study, where=where, only=()
    )
    # The store's order depends on which episode ended first, and a resumed search must ask the same.
    return sorted(records, key=lambda record: (record.env, record.task_id, record.arm_id, record.sample))


def export_reflections(
    store: Store,
    out: Path,
    *,
    study: str | None,
    where: str | None,
    module: str | None,
    gold: bool,
    max_tokens: int | None,
) -> int:
    """Write the records as JSON lines, holding a few at a time, and return how many there were."""
    from ..traces.store import as_store, refuse_damage
    from ..traces.text_files import write_text

    def export(connection: duckdb.DuckDBPyConnection) -> int:
        count = 0

        def lines() -> Iterator[str]:
            nonlocal count
            for record in _records(connection, module, gold, max_tokens):
                count += 1
                yield json.dumps(vars(record), ensure_ascii=False) + "\n"

        write_text(out.expanduser(), lines())
        return count

    refuse_damage(as_store(store).check(), "Nothing was exported")
    return ask(store, export, study=study, where=where, only=())


def _records(
    connection: duckdb.DuckDBPyConnection, module: str | None, gold: bool, max_tokens: int | None
) -> Iterator[Reflection]:
    from ..traces.store.reader import read_trajectories

    if max_tokens is not None and max_tokens < MIN_TOKENS:
        raise UserError(f"A record cannot be cut to {max_tokens} tokens. Allow at least {MIN_TOKENS}.")
    if module is not None:
        _check_module(connection, module)
    connection.execute("""
        create table _reflected as
        select trajectory_id, test.task_id is not null as is_held_out
        from trajectories left join (
            select env, task_id from _file_splits where split = 'test'
            union select env, task_id from _file_trajectories where lower(trim(split)) = 'test'
        ) as test using (env, task_id)
        where end_reason not in ('error', 'aborted', 'skipped')
    """)
    [(held_out,)] = connection.execute("select count(*) from _reflected where is_held_out").fetchall()
    if held_out:
        log.info(f"Episodes left out because theirs is a test task: {held_out:,}.")
    for episode in read_trajectories(connection, "from _reflected where not is_held_out"):
        parts = _parts(episode)
        for name, part in parts.items():
            if module in (None, name):
                yield _record(episode, name, part, len(parts) == 1, gold, max_tokens)


def _check_module(connection: duckdb.DuckDBPyConnection, module: str) -> None:
    query = (
        "select module_id from _file_modules union select module_id from _file_steps where source = 'model'"
    )
    known = sorted({name or UNNAMED_MODULE for (name,) in connection.execute(query).fetchall()})
    if module not in [*known, UNNAMED_MODULE]:
        raise unknown("module", module, known)


def _parts(episode: Trajectory) -> dict[str, list[Step]]:
    """Gather each prompt's steps, with the handoffs and the user's turns that it read."""
    parts: dict[str, list[Step]] = {}
    unread: list[Step] = []
    for step in episode.steps:
        if step.source == "model":
            parts.setdefault(step.module_id or UNNAMED_MODULE, []).extend([*unread, step])
            unread = []
        elif step.source == "user" or step.module_id == "handoff":
            unread.append(step)
    return parts or {next((each.module_id for each in episode.arm.modules), UNNAMED_MODULE): []}


def _record(
    episode: Trajectory, module: str, steps: list[Step], is_alone: bool, gold: bool, max_tokens: int | None
) -> Reflection:
    from ..schema import ModuleId

    first = next((number for number, step in enumerate(steps) if step.source == "model"), 0)
    given = [episode.task.input, *(step.observation or step.action for step in steps[:first])]
    inputs = list(dict.fromkeys(filter(None, given)))
    outputs = [line for step in steps[first:] for line in step_lines(step)]
    if not outputs and episode.answer:
        outputs = [episode.answer]
    label = episode.task.gold if gold else None
    texts = [inputs, outputs, _feedback(episode, module, steps, is_alone, gold), [label or ""]]
    cut = fit(texts, max_tokens and max_tokens * CHARACTERS_PER_TOKEN)
    return Reflection(
        trajectory_id=episode.trajectory_id,
        module_id=ModuleId(module),
        arm_id=episode.arm.arm_id,
        env=episode.task.env,
        task_id=episode.task.task_id,
        sample=episode.sample,
        inputs=cut[0],
        outputs=cut[1],
        solved=episode.solved,
        score=episode.outcome.score if episode.outcome else None,
        feedback=cut[2],
        gold=label and cut[3],
    )


def step_lines(step: Step) -> list[str]:
    if step.source != "model":
        return [f"{'User' if step.source == 'user' else 'Given'}: {step.observation or step.action or ''}"]
    action = step.action or (step.attempts[-1].reply.strip() if step.attempts and not step.thought else None)
    seen = step.observation if step.shown is None else step.shown
    if step.observation and not seen:
        seen = "(withheld)"
    parts = {"Thought": step.thought, "Action": action, "Observation": seen}
    return [f"{name}: {text}" for name, text in parts.items() if text]


def _feedback(
    episode: Trajectory, module: str, steps: Sequence[Step], is_alone: bool, gold: bool
) -> list[str]:
    """The words of a score for the whole episode may speak of any step, so only a lone module gets them."""
    latest = {(score.scorer, score.module_id): score for score in episode.scores}.values()
    words = [
        words
        for score in latest
        if score.module_id == module or (is_alone and score.module_id is None)
        if (words := _words(score, gold))
    ]
    if gold and episode.task.gold and not (words or episode.solved):
        words = [f"The right answer is {episode.task.gold!r}."]
    return [_verdict(episode, is_alone), *dict.fromkeys(words), *_faults(steps)]


def _words(score: Score, gold: bool) -> str | None:
    # A scorer that does not say whether its words hold the label is not trusted.
    text = (score.feedback or "").strip() if gold or score.uses_gold is False else None
    return text and (f"This module alone: {text}" if score.module_id else text)


def _verdict(episode: Trajectory, is_alone: bool) -> str:
    score = episode.outcome.score if episode.outcome else None
    if episode.solved is None:
        verdict = "was not scored" if score is None else f"scored {score:.3g}"
    else:
        verdict = "was solved" if episode.solved else "was not solved"
        verdict += "" if score in (None, 0, 1) else f", and scored {score:.3g}"
    is_cut_short = is_alone and episode.end_reason not in ("finished", "unknown")
    ending = f" It ended in {episode.end_reason}." if is_cut_short else ""
    return f"The task {verdict}.{ending}"


def _faults(steps: Sequence[Step]) -> list[str]:
    """List what the steps themselves show to have gone wrong. It takes no label to see it."""
    faults: Counter[str] = Counter()
    for step in steps:
        faults.update(
            f"A reply {_REJECTIONS[each.verdict]}" for each in step.attempts if each.verdict != "accepted"
        )
        for call in step.tool_calls:
            if call.invented_id:
                arguments = json.dumps(call.arguments, ensure_ascii=False)
                faults[f"{call.name}({arguments}) used an id that no result had listed"] += 1
            elif call.is_error:
                faults[f"A call of {call.name} failed"] += 1
    return [fault + (f" ({count} times)." if count > 1 else ".") for fault, count in faults.items()]


def fit(texts: Sequence[Sequence[str]], budget: int | None) -> list[str]:
    """Join each text's lines, in at most `budget` characters for them all.

    The longest lose their middles first, so that actions outlast long observations.
    """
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
    """Find the largest limit under which the lengths sum to no more than the budget."""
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
