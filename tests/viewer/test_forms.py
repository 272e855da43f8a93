"""The forms of the viewer: a question, a query and a label."""

import itertools
import re

import pytest
from browsing import click, drawn, played
from support import episode, rows

from whyloop.analysis import connect
from whyloop.schema import Step, ToolCall
from whyloop.traces import Store

pytestmark = pytest.mark.slow

CODE = 'def greet():\n    print("hello")\n'


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """Two studies, each with a factor of its own, and with no steps."""
    store = Store(tmp_path_factory.mktemp("studies"))
    for name in "xy":
        cells = itertools.product(["off", "on"], range(12))
        store.write(
            (played(task, level == "on", env=name, components={name: level}) for level, task in cells),
            study=f"of {name}",
        )
    return store


def test_a_mistake_in_one_field_leaves_the_others_as_they_were(visit, serve, studies):
    page = visit(serve(studies), "/?study=of x")
    page.click("#ask summary")
    page.select_option("[data-factor=x]", "x=on")
    page.fill("#ask input[name=metric]", "says:(")
    page.fill("#ask [name=margin]", "wide")
    click(page, "button:text('Ask')")
    assert page.inner_text("#ask .mistake") == "The margin must be a number, not 'wide'."
    assert page.input_value("#ask input[name=metric]") == "says:("
    page.fill("#ask input[name=metric]", "")
    page.fill("#ask [name=margin]", "0.1")
    click(page, "button:text('Ask')")
    assert drawn(page)["x off vs on"].startswith("-100 points")


def test_another_study_starts_from_its_own_factors(visit, serve, studies):
    page = visit(serve(studies), "/?study=of x&factor=x&baseline=x=on")
    click(page, "[aria-label=Studies] a:text('of y')")
    assert list(drawn(page)) == ["y on vs off"]


def test_a_mistakes_message_names_no_option_or_command(visit, serve, studies):
    expected = {
        "/?factor=x&by=x": "Leave it out of “by”.",
        "/?metric=n_steps in (select 1)": "Use an episode's own columns.",
        "/sql?q=drop view runs": "so that the store is kept.",
    }
    for path, ending in expected.items():
        message = visit(serve(studies), path).inner_text(".mistake")
        assert message.endswith(ending) and not re.search(r"--\w|traces |address", message)


def test_the_sql_box_keeps_the_focus_takes_a_long_query_and_marks_a_long_cell(visit, serve, studies):
    page = visit(serve(studies), "/sql")
    page.fill("textarea", f"select repeat('word ', 100) || 'end' as said /* {'long ' * 20_000} */")
    with page.expect_navigation():
        page.keyboard.press("Control+Enter")
    assert page.inner_text(".result summary .text").endswith("…")
    page.wait_for_selector("textarea:focus")
    page.keyboard.type(", 2")
    assert page.input_value("textarea").endswith("*/, 2")
    page.click(".result .more")
    assert page.inner_text(".result .long > .text").endswith("end")


def test_outcomes_alone_are_not_put_up_for_a_verdict(visit, serve, studies):
    page = visit(serve(studies), "/label")
    assert page.inner_text("h1") == "There is nothing to label" and not page.locator(".verdict").count()
    assert "48 episodes cannot be labelled here" in page.inner_text("main")


@pytest.fixture
def labelling(visit, serve, store):
    """The page for labels, on three episodes that the scorer calls solved, each of another arm."""
    writes = Step(tool_calls=[ToolCall(name="write", arguments={"text": CODE}, result="written")])
    store.write(episode(name, scaffold=name, steps=[writes], trajectory_id=name) for name in "abc")
    return visit(serve(store), "/label?place=0")


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def test_labels_are_given_on_readable_code_and_lead_to_the_agreement(labelling, store):
    page = labelling
    assert page.locator(".field .text").all_text_contents() == ["write", CODE, "written"]
    first = page.input_value("[name=id]")
    page.focus("[name=reason]")
    page.keyboard.type("by no means\n")  # None of these keys is a verdict here.
    page.locator("[name=reason]").blur()
    for key in "nyy":
        press(page, key)
    assert page.inner_text("h1") == "There is nothing more to label"
    assert rows(store, "select trajectory_id, reason from labels where not solved") == [
        (first, "by no means")
    ]
    assert page.locator("#agreement td").all_inner_texts()[2:] == ["3", "67%", "0.00"]
    totals = connect(store).sql("select n_labelled, overall_labelled from agreement")
    assert totals.fetchall() == [(1, 3)] * 3


def test_going_back_shows_the_saved_label_and_mending_it_replaces_it(labelling, store):
    page = labelling
    first = page.input_value("[name=id]")
    page.fill("[name=reason]", "It greets.")
    click(page, "[value=yes]")
    second = page.input_value("[name=id]")
    press(page, "y")
    page.go_back()
    page.wait_for_selector("text=It is labelled yes.")
    assert page.input_value("[name=id]") == second
    press(page, "b")
    assert (page.input_value("[name=id]"), page.input_value("[name=reason]")) == (first, "It greets.")
    press(page, "n")
    assert page.input_value("[name=id]") == second
    press(page, "y")  # It says again what is stored, as a double press does.
    joined = "select trajectory_id, labels.solved from trajectories join labels using (trajectory_id)"
    assert sorted(rows(store, joined)) == sorted([(first, False), (second, True)])
    assert rows(store, "select count(*) from _file_labels") == [(3,)]
