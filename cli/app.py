"""What the two commands share: their common options, and how they end."""

import atexit
import gc
import logging
import os
import signal
import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from .help import Guide, command_class, program_class
from .output import plain


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"


DEFAULT_STORE = Path("trace-store")

StoreOption = Annotated[
    Path, typer.Option("--store", envvar="WHYLOOP_STORE", metavar="DIR", help="The folder of episodes.")
]
FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print rows.")]
StudyOption = Annotated[
    str | None, typer.Option("--study", metavar="NAME", help="Only this study's episodes.")
]
WhereOption = Annotated[
    str | None, typer.Option("--where", metavar="SQL", help="Only the episodes that meet this condition.")
]


def new_app(summary: str, guide: Guide, parts: Iterable[typer.Typer]) -> typer.Typer:
    # Plain help keeps rich out of `--help`, which halves its time.
    app = typer.Typer(
        cls=program_class(guide),
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    helps = {name: about for commands in guide.values() for name, about in commands.items()}
    for part in parts:
        for command in part.registered_commands:
            assert command.callback
            command.cls = command_class(helps[command.name or command.callback.__name__])
        app.add_typer(part)
    return app


def notice(message: object) -> None:
    print(plain(str(message)), file=sys.stderr)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notice(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def launch(app: typer.Typer) -> None:
    """Run a command. A user's mistake is one message and exit code 2."""
    # Collecting garbage during imports and at exit finds none, and takes a sixth of a short command.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own holds on to 60 MB more.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # It is how CI and Slurm press Ctrl-C.
    logger = logging.getLogger("whyloop")
    logger.handlers, logger.propagate = [_Notices()], False
    logger.setLevel(logging.INFO)
    try:
        app()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # The reader, such as `head`, is done.
    except Exception as error:
        from ..traces import UserError

        if not isinstance(error, UserError):
            raise
        notice(f"Error: {error}")
        sys.exit(2)
