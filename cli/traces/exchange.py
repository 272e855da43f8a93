"""`traces import` and `traces export`."""

import typer

app = typer.Typer()
