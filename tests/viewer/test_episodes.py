"""Episodes in a browser: one, two side by side, and the search for them."""

import json
from pathlib import Path

import pytest
from browsing import PHONE, click, clipped, is_in_view, played
from support import episode, peer

from whyloop.analysis import connect
from whyloop.analysis.attribution import Question
from whyloop.analysis.report.writing import write_report
from whyloop.schema import Attempt, Score, Step, Task, ToolCall
from whyloop.traces import Store, import_traces

pytestmark = pytest.mark.slow

CODE = 'def greet():\n    print("hello, world")\n'
REDRAWN = (
    "\x1b[?25l\x1b]0;a title\x07pip 10%\rpip 50%\x1b[2K\x1b[1Gpip 100%\r\n"
    "layer a\nlayer b\n\x1b[2Alayer a done\nlayer b done\n"
    "\x1b(Bsee \x1b]8;;file:///docs\x1b\\docs\x1b]8;;\x1b\\\x1b[?25h"
)


def calling(*calls, **fields):
    """A step as an import has it, from each call's name, arguments and result."""
    return Step(
        action="\n".join(f"{name}({json.dumps(arguments)})" for name, arguments, _ in calls),
        observation="\n".join(result for *_, result in calls),
        tool_calls=[ToolCall(name=name, arguments=given, result=result) for name, given, result in calls],
        **fields,
    )


def shell(*commands):
    return [calling(("shell", {"command": each}, f"ran {each}")) for each in commands]


@pytest.fixture(scope="module")
def coding(tmp_path_factory):
    writes = calling(
        ("write", {"path": "a.py", "text": CODE}, "written"), ("test", {}, "\x1b[31m1 failed\x1b[0m in 2s")
    )
    long = [Step(observation=f"line {n} " + "word " * (n % 7 * 50)) for n in range(400)]
    long[300] = Step(observation="hay\n" * 200 + "needle")
    stumbles = Step(action="go", attempts=[Attempt(reply="og", verdict="unknown_tool"), Attempt(reply="go")])
    steps = {
        "e9writes": [writes],
        "long": long,
        "direct": shell("ls", "cat a", "make", "make test"),
        "roundabout": shell("ls", "pwd", "whoami", "cat a", "make", "make test"),
        "stumbles": [stumbles],
        "walks": [Step(action="go", attempts=[Attempt(reply="go")])],
        "bare": [],
        "empty": [],
        "installs": [calling(("shell", {}, REDRAWN)), Step(action="It is installed.")],
    }
    more = {
        "walks": {"scores": [Score(scorer="s", solved=False, feedback="It missed the Turning.")]},
        "installs": {"answer": "@@ -1 +1 @@\n-old\n+new\n"},
        "bare": {"metadata": {"note": "x" * 100 + " the end"}},
    }
    task = Task(env="e", task_id="t", input="Please " + "do it well and " * 20)
    store = Store(tmp_path_factory.mktemp("coding"))
    store.write(
        episode(scaffold=f"{name}-" * 5, trajectory_id=name, steps=own, task=task, **more.get(name, {}))
        for name, own in steps.items()
    )
    return store


def search(page, text):
    page.fill("header [name=q]", text)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    links = page.locator(".rows a").evaluate_all(
        "links => links.map(link => new URL(link.href).searchParams.get('id'))"
    )
    return links


def test_code_keeps_its_lines_and_each_result_stands_under_its_call(visit, serve, coding):
    page = visit(serve(coding), "/episodes")
    assert search(page, 'print("hello, world")') == ["e9writes"]
    click(page, ".rows a")
    shown = page.locator("#step-0 .field .text").all_text_contents()
    assert shown == ["write", "a.py", CODE, "written", "test({})", "1 failed in 2s"]
    assert page.inner_text("#step-0 mark") == 'print("hello, world")'


def test_a_terminals_output_is_as_it_was_last_drawn_and_a_diff_is_code(visit, serve, coding):
    page = visit(serve(coding), "/episode?id=installs")
    assert page.inner_text("#step-0 .observation .text") == "pip 100%\nlayer a done\nlayer b done\nsee docs"
    fonts = {
        kind: page.locator(f".{kind} .text").evaluate("text => getComputedStyle(text).fontFamily")
        for kind in ("answer", "reply")
    }
    assert "monospace" in fonts["answer"] and "monospace" not in fonts["reply"]
    assert page.inner_text(".answer .good") == "+new\n"


def test_search_reads_what_a_page_shows_and_takes_only_a_long_start_of_an_id(visit, serve, coding):
    page = visit(serve(coding), "/episodes")
    expected = {
        "e9": [],
        "E9WRITES": ["e9writes"],
        "roundabo": ["roundabout"],
        "needle ": ["long"],
        "the turning": ["walks"],
        "unknown_tool": ["stumbles"],
        "failed in": ["e9writes"],
    }
    assert {text: search(page, text) for text in expected} == expected


def test_a_long_episode_keeps_the_readers_place(visit, serve, coding):
    page = visit(serve(coding), "/episodes?q=needle")
    click(page, ".rows a")
    assert is_in_view(page, "mark")
    page.evaluate("document.querySelector('#step-120').scrollIntoView()")
    page.keyboard.press("j")
    assert page.url.endswith("#step-121") and is_in_view(page, "#step-121")
    page.evaluate("document.querySelector('#step-250').scrollIntoView()")
    page.reload()
    page.wait_for_function(
        "() => Math.abs(document.querySelector('#step-250').getBoundingClientRect().y - 16) < 3"
    )
    assert is_in_view(visit(serve(coding), "/episode?id=long#step-333"), "#step-333")


def test_the_list_fits_and_nothing_is_cut_for_good(visit, serve, coding):
    page = visit(serve(coding), "/episodes?start=5000")
    assert page.inner_text("h1") == "9 episodes" and page.locator(".rows tbody tr").count() == 9
    assert "Please do it" in page.inner_text(".rows td.spare") and clipped(page, "td") == []
    page.set_viewport_size(PHONE)
    assert clipped(page, "td") == []
    visit(serve(coding), "/episode?id=bare").click("summary:text('Its arm and settings')")
    assert "x" * 100 + " the end" in page.inner_text(".settings")


def test_two_episodes_are_lined_up_by_what_they_did(visit, serve, coding):
    page = visit(serve(coding), "/compare?a=direct&b=roundabout")
    assert page.locator(".step[id] > h4").all_text_contents() == [
        "Step 0 the same in both",
        "They diverge at step 1, in the action.",
        "Step 2",
        "Steps 1 and 3 the same in both",
        "Steps 2 and 4 the same in both",
        "Steps 3 and 5 the same in both",
    ]
    assert page.locator(".heads .muted").all_inner_texts() == ["model=m", "model=m"]


def test_a_rejected_reply_is_a_difference_and_no_steps_are_not_the_same_steps(visit, serve, coding):
    page = visit(serve(coding), "/compare?a=stumbles&b=walks")
    assert page.inner_text("#divergence h4") == "They diverge at step 0, in a reply that was rejected."
    assert page.locator(".differs .text").all_inner_texts() == ["attempt 0, unknown_tool: og"]
    assert "The steps of both were not recorded" in visit(
        serve(coding), "/compare?a=bare&b=empty"
    ).inner_text("main")


def test_a_difference_far_into_an_action_is_shown_in_the_report_and_the_viewer(visit, serve, store, tmp_path):
    store.write(
        played(0, name == "b", scaffold=name, trajectory_id=name, steps=[Step(action="same " * 400 + word)])
        for name, word in [("a", "left"), ("b", "right")]
    )
    [report] = write_report(store, tmp_path / "report.html", Question())
    for origin, path in [(report.as_uri(), ""), (serve(store), "/compare?a=a&b=b")]:
        page = visit(origin, path)
        page.evaluate("document.querySelector('#flips')?.setAttribute('open', '')")
        assert page.locator(".divergence ins:visible").all_inner_texts() == ["left", "right"]


def test_every_episode_of_a_task_can_be_reached_for_comparison(visit, serve, store):
    store.write(episode(trajectory_id=f"n{n:03}", episode_key=str(n), sample=n) for n in range(231))
    page = visit(serve(store), "/episode?id=n000")
    page.click("#siblings summary")
    click(page, "a:text('See all 230')")
    assert page.inner_text("h1") == "230 episodes"
    for _ in range(4):
        click(page, "[rel=next]")
    click(page, ".rows tr:last-child a")
    assert "compare?a=n000&b=n230" in page.url


@pytest.mark.integration
@pytest.mark.parametrize(
    ("program", "callers"),
    [
        ("harbor", dict.fromkeys(["summary", "questions", "answers"], "Performed context summarization")),
        ("inspect", {"researcher": "number 0.", "librarian": "number 1.", "checker": "number 4."}),
    ],
)
def test_a_real_log_shows_every_model_call_once_and_sub_agents_where_they_ran(
    visit, serve, store, tmp_path, program, callers
):
    said = peer(
        Path(__file__).with_name("peers") / f"{program}_sub_agents.py", tmp_path / "logs", home=tmp_path
    )
    import_traces(tmp_path / "logs", store)
    assert connect(store).sql("select count(*), sum(prompt_tokens) from attempts").fetchall() == [
        (len(said), 10 * len(said))
    ]
    page = visit(serve(store), "/episodes")
    click(page, ".rows a")
    turns = page.locator(".step:has(h4:has-text('(model'))").all_inner_texts()
    assert [words in turn for words, turn in zip(said, turns, strict=True)] == [True] * len(said)
    if program == "inspect":  # What a handoff gives back repeats the sub-agent's turn.
        assert page.inner_text(".transcript").count("reply number 5.") == 1
        page.click(".handed-back summary")
        assert "[checker] reply number 5." in page.inner_text(".handed-back")
    for name, caller in callers.items():
        page.click(f".calls a:has-text('{name}')")
        assert name in page.inner_text(".step.nested:target h4")
        page.click(":target .caller")
        assert caller in page.inner_text(":target")
