"""The `traces` command."""

from ..app import launch, new_app
from . import attribute, episodes, exchange, figures, labels, pages, upkeep

app = new_app("Get answers from a store of traces.")
for commands in (figures, attribute, episodes, pages, labels, exchange, upkeep):
    app.add_typer(commands.app)


def main() -> None:
    launch(app)
