"""The `runners` command."""

from ..app import launch, new_app
from . import ask, record, replays, scoring, studies

app = new_app("Play agent episodes and store their traces.")
for commands in (studies, ask, record, replays, scoring):
    app.add_typer(commands.app)


def main() -> None:
    launch(app)
