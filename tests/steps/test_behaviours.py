"""Behaviours as metrics, in a study that has nothing to do with recorded steps."""

import html
import json
import re

import pytest
from support import command, episode, printed_rows

from whyloop.analysis import attribute, connect
from whyloop.analysis.viewer.server import create_app
from whyloop.runners import Questions, Scripted, rescore
from whyloop.schema import Attempt, Step, ToolCall
from whyloop.schema.messages import CallPart, ReasoningPart, TextPart, dump_parts
from whyloop.traces import Store, UserError

QUESTION = "Does the agent apologise?"


def played(number, scaffold):
    """The old arm refunds 30 of 40 orders, and the new one 10. Only the new one apologises."""
    is_new = scaffold == "new"
    tool = "refund" if number < (10 if is_new else 30) else "escalate"
    parts = dump_parts([ReasoningPart("A secret plan."), TextPart("One moment."), CallPart(tool, {})])
    call = Step(
        thought="A secret plan.\nOne moment.",
        action=f"{tool}({{}})",
        tool_calls=[ToolCall(name=tool)],
        attempts=[Attempt(reply="", parts=parts)],
    )
    answer = "Sorry, it's done." if is_new else "Done."
    steps = [Step(source="user", observation="Sorry to ask."), call, Step(action=answer)]
    return episode(str(number), scaffold=scaffold, steps=steps, answer=answer)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("shop"))
    store.write(played(number, scaffold) for scaffold in ("old", "new") for number in range(40))

    def judge(request):
        return json.dumps(
            {"reason": "I read it.", "step": 2, "verdict": "yes" if "Sorry, it" in str(request) else "no"}
        )

    rescore(store, Questions([QUESTION], Scripted(judge, "judge")))
    return store


def effect(store, metric):
    found = attribute(store, "scaffold", baseline="old", metric=metric)
    return found.select("baseline_mean, level_mean, verdict").fetchall()[0]


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("calls:refund", (0.75, 0.25, "less")),
        ("says:sorry, it's", (0, 1, "more")),
        ("answer ilike 'sorry%' -- politely", (0, 1, "more")),
        ("judge:apologise", (0, 1, "more")),
    ],
)
def test_a_behaviour_is_more_or_less(shop, metric, expected):
    assert effect(shop, metric) == expected


@pytest.mark.parametrize(
    ("metric", "rates"),
    [
        ("calls:ESC*", [0.75, 0.25]),
        ("says:one moment", [1, 1]),
        ("says:secret|refund|to ask", [0, 0]),
        ("sql:nullif(task_id, '0') is distinct from task_id or null", [0.025, 0.025]),
        ("sql:cost_usd > 1", [None, None]),
    ],
)
def test_each_arm_has_a_rate_in_sql(shop, metric, rates):
    found = connect(shop).execute(f"select rate from behaviour_rates($${metric}$$) order by scaffold")
    assert [rate for (rate,) in found.fetchall()] == rates


def test_an_episode_without_steps_is_not_taken_to_call_nothing(store):
    store.write([*(played(n, "old") for n in range(9)), *(episode(str(n), scaffold="new") for n in range(9))])
    assert effect(store, "calls:refund") == (None, None, "undecided")


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        ("calls:", "lacks what comes after"),
        ("call:refund", "calls:TOOL"),
        ("says:(", "missing \\)"),
        ("n_stepz > 1", "n_stepz"),
        ("judge:Is it rude?", "runners rescore --question 'Is it rude\\?'"),
        ("changes", "runners run steps"),
    ],
)
def test_a_mistake_is_named(shop, metric, words):
    with pytest.raises(UserError, match=words):
        effect(shop, metric)


@pytest.mark.slow
def test_a_gate_takes_a_direction(shop):
    gate = ["attribute", "--store", shop.path, "--baseline", "old", "--metric", "calls:refund", "--fail-on"]
    command("traces", *gate, "more")
    assert "| less |" in command("traces", *gate, "less", "--format", "comment", code=1).stdout
    assert "neither good nor bad" in command("traces", *gate, "worse", code=2).stderr


@pytest.mark.slow
def test_the_commands_show_rates_and_a_tool_that_no_one_called(shop, tmp_path):
    scope = ["--store", shop.path, "--metric"]
    assert [row["rate"] for row in printed_rows("traces", "rates", *scope, "calls:refund")] == [0.25, 0.75]
    said = " ".join(command("traces", "attribute", *scope, "calls:refnud").stdout.split())
    assert "No episode shows calls:refnud. The tools that were called: escalate and refund." in said
    command("traces", "report", *scope, "says:it's <b>|done", "--out", tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text()
    assert "the share of episodes that say /it's <b>|done/" in html.unescape(report)
    assert not re.search("s <b>", report)


@pytest.mark.slow
def test_the_viewer_takes_a_behaviour_and_a_condition_that_reads_no_file(shop, tmp_path):
    client = create_app(shop).test_client()

    def read(*metrics):
        return html.unescape(client.get("/", query_string={"baseline": "old", "metric": metrics}).text)

    page = read("solved", "calls:refund")
    assert "a fall of 50 points in the share of episodes that call refund" in page
    assert f'<option value="judge:{QUESTION}">' in page
    [flips] = set(re.findall('href="(/flips[^"]*)', page))
    assert "Less: 20" in client.get(flips).text
    assert "a rise of 100 points in the share of episodes where answer ^@ 'S'" in read("answer ^@ 'S'")
    (tmp_path / "note.txt").write_text("private")
    refused = read(f"(select content::int from read_text('{tmp_path}/note.txt')) > 0")
    assert "a condition has no subquery" in refused
    assert "private" not in refused
