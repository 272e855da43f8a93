"""Gather what a report says, and write it as HTML or markdown."""

import shlex
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Self
from urllib.parse import quote

import duckdb
from markupsafe import Markup

from ... import queries
from ...traces import Store, UserError
from ...traces.personal import without_personal_data
from ...traces.redaction import Redactor
from ...traces.text_files import write_text
from ..attribution import Question, estimate
from ..attribution.answer import Answer
from ..attribution.wording import effect_label, flip_words, place_of
from ..connection import TOPICS, Row, ask, fetch
from ..pages import costs
from ..pages.charts import Chart
from ..pages.figure import Figure
from ..pages.markup import chart_file, html_templates, markdown_templates
from ..pages.overview import Overview
from ..pages.pairs import Comparison, StepPair, flips_sql, read_episodes, with_divergences

_EXAMPLES = 3
_STEPS_AFTER_DIVERGENCE = 2
_RUNS = 20
_PACKAGE = __name__.rpartition(".")[0]


@dataclass
class Example:
    """A task that an effect flipped."""

    effect: Row
    flip: Row
    sql: str
    metric: str
    comparison: Comparison | None
    """A report without transcripts has no comparison."""

    @property
    def title(self) -> str:
        change = f"{flip_words(self.metric)[not self.flip['is_win']]} with {effect_label(self.effect)}"
        return f"Task {self.flip['task_id']} of {place_of(self.effect)}: {change}"

    @property
    def steps(self) -> list[StepPair]:
        """A report shows only the steps around the divergence."""
        if not self.comparison or (at := self.comparison.diverges_at) is None:
            return []
        return self.comparison.steps[max(at - 1, 0) : at + 1 + _STEPS_AFTER_DIVERGENCE]


@dataclass
class Contents:
    overview: Overview
    examples: list[Example]
    runs: list[Row]

    @classmethod
    def gather(cls, connection: duckdb.DuckDBPyConnection, question: Question, transcripts: bool) -> Self:
        answer = Answer.gather(connection, estimate(connection, question))
        overview = Overview.gather(connection, answer, quotes=transcripts)
        if not (overview.audit and overview.audit.stands_alone):
            overview.on_request += costs.sections(overview.source, answer.metric)
        sections = overview.shown + overview.on_request
        for figure in [*overview.pictures, *(each for section in sections for each in section.figures)]:
            _remove_personal_data(figure)
        runs = fetch(connection, f"from _run_summaries limit {_RUNS}")
        return cls(overview, _examples(connection, answer, transcripts), runs)


def _remove_personal_data(figure: Figure) -> None:
    """A page wraps, folds and marks texts up, after which an address would not be known for one."""
    figure.changes = [each._make(map(without_personal_data, each)) for each in figure.changes]
    for text in figure.texts:
        text.passages[:] = [each._replace(text=without_personal_data(each.text)) for each in text.passages]
    if isinstance(figure.chart, Chart):
        for line in figure.chart.lines:
            line.label = without_personal_data(line.label)


def _examples(connection: duckdb.DuckDBPyConnection, answer: Answer, transcripts: bool) -> list[Example]:
    """Choose tasks that the largest contrasts flipped, as their pairs differ in one factor alone."""
    flipping = [row for row in answer.judged if row["estimand"] == "contrast" and row["wins"] + row["losses"]]
    chosen, examples = flipping[:_EXAMPLES], []
    for effect in chosen:
        sql = f"{flips_sql(answer.estimate, effect)}\nlimit {_EXAMPLES // len(chosen)}"
        for flip in with_divergences(connection, fetch(connection, sql)):
            pair = _comparison(connection, flip) if transcripts else None
            examples.append(Example(effect, flip, sql, answer.metric, pair))
    return examples


def _comparison(connection: duckdb.DuckDBPyConnection, flip: Row) -> Comparison:
    episodes = read_episodes(connection, [flip["baseline_id"], flip["level_id"]])
    return Comparison.of(connection, *map(Redactor(personal=True).episode, episodes))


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
        write_text(path, [without_personal_data(text)])
    return list(texts)


def _html(out: Path, context: dict[str, object]) -> dict[Path, str]:
    definitions = {name: (files(queries) / f"{name}.sql").read_text(encoding="utf-8") for name in TOPICS}
    return {
        out: html_templates(_PACKAGE).get_template("report.html").render(context, definitions=definitions)
    }


def _markdown(out: Path, contents: Contents, context: dict[str, object]) -> dict[Path, str]:
    folder = out.with_name(f"{out.stem}_files")
    overview = contents.overview
    figures = {section.name: section.figures for section in overview.shown + overview.on_request}
    charts = {
        folder / f"{name}-{number}.svg": chart_file(figure.chart)
        for name, own in ({"answer": overview.pictures} | figures).items()
        for number, figure in enumerate(own, 1)
        if figure.chart
    }
    template = markdown_templates(_PACKAGE).get_template("report.md")
    return {out: template.render(context, folder=Markup(quote(folder.name))), **charts}
