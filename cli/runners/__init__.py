"""The `runners` command."""

from ..app import launch, new_app
from . import ask, record, replays, scoring, studies
from .guide import GUIDE

app = new_app(
    "Play an agent on tasks, and store every episode. Then `traces` says what made the difference.",
    GUIDE,
    (each.app for each in (studies, ask, record, replays, scoring)),
)


def main() -> None:
    launch(app)
