"""The flags that describe a study."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from ...runners import Study


def _many(flag: str, metavar: str, about: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{about} Repeat it for more.", show_default=False)


Models = Annotated[list[str] | None, _many("--model", "M", "tiny, a .gguf file, openai:MODEL@URL, ...")]
Strategies = Annotated[list[str] | None, _many("--strategy", "S", "How segments make an episode.")]
Scaffolds = Annotated[list[str] | None, _many("--scaffold", "S", "A named set of component values.")]
Vary = Annotated[list[str] | None, _many("--vary", "COMPONENT[=A,B]", "Make an arm for each value.")]
Set = Annotated[list[str] | None, _many("--set", "KEY=VALUE", "Fix a component or a setting.")]
Tags = Annotated[list[str] | None, _many("--tag", "KEY=VALUE", "Declare part of the arm, such as a commit.")]
Data = Annotated[Path | None, typer.Option(metavar="PATH", help="The tasks.")]
Judge = Annotated[Path | None, typer.Option(metavar="RUBRIC", help="Have a model pass or fail each episode.")]
JudgeModel = Annotated[str | None, typer.Option(metavar="M", help="The model that applies the rubric.")]
Users = Annotated[list[str] | None, _many("--user", "script|M", "Who replies to the agent's answers.")]


def _of_designs(metavar: str | None, about: str) -> Any:
    return typer.Option(metavar=metavar, help=about, show_default=False)


Ablate = Annotated[
    list[str] | None,
    _of_designs("system|tools|FILE", "Find what each of its parts is worth. Repeat it for more."),
]
Grain = Annotated[str | None, _of_designs("G", "Cut at headings, subheadings, paragraphs, bullets or lines.")]
Pin = Annotated[list[str] | None, _of_designs("PART", "Never take this out. Repeat it for more.")]
Design = Annotated[str | None, _of_designs("D", "full, screen or leave-one-out. --ablate screens.")]
AtOnce = Annotated[int | None, _of_designs("N", "A screen varies at most N factors in an episode.")]
Draws = Annotated[int | None, _of_designs("N", "Tasks share N draws of a screen, and so a prompt cache.")]
Budget = Annotated[int | None, _of_designs("N", "The episodes to spend, on tasks and then on samples.")]
Holdout = Annotated[float | None, _of_designs("SHARE|N", "Keep these tasks from the screen, for --confirm.")]
Confirm = Annotated[bool | None, _of_designs(None, "Play the proposed lean set on the held-out tasks.")]
Keep = Annotated[list[str] | None, _of_designs("PART", "Put this back in the lean set. Repeat it for more.")]
Margin = Annotated[float | None, _of_designs("LOSS", "What a confirmed set may lose: 0.05 unless given.")]
Out = Annotated[Path | None, _of_designs("DIR", "Where --confirm writes the lean set: STORE/lean.")]


def pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    from ...traces import UserError

    found = {}
    for each in given or []:
        key, equals, value = each.partition("=")
        if not (equals and key.strip()):
            raise UserError(f"{flag} {each} gives no value. Write {flag} KEY=VALUE.")
        found[key.strip()] = value
    return found


def settings(role: str, given: list[str] | None) -> dict[str, str]:
    """Where a command asks only one model, `--set context=N` means the same as `--set judge.context=N`."""
    from ...runners.study.asked import settings_of
    from ...traces.errors import unknown

    found = {f"{role}.{key.removeprefix(f'{role}.')}": value for key, value in pairs("--set", given).items()}
    for name in found.keys() - {*settings_of(role)}:
        raise unknown("setting", name, settings_of(role))
    return found


def commas(given: list[str] | None) -> list[str]:
    return [item.strip() for each in given or [] for item in each.split(",") if item.strip()]


def varied(given: list[str] | None) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, _, values in (each.partition("=") for each in given or []):
        split = _outside_json if name.strip().startswith("request.") else lambda text: commas([text])
        found.setdefault(name.strip(), []).extend(split(values))
    return found


def _outside_json(text: str) -> list[str]:
    """Split at the commas that are in no list, object or string."""
    items, depth = [""], 0
    for token in re.findall(r'"(?:\\.|[^"\\])*"|.', text, re.S):
        depth += (token in "[{") - (token in "]}")
        if token == "," and not depth:
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in items if item.strip()]


def load_study(name: str, **flags: Any) -> "Study":
    """The study, changed by the flags that were given."""
    from ...runners import Study

    return Study.load(name, **{key: value for key, value in flags.items() if value not in (None, [], {})})
