"""Programs on other people's frameworks, unchanged. They have an environment of their own."""

import json
import re
import shutil
import threading
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from mock_server import refusal, serving
from outside.speaking import respond, results_in
from support import ROOT, command, needs, printed_rows

from whyloop.runners import Study, replay, run

pytestmark = pytest.mark.integration

PEERS = ROOT / ".venv-agents" / "bin"
AGENT = f"cmd:sh peers/any.sh {PEERS}"
NAMES = ["anthropic", "langgraph", "mini_swe_agent", "openai_agents", "pydantic_ai"]
AT_ONCE = 32
QUIET = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "MSWEA_CONFIGURED": "1",
    "MSWEA_COST_TRACKING": "ignore_errors",
}


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    needs(PEERS.exists(), "the agents' frameworks in .venv-agents")
    for name, value in (QUIET | {"MSWEA_GLOBAL_CONFIG_DIR": str(tmp_path / "mini")}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.chdir(tmp_path)
    Path("work").mkdir()
    shutil.copytree(Path(__file__).with_name("peers"), "peers")


def save_tasks(count, names):
    rows = (f"{number},Settle case-{number}.,done,{names[number % len(names)]}" for number in range(count))
    Path("tasks.csv").write_text("\n".join(["id,input,gold,peer", *rows]))


def case_in(body):
    [number] = set(re.findall(r"case-(\d+)", json.dumps(body)))
    return int(number)


def test_turns_calls_and_tokens_are_the_servers_own_with_32_at_once_and_a_replay_repeats_them(store):
    counted, together = defaultdict(Counter), threading.Barrier(AT_ONCE, timeout=1200)

    def answer(body):
        if len(server.requests) > 10 * AT_ONCE:
            return refusal(400, "An agent goes round in circles.")
        case, done = case_in(body), results_in(body)
        if not counted[case]:
            together.wait()
        query, is_last = f"case-{case} part {done}", done > case % 3
        said = "done" if is_last else ("search", {"query": query})
        if NAMES[case % len(NAMES)] == "mini_swe_agent":
            said = (
                "bash",
                {"command": f"echo {'COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT' if is_last else query}"},
            )
        read, wrote = len(json.dumps(body)) // 4, 3 + case + done
        counted[case].update(turns=1, calls=int(said != "done"), read=read, wrote=wrote)
        return respond(body, said, (read, wrote))

    save_tasks(AT_ONCE, NAMES)
    with serving(answer) as server:
        fields = {"set": {"folder": "work"}, "concurrency": AT_ONCE, "time_limit": 1200}
        run(Study(env="qa", data="tasks.csv", agent=AGENT, models=server.chat, **fields), store)
        episodes = {int(each.task.task_id): each for each in store.read()}
        assert [(each.end_reason, each.error) for each in episodes.values()] == [("finished", None)] * AT_ONCE
        for case, each in episodes.items():
            calls = [call for step in each.steps for call in step.tool_calls]
            ours = {"turns": each.n_steps, "calls": len(calls), "read": each.prompt_tokens}
            assert ours | {"wrote": each.completion_tokens} == counted[case]
            assert case_in(each.model_dump(mode="json")["steps"]) == case
            assert all(f"case-{case} part {n}" in calls[n].result for n in range(case % 3 + 1))
        for original in map(episodes.get, range(len(NAMES))):
            asked, last = len(server.requests), len(original.steps) - 1
            again = replay(store, original.trajectory_id, step=last, allow_side_effects=True)
            assert len(server.requests) == asked + 1
            assert [step.action for step in again.steps] == [step.action for step in original.steps]


def test_three_planted_causes_get_their_shares_and_a_replay_confirms_a_flip(store):
    """Of six tasks, three need the new prompt, two the new description and one the big model."""
    needed = ["NEW PROMPT"] * 3 + ["NEW DESCRIPTION"] * 2 + ['"model": "big"']

    def answer(body):
        if not results_in(body):
            return respond(body, ("search", {"query": "it"}))
        return respond(body, "done" if needed[case_in(body)] in json.dumps(body) else "lost")

    save_tasks(len(needed), ["anthropic"])
    for name in ("old", "new"):
        Path(f"{name}.md").write_text(f"{name.upper()} PROMPT")
    with serving(answer) as server:
        flags = ["--data", "tasks.csv", "--agent", AGENT, "--store", store.path]
        flags += ["--model", f"openai:small@{server.url}", "--model", f"openai:big@{server.url}"]
        flags += ["--vary", "system=@old.md,@new.md", "--vary", "tool.search.description=OLD,NEW DESCRIPTION"]
        command("runners", "run", "qa", *flags)
        rows = printed_rows("traces", "attribute", "--store", store.path)
        shares = {row["factor"]: row["effect"] for row in rows if row["estimand"] == "shapley"}
        assert shares == pytest.approx({"system": 3 / 6, "tool.search.description": 2 / 6, "model": 1 / 6})
        lost = next(each for each in store.read("task_id = '0' and not solved"))
        again = ["replay", lost.trajectory_id, "--step", len(lost.steps) - 1, "--allow-side-effects"]
        for change, is_solved in [([], False), (["--set", "system=@new.md"], True)]:
            outcomes = printed_rows("runners", *again, *change, "--store", store.path)
            assert [each["solved"] for each in outcomes] == [False, is_solved]
