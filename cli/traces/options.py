"""The options that put a question to a store, which `attribute` and `report` share."""

from typing import Annotated

import typer

Factors = Annotated[
    list[str] | None,
    typer.Option(
        "--factor",
        metavar="NAME",
        help="What to compare the arms by: a component or a tag, or model, strategy, scaffold or arm. "
        "Default: all that varies.",
    ),
]
Baselines = Annotated[
    list[str] | None,
    typer.Option(
        "--baseline",
        metavar="[FACTOR=]VALUE",
        help="The level to compare with. Default: off, all or react, or else the first declared or run.",
    ),
]
By = Annotated[
    list[str] | None,
    typer.Option(
        "--by",
        metavar="COLUMN",
        help="Give the effect for each value of a task's column, a component or a tag.",
    ),
]
Metric = Annotated[
    str, typer.Option("--metric", metavar="NAME", help="solved, score, tokens, steps, seconds or dollars.")
]
Margin = Annotated[
    float | None,
    typer.Option(
        "--margin",
        metavar="X",
        help="The largest effect that counts as none. Default: 0.05, or for a cost 5% of the baseline's.",
    ),
]
Cluster = Annotated[
    str | None,
    typer.Option(
        "--cluster", metavar="COLUMN", help="Count the tasks that share a value of this as one unit."
    ),
]
Scorer = Annotated[
    str | None,
    typer.Option("--scorer", metavar="NAME", help="Whose scores are the outcomes. Default: the latest."),
]
