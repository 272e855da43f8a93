"""Follow a page as its reader would: each block in turn, in the current folder."""

import json
import re
import subprocess
import tomllib
from pathlib import Path

import duckdb
from release.manual import PAGES
from release.released import RELEASED_PAGES

from whyloop.analysis import connect
from whyloop.runners import Study
from whyloop.traces import Store, import_traces


def save(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


def shell(script):
    done = subprocess.run(
        ["timeout", "600", "bash", "-e", "-o", "pipefail", "-c", script],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0 and "Traceback" not in done.stdout, f"{script}\n{done.stdout}"
    return done.stdout


def stored(query):
    return connect("trace-store").sql(query).fetchall()


def an_id(rows_of):
    return lambda: stored(f"select min(trajectory_id) from {rows_of}")[0][0]


def outcomes(name, header, *labels):
    """A table in which the last of the labelled arms solves every task, and the others none."""
    lines = [f"{label},t{n},{label == labels[-1]}" for label in labels for n in range(8)]
    save(name, "\n".join([f"{header},task_id,solved", *lines]))


def give_pages(metafunc, pages):
    """Give `test_NAME` the page of that name, and a module's last test each page that has no test."""
    name = metafunc.function.__name__.removeprefix("test_")
    if name == "a_page_that_assumes_nothing":
        given = [
            each
            for each in pages.values()
            if each.to_run and not hasattr(metafunc.module, f"test_{each.name}")
        ]
    else:
        given = [pages[name]] if pages else []
    metafunc.parametrize("page", given, ids=[page.id for page in given])


def _shape(text):
    """Blank out the ids, figures, bars and line breaks, which another model's replies may change."""
    figures = r"\b[\da-f]{20}\b|[+-]?\d+([.,]\d+)*|[\u2500-\u25ff]+"
    return " ".join(re.sub(figures, "#", text).split())


class Reader:
    def __init__(self, page, server_url):
        self.page, self._server_url = page, server_url
        self.names = {}
        self.printed = ""

    def follow(self, instead=None):
        """`instead` maps words of the page to their stand-ins, or to functions that find them when needed."""
        instead = instead or {}
        stale = [old for old in instead if not any(old in block.text for block in self.page.to_run)]
        assert not stale, "The page does not say this"
        for block in self.page.to_run:
            text = re.sub(r"http://localhost:\d+/v1", self._server_url, block.text)
            for old, new in instead.items():
                if old in text:
                    text = text.replace(old, new() if callable(new) else new)
            try:
                self._take(block, text)
            except Exception as error:
                error.add_note(f"In the block at {block.place}")
                raise
        for store in Path().glob("*/trajectories"):
            assert [each.error for each in Store(store.parent).read("end_reason = 'error'")] == []

    def block_of(self, name, start):
        """Return a block of another page of the same manual."""
        page = (RELEASED_PAGES if self.page.is_released else PAGES)[name]
        [text] = [block.text for block in page.blocks if block.text.startswith(start)]
        return text

    def _take(self, block, text):
        if block.file:
            return save(block.file, text)
        match block.language:
            case "sh":
                self.printed += shell(text)
            case "python":
                exec(compile(text, block.place, "exec"), self.names)
            case "sql":
                assert duckdb.connect().sql(text).fetchall()
            case "toml":
                Study(**{"env": "graph"} | tomllib.loads(text))
            case "json":
                json.loads(text)
            case "csv":
                save("shown.csv", text)
                assert import_traces("shown.csv", Store("shown")).added == len(text.splitlines()) - 1
            case "output" if self.page.is_released:
                pass  # Its wording is no promise.
            case "output":
                for paragraph in text.split("\n\n"):
                    assert _shape(paragraph) in _shape(self.printed), (
                        f"{paragraph}\n\nis not in\n\n{self.printed}"
                    )
            case _:
                raise AssertionError(f"Nothing runs {block.language!r}")
