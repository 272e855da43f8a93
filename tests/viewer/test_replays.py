"""A replay's command runs as it is copied from the page, and the page leads on to the replay."""

import importlib.util
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from browsing import click
from desk import Desk, saying
from mock_server import chunks, completion, serving
from support import BIN, ROOT, episode, needs, real_model

from whyloop.runners import Study, replay, run
from whyloop.schema import Step
from whyloop.traces import Store

pytestmark = pytest.mark.slow

AGENT = """
import json, os, sys
from urllib.request import Request, urlopen

messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": sys.stdin.read()}]
body = json.dumps({"model": "own", "messages": messages}).encode()
key = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
reply = json.load(urlopen(Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, key)))
print(reply["choices"][0]["message"]["content"])
"""

FUNCTION = """
from whyloop.runners import switches

@switches(tone=["vague", "exact"])
def agent(task, components, client):
    def ask(text):
        messages = [{"role": "user", "content": text}]
        return client.chat.completions.create(model=task.model, messages=messages).choices[0].message.content

    ask("Ready?")
    return ask(f"Be {components['tone']}. {task.input}")
"""

TAGGER = """
import json
from whyloop.runners import Abilities, Scripted

def reply(request):
    calls = [{"name": "list_notes", "arguments": {}}, {"name": "tag", "arguments": {"note_id": "second"}}]
    turn = sum(each.role == "assistant" for each in request.messages)
    return f"<tool_call>{json.dumps(calls[turn])}</tool_call>" if turn < 2 else "Done."

def model():
    return Scripted(reply, "tagger", Abilities(text=False, native_tools=True))
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder in which studies are run. Their files are named from there, and no command is pasted there."""
    (folder := tmp_path / "my project" / "prompts").mkdir(parents=True)
    monkeypatch.chdir(folder.parent)
    Path("prompts/old.md").write_text("Be vague.")
    Path("prompts/new.md").write_text("Be exact.")
    Path("tasks.csv").write_text("id,input,gold\nsum,What is 2 + 2?,4\n")


@pytest.fixture
def server():
    """Only the model `big`, or an exact prompt, gets the sum right."""

    def answer(body):
        text = "4" if body["model"] == "big" or "exact" in json.dumps(body["messages"]) else "Some."
        return chunks(text) if body.get("stream") else completion(text)

    with serving(answer) as served:
        yield served


@pytest.fixture
def pair(visit, serve, store, project, monkeypatch, tmp_path):
    """Run a study of two arms, leave its folder, and open its two episodes side by side."""

    def pair(**fields):
        run(Study(**fields), store)
        monkeypatch.chdir(tmp_path)
        a, b = sorted(store.read(), key=lambda each: bool(each.solved))
        return visit(serve(store), f"/compare?a={a.trajectory_id}&b={b.trajectory_id}")

    return pair


def paste(page, side=1, warning=""):
    """Copy a side's command into a shell, and click through to the replay that it made."""
    page.click(f"#divergence .side-{side} .command button")
    page.wait_for_selector("button:text('Copied')")
    copied = page.evaluate("navigator.clipboard.readText()")
    variables = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-c", copied], env=variables, capture_output=True, text=True)
    assert done.returncode == 0 and warning in done.stderr, copied + done.stderr
    click(page, "#news")
    click(page, "#replays .rows a")
    assert page.inner_text("h1").startswith("A replay of task")
    assert page.inner_text(".origin").split()[1] in done.stdout
    return copied


def test_a_servers_replay_takes_the_other_model(pair, server):
    page = pair(
        env="qa", data="tasks.csv", models=[f"openai:{name}@{server.url}" for name in ("small", "big")]
    )
    assert f"--model openai:big@{server.url}" in paste(page)
    assert page.inner_text("h1 .badge") == "solved"


@pytest.mark.integration
def test_a_commands_replay_takes_the_other_prompt_file(pair, server):
    Path("agent.py").write_text(AGENT)
    vary = {"system": ["@prompts/old.md", "@prompts/new.md"]}
    page = pair(
        env="qa", data="tasks.csv", agent=f"cmd:{sys.executable} -S agent.py", models=server.chat, vary=vary
    )
    assert (page.inner_text(".change del"), page.inner_text(".change ins")) == ("vague", "exact")
    assert "--set system=@prompts/new.md --allow-side-effects" in paste(page)
    assert page.inner_text("h1 .badge") == "solved"


@pytest.mark.integration
def test_a_switch_that_an_agent_reads_itself_changes_from_the_start(pair, server):
    Path("toned.py").write_text(FUNCTION)
    page = pair(env="qa", data="tasks.csv", agent="toned:agent", models=server.chat, vary={"tone": []})
    assert "--step 0 --set tone=exact" in paste(page)
    assert page.inner_text("h1 .badge") == "solved"


@pytest.mark.integration
def test_an_episode_on_mcp_tools_goes_on_past_its_step_limit(pair):
    needs(importlib.util.find_spec("mcp"), "the mcp extra")
    shutil.copy(ROOT / "tests" / "tools" / "server.py", "notes.py")
    Path("tagger.py").write_text(TAGGER)
    case = {"id": "tag", "utterance": "Tag it.", "expected": [{"name": "tag", "args": {"note_id": "second"}}]}
    Path("prompts/cases.json").write_text(json.dumps([case]))
    mcp = shlex.join([sys.executable, "notes.py", "pids"])
    page = pair(
        env="tools", data="prompts", models="py:tagger:model", set={"mcp": mcp}, vary={"max_steps": [1, 6]}
    )
    assert "It has ended." in page.inner_text("#divergence .side-1")
    assert "runs tag and misbehave again" in page.inner_text("#divergence .side-1")
    assert "--set max_steps=6 --allow-side-effects" in paste(page)
    assert page.inner_text("h1 .badge") == "solved"


@pytest.mark.model
def test_a_gguf_files_replay_takes_the_other_file(pair):
    for name in ("135M", "granite"):
        Path(f"{name}.gguf").symlink_to(real_model(name))
    page = pair(
        env="qa",
        data="tasks.csv",
        models=["135M.gguf", "granite.gguf"],
        set={"max_new_tokens": 16, "max_steps": 1},
    )
    other, said = page.inner_text(".heads .side-2 a")[3:], page.inner_text("#divergence .side-2 .field .text")
    assert f"--model {other}.gguf" in paste(page)
    assert page.inner_text("#step-0 .field .text") == said


@pytest.mark.parametrize(("name", "factor"), [("graph", "scratchpad"), ("stockroom", "constrain")])
def test_a_shipped_store_has_a_command_for_each_side(visit, serve, name, factor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = visit(serve(Store(ROOT / "examples" / "results" / name)))
    click(page, f".picture a.line:has-text('{factor}')")
    click(page, ".rows a")
    commands = page.locator("#divergence .command pre").all_text_contents()
    assert [each.partition(" --set ")[2].partition("=")[0] for each in commands] == [factor] * 2
    assert name == "graph" or commands[0].startswith(f"cd {shlex.quote(str(ROOT))} ")


@pytest.mark.model
def test_a_replay_of_the_shipped_stockroom_needs_only_its_own_model(visit, serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("examples/stockroom", "examples/results/stockroom"):
        shutil.copytree(ROOT / folder, folder)
    Path("models").mkdir()
    Path("models/granite-4.0-350m-Q8_0.gguf").symlink_to(real_model("granite"))
    page = visit(serve(Store(tmp_path / "examples/results/stockroom")), "/compare?a=3de163fe&b=7c9a8498")
    assert "--set constrain=on" in paste(page)
    assert "find_item" in page.inner_text("#step-0 .action")


def test_an_episode_from_another_version_is_replayed_with_a_warning(pair, server, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("whyloop.runners.study.identity.VERSION", 0)
        page = pair(
            env="qa", data="tasks.csv", models=server.chat, vary={"system": ["Be vague.", "Be exact."]}
        )
    assert "'system=Be exact.'" in paste(page, warning="Another version of whyloop played this episode")
    assert page.inner_text("h1 .badge") == "solved"


def test_only_the_button_that_was_last_pressed_says_copied(pair, server):
    page = pair(env="qa", data="tasks.csv", models=server.chat, vary={"system": ["Be vague.", "Be exact."]})
    page.clock.install()
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    for side, texts in [(1, ["Copied", "Copy"]), (2, ["Copy", "Copied"])]:
        page.click(f".side-{side} .command button")
        page.wait_for_selector(f".side-{side} button:text('Copied')")
        assert page.locator(".command button").all_inner_texts() == texts
    page.clock.run_for(2500)
    assert page.locator(".command button").all_inner_texts() == ["Copy", "Copy"]


def test_a_page_says_why_no_command_would_run(pair, server, visit, serve, store, tmp_path):
    vary = {"system": ["@prompts/old.md", "@prompts/new.md"]}
    page = pair(env="qa", data="tasks.csv", models=server.chat, vary=vary)
    (tmp_path / "my project/prompts/new.md").write_text("Be brief.")
    page.reload()
    assert "'system=Be exact.'" in page.inner_text(".side-1 .command")
    assert "prompts/new.md has changed since" in page.inner_text(".side-2 .replay-note")
    (tmp_path / "my project/tasks.csv").unlink()
    page.reload()
    assert (
        "it needs tasks.csv" in page.inner_text(".side-1 .replay-note")
        and not page.locator(".command").count()
    )

    run(Study(env=Desk(), models=[saying("done")]), store)
    store.write([episode(trajectory_id="brought", steps=[Step(action="go")])])
    [objects] = store.read("env = 'desk'")
    for name, why in [(objects.trajectory_id, "made of Python objects"), ("brought", "not played by")]:
        page = visit(serve(store), f"/episode?id={name}")
        assert why in page.inner_text(".replay-note") and not page.locator(".command").count()


@pytest.mark.integration
def test_a_later_run_brings_back_the_command_for_what_it_still_plans(
    pair, server, store, monkeypatch, tmp_path
):
    study = {
        "env": "qa",
        "data": "tasks.csv",
        "models": server.chat,
        "vary": {"system": ["Be vague.", "Be exact."]},
    }
    page = pair(**study)
    monkeypatch.chdir(tmp_path / "my project")
    Path("tasks.csv").write_text(Path("tasks.csv").read_text() + "more,What is 1 + 3?,4\n")
    page.reload()
    assert "tasks.csv has changed" in page.inner_text(".side-1 .replay-note")
    run(Study(**study), store)
    page.reload()
    assert "'system=Be exact.'" in page.inner_text(".side-1 .command")


def test_replays_are_told_apart_linked_both_ways_and_found_from_any_study(visit, serve, store):
    study = Study(env=Desk(), models=[saying("lost")], name="first")
    run(study, store)
    run(study.updated(name="second"), store)
    [original] = store.read()
    made = [replay(store, original.trajectory_id, action=each, study=study) for each in ("done", "gone")]
    page = visit(serve(store), f"/episode?study=second&id={original.trajectory_id}")
    assert sorted(page.locator("#replays td.prose").all_inner_texts()) == [
        "from step 0, with action=done",
        "from step 0, with action=gone",
    ]
    page.fill("header [name=q]", made[0].trajectory_id)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert page.locator(".rows .badge").all_inner_texts() == ["replay", "solved"]
    click(page, ".rows a")
    assert "replayed from here" in page.inner_text("#step-0 h4")
    click(page, "a:text('its origin')")
    assert f"id={original.trajectory_id}" in page.url and "study=second" in page.url
