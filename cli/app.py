"""What the two commands share: their common options, their help, and how they end."""

import atexit
import gc
import logging
import os
import shlex
import signal
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from enum import StrEnum
from functools import partial
from pathlib import Path
from stat import S_ISFIFO, S_ISREG
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

from .output import plain

if TYPE_CHECKING:
    from ..traces import Store


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"


DEFAULT_STORE = Path("trace-store")
COMMON = "Common options"
"""A command with many options shows the few that most users need under this heading, first."""

StoreOption = Annotated[
    Path, typer.Option("--store", envvar="WHYLOOP_STORE", metavar="DIR", help="The folder of episodes.")
]
FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print rows.")]
StudyOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Only this study's episodes.", rich_help_panel="Which episodes"),
]
WhereOption = Annotated[
    str | None,
    typer.Option(
        metavar="SQL", help="Only the episodes that meet this condition.", rich_help_panel="Which episodes"
    ),
]
ScorerOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Whose scores are the outcomes. Default: the latest.",
        rich_help_panel="How to measure it",
    ),
]
IdArgument = Annotated[str, typer.Argument(metavar="ID", help="A trajectory's id, or the start of it.")]


def panels(members: Iterable[Any]) -> dict[str, list[Any]]:
    """Group commands or parameters under the headings of their help panels, in Typer's order."""
    found: dict[str, list[Any]] = {"Arguments": [], COMMON: [], "Options": []}
    for member in members:
        default = "Arguments" if isinstance(member, TyperArgument) else "Options"
        found.setdefault(member.rich_help_panel or default, []).append(member)
    return {title: group for title, group in found.items() if group}


# Typer draws its panels only with rich, which doubles the time of `--help`. These two write them plainly.
class _Program(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, commands in panels(self.commands.values()).items():
            with formatter.section(title):
                formatter.write_dl([(command.name, command.help) for command in commands])


class _Command(TyperCommand):
    """A command's epilog holds its examples, one a line. The tests run them all, in order."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Examples"):
            for example in (self.epilog or "").splitlines():
                formatter.write(f"  {example}\n")  # Never wrapped, so that it can be copied.
        for title, parameters in panels(self.get_params(ctx)).items():
            with formatter.section(title):
                formatter.write_dl([parameter.get_help_record(ctx) for parameter in parameters])

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """The examples have come first."""


def new_app(name: str, summary: str, parts: Mapping[str, typer.Typer]) -> typer.Typer:
    """Make a program of `parts`, which has the commands for each heading of its help."""
    app = typer.Typer(
        cls=_Program,
        help=summary,
        epilog=f"`{name} COMMAND --help` shows examples and options.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for title, part in parts.items():
        for command in part.registered_commands:
            command.cls = _Command
            command.rich_help_panel = title
        app.add_typer(part)
    return app


def store_option(path: Path) -> str:
    """Write the option that leads a command which we suggest to the same store, if it needs one."""
    is_default = path == Path(os.environ.get("WHYLOOP_STORE") or DEFAULT_STORE)
    return "" if is_default else f"--store {shlex.quote(str(path))}"


def existing_store(path: Path) -> "Store":
    from ..traces.store import Store, require_folder

    return require_folder(Store(path))


def notice(message: object) -> None:
    from ..traces.credentials import masked

    print(plain(masked(str(message))), file=sys.stderr)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notice(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def _note_redirections() -> None:
    """What a command prints into a file must not count as an edit to the agent in that folder."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            if S_ISREG(os.fstat(stream.fileno()).st_mode):
                from ..traces.cache import note_output

                stream.flush()
                note_output(stream.fileno())


def _watch_pipes() -> None:
    """What `tee` saves of a command's output must not count as an edit either."""
    printed, started = deque[str](maxlen=2000), time.time()

    def keep(write: Callable[[str], int], text: str) -> int:
        written = write(text)
        printed.append(text[-100_000:])
        return written

    def note() -> None:
        from ..traces.cache import note_piped

        if printed:
            note_piped("".join(printed), started)

    with suppress(OSError, ValueError, AttributeError):
        if S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
            for stream in (sys.stdout, sys.stderr):
                vars(stream)["write"] = partial(keep, stream.write)
            atexit.register(note)


def launch(app: typer.Typer) -> None:
    """Run a command. A user's mistake is one message and exit code 2."""
    # Collecting garbage during imports and at exit finds none, and takes a sixth of a short command.
    gc.set_threshold(50_000, 50)
    atexit.register(gc.freeze)
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own holds on to 60 MB more.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # It is how CI and Slurm press Ctrl-C.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # A closed terminal stops a run, but for nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    atexit.register(_note_redirections)
    _watch_pipes()
    logger = logging.getLogger("whyloop")
    logger.handlers, logger.propagate = [_Notices()], False
    logger.setLevel(logging.INFO)
    try:
        app()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # The reader, such as `head`, is done.
    except Exception as error:
        from ..traces import UserError

        if isinstance(error, RuntimeError) and str(error) == "Query interrupted":  # DuckDB's Ctrl-C.
            sys.exit(130)
        if not isinstance(error, UserError):
            notice(traceback.format_exc().rstrip())  # It may quote a secret.
            sys.exit(1)
        notice(f"Error: {error}")
        sys.exit(2)
