"""Write docs/commands.md from the two commands' own help."""

# pyright cannot follow an editable install's mapping of folders.
# pyright: reportMissingImports=false

import inspect
from collections.abc import Iterator
from enum import EnumType
from pathlib import Path
from typing import Any, get_args, get_type_hints

import typer.main

from whyloop.cli import runners, traces
from whyloop.cli.app import panels

PAGE = Path(__file__).parent.parent / "docs" / "commands.md"

_INTRODUCTION = """\
# Command reference

<!-- Written by scripts/command_reference.py from the commands' help. Edit that. -->

This page lists every command and option, as `--help` does. `runners` plays episodes and stores them, and
`traces` reads the store. For example:

```sh
runners --help
traces attribute --help
```

Results go to stdout, and progress and notices go to stderr. If something that you gave is wrong, the command
prints one message and exits with code 2. An option marked `...` may be repeated. The variable `WHYLOOP_STORE`
replaces the default of `--store`. In the examples, `ID` stands for an id that `traces ls` prints."""

PROGRAMS = {"runners": runners, "traces": traces}


def commands() -> Iterator[tuple[str, Any]]:
    for program, module in PROGRAMS.items():
        for name, command in typer.main.get_group(module.app).commands.items():
            yield f"{program} {name}", command


def _choices(command: Any, parameter: Any) -> list[str]:
    def within(hint: Any) -> list[str]:
        if isinstance(hint, EnumType):
            return [str(member) for member in hint]
        return [choice for each in get_args(hint) for choice in within(each)]

    return within(get_type_hints(inspect.unwrap(command.callback))[parameter.name])


def _row(command: Any, parameter: Any) -> str:
    is_flag = getattr(parameter, "is_flag", False)
    value = parameter.metavar or "\\|".join(_choices(command, parameter)) or parameter.name.upper()
    names = [*parameter.opts, *parameter.secondary_opts] if parameter.param_type_name == "option" else []
    spelled = " ".join(filter(None, [", ".join(names), None if is_flag else value]))
    repeats = " ..." if parameter.multiple or parameter.nargs == -1 else ""
    default = "" if is_flag or parameter.default is None else f"`{parameter.default}`"
    about = (parameter.help or "").replace("|", "\\|")
    return f"| `{spelled}`{repeats} | {'required' if parameter.required else default} | {about} |"


def _section(name: str, command: Any) -> Iterator[str]:
    yield from (f"## {name}", inspect.cleandoc(command.help))
    yield "\n".join(["```sh", command.epilog, "```"])
    for title, members in panels(command.params).items():
        rows = (_row(command, parameter) for parameter in members)
        yield "\n".join([f"| {title} | Default | Meaning |", "|---|---|---|", *rows])


def page() -> str:
    contents, sections = ["| To | Use |", "|---|---|"], []
    for program, module in PROGRAMS.items():
        for task, commands in panels(typer.main.get_group(module.app).commands.values()).items():
            links = [f"[{program} {command.name}](#{program}-{command.name})" for command in commands]
            contents.append(f"| {task} | {', '.join(links)} |")
            for command in commands:
                sections += _section(f"{program} {command.name}", command)
    return "\n\n".join([_INTRODUCTION, "\n".join(contents), *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
