"""Names, headlines and counts, as a browser shows them."""

import itertools

import pytest
from browsing import PHONE, click, clipped, drawn, played, unfold
from support import episode, printed_rows

from whyloop.analysis import connect
from whyloop.analysis.attribution import Question
from whyloop.analysis.report.writing import write_report
from whyloop.schema import Attempt, Step

pytestmark = pytest.mark.integration


def test_every_arm_has_its_whole_name_in_each_chart_on_a_laptop_and_a_phone(visit, serve, stockroom):
    names = [
        each
        for (each,) in connect(stockroom).sql("select model || ' / ' || scaffold from solve_rates").fetchall()
    ]
    assert len(set(names)) == 16
    for path, sections in [("/", ["rates", "leaderboard"]), ("/costs", ["failures"])]:
        page = unfold(visit(serve(stockroom), path))
        for size in ({"width": 1280, "height": 720}, PHONE):
            page.set_viewport_size(size)
            for section in sections:
                assert sorted(drawn(page, f"#{section}")) == sorted(names)
            assert clipped(page, "svg text, .line > *") == []


def test_a_phone_has_the_grids_numbers_and_whole_tables(visit, serve, stockroom):
    page = visit(serve(stockroom))
    page.set_viewport_size(PHONE)
    rates = connect(stockroom).sql("select solve_rate from solve_rates").fetchall()
    cells = unfold(page).locator("#grid td a").all_inner_texts()
    assert sorted(cells) == sorted(f"{each:.0%}" for (each,) in rates)
    assert page.locator("td:visible").count() > 100 and clipped(page, "td") == []


def test_arms_that_differ_in_a_component_or_a_tag_have_a_column_and_menus(visit, serve, store):
    cells = itertools.product("12", "ab")
    store.write(played(0, True, scaffold="s", components={"k": k}, tags={"commit": tag}) for k, tag in cells)
    page = visit(serve(store), "/episodes")
    names = ["s commit=a k=1", "s commit=a k=2", "s commit=b k=1", "s commit=b k=2"]
    assert sorted(page.locator(".rows td.prose").all_inner_texts()) == names
    assert sorted(page.locator("[name=arm_id] option").all_inner_texts()[1:]) == names
    page.select_option("[name='with.k']", "2")
    page.select_option("[name='with.commit']", "a")
    click(page, "button:text('Filter')")
    assert page.locator(".rows td.prose").all_inner_texts() == ["s commit=a k=2"]


def test_two_long_prompts_get_short_names_a_diff_and_short_links(visit, serve, store):
    old, new = (
        f"You are a clerk.\nCheck {word} you answer.\n" + "Be kind. " * 9000 for word in ("after", "before")
    )
    store.write(
        played(task, text == new, components={"prompt.react": text}, scaffold=f"prompt.react={text}")
        for text, task in itertools.product([old, new], range(10))
    )
    page = visit(serve(store))
    assert "a rise of 100 points" in (headline := page.inner_text("h1")) and len(headline) < 250
    page.click("#changes summary")
    assert (page.inner_text(".change del"), page.inner_text(".change ins")) == ("after", "before")
    page.click("summary:text('Ask another question')")
    levels = page.locator("[data-factor='prompt.react'] option").all_inner_texts()[1:]
    assert [level.split()[0] for level in levels] == ["…after", "…before"]
    assert "from …after you" in page.text_content("#changes")
    page.select_option("[data-factor='prompt.react']", index=2)
    click(page, "button:text('Ask')")
    assert "a fall of 100 points" in page.inner_text("h1") and page.text_content(".change ins") == "after"
    click(page, ".picture a")
    assert page.locator(".rows a").count() == 10 and len(page.url) < 400
    click(page, ".rows a")
    assert page.inner_text(".change del") == "before"


def test_an_interaction_leads_where_each_model_needs_another_harness(visit, serve, store):
    store.write(
        played(task, model == scaffold.upper(), model=model, scaffold=scaffold)
        for model, scaffold, task in itertools.product("AB", "ab", range(12))
    )
    page = visit(serve(store))
    assert "depends on the model: its effect is 200 points higher with B than with A" in page.inner_text("h1")
    click(page, ".next a")
    assert page.input_value("[name=by]") == "model"
    assert page.locator(".picture .badge").all_inner_texts() == ["hurts", "helps"]


def test_a_column_of_the_tasks_is_on_offer_to_split_by(visit, serve, store):
    store.write(
        episode(str(task), scaffold=scaffold, metadata={"topic": "xy"[task % 2]})
        for scaffold, task in itertools.product("ab", range(4))
    )
    assert "topic" in visit(serve(store)).locator("[name=by] option").all_text_contents()


def test_a_report_names_its_filter_and_speaks_of_tokens_as_tokens(visit, store, tmp_path):
    store.write(
        played(task, scaffold == "b", scaffold=scaffold, prompt_tokens=tokens, completion_tokens=0)
        for (scaffold, tokens), task in itertools.product([("a", 100), ("b", 300)], range(20))
    )
    [report] = write_report(store, tmp_path / "r.html", Question(metric="tokens"), where="task_id != '3'")
    page = visit(report.as_uri())
    assert page.inner_text("h1").startswith("Among the episodes where task_id != '3', going from a to b")
    assert page.text_content("#flips h3") == "Task 0 of e with m: more tokens with b vs a"


def test_a_decided_slice_stays_in_a_chart_that_cannot_hold_all(visit, serve, store):
    alone = [played(f"k{n}", True, scaffold="a", kind=f"k{n:02}") for n in range(65)]
    store.write(
        [*alone, *(played(n, each == "b", scaffold=each, kind="z") for each in "ab" for n in range(20))]
    )
    page = visit(serve(store), "/?by=kind")
    assert page.locator(".picture h4:has-text('kind=z') + .line .badge").all_inner_texts() == ["helps"]
    assert "60 clearest of 66 effects" in page.inner_text(".picture")


def test_the_headlines_environment_has_a_figure_and_any_can_be_chosen(visit, serve, store, monkeypatch):
    monkeypatch.setattr("whyloop.analysis.pages.figure.MOST_ENVS", 1)
    store.write(
        played(task, env == 13 and scaffold == "b", scaffold=scaffold, env=f"e{env:02}")
        for env, scaffold, task in itertools.product(range(14), "ab", range(14))
    )
    page = visit(serve(store))
    assert page.inner_text("h1").startswith("On e13") and "env=e13" in page.inner_html("#rates")
    click(page, "[aria-label=Environments] a:text('e12')")
    assert "too close to call" in page.inner_text("h1") and "env=e12" in page.inner_html("#rates")


@pytest.fixture
def troubled(store):
    """Two environments with other kinds of failure. One arm has no tokens, and one has errors."""
    retried = Step(attempts=[Attempt(reply="?", verdict="malformed")] * 2 + [Attempt(reply="!")])
    cost = {"prompt_tokens": 10, "completion_tokens": 1}
    cut, failed = {"end_reason": "step_limit"}, {"end_reason": "error"}
    store.write(
        [
            *(played(n, n == 0, scaffold="a", steps=[retried], **cut, **cost) for n in range(20)),
            *(played(n, n < 2, scaffold="b", **cut) for n in range(17)),
            *(played(n, None, scaffold="b", **failed) for n in range(17, 20)),
            played(0, False, scaffold="a", env="f", **cut),
            played(1, False, scaffold="a", env="f", end_reason="crashed"),
        ]
    )
    return store


def test_each_bar_counts_the_episodes_that_it_opens(visit, serve, troubled):
    page = visit(serve(troubled), "/costs")
    bars = page.locator("section:not(#cost) a.line").evaluate_all(
        "bars => bars.map(bar => [bar.innerText.replace(/\\n+/, ': '), bar.getAttribute('href')])"
    )
    assert {"a: 40 in 20 episodes", "b: 3 episodes", "b: 15 episodes"} <= {label for label, _ in bars}
    for label, path in bars:
        assert label.endswith(" " + visit(serve(troubled), path).inner_text("h1"))


def test_costs_keep_an_arm_with_no_cost_fit_their_axis_and_keep_a_kinds_colour(visit, serve, troubled):
    page = visit(serve(troubled), "/costs")
    assert "No tokens are recorded for b." in page.inner_text("#cost")
    assert page.locator("#cost .points a:has(title:text('b: 12%')) line").count() == 1
    assert page.locator("#cost .points .tick").all_text_contents() == ["0%", "5%", "10%", "15%"]
    colours = page.locator("#failures .key span:text-is('ran_out') i").evaluate_all(
        "keys => keys.map(key => key.className)"
    )
    assert colours == ["warn"] * 2  # In one of the two, another kind comes before it.


def test_sql_keeps_every_digit_pivots_and_lists_only_public_views(visit, serve, store):
    store.write([episode("a"), episode("b", False)])
    numbers = "select task_id, 1234567.89::double as x, 0.1234567890123456789012 as y from trajectories"
    query = f"pivot ({numbers}) on task_id using max(x);"
    page = visit(serve(store), "/sql")
    page.fill("textarea", query)
    click(page, "button:text('Run')")
    assert page.locator(".result td").all_inner_texts() == [
        "0.1234567890123456789012",
        "1234567.89",
        "1234567.89",
    ]
    names = [row["name"] for row in printed_rows("traces", "sql", "SHOW TABLES;", "--store", store.path)]
    assert "trajectories" in names and not [name for name in names if name.startswith("_")]
