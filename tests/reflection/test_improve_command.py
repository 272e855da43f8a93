"""`runners improve` on a command that knows nothing of whyloop, and a scripted server."""

import json
import shlex
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from mock_server import chunks, completion, serving
from support import BIN, command

from whyloop.runners.commands.project import Project
from whyloop.traces.text_files import write_text

pytestmark = pytest.mark.slow

FIX = "Answer in capitals."
AGENT = """
import json, os, sys, urllib.request

def chat(*messages):
    tool = {"name": "shout", "description": "Says a word.", "parameters": {"type": "object"}}
    body = {"model": "m", "messages": messages, "tools": [{"type": "function", "function": tool}]}
    url, headers = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"content-type": "application/json"}
    reply = json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)))
    return reply["choices"][0]["message"]

word = sys.stdin.read()
system = "Repeat the word." + (f" It has the id {word}." if "--varying" in sys.argv else "")
opening = [{"role": "system", "content": system}, {"role": "user", "content": word}]
called = chat(*opening)
rules = open("AGENTS.md").read()
assert "Crash" not in rules
print(chat(*opening, called, {"role": "tool", "tool_call_id": "c0", "content": rules})["content"])
"""
RULES = "@style.md\n\nBe brief.\n"
PLACES = {
    "system": lambda body: body["messages"][0]["content"],
    "tools": lambda body: body["tools"][0]["function"]["description"],
    "AGENTS.md": lambda body: body["messages"][-1]["content"],
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("agent.py").write_text(AGENT)
    Path("AGENTS.md").write_text(RULES)
    Path("tasks.csv").write_text("input,gold\n" + "".join(f"word{n},loud{n}\n" for n in range(12)))
    Path("study.toml").write_text(
        f'env = "qa"\ndata = "tasks.csv"\nagent = "cmd:{sys.executable} -S agent.py"\n'
    )


def model(place, ideas=(FIX,)):
    """As the reflector, it adds each of its ideas in turn. As the agent, it needs the fix in one place."""
    left = list(ideas)

    def answer(body):
        if "tools" not in body:
            text = body["messages"][0]["content"].split("```")[1].strip()
            return chunks(f"```\n{text}\n{left.pop(0) if len(left) > 1 else left[0]}\n```")
        if len(body["messages"]) == 2:
            return completion(None, {"name": "shout", "arguments": "{}"})
        word = body["messages"][1]["content"]
        return completion(word.replace("word", "loud") if FIX in PLACES[place](body) else "no")

    return answer


def arguments(server, *more):
    return ["improve", "study.toml", "--model", server.chat, "--proposals", "1", "--out", "better", *more]


@pytest.mark.parametrize(
    ("place", "name", "text"),
    [
        ("system", "system.md", f"Repeat the word.\n{FIX}\n"),
        ("tools", "tool.shout.description.md", f"Says a word.\n{FIX}\n"),
        ("AGENTS.md", "AGENTS.md", f"{RULES}{FIX}\n"),
    ],
    ids=list(PLACES),
)
def test_it_finds_a_planted_fix_among_all_that_it_may_edit(place, name, text):
    with serving(model(place)) as server:
        done = command("runners", *arguments(server, "--edit", "system,tools,AGENTS.md"))
    assert done.stdout.lstrip().startswith("Confirmed on held-out tasks.")
    assert sorted(path.name for path in Path("better").iterdir()) == sorted(["changes.diff", name])
    assert Path("better", name).read_text() == text
    assert f"\n+{FIX}\n" in Path("better/changes.diff").read_text()
    assert (Path("agent.py").read_text(), Path("AGENTS.md").read_text()) == (AGENT, RULES)


def test_it_is_killed_and_resumes_pays_from_the_fork_and_outlives_a_candidate_that_crashes():
    answer = model("AGENTS.md", ["Crash.", FIX])

    def kill_at_the_winners_first(body):
        if "tools" in body and FIX in json.dumps(body) and not running.returncode:
            running.kill()
            running.wait()
        return answer(body)

    with serving(kill_at_the_winners_first) as server:
        words = arguments(server, "--edit", "AGENTS.md")
        running = subprocess.Popen([BIN / "runners", *words])
        assert running.wait() == -signal.SIGKILL
        done = command("runners", *words)
        assert sum("tools" not in body for body in server.requests) == 2
        # The file is read after an episode's first request, so three arms share that.
        firsts = Counter(
            body["messages"][1]["content"] for body in server.requests if len(body["messages"]) == 2
        )
        assert sorted(firsts.values())[:6] == [1] * 6

        n_requests = len(server.requests)
        assert command("runners", *words).stdout == done.stdout
        assert len(server.requests) == n_requests

        options = shlex.split(done.stdout.splitlines()[-1])
        played = command("runners", "run", "study.toml", "--model", server.chat, *options, "--format", "json")
    assert [row["solved"] for row in json.loads(played.stdout)] == [True] * 12


def test_a_prompt_that_differs_from_task_to_task_is_only_added_to():
    with serving(model("system")) as server:
        command("runners", *arguments(server, "--agent", f"cmd:{sys.executable} -S agent.py --varying"))
    assert Path("better/system.add.md").read_text() == f"{FIX}\n"


def test_where_nothing_helps_it_says_so():
    with serving(model("system", ["Try harder."])) as server:
        done = command("runners", *arguments(server, "--rounds", "1"))
    assert done.stdout.lstrip().startswith("Found nothing")
    assert not Path("better").exists()
    assert "Try harder." in command(*shlex.split(done.stdout.splitlines()[-1]), "--format", "csv").stdout


def test_written_rules_are_no_part_of_the_project_so_that_a_second_run_pays_nothing():
    subprocess.run(["git", "init", "-q"], check=True)
    before = Project(Path()).hash
    write_text(Path("better/AGENTS.md"), [FIX])
    assert Project(Path()).hash == before
    Path("better/AGENTS.md").write_text("My own rules.")
    assert Project(Path()).hash != before
