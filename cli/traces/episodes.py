"""`traces view`, `traces ls`, `traces show` and `traces diff`."""

import json
import sys
from typing import Annotated

import typer

from ..app import (
    DEFAULT_STORE,
    Format,
    FormatOption,
    IdArgument,
    ScorerOption,
    StoreOption,
    StudyOption,
    WhereOption,
    existing_store,
    notice,
)
from ..output import Row, hoist, one_line, print_rows, print_table, say, sections
from .answers import Baselines

app = typer.Typer()

_ROWS_IN_A_TERMINAL = 50


@app.command(epilog="traces view")
def view(
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="Where to listen. 0 picks a free port.")
    ] = 7878,
    no_open: Annotated[bool, typer.Option("--no-open", help="Do not open a browser.")] = False,
    store: StoreOption = DEFAULT_STORE,
    study: StudyOption = None,
    where: WhereOption = None,
) -> None:
    """Explore a store in a browser, from a share to the step where it acted."""
    import webbrowser
    from threading import Thread

    from ...analysis.viewer.server import Access, open_server
    from ...traces import Store

    opened = Store(store)
    access = Access()
    server = open_server(opened, access, port=port, study=study, where=where)
    address = f"http://{server.host}:{server.port}/?token="
    print(address + access.token, flush=True)
    notice("The viewer is at that address, on this machine only. Its token lets you in. Ctrl-C stops it.")
    if not opened.path.exists():
        notice(
            f"There is no store at {opened.path} yet. Its pages will offer to reload once a run has written."
        )
    if not no_open:
        link = address + access.single_use_token()
        Thread(target=webbrowser.open, args=[link], daemon=True).start()  # Some browsers do not return.
    server.serve_forever()


@app.command(epilog='traces ls --where "not solved"\ntraces ls --flipped-by scratchpad')
def ls(
    flipped_by: Annotated[
        str | None,
        typer.Option(
            metavar="FACTOR", help="List the tasks that this factor flipped, each with a pair of episodes."
        ),
    ] = None,
    baselines: Baselines = None,
    scorer: ScorerOption = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help=f"The most rows. Default: all, or {_ROWS_IN_A_TERMINAL} in a terminal."
        ),
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    study: StudyOption = None,
    where: WhereOption = None,
    form: FormatOption = Format.table,
) -> None:
    """List episodes, or the tasks that a factor flipped."""
    from ...analysis.connection import ask
    from ...analysis.listing import episodes, flipped
    from ...traces import UserError

    if baselines and not flipped_by:
        raise UserError("--baseline needs a factor. Name it with --flipped-by.")
    most = _ROWS_IN_A_TERMINAL if limit is None and form is Format.table and sys.stdout.isatty() else limit
    found = ask(
        store,
        lambda db: flipped(db, [flipped_by], baselines, most) if flipped_by else episodes(db, most),
        study=study,
        where=where,
        scorer=scorer,
    )
    if form is not Format.table:
        return print_rows(*found, form)
    if flipped_by:
        _print_flips(found.records())
    else:
        _print_episodes(found.records())
    if not found.rows:
        notice("No task was flipped." if flipped_by else "No episodes.")
    elif limit is None and len(found.rows) == most:
        notice(f"These are the first {most}. Narrow them with --where, or raise --limit.")


@app.command(epilog="traces show ID\ntraces show ID --request 0")
def show(
    trajectory_id: IdArgument,
    request: Annotated[
        int | None,
        typer.Option(min=0, metavar="STEP", help="Print exactly what the model was asked at this step."),
    ] = None,
    attempt: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Which attempt of that step. Default: the last.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    form: FormatOption = Format.table,
) -> None:
    """Print one episode, step by step."""
    from ...analysis.connection import ask
    from ...analysis.listing import request_of, steps
    from ...traces import UserError
    from .transcript import print_transcript

    opened = existing_store(store)
    episode = opened.get(trajectory_id)
    if request is not None:
        print(json.dumps(request_of(episode, request, attempt), indent=2))
    elif attempt is not None:
        raise UserError("--attempt needs a step. Name it with --request.")
    elif form is Format.table:
        print_transcript(episode)
    else:
        print_rows(*ask(opened, lambda db: steps(db, episode.trajectory_id), only=()), form)


@app.command(epilog="traces diff ID OTHER_ID")
def diff(
    first_id: IdArgument,
    second_id: IdArgument,
    store: StoreOption = DEFAULT_STORE,
    form: FormatOption = Format.table,
) -> None:
    """Compare two episodes, from the first step at which they differ."""
    from ...analysis.connection import ask
    from ...analysis.listing import differences
    from ...analysis.pages.fork import fork_of
    from ...analysis.pages.pairs import Comparison
    from .transcript import print_comparison

    opened = existing_store(store)
    first, second = opened.get(first_id), opened.get(second_id)
    if form is Format.table:
        print_comparison(ask(opened, lambda db: Comparison.of(db, first, second)))
    else:
        columns, rows = ask(opened, lambda db: differences(db, first.trajectory_id, second.trajectory_id))
        if fork := fork_of(first, second):
            rows = [(fork.steps[1], f"request: {title}", old, new) for title, old, new in fork.changes] + rows
        print_rows(columns, rows, form)


def _print_episodes(episodes: list[Row]) -> None:
    from ...analysis.arms import with_short_labels

    names = ["trajectory_id", "replicate", "task_id", "sample", "model", "strategy", "scaffold"]
    names += ["solved", "end_reason", "n_steps", "answer"]
    for heading, section in sections(with_short_labels(episodes), "env"):
        rows = [{name: row[name] for name in names} for row in section]
        labels, rows = hoist(rows, ["model", "strategy", "replicate", "sample"])
        say(heading + labels)
        print_table(rows, spare=["answer", "n_steps", "sample", "end_reason", "replicate"])


def _print_flips(flips: list[Row]) -> None:
    from ...analysis.arms import short_names

    sides = ("level", "baseline")
    names = short_names({flip[side] for flip in flips for side in sides})
    flips = [flip | {side: names[flip[side]] for side in sides} for flip in flips]
    for heading, section in sections(flips, "env", "model", "factor", *sides):
        rows = [
            {
                "replicate": flip["replicate"],
                "task": one_line(flip["task_id"]),
                "flip": "won" if flip["contrast"] > 0 else "lost",
                "baseline_id": flip["baseline_id"],
                "level_id": flip["level_id"],
                "at step": flip["diverges_at"],
                "in": flip["differs_in"],
            }
            for flip in section
        ]
        labels, rows = hoist(rows, ["replicate"])
        say(heading + labels)
        print_table(rows, spare=["in", "replicate"])
    if flips:
        notice(f"\nCompare a pair with: traces diff {flips[0]['baseline_id']} {flips[0]['level_id']}")
