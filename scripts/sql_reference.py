"""Write docs/sql.md from the comments in traces/store/views.sql and queries/*.sql.

The comment directly above a view or macro documents it, and a comment after a column documents that column.
A column that is only passed on keeps the comment that it has in the nearest view or macro that it comes from.
"""

# pyright cannot follow an editable install's mapping of folders.
# pyright: reportMissingImports=false

import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import duckdb

from whyloop.analysis import connect
from whyloop.analysis.connection import TOPICS
from whyloop.traces import Store

ROOT = Path(__file__).parent.parent
SOURCES = [ROOT / "traces" / "store" / "views.sql", *(ROOT / "queries" / f"{topic}.sql" for topic in TOPICS)]
PAGE = ROOT / "docs" / "sql.md"

_DECLARATION = re.compile(
    r"^((?:--.*\n)*)create (?:view|macro|table) (\w+)(\(.*?\))?(.*\n(?:[^-c\n].*\n)*)", re.M
)
_COLUMN = re.compile(r"(\w+),?  -- (.+)$", re.M)

_INTRODUCTION = """\
# SQL reference

<!-- Written by scripts/sql_reference.py from the comments in the .sql files. Edit those. -->

Every figure that whyloop prints is one of these DuckDB views or table macros. Query them from the shell:

```sh
traces sql "select scaffold, avg(n_steps) from trajectories where not solved group by all"
traces sql "from attribution('scaffold', 'react')" --format csv > effects.csv
```

or from Python:

```python
from whyloop.analysis import connect
from whyloop.traces import Store

connect(Store("trace-store")).sql("from steps where module_id = 'react'").df()
```

- `--study NAME` keeps one study's episodes, under its labels. `--where SQL` narrows `trajectories`, and with
  it their steps, calls, attempts, scores and figures. `connect` takes both as `study=` and `where=`.
- `traces sql` runs one `SELECT`, `PIVOT`, `DESCRIBE`, `SHOW` or `SUMMARIZE`, and can write nothing.
- A connection reads the files that were there when it was made. Connect again after a run or a compaction.
- NULL means unknown or absent, never 0. Names that start with `_` are private and may change.
"""


class Declaration(NamedTuple):
    signature: str
    comment: str
    body: str


def declarations() -> dict[str, Declaration]:
    text = "\n".join(path.read_text(encoding="utf-8") for path in SOURCES)
    return {
        name: Declaration(name + parameters, re.sub(r"(?m)^-- ", "", comment).strip(), body)
        for comment, name, parameters, body in _DECLARATION.findall(text)
    }


def column_comments(name: str, declared: dict[str, Declaration]) -> dict[str, str]:
    comments: dict[str, str] = {}
    nearest_first = [name]
    for each in nearest_first:
        body = declared[each].body
        comments = dict(_COLUMN.findall(body)) | comments
        used = re.findall(r"\b(?:from|join) (_\w+)", body)
        nearest_first += [other for other in used if other in declared and other not in nearest_first]
    return comments


def section(name: str, declared: dict[str, Declaration], connection: duckdb.DuckDBPyConnection) -> str:
    signature, comment, _ = declared[name]
    summary, _, example = comment.partition("\nExample: ")
    comments = column_comments(name, declared)
    columns = connection.execute(f"describe {example or name}").fetchall()
    undocumented = [column for column, *_ in columns if column not in comments]
    if not summary:
        undocumented.append(name)
    if undocumented:
        raise ValueError(f"In {name}, document: {', '.join(undocumented)}")
    rows = [f"| `{column}` | {kind.lower()} | {comments[column]} |" for column, kind, *_ in columns]
    usage = [f"`{signature}`, as in `{example}`", ""] if example else []
    return "\n".join(
        [f"## {name}", "", *usage, summary, "", "| Column | Type | Meaning |", "|---|---|---|", *rows]
    )


def page() -> str:
    declared = declarations()
    public = [name for name in declared if not name.startswith("_")]
    with tempfile.TemporaryDirectory() as empty:
        connection = connect(Store(empty))
        sections = [section(name, declared, connection) for name in public]
    contents = ", ".join(f"[{name}](#{name})" for name in public)
    return "\n\n".join([_INTRODUCTION + "\n" + contents, *sections]) + "\n"


if __name__ == "__main__":
    try:
        PAGE.write_text(page(), encoding="utf-8")
    except ValueError as error:
        sys.exit(str(error))
