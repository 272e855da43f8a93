"""The `traces` command."""

from ...traces.plugins import keep_pandas_out
from ..app import launch, new_app
from . import answers, audit, episodes, exchange, upkeep

app = new_app(
    "traces",
    "Get answers from a store of episodes, which `runners run` or `traces import` has filled.",
    {
        "Get an answer": answers.app,
        "Get one from logs alone": audit.app,
        "Read the episodes behind it": episodes.app,
        "Bring data in, or take it out": exchange.app,
        "Look after a store": upkeep.app,
    },
)


def main() -> None:
    keep_pandas_out()
    launch(app)
