"""What the viewer's first page and a report both show: the answer, its picture, and the rest on request."""

from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import duckdb

from ..attribution.answer import Answer
from ..auditing import Audit
from . import audit, effects, outcomes, screens
from .figure import Figure, Section, Source, no_link
from .markup import chart_file, html_templates


@dataclass
class Overview:
    source: Source
    answer: Answer
    audit: Audit | None
    """An audit opens the page if there is nothing to compare."""
    pictures: list[Figure]
    shown: list[Section]
    on_request: list[Section]

    @classmethod
    def gather(
        cls,
        connection: duckdb.DuckDBPyConnection,
        answer: Answer,
        link: Callable[..., str | None] = no_link,
        *,
        env: str | None = None,
        quotes: bool = True,
    ) -> Self:
        """Without `quotes`, the differences between prompts and the tools' error messages are left out."""
        leading = list(dict.fromkeys(row["env"] for row in [*answer.judged, *answer.effects]))
        source = Source(connection, link, leading, env)
        audited = None if env else audit.in_place_of(answer, connection)
        shown = audit.sections(source, audited, quotes=quotes) if audited else []
        if audited and audited.stands_alone:
            return cls(source, answer, audited, [], shown, [])
        pictures = [] if audited else effects.pictures(source, answer)
        rates = outcomes.sections(source, answer.metric)
        if not (pictures or audited):
            shown, rates = rates[:1], rates[1:]
        on_request = [
            screens.texts(source, answer),
            effects.changed_texts(source, answer.shown if quotes else []),
            effects.in_words(source, answer),
            *rates,
        ]
        return cls(source, answer, audited, pictures + screens.charges(source, answer), shown, on_request)

    @property
    def warnings(self) -> list[str]:
        if not self.audit:
            return self.answer.warnings()
        if self.audit.stands_alone:
            return ["No episode has a score, so there is nothing to compare yet."]
        return [" ".join(self.answer.headline()), *self.answer.warnings()]


def attribution_html(connection: duckdb.DuckDBPyConnection, answer: Answer) -> str:
    """Show an answer in a notebook."""
    charts = [each.chart for each in effects.pictures(Source(connection), answer) if each.chart]
    images = [(chart, b64encode(chart_file(chart).encode()).decode()) for chart in charts]
    return html_templates().get_template("notebook.html").render(answer=answer, images=images)
