"""`runners improve`."""

import shlex
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..app import DEFAULT_STORE, StoreOption, notice
from ..output import one_line, plain, prose_width, say
from . import options
from .studies import INTERRUPTED

if TYPE_CHECKING:
    from ...runners import Improvement

app = typer.Typer()

_MOST_DIFF_LINES = 40

_search = partial(typer.Option, rich_help_panel="The search")
_proof = partial(typer.Option, rich_help_panel="The proof")
_study = partial(typer.Option, rich_help_panel="The study, as for `runners run`")


@app.command(
    epilog=f"runners improve study.toml --reflector {options.EXAMPLE_MODEL} --out better/\n"
    "runners improve study.toml --edit AGENTS.md --aim cost --max-cost 5\n"
    "runners improve study.toml --method examples"
)
def improve(
    study: Annotated[str, typer.Argument(help="A .toml file or a built-in study, with one arm.")],
    method: Annotated[str, _search(metavar="gepa|ace|aflow|examples", help="How to search.")] = "gepa",
    edit: Annotated[
        list[str] | None,
        _search(
            metavar="system|tools|tool.NAME|FILE",
            help="What may be rewritten. Repeat it for more. Default: system.",
        ),
    ] = None,
    reflector: Annotated[
        str | None, _search(metavar="M", help="The model that proposes edits. Default: the study's.")
    ] = None,
    reflector_tokens: Annotated[
        int | None, _search(metavar="N", min=1, help="The reflector's longest reply.")
    ] = None,
    aim: Annotated[
        str, _search(metavar="solved|cost", help="Solve more tasks, or as many for fewer tokens.")
    ] = "solved",
    cheaper_model: Annotated[
        str | None, _search(metavar="M", help="Make this model solve as many tasks as the study's.")
    ] = None,
    rounds: Annotated[
        int | None, _search(metavar="N", help="The most rounds to search for. Default: 12 candidates in all.")
    ] = None,
    proposals: Annotated[
        int | None, _search(metavar="N", help="The candidates in each round. Default: 1 to 4, by the method.")
    ] = None,
    max_cost: Annotated[
        float | None, _search(metavar="USD", help="Spend at most this, on all models together.")
    ] = None,
    train: Annotated[
        int | None, _proof(metavar="N", help="The tasks to learn from. Default: a quarter, up to 100.")
    ] = None,
    validation: Annotated[
        int | None, _proof(metavar="N", help="The tasks to choose by. Default: a quarter, up to 50.")
    ] = None,
    test: Annotated[
        int | None, _proof(metavar="N", help="The tasks to hold out. Default: half, up to 400.")
    ] = None,
    margin: Annotated[
        float | None, _proof(metavar="LOSS", help="The loss that a saving may cost. Default: 0.05.")
    ] = None,
    out: Annotated[
        Path | None, _proof(metavar="DIR", help="A new folder for a confirmed winner. Default: in the store.")
    ] = None,
    data: Annotated[Path | None, _study(metavar="PATH", help=options.DATA_HELP)] = None,
    agent: Annotated[
        str | None,
        _study(metavar="NAME|MODULE:FUNCTION|cmd:COMMAND", help="Your own agent, or a coding agent."),
    ] = None,
    model: Annotated[str | None, _study(metavar="M", help="The agent's model.")] = None,
    set_: Annotated[
        list[str] | None,
        _study(
            "--set", metavar="KEY=VALUE", help="Give a component or a setting this value. Repeat it for more."
        ),
    ] = None,
    seed: Annotated[int | None, _study(metavar="N", help="The study's sampling seed.")] = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Search for a better prompt, tool description or file, and write it out if held-out tasks confirm it."""
    from ... import runners
    from ...analysis import evidence
    from .spending import Spending

    described = options.load_study(
        study,
        data=data,
        agent=agent,
        models=model,
        set=options.pairs("--set", set_),
        seed=seed,
        max_cost=max_cost,
    )
    try:
        result = runners.improve(
            described,
            store,
            evidence,
            method=method,
            edit=options.commas(edit) or "system",
            reflector=reflector,
            reflector_tokens=reflector_tokens,
            aim=aim,
            cheaper_model=cheaper_model,
            margin=margin,
            rounds=rounds,
            proposals=proposals,
            train=train,
            validation=validation,
            test=test,
            out=out,
            approve=Spending(lambda progress: None, nullcontext).approve,
        )
    except KeyboardInterrupt:
        notice(f"Interrupted. What was finished is in {store}. Run the same command again to resume.")
        raise typer.Exit(INTERRUPTED) from None
    if result.spent_usd:
        notice(f"This run cost ${result.spent_usd:.4f}.")
    print()
    if result.is_confirmed:
        _print_winner(result)
    else:
        _print_nothing_found(result, store)


def _print_nothing_found(result: "Improvement", store: Path) -> None:
    if result.winner is None:
        say(
            "Found nothing: no candidate stayed ahead of the original, so the held-out tasks were not "
            "played. A small gain takes more tasks to show."
        )
    else:
        say(f"Found nothing: the held-out tasks do not confirm the search's winner. {result.answer}")
    print()
    say("Nothing was written. To see what was tried:")
    query = "select candidate_id, change, diff from candidates"
    print(plain(f"  {shlex.join(['traces', 'sql', query, '--study', result.search, '--store', str(store)])}"))


def _print_winner(result: "Improvement") -> None:
    from ...analysis.attribution.wording import effect_figures

    say(f"Confirmed on held-out tasks. {result.answer}")
    if result.shares:
        print("\nWhat each edit adds to those above it:")
        figures = [effect_figures(share.effect) for share in result.shares]
        for share, figure in zip(result.shares, figures, strict=True):
            fate = "not applied" if share.is_dropped else "applied    "
            start = f"  {figure.ljust(max(map(len, figures)))}  {fate}  "
            print(start + one_line(share.edit, max(30, prose_width() - len(start))))
    if any(share.is_dropped for share in result.shares):
        say("The first figure is for all the edits. The applied ones did at least as well alone.")
    if result.files:
        lines = result.diff.splitlines()
        print("\n" + plain("\n".join(lines[:_MOST_DIFF_LINES])))
        if len(lines) > _MOST_DIFF_LINES:
            print(f"({len(lines) - _MOST_DIFF_LINES:,} more lines)")
    print()
    written = f"Wrote {', '.join(map(str, result.files))}." if result.files else "It needs no edit."
    say(f"{written} To play it, give `runners run`:")
    print(plain(f"  {shlex.join(result.options)}"))
