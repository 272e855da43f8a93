"""Write a report's files."""

import shlex
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from ... import queries
from ...traces import Store, UserError
from ...traces.text_files import write_text
from ..attribution import Question
from ..connection import TOPICS, ask
from ..pages.markup import html_templates, markdown_templates
from .contents import Contents

_PACKAGE = __name__.rpartition(".")[0]


def write_report(
    store: Store,
    out: Path,
    question: Question,
    *,
    study: str | None = None,
    where: str | None = None,
    scorer: str | None = None,
    transcripts: bool = True,
) -> list[Path]:
    """The ending of `out` picks HTML or markdown. Return the files that were written, `out` first."""
    kind = out.suffix.lower()
    if kind not in (".html", ".htm", ".md", ".markdown"):
        raise UserError(f"--out must name a file that ends in .html or .md, such as report.html, not {out}.")
    contents = ask(
        store, lambda db: Contents.gather(db, question, transcripts), study=study, where=where, scorer=scorer
    )
    scope = [
        word for flag, value in [("--study", study), ("--where", where)] if value for word in (flag, value)
    ]
    context = {**vars(contents), "study": study, "scope": shlex.join(scope), "version": version("whyloop")}
    texts = _markdown(out, contents, context) if kind.startswith(".m") else _html(out, context)
    for path, text in reversed(texts.items()):  # The report comes last, once its charts are there.
        write_text(path, [text])
    return list(texts)


def _html(out: Path, context: dict[str, object]) -> dict[Path, str]:
    definitions = {name: (files(queries) / f"{name}.sql").read_text(encoding="utf-8") for name in TOPICS}
    return {
        out: html_templates(_PACKAGE).get_template("report.html").render(context, definitions=definitions)
    }


def _markdown(out: Path, contents: Contents, context: dict[str, object]) -> dict[Path, str]:
    folder = out.with_name(f"{out.stem}_files")
    charts = {
        folder / f"{section.name}-{number}.svg": figure.chart.as_file()
        for section in contents.sections
        for number, figure in enumerate(section.figures, 1)
    }
    template = markdown_templates(_PACKAGE).get_template("report.md")
    return {out: template.render(context, folder=Markup(quote(folder.name))), **charts}
