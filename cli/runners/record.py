"""`runners record`."""

import signal
from typing import Annotated

import typer

from ..app import DEFAULT_STORE, StoreOption, notice
from . import options

app = typer.Typer()


@app.command(context_settings={"allow_interspersed_args": False})
def record(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND", help="A program and its arguments.")],
    task: Annotated[
        str | None, typer.Option(metavar="ID", help="The task's id. By default it is the command.")
    ] = None,
    scaffold: Annotated[
        str | None, typer.Option(metavar="NAME", help="A name for this version of the agent.")
    ] = None,
    tag: options.Tags = None,
    study: Annotated[
        str | None, typer.Option(metavar="NAME", help="The study to file the episode under.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Run any program, and store what it asks of its models as one episode."""
    from ...runners.execution.recording import record_command

    tags = options.pairs("--tag", tag)
    # The program gets Ctrl-C too, and decides what it means.
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        episode, code = record_command(command, store, task, scaffold=scaffold, tags=tags, study=study)
    finally:
        signal.signal(signal.SIGINT, before)
    notice(f"To read it: traces show {episode}" + f" --store {store}" * (store != DEFAULT_STORE))
    raise typer.Exit(code)
