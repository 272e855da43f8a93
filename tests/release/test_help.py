"""`--help`. test_docs_run.py runs its examples, as part of the command reference."""

import re
import shlex

import pytest
import typer.main
from support import command
from typer.testing import CliRunner

from whyloop.cli import runners, traces

PROGRAMS = {"runners": runners, "traces": traces}
COMMANDS = {
    f"{program} {name}": (module.app, found)
    for program, module in PROGRAMS.items()
    for name, found in typer.main.get_group(module.app).commands.items()
}


@pytest.mark.parametrize(
    ("program", "first_task", "its_commands"),
    [
        ("runners", "Run a study", ["run", "list"]),
        ("traces", "Get an answer", ["rates", "attribute", "report", "sql"]),
    ],
)
def test_every_command_is_listed_once_under_a_task(program, first_task, its_commands):
    listed, task = {}, None
    for line in command(program, "--help").stdout.splitlines():
        if line.endswith(":") and not line.startswith(" "):
            task = listed[line.removesuffix(":")] = []
        elif task is not None and re.match(r"  \w", line):
            task.append(line.split()[0])
    assert next(iter(listed.items())) == (first_task, its_commands)
    assert "Options" not in listed
    names = [name for each in listed.values() for name in each]
    assert sorted(names) == sorted(typer.main.get_group(PROGRAMS[program].app).commands)


@pytest.mark.parametrize("whole_name", COMMANDS)
def test_a_command_shows_examples_that_parse_and_each_option_once(whole_name):
    app, found = COMMANDS[whole_name]
    lines = CliRunner().invoke(app, [found.name, "--help"], catch_exceptions=False).stdout.splitlines()
    assert found.epilog
    for example in found.epilog.splitlines():
        assert "{" not in example
        assert example.startswith(whole_name) and lines.count(f"  {example}") == 1
        found.make_context(found.name, shlex.split(example)[2:])
    shown = [line for line in lines if re.match(r"  --?\w", line)]
    options = [each for each in found.params if each.param_type_name == "option"]
    flags = [flag for each in options for flag in each.opts]
    listed = [flag for line in shown for flag in re.findall(r"-[\w-]+", line.split("  ")[1])]
    assert sorted(flag for flag in listed if flag in flags) == sorted(flags)
    assert all(each.help for each in options)
    assert {f"{each.rich_help_panel}:" for each in options if each.rich_help_panel} <= set(lines)
