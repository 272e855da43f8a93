"""Pages stay true after Back, a lost connection and a run that goes on."""

import itertools

import pytest
from browsing import click, drawn, played
from support import episode

from whyloop.traces.store.writer import Writer

pytestmark = pytest.mark.slow


def grid(model):
    cells = itertools.product(["off", "on"], ["off", "on"], range(8))
    return [played(task, x == "on", model=model, components={"x": x, "y": y}) for x, y, task in cells]


@pytest.mark.integration
def test_a_shares_tasks_survive_the_start_of_a_second_model(visit, serve, store):
    store.write(grid("first"))
    page = visit(serve(store))
    click(page, ".picture a[href*='estimand=shapley&of=x']")
    before = page.inner_text("main")
    store.write(grid("second")[:1])
    click(page, "#news")
    assert page.inner_text("main") == before and page.locator(".rows a").count() == 8


@pytest.mark.integration
def test_a_viewer_may_start_before_the_store_and_outlasts_a_lost_connection(visit, serve, store):
    page = visit(serve(store))
    assert page.inner_text("h1") == "There are no episodes here yet." and not store.path.exists()
    page.route("**/version", lambda route: route.abort(), times=1)
    page.wait_for_selector("#silence")
    with Writer(store) as writer:
        writer.write(episode())
        writer.flush()
        page.wait_for_selector("#silence", state="hidden")
        click(page, "#news")
    assert "From 1 episode" in page.text_content("#method")
    assert visit.faults.pop().endswith("ERR_FAILED")


@pytest.mark.integration
def test_each_factor_has_its_baseline_and_the_form_is_that_of_the_answer(visit, serve, store):
    store.write(grid("m"))
    page = visit(serve(store), "/?factor=x&baseline=x=on")
    assert page.locator("[name=baseline]:visible").evaluate_all("all => all.map(each => each.value)") == [
        "x=on"
    ]
    page.uncheck("fieldset [value=x]")
    assert page.locator("[name=baseline]:visible").count() == 2
    page.check("fieldset [value=y]")
    click(page, "button:text('Ask')")
    assert list(drawn(page)) == ["y on vs off"]
    page.go_back()
    assert list(drawn(page)) == ["x off vs on"]
    assert page.locator("[name=factor]:checked").evaluate_all("all => all.map(each => each.value)") == ["x"]
    assert page.input_value("[name=baseline]:visible") == "x=on"
    # A form with no script sends every baseline.
    assert list(drawn(visit(serve(store), "/?factor=y&baseline=x=on"))) == ["y on vs off"]
