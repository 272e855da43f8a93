"""The `runners` command."""

from ..app import launch, new_app
from . import ask, record, replays, studies

app = new_app("Play agent episodes and store their traces.")
for commands in (studies, ask, record, replays):
    app.add_typer(commands.app)


def main() -> None:
    launch(app)
