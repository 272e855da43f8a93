"""`runners run` and `runners list`."""

from pathlib import Path
from typing import Annotated

import typer

from ..app import DEFAULT_STORE, Format, FormatOption, StoreOption, notice
from ..output import print_rows
from . import options

app = typer.Typer()

INTERRUPTED = 130


@app.command()
def run(
    study: Annotated[str, typer.Argument(help="A built-in study or a .toml file.")] = "graph",
    model: options.Models = None,
    strategy: options.Strategies = None,
    scaffold: options.Scaffolds = None,
    vary: options.Vary = None,
    set_: options.Set = None,
    ablate: options.Ablate = None,
    grain: options.Grain = None,
    pin: options.Pin = None,
    design: options.Design = None,
    at_once: options.AtOnce = None,
    draws: options.Draws = None,
    budget: options.Budget = None,
    holdout: options.Holdout = None,
    confirm: options.Confirm = None,
    keep: options.Keep = None,
    margin: options.Margin = None,
    out: options.Out = None,
    data: options.Data = None,
    map_: Annotated[
        list[str] | None,
        typer.Option(
            "--map", metavar="COLUMN=THEIRS", help="Say which of your columns is ours, as in gold=expected."
        ),
    ] = None,
    agent: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:FUNCTION|cmd:COMMAND", help="Your own agent, in place of the built-in loop."
        ),
    ] = None,
    user: options.Users = None,
    user_turns: Annotated[
        int | None,
        typer.Option(metavar="N", help="The most messages that a simulated user may add. Default: 5."),
    ] = None,
    judge: options.Judge = None,
    judge_model: options.JudgeModel = None,
    concurrent_scoring: Annotated[
        bool | None, typer.Option(help="Call your scorer from several threads, or not.", show_default=False)
    ] = None,
    source: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GLOB", help="More files of your agent. If one changes, its episodes are played again."
        ),
    ] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="ID,ID", help="Only these tasks.")] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Only the first N tasks.")] = None,
    samples: Annotated[
        int | None, typer.Option(metavar="N", help="How many times each arm plays each task.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The study's sampling seed.")] = None,
    model_label: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model's name in results.")
    ] = None,
    tag: options.Tags = None,
    concurrency: Annotated[
        int | None, typer.Option(metavar="N", help="How many requests the model gets at once.")
    ] = None,
    aa: Annotated[bool, typer.Option("--aa", help="Run the first arm twice, to measure the noise.")] = False,
    until_decided: Annotated[
        bool | None, typer.Option(help="Stop as soon as every effect has a verdict.", show_default=False)
    ] = None,
    no_share: Annotated[
        bool, typer.Option("--no-share", help="Ask the model again even if another arm has asked the same.")
    ] = False,
    share_agent: Annotated[
        bool,
        typer.Option(
            "--share-agent",
            help="Let your agent's arms share the reply to a request that they have in common.",
        ),
    ] = False,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="End each episode of your agent after this.")
    ] = None,
    max_cost: Annotated[
        float | None, typer.Option(metavar="USD", help="Start no more episodes once this much is spent.")
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Only the I-th of N parts of the tasks.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Play on Ray: local, auto or HOST:PORT[,workers=N].")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the arms, and play nothing.")] = False,
    store: StoreOption = DEFAULT_STORE,
    form: Annotated[
        Format | None,
        typer.Option("--format", case_sensitive=False, help="Then print a row for each episode."),
    ] = None,
) -> None:
    """Play every arm of a study on every task. Episodes that are already stored are not played again."""
    from ... import runners
    from ...runners.study.catalogue import ArmPreview, preview
    from ...traces import Store
    from . import designs
    from .progress import showing_progress, summary
    from .results import by_task, decision, hampered, power_sentence, question

    described = options.load_study(
        study,
        models=model,
        strategies=options.commas(strategy),
        scaffolds=options.commas(scaffold),
        vary=options.varied(vary),
        ablate=options.commas(ablate),
        grain=grain,
        pin=pin,
        design=design,
        at_once=at_once,
        draws=draws,
        budget=budget,
        holdout=holdout,
        confirm=confirm,
        keep=keep,
        margin=margin,
        set=options.pairs("--set", set_),
        tags=options.pairs("--tag", tag),
        data=data,
        map=options.pairs("--map", map_),
        agent=agent,
        users=user,
        user_turns=user_turns,
        judge=judge,
        judge_model=judge_model,
        concurrent_scoring=concurrent_scoring,
        only=options.commas(only),
        limit=limit,
        samples=samples,
        seed=seed,
        model_label=model_label,
        concurrency=concurrency,
        aa=aa or None,
        until_decided=until_decided,
        share=False if no_share else None,
        share_agent=share_agent or None,
        time_limit=time_limit,
        max_cost=max_cost,
        shard=shard,
    )
    described = described.updated(sources=[*described.sources, *(source or ())])
    lean_folder = designs.lean_folder(described, out, Path(store))
    if dry_run and described.has_design:
        return designs.print_preview(described, Store(store), form or Format.table)
    if dry_run:
        arms = preview(described, Store(store))
        print_rows(ArmPreview._fields, arms, form or Format.table)
        return notice(power_sentence(arms, described.until_decided))
    try:
        with showing_progress() as show:
            progress = runners.run(
                described,
                Store(store),
                until=question(described),
                confirm=designs.question(described),
                on_progress=show,
                ray=ray,
            )
    except KeyboardInterrupt:
        notice(f"Interrupted. The finished episodes are in {store}. Run the same command again to resume.")
        raise typer.Exit(INTERRUPTED) from None
    notice("\n".join(summary(progress)))
    for sentence in hampered(Store(store), progress.plan_id) if progress.played else ():
        notice(f"Warning: {sentence}")
    if described.until_decided:
        notice("\n".join(decision(Store(store), progress)))
    if described.has_design and not (progress.remaining or progress.unscored):
        designs.conclude(described, Store(store), progress, lean_folder, is_quiet=bool(form))
    if form:
        print_rows(*by_task(Store(store), progress.plan_id), form)
    if (progress.errors and not progress.played) or (progress.unscored and not progress.scored):
        raise typer.Exit(1)


@app.command("list")
def list_(form: FormatOption = Format.table, store: StoreOption = DEFAULT_STORE) -> None:
    """Show the studies, components, scaffolds, strategies, backends and settings."""
    from ...runners.study.catalogue import Entry, catalogue

    print_rows(Entry._fields, catalogue(), form)
