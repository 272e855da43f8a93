"""`runners replay` and `runners blame`."""

from typing import Annotated

import typer

from ..app import DEFAULT_STORE, Format, FormatOption, IdArgument, StoreOption, notice
from ..output import print_rows, redacted
from . import options

app = typer.Typer()

SideEffects = Annotated[
    bool, typer.Option("--allow-side-effects", help="Call real tools again, even those that change things.")
]
MaxCost = Annotated[
    float | None, typer.Option(metavar="USD", min=0, help="Spend at most this. Default: the run's own limit.")
]


@app.command(epilog="runners replay ID --step 2 --set scratchpad=on")
def replay(
    trajectory_id: IdArgument,
    step: Annotated[int, typer.Option(metavar="N", help="The first step to play anew.")] = 0,
    set_: options.Set = None,
    model: Annotated[str | None, typer.Option(metavar="M", help="Another model, from that step on.")] = None,
    action: Annotated[
        str | None, typer.Option(metavar="TEXT", help="That step's action, as `show` prints one.")
    ] = None,
    observation: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What that step's tool gives back.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=2**62, help="Another sampling seed.")
    ] = None,
    side_effects: SideEffects = False,
    max_cost: MaxCost = None,
    store: StoreOption = DEFAULT_STORE,
    form: FormatOption = Format.table,
) -> None:
    """Play an episode again from a step, with one thing changed."""
    from ... import runners
    from ...traces import Store

    original = Store(store).get(trajectory_id)
    again = runners.replay(
        store,
        original.trajectory_id,
        step=step,
        set=options.pairs("--set", set_),
        model=model,
        action=action,
        observation=observation,
        seed=seed,
        allow_side_effects=side_effects,
        max_cost=max_cost,
    )
    columns = ["role", "trajectory_id", "solved", "end_reason", "n_steps", "answer"]
    rows = [[getattr(each, name) for name in columns] for each in (original, again)]
    print_rows(columns, redacted(rows), form)
    notice(again.error or f"To compare them: traces diff {original.trajectory_id} {again.trajectory_id}")


@app.command(epilog="runners blame ID --replays 12")
def blame(
    trajectory_id: IdArgument,
    replays: Annotated[int, typer.Option(metavar="N", min=4, help="Replays from each step.")] = 12,
    side_effects: SideEffects = False,
    max_cost: MaxCost = None,
    store: StoreOption = DEFAULT_STORE,
    form: FormatOption = Format.table,
) -> None:
    """Find the step that decided an episode, by resampling each in turn."""
    from ... import runners
    from ...analysis.connection import ask, table
    from ...traces import Store
    from ...traces.store.sql import literal

    original = Store(store).get(trajectory_id)
    blame_id = runners.blame(
        store, original.trajectory_id, replays=replays, allow_side_effects=side_effects, max_cost=max_cost
    )
    query = f"select * exclude (blame_id, trajectory_id) from blame where blame_id = {literal(blame_id)}"
    found = ask(store, lambda connection: table(connection, query))
    print_rows(*found, form)
    for row in found.records():
        if row["decisive"]:
            return notice(
                f"Step {row['step']} decided it: {original.steps[row['step']].action}. "
                f"Played anew from there, {row['n_flipped']} of {row['n_replays']} replays end otherwise."
            )
    notice(
        "No step decided it: no resampling changed the outcome often enough. More --replays can show less."
    )
