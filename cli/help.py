"""`--help`, with commands and options grouped by task, and with examples."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import typer.core


class Help(NamedTuple):
    """What a command's help has besides its docstring and its options."""

    examples: tuple[str, ...]
    groups: Mapping[str, str] = {}
    """Each heading's flags, with spaces between them. The rest come last."""


Guide = Mapping[str, Mapping[str, Help]]
"""A program's commands, under the heading of each task."""


def grouped(parameters: Iterable[Any], about: Help) -> dict[str, list[Any]]:
    left = {each.opts[0]: each for each in parameters}
    arguments = [name for name, each in left.items() if each.param_type_name == "argument"]
    found = {"Arguments": [left.pop(name) for name in arguments]}
    found |= {title: [left.pop(flag) for flag in flags.split()] for title, flags in about.groups.items()}
    found["Other options" if about.groups else "Options"] = [*left.values()]
    return {title: members for title, members in found.items() if members}


def _write_examples(formatter: Any, examples: Iterable[str]) -> None:
    with formatter.section("Examples"):
        for example in examples:
            formatter.write(f"  {example}\n")  # Never wrapped, so that it can be copied.


def command_class(about: Help) -> type[typer.core.TyperCommand]:
    # Typer's own panels need rich, which would double the time of `--help`.
    class Command(typer.core.TyperCommand):
        def format_options(self, ctx: Any, formatter: Any) -> None:
            _write_examples(formatter, about.examples)
            for title, members in grouped(self.get_params(ctx), about).items():
                with formatter.section(title):
                    formatter.write_dl([row for each in members if (row := each.get_help_record(ctx))])

    return Command


def program_class(guide: Guide) -> type[typer.core.TyperGroup]:
    class Program(typer.core.TyperGroup):
        def format_options(self, ctx: Any, formatter: Any) -> None:
            for title, commands in guide.items():
                with formatter.section(title):
                    formatter.write_dl([(name, self.commands[name].help or "") for name in commands])
            formatter.write_paragraph()
            formatter.write_text(f"`{ctx.command_path} COMMAND --help` shows examples and options.")

    return Program
