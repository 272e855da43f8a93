"""The loop in real Chromium: it plays as it does in Python, and with a real model."""

import runpy
import threading

import pytest
from support import ROOT, needs, real_model

from whyloop.runners import Scripted, Study, Tools, run
from whyloop.runners.envs.tools import HELPDESK
from whyloop.runners.envs.tools.toolbox import Mock, read_tools
from whyloop.schema import Trajectory
from whyloop.traces import import_traces

pytestmark = pytest.mark.integration

REQUEST = "Close the printer's ticket, żółw."
REPLIES = [
    "<tool_call>{",
    '<tool_call>{"name": "get_tickets", "arguments": {}}</tool_call>',
    '<tool_call>{"name": "get_ticket", "arguments": {"ticket_id": "made-up"}}</tool_call>',
    "There is none.",
]
PLAY = """async ([request, replies, components]) => {
    const { Loop, ContextOverflow } = await import("./whyloop.js");
    const loop = (window.loop ??= new Loop()), { tools, call } = await loop.helpdesk();
    const generate = async (_, { onText, signal }) => {
        const text = replies.shift();
        if (text === "overflow") throw new ContextOverflow();
        if (text !== "hang") return onText(text), { text };
        setTimeout(() => episode.abort());
        await new Promise((_, reject) => signal.addEventListener("abort", reject));
    };
    const episode = await
    loop.start({ engine: { model: { name: "m" }, generate }, tools, request, components });
    for (let calls; (calls = await episode.pendingCalls()).length; ) episode.give(await
    Promise.all(calls.map(call)));
    return episode.trajectory;
}"""


@pytest.fixture(scope="module")
def page(browser):
    """The tests fail if it asks anything of another host."""
    needs((ROOT / "web" / "dist").exists(), "`make web`")
    with runpy.run_path(str(ROOT / "web" / "serve.py"))["server"]() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        context, asked, origin = browser.new_context(), [], f"http://127.0.0.1:{server.server_port}/"
        context.on("request", lambda request: asked.append(request.url))
        context.set_default_timeout(600_000)
        (page := context.new_page()).goto(origin)
        yield page
        server.shutdown()
    assert [url for url in asked if not url.removeprefix("blob:").startswith((origin, "data:"))] == []


def as_compared(episode):
    return [
        (
            step.model_dump(exclude={"timing", "attempts"}),
            [each.verdict for each in step.attempts],
            [episode.request(number, n) for n in range(len(step.attempts))],
        )
        for number, step in enumerate(episode.steps)
    ]


@pytest.mark.parametrize("components", [{}, {"window": 1, "max_result": 40}])
def test_a_scripted_episode_has_the_requests_and_steps_that_it_has_in_python(page, store, components):
    theirs = Trajectory.model_validate(page.evaluate(PLAY, [REQUEST, REPLIES, components]))
    tools, replies = (
        Mock([each.tool() for each in read_tools(HELPDESK / "tools.json")], HELPDESK),
        iter(REPLIES),
    )
    env = Tools(tools, [{"id": theirs.task.task_id, "utterance": REQUEST}], scorer=lambda *_: True)
    run(Study(env=env, models=[Scripted(lambda _: next(replies))], set=components), store)
    [ours] = store.read()
    assert as_compared(theirs) == as_compared(ours)
    assert (len(theirs.steps), theirs.answer, theirs.acted) == (3, "There is none.", ours.acted)


@pytest.mark.parametrize(("last", "reason"), [("hang", "aborted"), ("overflow", "context_overflow")])
def test_an_episode_that_is_cut_short_keeps_its_steps(page, last, reason):
    ended = page.evaluate(PLAY, [REQUEST, [REPLIES[1], last], {}])
    assert (ended["end_reason"], len(ended["steps"])) == (reason, 1)


def test_a_mistake_is_named(page):
    with pytest.raises(Exception, match="Did you mean 'rescue'"):
        page.evaluate(PLAY, [REQUEST, [], {"resque": True}])


@pytest.mark.model
def test_granite_calls_a_tool_in_a_page_that_stays_responsive_and_its_episodes_import(page, store, tmp_path):
    page.set_input_files("#model", real_model("granite"))
    page.get_by_text("runs on").wait_for()
    page.evaluate("""() => {
        window.longest = 0;
        new PerformanceObserver((tasks) => tasks.getEntries().forEach((each) => (longest = Math.max(longest,
        each.duration))))
            .observe({ type: "longtask" });
    }""")
    page.click("[name=start]")
    page.get_by_text("The episode ended").wait_for()
    assert "get_tickets" in page.inner_text("#steps")
    page.fill("[name=request]", "Write a long story about a printer.")
    page.click("[name=start]")
    page.locator("#live:not(:empty)").wait_for()
    page.click("#stop")
    page.get_by_text("ended as aborted").wait_for()
    assert page.evaluate("longest") < 2000
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(saved := tmp_path / "episodes.jsonl")
    assert import_traces(saved, store).added == 2
    assert store.read() == [*map(Trajectory.model_validate_json, saved.read_text().splitlines())]
    assert store.read()[0].steps[0].tool_calls[0].result
