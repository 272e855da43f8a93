"""`traces report` and `traces view`."""

from pathlib import Path
from typing import Annotated

import typer

from ..app import DEFAULT_STORE, StoreOption, StudyOption, WhereOption, notice
from . import options

app = typer.Typer()


@app.command()
def report(
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="A .html file, or a .md file, whose charts go beside it.")
    ] = Path("report.html"),
    factors: options.Factors = None,
    baselines: options.Baselines = None,
    by: options.By = None,
    metric: options.Metric = "solved",
    margin: options.Margin = None,
    cluster: options.Cluster = None,
    scorer: options.Scorer = None,
    no_transcripts: Annotated[
        bool, typer.Option("--no-transcripts", help="Leave out the text of every episode.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
    study: StudyOption = None,
    where: WhereOption = None,
) -> None:
    """Write a report to send: the answer, its figures and their SQL."""
    from ...analysis.attribution import Question
    from ...analysis.report.writing import write_report
    from ...traces import Store

    question = Question(factors or (), baselines, by or (), metric, margin, cluster)
    page, *charts = write_report(
        Store(store),
        out.expanduser(),
        question,
        study=study,
        where=where,
        scorer=scorer,
        transcripts=not no_transcripts,
    )
    notice(f"Wrote {page}" + (f", with its charts in {charts[0].parent}." if charts else "."))


@app.command()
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

    from ...analysis.viewer.server import open_server
    from ...traces import Store

    opened = Store(store)
    server = open_server(opened, port=port, study=study, where=where)
    address = f"http://{server.host}:{server.port}/"
    print(address, flush=True)
    notice("The viewer is at that address, on this machine only. Ctrl-C stops it.")
    if not opened.path.exists():
        notice(
            f"There is no store at {opened.path} yet. Its pages will offer to reload once a run has written."
        )
    if not no_open:
        Thread(target=webbrowser.open, args=[address], daemon=True).start()  # Some browsers do not return.
    server.serve_forever()
