"""The words that models are shown. Editing one plays again the arms that can use it."""

import tomllib
from functools import cache
from pathlib import Path

import jinja2

FOLDER = Path(__file__).parent


@cache
def text(name: str) -> str:
    return (FOLDER / name).read_text(encoding="utf-8").strip()


@cache
def template(name: str) -> jinja2.Template:
    return jinja2.Template(text(name), trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined)


notes: dict[str, str] = tomllib.loads(text("notes.toml"))
