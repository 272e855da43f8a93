"""`runners rescore` and `runners label`."""

from pathlib import Path
from typing import Annotated

import typer

from ..app import DEFAULT_STORE, StoreOption, StudyOption, WhereOption, notice
from ..output import plain
from . import options

app = typer.Typer()

AtOnce = Annotated[int | None, typer.Option(metavar="N", min=1, help="How many episodes are read at once.")]


@app.command()
def rescore(
    scorer: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:FUNCTION",
            help="Your function, which takes a Trajectory and returns a bool, a number or a Score.",
        ),
    ] = None,
    judge: options.Judge = None,
    judge_model: options.JudgeModel = None,
    set_: options.Set = None,
    concurrency: AtOnce = None,
    max_cost: Annotated[
        float | None, typer.Option(metavar="USD", help="Stop asking the judge once this much is spent.")
    ] = None,
    study: StudyOption = None,
    where: WhereOption = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Score stored episodes again with your scorer, a judge or their environment. No agent runs."""
    from ... import runners
    from ...runners.scoring.judge import judge_for
    from ...traces import Store, UserError
    from ...traces.plugins import load_attribute
    from ...traces.store import require_folder

    if scorer and judge:
        raise UserError("--scorer and --judge both give the outcome. Run one after the other.")
    by = load_attribute(scorer) if scorer else judge_for(judge, judge_model, options.settings("judge", set_))
    done = runners.rescore(
        require_folder(Store(store)), by, study=study, where=where, concurrency=concurrency, max_cost=max_cost
    )
    cost = f" The judge cost ${done.spent_usd:.4f}." * bool(done.spent_usd)
    notice(f"{done.judged} episodes have a new score, and {done.unchanged} keep the one they had.{cost}")


@app.command()
def label(
    model: Annotated[str, typer.Option(metavar="M", help="The model that reads the failures.")],
    kinds: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|A,B", help="Your kinds, one a line as `name: meaning`. Default: it proposes."
        ),
    ] = None,
    sample: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many failures to propose kinds from.")
    ] = 20,
    set_: options.Set = None,
    concurrency: AtOnce = None,
    study: StudyOption = None,
    where: WhereOption = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Have a model say what kind of failure each unsolved episode is, and at which step."""
    from ... import runners
    from ...runners.files import read_text
    from ...runners.scoring.labelling import kinds_in
    from ...traces import Store
    from ...traces.store import require_folder

    listed = kinds and (kinds.replace(",", "\n") if "," in kinds else read_text(Path(), kinds, "--kinds"))
    done = runners.label(
        require_folder(Store(store)),
        model,
        None if listed is None else kinds_in(listed),
        sample=sample,
        study=study,
        where=where,
        settings=options.settings("labeller", set_),
        concurrency=concurrency,
    )
    if kinds is None:
        notice("It proposed these kinds. To change them, save them in a file and give that as --kinds.")
        print(
            *(plain(f"{name}: {' '.join(meaning.split())}") for name, meaning in done.kinds.items()), sep="\n"
        )
    cost = f", for ${done.spent_usd:.4f}" * bool(done.spent_usd)
    notice(f"{done.labelled} episodes have a new label{cost}. See them with: traces attribute --why")
