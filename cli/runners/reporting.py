"""What `runners run` shows before, during and after a run, and the questions that it puts to SQL."""

import re
import shlex
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, redirect_stdout
from pathlib import Path

from ...runners import Progress, Study
from ...runners.boundary.budget import Budget
from ...runners.execution.early_stopping import Until, in_plan
from ...runners.execution.ruling_out import starts_sentence
from ...runners.execution.screening import Propose, has_rounds, stages
from ...runners.study.catalogue import ArmPreview
from ...runners.study.missing import MissingEpisodes
from ...runners.study.plan import Plan
from ...traces import Store, UserError
from ...traces.store.sql import literal
from ..app import Format, notice, store_option
from ..output import many, print_rows, say
from .spending import Spending, print_estimate

_LOG_EVERY_S = 30


def showing_progress() -> AbstractContextManager[Spending]:
    """Show a bar in a terminal, and a line now and then in a log."""
    return _bar() if sys.stderr.isatty() else _lines()


@contextmanager
def _bar() -> Iterator[Spending]:
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
    )
    bar = bars.Progress("episodes", *columns, console=Console(stderr=True), transient=True)
    task = bar.add_task("", visible=False)

    def show(progress: Progress) -> None:
        total = progress.planned - progress.stored_before
        bar.update(task, total=total, completed=total - progress.remaining, visible=True)

    @contextmanager
    def hidden() -> Iterator[None]:
        bar.stop()
        yield
        bar.start()

    with bar:
        yield Spending(show, hidden)


@contextmanager
def _lines() -> Iterator[Spending]:
    logged = time.monotonic()

    def show(progress: Progress) -> None:
        nonlocal logged
        if time.monotonic() - logged > _LOG_EVERY_S and not progress.saved:
            logged, total = time.monotonic(), progress.planned - progress.stored_before
            notice(f"{total - progress.remaining} of the {total} episodes to play are done.")

    yield Spending(show, nullcontext)


def summary(progress: Progress, was_declined: bool = False) -> Iterator[str]:
    counts = {
        "skipped": progress.skipped,
        "already stored": progress.stored_before,
        "not needed": progress.saved,
    }
    others = "".join(f", {count} {what}" for what, count in counts.items() if count)
    cost = f", for ${progress.spent_usd:.4f}" if progress.spent_usd else ""
    yield f"{progress.planned} episodes: {progress.played} played{others}{cost}."
    if progress.crashes:
        yield (
            f"In {progress.crashes} the agent crashed, and they count as failures. If the cause was "
            "outside the agent, play them again with --retry-crashes."
        )
    if progress.errors:
        yield f"{progress.errors} ended in an error and have no score. The same command tries them again."
    if progress.scored:
        yield f"{progress.scored} stored episodes got a new score."
    if progress.unscored:
        yield f"{progress.unscored} could not be scored. The same command scores them, and plays none again."
    if progress.last_error and (progress.errors or progress.crashes or progress.unscored):
        yield f"The last error: {progress.last_error}"
    if progress.remaining:
        where = "as you asked," if was_declined else "at --max-cost"
        yield f"Stopped {where} with {progress.remaining} to go. The same command goes on from here."
        if not (progress.played or progress.errors or was_declined):
            yield "The limit did not pay for one whole episode, so raise it first."


def power_sentence(arms: Sequence[ArmPreview], until_decided: bool) -> str:
    from ...analysis.attribution import study_power

    tasks = min(arm.tasks for arm in arms)
    contrasts = max(Counter(arm.model for arm in arms).values()) - 1
    power = study_power(tasks, max(1, contrasts))
    if power.smallest_effect is None or power.likely_effect is None:
        return f"With {tasks} tasks no effect can be shown, however large. Add tasks."
    sentence = (
        f"The smallest effect that {tasks} tasks can show is {100 * power.smallest_effect:.0f} points; "
        f"one of {100 * power.likely_effect:.0f} would show in four studies of five."
    )
    if until_decided:
        sentence += " That is for a plain run: --until-decided needs slightly larger effects."
    return sentence


def stopping_rule(study: Study) -> Until | None:
    if not study.until_decided:
        return None
    from ...analysis import decided

    return decided


def early_stop(study: Study, store: Store, progress: Progress) -> str:
    """Say why `--until-decided` stopped before the end."""
    from ...analysis.attribution import Question, outlook
    from ...analysis.connection import ask

    question = Question(margin=study.margin, is_gate=study.gate)
    contrasts = ask(store, lambda connection: outlook(connection, question), where=in_plan(progress.plan_id))
    n_decided = sum(row["standing"] != "undecided" for row in contrasts)
    saving = f"saved {progress.saved / progress.planned:.0%} of the episodes"
    if n_decided == len(contrasts):
        return f"Every effect is decided, which {saving}."
    tally = f"{n_decided} of {many(len(contrasts), 'effect')} decided"
    return f"Stopped with {tally}, as the rest were unlikely to decide more. That {saving}."


def warn_of_settings(store: Store, plan_id: str) -> None:
    from ...analysis.attribution.notes import setting_warnings
    from ...analysis.connection import ask

    by_env = ask(store, setting_warnings, where=in_plan(plan_id), only=["_setting_failures"])
    for warnings in by_env.values():
        for warning in warnings:
            notice(f"Warning: {warning}")


def by_task(store: Store, plan_id: str) -> tuple[list[str], list[tuple[object, ...]]]:
    from ...analysis.connection import ask, table

    return ask(store, lambda connection: table(connection, f"from cases({literal(plan_id)})"), only=["cases"])


def proposer(study: Study) -> Propose | None:
    if not study.ablate:
        return None
    from ...analysis import proposal

    return proposal


def lean_folder(study: Study, out: Path | None, store: Path) -> Path:
    if out and not study.confirm:
        raise UserError("--out is where --confirm writes the lean set. Add --confirm, or leave it out.")
    # A new file in the current folder could change the agent's, and so play every episode again.
    folder = out or store / "lean"
    own = [Path(), study.folder]
    if "folder" in study.set:
        own.append(study.folder / study.set["folder"])
    if (system := study.set.get("system", "")).startswith("@"):
        own += [(each / system[1:]).parent for each in (Path(), study.folder)]
    if study.confirm and any(folder.resolve() == each.resolve() for each in own):
        raise UserError(
            f"The lean set in {folder} could overwrite what is ablated. Name a new folder with --out."
        )
    return folder


def print_design(study: Study, store: Store, form: Format) -> None:
    """Print a row for each part and each other contrast."""
    from ...analysis.attribution.power import tokens_by_length

    plan = Plan(study)
    if study.commit_range:
        plan.env.close()
        hunks = plan.builder.commits.diff.hunks.values()
        print_rows(["part", "hunk"], [(each.name, each.text.partition("\n")[0]) for each in hunks], form)
        return notice(starts_sentence(plan, store))
    with closing(plan.env):
        # Rounds may have ended short of the whole design, which is then not to be played.
        rounds = stages(plan, store, proposer(study), None, Budget(None))
        has_ended = has_rounds(study) and not any(MissingEpisodes(each, store).to_play for each in rounds)
    missing, design = MissingEpisodes(plan, store), next(iter(plan.designs.values()))
    missing.explain()
    parts = [piece for piece in design.pieces if piece.name]
    rows: list[tuple[object, ...]] = [
        (part.name, tokens, "pinned" if part.is_pinned else "on vs off")
        for part, tokens in zip(parts, tokens_by_length([part.text for part in parts]), strict=True)
    ]
    named = {part.name for part in parts}
    rows += [
        (each.factor, None, f"{each.level} vs {each.baseline}")
        for each in design.contrasts
        if each.factor not in named
    ]
    print_rows(["factor", "tokens", "compared"], rows, form)
    per_task = Counter(
        (job.task.replicate, job.position) for each in plan.backends for job in missing.jobs(each)
    )
    sentence = (
        f"The {design.kind} design has {many(missing.planned, 'episode')} on "
        f"{many(len(per_task), 'task')}, at most {max(per_task.values(), default=0):,} a task. "
        f"{0 if has_ended else missing.to_play.total():,} are still to play."
    )
    if has_rounds(study):
        sentence += " It is played in rounds, and ends sooner if no part is left in doubt."
    if design.n_held_out:
        sentence += f" Held out: {many(design.n_held_out, 'more task')}, each for the lean set and the whole."
    if parts:
        sentence += " Tokens are estimated from the text's length until a model has counted them."
    notice(sentence)
    if not has_ended:
        print_estimate(missing)


def prints_answer(study: Study) -> bool:
    """An answer takes most of a second, so a script gets only its command, unless it ran to decide."""
    return sys.stderr.isatty() or study.until_decided or study.confirm


def conclude(study: Study, store: Path, progress: Progress, folder: Path, *, is_quiet: bool) -> None:
    """End a run with its answer, and write out a set that it confirmed. `is_quiet` keeps stdout for rows."""
    from_file = ["--study", study.name] if study.name else []
    factors = [] if study.has_design else _compared(study)
    failing = ["worse"] if study.gate else []
    margin = study.margin if study.until_decided else None
    if not prints_answer(study):
        flags = [word for factor in factors for word in ("--factor", factor)]
        command = shlex.join(["traces", "attribute", *flags, *from_file])
        return notice(f"For the answer: {command} {store_option(store)}".rstrip())
    from ...analysis.attribution import Question
    from ...analysis.attribution.screens import write_lean
    from ..traces.answers import print_answer

    if progress.saved and study.until_decided:
        notice(early_stop(study, Store(store), progress))
    with redirect_stdout(sys.stderr if is_quiet else sys.stdout):
        print()
        question = Question(factors, margin=margin, is_gate=study.gate)
        plan_id = progress.plan_id if study.has_design else None
        screens = print_answer(store, question, failing=failing, study=study.name, plan_id=plan_id).screens
        if not study.confirm:
            return
        print()
        for screen in screens:
            model = re.sub(r"[^\w.-]+|^\.+", "_", screen.rows[0]["model"])
            own = folder / model if len(screens) > 1 else folder
            if screen.cut:
                files = ", ".join(map(str, write_lean(screen.pieces, screen.cut, own)))
                say(f"Wrote the lean set to {files}.")
            elif own.exists():
                say(f"Nothing was written. What is in {own} is not from this run.")
            else:
                say("Nothing was written.")


def _compared(study: Study) -> list[str]:
    """Name the factors of a run that varies components. For any other, all that varies is asked about."""
    varied = [name for name, levels in study.vary.items() if len(levels) != 1]
    has_others = any(len(each) > 1 for each in (study.scaffolds, study.strategies, study.users))
    if not varied or has_others or isinstance(study.agent, list):
        return []
    return [*varied, "model"] if len(study.models) > 1 else varied
