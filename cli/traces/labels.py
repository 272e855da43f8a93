"""`traces label`."""

from pathlib import Path
from typing import Annotated

import typer

from ..app import DEFAULT_STORE, StoreOption, StudyOption, WhereOption, notice

app = typer.Typer()


@app.command()
def label(
    sheet: Annotated[Path, typer.Argument(metavar="FILE", help="A table of labels, or the sheet to write.")],
    draw: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Write a sheet of N random tasks to fill in.")
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who labelled. Default: your login.")] = None,
    is_random: Annotated[
        bool, typer.Option("--random", help="Vouch that your own table's tasks are a random sample.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
    study: StudyOption = None,
    where: WhereOption = None,
) -> None:
    """Import people's labels, or draw a sheet for them to fill in."""
    from ...analysis.labelling import write_sheet
    from ...traces import Store, import_labels
    from ...traces.store import require_folder

    found = require_folder(Store(store))
    if draw:
        count = write_sheet(found, sheet, draw, study=study, where=where)
        notice(
            f"Wrote {count:,} episodes to {sheet}. Put yes or no under solved, and run: traces label {sheet}"
        )
        return notice("With --where the sample is not random, and corrects no effect.") if where else None
    count = import_labels(sheet, found, labeller=by, is_random=is_random, study=study, where=where)
    notice(f"Stored {count:,} labels. To hold the scorer against them: traces rates --view agreement")
