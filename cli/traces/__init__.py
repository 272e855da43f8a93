"""The `traces` command."""

from ..app import launch, new_app
from . import attribute, episodes, exchange, figures, labels, pages, upkeep
from .guide import GUIDE

app = new_app(
    "Get answers from a store of episodes, which `runners run` or `traces import` has filled.",
    GUIDE,
    (each.app for each in (figures, attribute, episodes, pages, labels, exchange, upkeep)),
)


def main() -> None:
    launch(app)
