"""The `runners` command."""

from ..app import launch, new_app
from . import improving, one_request, replays, scoring, skill, studies

app = new_app(
    "runners",
    "Play an agent on tasks, and store every episode. Then `traces` says what made the difference.",
    {
        "Run a study": studies.app,
        "Improve an agent": improving.app,
        "Try one request": one_request.app,
        "Confirm a cause": replays.app,
        "Score stored episodes": scoring.app,
        "Let a coding agent do it": skill.app,
    },
)


def main() -> None:
    launch(app)
