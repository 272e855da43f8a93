"""The `runners` command."""

from ..app import launch, new_app
from . import studies

app = new_app("Play agent episodes and store their traces.")
app.add_typer(studies.app)


def main() -> None:
    launch(app)
