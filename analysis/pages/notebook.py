"""An attribution as a notebook shows it."""

from base64 import b64encode

import duckdb

from ..attribution import Estimate
from ..attribution.answer import Answer
from .effects import shares
from .figure import Source, envs_by_finding
from .markup import html_templates


def attribution_html(connection: duckdb.DuckDBPyConnection, estimate: Estimate) -> str:
    answer = Answer.gather(connection, estimate)
    figures = shares(Source(connection, leading=envs_by_finding(answer)), answer, texts=False).figures
    images = [b64encode(each.chart.as_file().encode()).decode() for each in figures]
    template = html_templates().get_template("notebook.html")
    return template.render(answer=answer, figures=zip(figures, images, strict=True))
