"""The flags that describe a study."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from ...runners import Study


def _many(flag: str, metavar: str, about: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{about} Repeat it for more.", show_default=False)


Models = Annotated[
    list[str] | None,
    _many("--model", "M", "A .gguf file, openai:MODEL@URL, or another form in `runners list`."),
]
Strategies = Annotated[
    list[str] | None, _many("--strategy", "S", "How the built-in loop reasons, such as react or cot.")
]
Scaffolds = Annotated[list[str] | None, _many("--scaffold", "S", "A named set of component values.")]
Vary = Annotated[
    list[str] | None,
    _many("--vary", "COMPONENT[=A,B]", "Compare values of a component, with an arm for each."),
]
Set = Annotated[
    list[str] | None, _many("--set", "KEY=VALUE", "Give a component or a setting one value in every arm.")
]
Tags = Annotated[
    list[str] | None,
    _many("--tag", "KEY=VALUE", "Mark the arms with something that whyloop cannot see, such as a commit."),
]
Data = Annotated[Path | None, typer.Option(metavar="PATH", help="The file or folder that holds the tasks.")]
Judge = Annotated[
    Path | None,
    typer.Option(metavar="RUBRIC", help="Have a model pass or fail each episode by the rules in this file."),
]
JudgeModel = Annotated[str | None, typer.Option(metavar="M", help="The model that applies the rubric.")]
Users = Annotated[list[str] | None, _many("--user", "script|M", "Who replies to the agent's answers.")]


def _of_designs(metavar: str | None, about: str) -> Any:
    return typer.Option(metavar=metavar, help=about, show_default=False)


Ablate = Annotated[
    list[str] | None,
    _of_designs(
        "system|tools|FILE",
        "Find what each section of a prompt or a file, or each tool, is worth. Repeat it for more.",
    ),
]
Grain = Annotated[
    str | None, _of_designs("G", "Split a text at its headings, subheadings, paragraphs, bullets or lines.")
]
Pin = Annotated[list[str] | None, _of_designs("PART", "Never take this part out. Repeat it for more.")]
Design = Annotated[
    str | None,
    _of_designs("D", "Which combinations to play: full, screen or leave-one-out. --ablate uses screen."),
]
AtOnce = Annotated[int | None, _of_designs("N", "A screen varies at most N factors in an episode.")]
Draws = Annotated[
    int | None,
    _of_designs("N", "Use only N arrangements of a screen, so that tasks can share a prompt cache."),
]
Budget = Annotated[
    int | None, _of_designs("N", "How many episodes to spend, first on more tasks and then on more samples.")
]
Holdout = Annotated[float | None, _of_designs("SHARE|N", "Keep these tasks from the screen, for --confirm.")]
Confirm = Annotated[
    bool | None,
    _of_designs(None, "Test the lean set, which is the parts that were kept, on the held-out tasks."),
]
Keep = Annotated[
    list[str] | None, _of_designs("PART", "Put this part back in the lean set. Repeat it for more.")
]
Margin = Annotated[
    float | None, _of_designs("LOSS", "How much of the solve rate a confirmed set may lose. Default: 0.05.")
]
Out = Annotated[Path | None, _of_designs("DIR", "Where --confirm writes the lean set. Default: STORE/lean.")]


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
