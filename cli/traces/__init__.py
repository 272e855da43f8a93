"""The `traces` command."""

from ..app import launch, new_app
from . import attribute, episodes, exchange, figures, pages, upkeep

app = new_app("Get answers from a store of traces.")
for commands in (figures, attribute, episodes, pages, exchange, upkeep):
    app.add_typer(commands.app)


def main() -> None:
    launch(app)
