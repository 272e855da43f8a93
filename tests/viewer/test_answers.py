"""The overview gives one answer, which a reader cannot take for another."""

import itertools
import re

import pytest
from browsing import PHONE, click, clipped, drawn, played, unfold
from mock_server import chunks, serving
from release.released import RELEASED_PAGES
from support import ROOT, needs

from whyloop.analysis.attribution import Question
from whyloop.analysis.report.writing import write_report
from whyloop.runners import Study, run
from whyloop.schema import Arm, Attempt, Label, Step, ToolCall
from whyloop.schema.request_log import RequestLog
from whyloop.traces import Store
from whyloop.traces.store.writer import Writer

pytestmark = pytest.mark.slow

LEAN_PROMPT = Store(ROOT / "examples" / "results" / "lean_prompt")


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Two commands, with no steps and no prices. The second solves more, on a twentieth of the tokens."""
    store = Store(tmp_path_factory.mktemp("outcomes"))
    store.write(
        played(
            task,
            task < n_solved,
            arm=Arm(arm_id=name, model="m", strategy=f"cmd:/home/ann/project/.venv/bin/python {name}"),
            episode_key=f"{name}{task}",
            trajectory_id=f"{name}{task}",
            prompt_tokens=tokens + task,
            completion_tokens=0,
        )
        for (name, n_solved, tokens), task in itertools.product(
            [("big.py", 10, 20_000), ("lean.py", 36, 1000)], range(40)
        )
    )
    return store


def test_the_overview_is_a_sentence_and_one_picture_with_each_factor_once(visit, serve, stockroom):
    page = visit(serve(stockroom))
    assert "raises the solve rate by 23 points" in page.inner_text("h1")
    assert list(drawn(page).items())[:4] == [
        ("all changes together", "+26 points (+17 to +34) helps"),
        ("constrain on vs off", "+23 points (+16 to +30) helps"),
        ("regenerate on vs off", "+3 points (+1 to +6) helps"),
        ("rescue on vs off", "+0.1 points (-0.2 to +0.3) no effect"),
    ]
    assert page.locator(".chart:visible").count() == 1 and page.locator("table:visible").count() == 0
    assert page.locator(".picture .line").count() == 5 and len(page.inner_text("main").split()) < 200
    assert page.locator(".next").bounding_box()["y"] < page.viewport_size["height"]


def test_on_request_a_share_and_a_corrected_verdict_are_explained_with_no_spare_digits(
    visit, serve, stockroom
):
    page = unfold(visit(serve(stockroom)))
    assert "A share is" in (lead := page.inner_text("#effects .lead")) and "A plain contrast" in lead
    corrected = page.inner_text("#effects tr:has-text('p is 0.10')")
    assert "undecided" in corrected and "one of several effects can be so by luck" in corrected
    assert re.findall(r"\b0\.\d{3,}", page.inner_text("main")) == []


def test_a_mark_stands_where_its_figures_say(visit, serve, stockroom):
    page = visit(serve(stockroom))

    def middle(selector):
        box = page.locator(f".picture {selector}").first.bounding_box()
        return box["x"] + box["width"] / 2

    for size in (page.viewport_size, PHONE):
        page.set_viewport_size(size)
        zero, twenty = middle(".tick:text-is('0')"), middle(".tick:text-is('+20')")
        point = middle(".line:has-text('constrain') circle")
        assert 20 * (point - zero) / (twenty - zero) == pytest.approx(23.4, abs=0.3)


def test_a_saving_is_a_percentage_and_arms_go_by_what_differs(visit, serve, outcomes):
    page = unfold(visit(serve(outcomes), "/?metric=tokens"))
    assert "95%" in page.inner_text("h1")
    [(name, figures)] = drawn(page).items()
    assert name == "strategy “python lean.py” vs “python big.py”" and figures.startswith("95% cheaper")
    assert "/home/ann" not in page.inner_text("#answer") + page.inner_text("#rates") + page.inner_text(
        "#method"
    )


def test_a_store_with_no_prices_says_so_when_asked_for_dollars(visit, serve, outcomes):
    said = visit(serve(outcomes), "/?metric=dollars").inner_text("#answer")
    assert "price" in said and "confounded" not in said


def test_kinds_of_failure_are_shares_of_the_tasks_or_unknown(visit, serve, stockroom, outcomes):
    page = visit(serve(stockroom))
    click(page, ".next a")
    assert "invented_id fell from 55% to 0%" in page.inner_text("#why")
    page = visit(serve(outcomes))
    click(page, ".next a")
    assert page.locator(".rows a").count() == 26 and "other" not in page.inner_text("main")


def test_a_report_has_its_intervals_on_a_phone_and_offers_no_steps_that_it_lacks(visit, outcomes, tmp_path):
    page = unfold(visit(write_report(outcomes, tmp_path / "report.html", Question())[0].as_uri()))
    assert not re.search("replay|traces view", page.inner_text("#flips"))
    page.set_viewport_size(PHONE)
    assert re.fullmatch(r"\+65 points \(\+\d+ to \+\d+\)", page.inner_text(".picture .figures"))
    assert page.inner_text("#rates .figures") == "90% (77% to 96%)"


def test_on_a_phone_no_name_touches_its_count(visit, serve, stockroom):
    page = visit(serve(stockroom), "/costs")
    page.set_viewport_size(PHONE)
    gaps = page.locator("#failures .line").evaluate_all(
        """lines => lines.map(line => {
            const name = line.querySelector(".name").getBoundingClientRect();
            const count = line.querySelector(".figures").getBoundingClientRect();
            return count.top >= name.bottom - 1 ? 99 : count.left - name.right;
        })"""
    )
    assert len(gaps) == 16 and min(gaps) >= 10 and clipped(page, ".line > *") == []


def test_a_screen_has_one_answer_on_what_to_cut(visit, serve):
    released = needs(RELEASED_PAGES.get("ablate"), "the repository's history")
    page = unfold(visit(serve(Store(released.root / "examples" / "results" / "lean_prompt"))))
    assert set(re.findall(r"[Cc]ut (\d+) of 19", page.inner_text("main"))) == {"11"}
    assert page.locator(".picture h4:text-matches('^Cut') ~ .line").count() == 11
    assert page.locator(".passage.is-cut").count() == 11
    assert page.locator("#parts td[data-name=proposal]").all_inner_texts().count("cut") == 11


def test_a_screen_has_a_form_and_each_part_opens_its_tasks(visit, serve):
    page = visit(serve(LEAN_PROMPT))
    click(page, ".picture a:has-text('tool.get_weather')")
    assert page.inner_text(".change") == "get_weather: Get the weather."
    assert page.locator(".rows .badge").all_inner_texts() == ["won"] * 9 + ["lost"]
    assert "Won: 9" in page.inner_text(".tabs")
    click(page, ".rows a")
    assert page.locator(".heads .badge").all_inner_texts() == ["not solved", "solved"]
    assert "tool.get_weather=off" in page.inner_text(".heads .side-1")
    click(page, "header a:text('Overview')")
    page.click("#ask summary")
    page.select_option("select[name=metric]", "tokens")
    click(page, "button:text('Ask')")
    # A part's tokens are its price, and no harm.
    assert "hurt" not in page.inner_text("#answer") and "costlier" in drawn(page)["tool.get_weather"]


@pytest.fixture
def ask(store, tmp_path, monkeypatch):
    """Run a study of sums, on a model that gets them right if it is told to be exact."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tasks.csv").write_text("id,input,gold\n" + "".join(f"{n},{n}+4-{n}?,4\n" for n in range(10)))
    with serving(lambda body: chunks("4" if "exact" in str(body["messages"]) else "No.")) as server:
        yield lambda **fields: run(Study(env="qa", data="tasks.csv", models=server.chat, **fields), store)


def test_a_long_section_can_be_read_to_its_end(visit, serve, store, ask):
    ask(set={"system": "# Long\n" + "Be kind. " * 600 + "The end.\n\n# Short\nBe exact."}, ablate=["system"])
    page = visit(serve(store))
    page.click("#parts > summary")
    page.click(".passage .more")
    assert page.inner_text(".passage .long > .text").endswith("The end.")


def test_a_files_earlier_text_gets_no_credit_after_an_edit(visit, serve, store, ask, tmp_path):
    (tmp_path / "old.md").write_text("Be vague.")
    for text in ("Be exact.", "Be brief."):
        (tmp_path / "new.md").write_text(text)
        ask(vary={"system": ["@old.md", "@new.md"]})
    page = visit(serve(store))
    assert drawn(page)["system new.md vs old.md"].startswith("0 points")
    assert "raises" not in page.inner_text("h1") or "before its edit" in page.inner_text("h1")
    assert all("before its edit" in name for name in drawn(page) if "new.md@" in name)


def test_a_share_of_one_of_several_levels_is_not_held_against_a_smaller_gap(visit, serve, store):
    n_solved = {"a": 5, "b": 35, "c": 5}
    store.write(
        played(task, task < n_solved[level] + (switch == "on"), components={"k": level, "x": switch})
        for level, switch, task in itertools.product("abc", ["off", "on"], range(40))
    )
    page = visit(serve(store))
    assert "75 points" in page.inner_text("h1") and page.inner_text("h1").endswith(".")
    assert "share of a gap" not in page.inner_text("#answer") and "…" not in page.inner_text("#answer")
    assert drawn(page)["k b vs a"].startswith("+75 points")
    assert "counts as their mean" in page.text_content("#method")


def test_an_answer_that_labels_corrected_says_so_and_so_do_the_rates_below_it(visit, store, tmp_path):
    store.write(
        played(task, scaffold == "b", scaffold=scaffold, trajectory_id=f"{scaffold}{task}")
        for scaffold, task in itertools.product("ab", range(36))
    )
    with Writer(store) as writer:
        writer.add_labels(
            Label(trajectory_id=f"{side}{n}", labeller="ann", solved=side == "b" and n > 1, is_random=True)
            for side, n in itertools.product("ab", range(11))
        )
    page = unfold(visit(write_report(store, tmp_path / "report.html", Question())[0].as_uri()))
    assert "labels" in page.inner_text("#answer") and "the scorer's own rates" in page.inner_text("#rates")
    size, low, high = map(int, re.findall(r"\d+", page.inner_text(".picture .figures")))
    assert low < size == 82 < high <= 100


def test_two_episodes_show_all_that_differs_in_their_first_requests(visit, serve, store):
    def asked(name, prompt, description):
        tool = {"type": "function", "function": {"name": "refund", "description": description}}
        request = {"messages": [{"role": "system", "content": prompt}], "tools": [tool]}
        step = Step(action=name, attempts=[Attempt(reply=name, request_edit=RequestLog().edit(request))])
        return played(0, name == "a", scaffold=name, trajectory_id=name, steps=[step])

    store.write([asked("a", "Be kind.", "In cents."), asked("b", "Be nice.", "In dollars.")])
    assert visit(serve(store), "/compare?a=a&b=b").locator("#fork .change ins").all_inner_texts() == [
        "nice",
        "dollars",
    ]


def test_logs_with_no_scores_open_on_their_loops(visit, serve, store):
    again = Step(action="ls()", observation="a", tool_calls=[ToolCall(name="ls", result="a")])
    store.write(played(task, None, steps=[again] * 5) for task in range(20))
    page = visit(serve(store))
    click(page, "#waste .line:has-text('loops')")
    assert page.locator("td[data-name=episode] a").count() == 20
