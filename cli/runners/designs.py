"""What `runners run` shows of a design: before it is played, and after its confirmation."""

import re
import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

from duckdb import DuckDBPyConnection

from ...runners import Progress, Study
from ...runners.execution.run import Propose
from ...runners.study.plan import MissingEpisodes, Plan
from ...traces import Store, UserError
from ...traces.store.sql import literal
from ..app import Format, notice
from ..output import print_rows


def question(study: Study) -> Propose | None:
    if not study.confirm:
        return None
    from ...analysis import proposal

    return proposal


def lean_folder(study: Study, out: Path | None, store: Path) -> Path:
    if out and not study.confirm:
        raise UserError("--out is where --confirm writes the lean set. Add --confirm, or leave it out.")
    # A new file in the current folder could change the agent's, and so play every episode again.
    folder = out or store / "lean"
    own = [Path(), study.folder, *([study.folder / study.set["folder"]] if "folder" in study.set else [])]
    if (system := study.set.get("system", "")).startswith("@"):
        own += [(each / system[1:]).parent for each in (Path(), study.folder)]
    if study.confirm and any(folder.resolve() == each.resolve() for each in own):
        raise UserError(
            f"The lean set in {folder} could overwrite what is ablated. Name a new folder with --out."
        )
    return folder


def print_preview(study: Study, store: Store, form: Format) -> None:
    """A row for each part and each other contrast."""
    from ...analysis.attribution.power import tokens_by_length
    from ...analysis.attribution.wording import counted

    plan = Plan(study)
    plan.env.close()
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
    by_task = Counter(
        (job.task.replicate, job.position) for each in plan.backends for job in missing.jobs(each)
    )
    notice(
        f"The {design.kind} design has {counted(missing.planned, 'episode')} on "
        f"{counted(len(by_task), 'task')}, at most {max(by_task.values(), default=0):,} a task. "
        f"{missing.to_play.total():,} are still to play."
        + f" Held out: {counted(design.n_held_out, 'more task')}." * bool(design.n_held_out)
        + " Tokens are estimated from the text's length until a model has counted them." * bool(parts)
    )


def conclude(study: Study, store: Store, progress: Progress, folder: Path, *, is_quiet: bool) -> None:
    """Print the confirmation and write out the set to use. If stdout is for rows, it `is_quiet` there."""
    if not study.confirm:
        return notice(f"`traces attribute` says what each {'part' if study.ablate else 'factor'} was worth.")
    from ...analysis.attribution import Question, estimate
    from ...analysis.attribution.lean_files import write_lean
    from ...analysis.attribution.screens import Screen, screens_of
    from ...analysis.connection import ask
    from ..traces.layout import say
    from ..traces.screens import print_confirmation

    def read(connection: DuckDBPyConnection) -> list[Screen]:
        connection.execute(
            f"create temp table _latest_designs as from _designs_of({literal(progress.plan_id)})"
        )
        return screens_of(connection, estimate(connection, Question()))

    screens = ask(store, read)
    with redirect_stdout(sys.stderr if is_quiet else sys.stdout):
        for screen in screens:
            model = screen.rows[0]["model"]
            print()
            say(f"{model}: {screen.finding()} `traces attribute` has a row for each.")
            if not screen.confirmations:
                why = "is left to cut" if "proposed" in screen.sets else "could be judged by its solve rate"
                say(f"No part {why}, so there is nothing to confirm.")
                continue
            print_confirmation(screen)
            chosen = screen.confirmed or screen.sets["lean"]
            own = folder / re.sub(r"[^\w.-]+|^\.+", "_", model) if len(screens) > 1 else folder
            files = ", ".join(map(str, write_lean(screen.pieces, chosen["cut"], own)))
            print()
            say(f"Wrote the {chosen['name']} set{'' if screen.confirmed else ', unconfirmed,'} to {files}.")
