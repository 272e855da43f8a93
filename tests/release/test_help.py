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
    f"{program} {name}": (module.app, name, about)
    for program, module in PROGRAMS.items()
    for helps in module.GUIDE.values()
    for name, about in helps.items()
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_command_is_listed_once_under_a_task(program):
    module, listed, task = PROGRAMS[program], {}, None
    for line in command(program, "--help").stdout.splitlines():
        if line.endswith(":") and not line.startswith(" "):
            task = listed[line.removesuffix(":")] = []
        elif task is not None and line.startswith("  ") and line[2] != " ":
            task.append(line.split()[0])
    assert listed == {title: [*helps] for title, helps in module.GUIDE.items()}
    names = [name for each in listed.values() for name in each]
    assert sorted(names) == sorted(typer.main.get_group(module.app).commands)


@pytest.mark.parametrize("whole_name", COMMANDS)
def test_a_command_shows_examples_that_parse_and_each_option_once(whole_name):
    app, name, about = COMMANDS[whole_name]
    found = typer.main.get_group(app).commands[name]
    lines = CliRunner().invoke(app, [name, "--help"], catch_exceptions=False).stdout.splitlines()
    assert about.examples
    for example in about.examples:
        assert example.startswith(whole_name) and f"  {example}" in lines
        found.make_context(name, shlex.split(example)[2:])
    shown = [line for line in lines if re.match(r"  --?\w", line)]
    options = [each for each in found.params if each.param_type_name == "option"]
    flags = [flag for each in options for flag in each.opts]
    listed = [flag for line in shown for flag in re.findall(r"-[\w-]+", line.split("  ")[1])]
    assert sorted(flag for flag in listed if flag in flags) == sorted(flags)
    assert all(each.help for each in options)
    assert {f"{title}:" for title in about.groups} <= set(lines)
