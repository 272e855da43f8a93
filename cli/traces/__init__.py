"""The `traces` command."""

from ..app import launch, new_app
from . import exchange

app = new_app("Get answers from a store of traces.")
app.add_typer(exchange.app)


def main() -> None:
    launch(app)
