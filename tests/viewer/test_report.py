import html
import re
import shlex
from xml.etree import ElementTree

import duckdb
import pytest
from IPython.core.formatters import DisplayFormatter
from markdown_it import MarkdownIt
from support import command, episode

from whyloop.analysis import attribute, connect
from whyloop.analysis.attribution import Question
from whyloop.analysis.report.writing import write_report
from whyloop.schema import Arm
from whyloop.traces import Store, UserError

pytestmark = pytest.mark.slow


def report(store, out, *question, **options):
    return write_report(store, out, Question(*question), **options)[0].read_text(encoding="utf-8")


def in_a_notebook(value):
    return DisplayFormatter().format(value)[0]["text/html"]


def test_a_report_has_its_figures_and_each_query_runs(helpdesk, tmp_path):
    page = report(helpdesk, tmp_path / "report.html")
    names = ["effects", "rates", "leaderboard", "cost", "failures", "regenerations"]
    assert re.findall(r'<details class="fold" id="(\w+)">', page) == ["flips", *names, "method"]
    assert "A grid needs two or more models" in page
    assert str(helpdesk.path.parent) not in page
    queries = re.findall(r"<summary>SQL</summary>\n<pre>(.*?)</pre>", page, re.DOTALL)
    connection = connect(helpdesk)
    assert len(queries) == 8
    assert all(connection.execute(html.unescape(query)).fetchall() for query in queries)


def test_the_headline_agrees_with_the_rates(noisy, tmp_path):
    rates = dict(connect(noisy).sql("select scaffold, solve_rate from solve_rates").fetchall())
    start, end = rates["off,off"], rates["on,on"]
    text = report(noisy, tmp_path / "report.md")
    assert f"from {start:.0%} to {end:.0%}" in text.split("\n")[2]


def test_the_command_takes_the_flags_of_attribute(noisy, tmp_path):
    flags = shlex.split("--factor x --baseline on --by kind --metric score --margin 0.2 --no-transcripts")
    out = tmp_path / "new folder" / "my report.md"
    command("traces", "report", "--store", noisy.path, "--out", out, *flags, "--where", "sample = 0")
    text = out.read_text(encoding="utf-8")
    assert "['x']::varchar[], ['on']::varchar[], 'score', 0.2, sliced_by := " in text
    assert "kind=b" in text and "From 240 episodes" in text
    assert (
        "(my%20report_files/answer-1.svg)" in text and (out.parent / "my report_files/answer-1.svg").exists()
    )


def test_markup_is_text_in_markdown_and_in_its_charts(hostile, markup, tmp_path):
    page, *charts = write_report(hostile, tmp_path / "report.md", Question(by=["kind"]), study=markup)
    shown = MarkdownIt().enable("table").render(text := page.read_text(encoding="utf-8"))
    assert "secret" in text and "\x1b" not in text
    assert not re.search(r"<(?!/|h[123]>|p>|strong>|img src=\"report_files|t[a-z]+\b|pre>|code\b)", shown)
    assert (shown.count("<h1"), shown.count("<img")) == (1, len(charts))
    assert {row.count("<td") for row in shown.split("<table>")[1].split("<tr>")[2:]} == {4}
    labels = ["".join(ElementTree.parse(chart).getroot().itertext()) for chart in charts]
    assert any("</text></svg>␛[2J$\\x$" in text for text in labels)


def test_a_card_number_is_left_out_of_a_name_that_a_chart_wraps(store, tmp_path):
    store.write(episode(scaffold=f"{name} is the arm that pays by 4111 1111 1111 1111") for name in "ab")
    _, *charts = write_report(store, tmp_path / "report.md", Question())
    words = "".join(word for chart in charts for word in ElementTree.parse(chart).getroot().itertext())
    assert "the arm that pays" in words and "1111" not in words


@pytest.mark.parametrize("name", ["report.html", "report.md"])
def test_no_transcripts_leaves_out_every_episode_text(hostile, tmp_path, name):
    text = report(hostile, tmp_path / name, ["scaffold"], transcripts=False, where="model like 'a%'")
    assert "They diverge at step 0, in the thought." in text
    assert not any("secret" in path.read_text(encoding="utf-8") for path in tmp_path.rglob("*.*"))


@pytest.mark.parametrize("name", ["report.html", "report.md"])
def test_an_empty_store_has_a_report(tmp_path, name):
    assert "There are no episodes here yet." in report(Store(tmp_path), tmp_path / name)


def test_unscored_and_unlabelled_episodes_have_a_report(store, tmp_path):
    store.write(
        episode(solved=None, scaffold=name, arm=Arm(arm_id=name), end_reason="error") for name in "ab"
    )
    page = report(store, tmp_path / "report.html")
    assert "cannot be judged" in page and "in no rate: 2." in page


@pytest.mark.parametrize(
    ("name", "message"), [("report.pdf", "ends in .html or .md"), ("folder.html", "Cannot write")]
)
def test_a_wrong_place_to_write_is_named(tmp_path, name, message):
    (tmp_path / "folder.html").mkdir()
    with pytest.raises(UserError, match=message):
        report(Store(tmp_path), tmp_path / name)


def test_a_notebook_shows_an_attribution_that_is_still_a_relation(hostile):
    effects = attribute(hostile, "scaffold")
    shown = in_a_notebook(effects)
    assert "90 points" in shown and "<img src=/x" not in shown
    assert isinstance(effects, duckdb.DuckDBPyRelation)
    assert effects.filter("wins = 9").count("*").fetchall() == [(2,)]


def test_a_notebook_and_a_terminal_show_an_episode_as_text(hostile):
    shown = in_a_notebook(hostile.get("aa1"))
    assert "attempt 0, malformed: secret&quot;&gt;&lt;img" in shown and "<img" not in shown
    printed = command("traces", "show", "aa1", "--store", hostile.path).stdout
    assert "\\x1b[2J" in printed and "\x1b" not in printed
