"""`runners ask` and `runners record`."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from ..app import DEFAULT_STORE, StoreOption, notice
from ..output import plain
from . import options

app = typer.Typer()


@app.command(epilog=f'runners ask "Close the printer ticket." --model {options.EXAMPLE_MODEL}')
def ask(
    text: Annotated[str, typer.Argument(help="The request.")],
    study: Annotated[
        str, typer.Option(metavar="NAME", help="The study whose tools and first arm to use.")
    ] = "tools",
    model: Annotated[
        str | None, typer.Option(metavar="M", help="A model, in place of the study's first.")
    ] = None,
    strategy: Annotated[
        str | None, typer.Option(metavar="S", help="A strategy, in place of the study's first.")
    ] = None,
    scaffold: Annotated[
        str | None, typer.Option(metavar="S", help="A scaffold, in place of the study's first.")
    ] = None,
    set_: options.Set = None,
    data: Annotated[Path | None, typer.Option(metavar="PATH", help=options.DATA_HELP)] = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Put one request through the built-in loop, and print each step."""
    from ...runners import Conversation
    from ...traces import Store, UserError
    from ...traces.credentials import known_secrets, masked
    from ...traces.plugins import describe

    held = ""

    def show(piece: str) -> None:
        """A secret may come in several pieces, so what could be the start of one waits for the next."""
        nonlocal held
        text, secrets = masked(held + piece), known_secrets()
        starts = (at for at in range(len(text)) if any(each.startswith(text[at:]) for each in secrets))
        at = next(starts, len(text))
        print(plain(text[:at]), end="", flush=True)
        held = text[at:]

    flags = {"models": model, "strategies": strategy, "scaffolds": scaffold and [scaffold], "data": data}
    described = options.load_study(study, set=options.pairs("--set", set_), **flags)
    with Conversation(described, text, on_text=show) as conversation:
        try:
            while calls := conversation.pending_calls():
                results = [conversation.call(call) for call in calls]
                for call, result in zip(calls, results, strict=True):
                    show(f"> {call.name}({call.arguments})\n< {result.text}\n")
                conversation.give(results)
        except UserError:
            raise
        except Exception as error:
            notice(f"The episode ended in an error: {describe(error)}")
            raise typer.Exit(1) from error
    print(plain(held), end="")
    held, episode = "", conversation.trajectory
    Store(store).write([episode], study="ask")
    if episode.answer is not None:
        show(f"= {episode.answer}\n")
    notice(f"Ended as {episode.end_reason}. To see it whole: traces show {episode.trajectory_id}")


@app.command(
    context_settings={"allow_interspersed_args": False}, epilog="runners record --task t1 -- python agent.py"
)
def record(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND", help="A program and its arguments.")],
    task: Annotated[
        str | None, typer.Option(metavar="ID", help="The task's id. By default it is the command.")
    ] = None,
    scaffold: Annotated[
        str | None, typer.Option(metavar="NAME", help="A name for this version of the agent.")
    ] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help=options.TAG_HELP)] = None,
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
    flag = "" if store == DEFAULT_STORE else f" --store {store}"
    notice(f"To read it: traces show {episode}{flag}")
    raise typer.Exit(code)
