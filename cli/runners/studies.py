"""`runners run` and `runners list`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ..app import COMMON, DEFAULT_STORE, Format, FormatOption, StoreOption, notice
from ..output import print_rows, redacted
from . import options

app = typer.Typer()

INTERRUPTED = 130

_common = partial(typer.Option, rich_help_panel=COMMON)
_tasks = partial(typer.Option, rich_help_panel="The tasks")
_agent = partial(typer.Option, rich_help_panel="The agent and its model")
_compare = partial(typer.Option, rich_help_panel="What to compare")
_judges = partial(typer.Option, rich_help_panel="Judges, scorers and simulated users")
_screen = partial(typer.Option, rich_help_panel="Find what to cut")
_confirm = partial(typer.Option, rich_help_panel="Confirm a cut")
_cost = partial(typer.Option, rich_help_panel="Cost and speed")
_cluster = partial(typer.Option, rich_help_panel="More than one machine")


@app.command(
    epilog=f'runners run qa --data tasks.csv --agent "cmd:python agent.py" --model {options.EXAMPLE_MODEL}\n'
    "runners run study.toml --vary system=@old.md,@new.md --dry-run\n"
    "runners run graph --vary scratchpad --vary tools"
)
def run(
    study: Annotated[str, typer.Argument(help="A built-in study or a .toml file.")] = "graph",
    data: Annotated[Path | None, _common(metavar="PATH", help=options.DATA_HELP)] = None,
    map_: Annotated[
        list[str] | None,
        _tasks(
            "--map", metavar="COLUMN=THEIRS", help="Say which of your columns is ours, as in gold=expected."
        ),
    ] = None,
    only: Annotated[list[str] | None, _tasks(metavar="ID,ID", help="Only these tasks.")] = None,
    limit: Annotated[int | None, _common(metavar="N", help="Only the first N tasks.")] = None,
    samples: Annotated[
        int | None, _common(metavar="N", help="How many times each arm plays each task.")
    ] = None,
    seed: Annotated[int | None, _tasks(metavar="N", help="The study's sampling seed.")] = None,
    agent: Annotated[
        list[str] | None,
        _common(
            metavar="NAME|MODULE:FUNCTION|cmd:COMMAND",
            help="Your own agent, or claude-code, codex or opencode. Repeat it to compare those three.",
        ),
    ] = None,
    model: Annotated[
        list[str] | None,
        _common(
            metavar="M",
            help="hf:OWNER/REPO, openai:MODEL@URL, or another form in `runners list`. Repeat it for more.",
        ),
    ] = None,
    model_label: Annotated[str | None, _agent(metavar="NAME", help="The model's name in results.")] = None,
    source: Annotated[
        list[str] | None,
        _agent(
            metavar="GLOB", help="More files of your agent. If one changes, its episodes are played again."
        ),
    ] = None,
    setup: Annotated[
        str | None, _agent(metavar="COMMAND", help="Install or build a cmd: agent, once for each snapshot.")
    ] = None,
    time_limit: Annotated[
        float | None, _agent(metavar="SECONDS", help="End each episode of your agent after this.")
    ] = None,
    max_requests: Annotated[
        int | None, _agent(metavar="N", help="End each episode of your agent after N replies. Default: 500.")
    ] = None,
    vary: Annotated[
        list[str] | None,
        _common(
            metavar="COMPONENT[=A,B]",
            help="Compare values of a component, with an arm for each. Repeat it for more.",
        ),
    ] = None,
    set_: Annotated[
        list[str] | None,
        _common(
            "--set",
            metavar="KEY=VALUE",
            help="Give a component or a setting one value in every arm. Repeat it for more.",
        ),
    ] = None,
    tag: Annotated[list[str] | None, _compare(metavar="KEY=VALUE", help=options.TAG_HELP)] = None,
    scaffold: Annotated[
        list[str] | None, _compare(metavar="S", help="A named set of component values. Repeat it for more.")
    ] = None,
    strategy: Annotated[
        list[str] | None,
        _compare(
            metavar="S", help="How the built-in loop reasons, such as react or cot. Repeat it for more."
        ),
    ] = None,
    aa: Annotated[bool, _compare("--aa", help="Run the first arm twice, to measure the noise.")] = False,
    judge: Annotated[Path | None, _judges(metavar="RUBRIC", help=options.JUDGE_HELP)] = None,
    judge_model: Annotated[str | None, _judges(metavar="M", help=options.JUDGE_MODEL_HELP)] = None,
    concurrent_scoring: Annotated[
        bool | None, _judges(help="Call your scorer from several threads, or not.")
    ] = None,
    user: Annotated[
        list[str] | None,
        _judges(metavar="script|M", help="Who replies to the agent's answers. Repeat it for more."),
    ] = None,
    user_turns: Annotated[
        int | None, _judges(metavar="N", help="The most messages that a simulated user may add. Default: 5.")
    ] = None,
    ablate: Annotated[
        list[str] | None,
        _common(
            metavar="A..B|system|tools|skills|mcp|FILE",
            help="Find what each section, tool, skill or MCP server is worth. Repeat it for more.",
        ),
    ] = None,
    grain: Annotated[
        str | None,
        _screen(metavar="G", help="Split a text at its headings, subheadings, paragraphs, bullets or lines."),
    ] = None,
    pin: Annotated[
        list[str] | None, _screen(metavar="PART", help="Never take this part out. Repeat it for more.")
    ] = None,
    design: Annotated[
        str | None,
        _screen(
            metavar="D",
            help="Which combinations to play: full, screen or leave-one-out. --ablate uses screen.",
        ),
    ] = None,
    at_once: Annotated[
        int | None, _screen(metavar="N", help="A screen varies at most N factors in an episode.")
    ] = None,
    budget: Annotated[
        int | None,
        _screen(
            metavar="N", help="How many episodes to spend, first on more tasks and then on more samples."
        ),
    ] = None,
    holdout: Annotated[
        float | None, _confirm(metavar="SHARE|N", help="Keep these tasks from the screen, for --confirm.")
    ] = None,
    confirm: Annotated[
        bool | None,
        _confirm(help="Test the lean set, which is the parts that were kept, on the held-out tasks."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        _confirm(metavar="PART", help="Put this part back in the lean set. Repeat it for more."),
    ] = None,
    margin: Annotated[
        float | None,
        _confirm(
            metavar="LOSS",
            help="The loss that --confirm and --until-decided accept. Default: 0.05.",
        ),
    ] = None,
    out: Annotated[
        Path | None, _confirm(metavar="DIR", help="Where a confirmed set is written. Default: STORE/lean.")
    ] = None,
    dry_run: Annotated[bool, _common("--dry-run", help="Show the arms, and play nothing.")] = False,
    until_decided: Annotated[
        bool | None, _cost(help="Stop as soon as every effect has a verdict, or is unlikely to get one.")
    ] = None,
    gate: Annotated[
        bool,
        _cost(
            "--gate",
            help="With --until-decided, add samples up to --samples until `--fail-on worse` has its answer.",
        ),
    ] = False,
    max_cost: Annotated[
        float | None, _common(metavar="USD", help="Spend at most this, on all models together.")
    ] = None,
    concurrency: Annotated[
        int | None, _cost(metavar="N", help="How many requests the model gets at once.")
    ] = None,
    no_share: Annotated[
        bool,
        _cost("--no-share", help="Ask the model afresh, even what the store or another arm has a reply to."),
    ] = False,
    retry_crashes: Annotated[
        bool,
        _cost("--retry-crashes", help="Play again the episodes in which your agent crashed."),
    ] = False,
    shard: Annotated[
        str | None, _cluster(metavar="I/N", help="Only the I-th of N parts of the tasks.")
    ] = None,
    ray: Annotated[
        str | None, _cluster(metavar="ADDRESS", help="Play on Ray: local, auto or HOST:PORT[,workers=N].")
    ] = None,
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
    from . import reporting, spending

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
        setup=setup,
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
        gate=gate or None,
        share=False if no_share else None,
        retry_crashes=retry_crashes or None,
        time_limit=time_limit,
        max_requests=max_requests,
        max_cost=max_cost,
        shard=shard,
    )
    described = described.updated(sources=[*described.sources, *(source or ())])
    opened = Store(store)
    lean_folder = reporting.lean_folder(described, out, store)
    if dry_run and described.has_design:
        return reporting.print_design(described, opened, form or Format.table)
    if dry_run:
        arms = preview(described, opened, spending.print_estimate)
        print_rows(ArmPreview._fields, redacted(arms), form or Format.table)
        return notice(reporting.power_sentence(arms, described.until_decided))
    try:
        with reporting.showing_progress() as display:
            progress = runners.run(
                described,
                opened,
                until=reporting.stopping_rule(described),
                steer=reporting.proposer(described),
                confirm=reporting.proposer(described) if described.confirm else None,
                on_progress=display.show,
                estimate=spending.estimate,
                approve=display.approve,
                ray=ray,
            )
    except KeyboardInterrupt:
        notice(f"Interrupted. The finished episodes are in {store}. Run the same command again to resume.")
        raise typer.Exit(INTERRUPTED) from None
    notice("\n".join(reporting.summary(progress, display.was_declined)))
    has_failed = (progress.errors and not progress.played) or (progress.unscored and not progress.scored)
    is_done = not (has_failed or progress.remaining or progress.unscored)
    if progress.cut_short and not (is_done and reporting.prints_answer(described)):  # An answer warns too.
        reporting.warn_of_settings(opened, progress.plan_id)
    if is_done:
        reporting.conclude(described, store, progress, lean_folder, is_quiet=bool(form))
    if form:
        print_rows(*reporting.by_task(opened, progress.plan_id), form)
    if has_failed:
        raise typer.Exit(1)


@app.command("list", epilog="runners list")
def list_(form: FormatOption = Format.table, store: StoreOption = DEFAULT_STORE) -> None:
    """Show the studies, components, scaffolds, strategies, backends and settings."""
    from ...runners.study.catalogue import Entry, catalogue

    print_rows(Entry._fields, catalogue(), form)
