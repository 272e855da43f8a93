"""`runners ask`."""

from typing import Annotated

import typer

from ..app import DEFAULT_STORE, StoreOption, notice
from ..output import plain
from . import options

app = typer.Typer()


@app.command()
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
    data: options.Data = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Put one request through the built-in loop, and print each step."""
    from ...runners import Conversation
    from ...traces import Store, UserError
    from ...traces.plugins import describe

    def show(piece: str) -> None:
        print(plain(piece), end="", flush=True)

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
    episode = conversation.trajectory
    Store(store).write([episode], study="ask")
    show(f"= {episode.answer}\n" if episode.answer is not None else "")
    notice(f"Ended as {episode.end_reason}. To see it whole: traces show {episode.trajectory_id}")
