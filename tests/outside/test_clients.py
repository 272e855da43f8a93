"""Edits and the arm's model with the real Claude Code, Codex and OpenCode, on requests captured here."""

import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from mock_server import refusal, serving
from outside import clients
from outside.speaking import respond, results_in
from support import command, rows

from whyloop.runners import Study, run
from whyloop.runners.boundary.edits import Edits
from whyloop.runners.boundary.edits.sections import every_section, without
from whyloop.runners.boundary.edits.tools import deferred_in, out_of_reach_in
from whyloop.runners.messages import HttpRequest, Request
from whyloop.traces import UserError
from whyloop.traces.wire.formats import wire_at

pytestmark = pytest.mark.integration

CLAUDE, CODEX = "claude-opus-5-6", "gpt-6.1-sol"
KINDS = {"claude": "anthropic", "codex": "openai-responses", "opencode": "openai"}
NOTES = {"command": sys.executable, "args": ["-S", str(Path(__file__).with_name("peers") / "mcp_notes.py")]}
WITH_NOTES = ("--mcp-config", json.dumps({"mcpServers": {"notes": NOTES}}))
SEARCH = ("ToolSearch", {"query": "select:mcp__notes__look,mcp__notes__tidy"})
HANDED = {"description": "Look", "prompt": "Find the notes.", "subagent_type": "general-purpose"}
RULES = "# Tone\n\nAlways be kind.\n\n# Length\n\nAlways be brief.\n"


@pytest.fixture
def play(tmp_path, monkeypatch, store):
    """Play a client, whose model makes `calls` and then says "done". Return the server."""
    (tmp_path / "homes").mkdir()
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    Path("AGENTS.md").write_text(RULES)
    (tmp_path / "tasks.csv").write_text("id,input,gold\nt,Say done.,done\n")

    def play(name, model, calls=(), arguments=(), **options):
        def answer(body):
            is_main = body.get("tools") and HANDED["prompt"] not in json.dumps(body.get("messages", [""])[0])
            number = results_in(body)
            return respond(body, calls[number] if is_main and number < len(calls) else "done")

        agent = clients.agent(name, tmp_path / "homes", *arguments)
        with serving(answer) as server:
            models = [f"{KINDS[name]}:{model}@{server.url}"]
            run(
                Study(env="qa", data=str(tmp_path / "tasks.csv"), agent=agent, models=models, **options),
                store,
            )
        return server

    return play


def read(body, path):
    return Request.read(HttpRequest(wire_at(path.partition("?")[0]), body), 0)


def leaves(value, path=()):
    """List every value in some JSON, in order, each with the keys that lead to it."""
    if isinstance(value, dict):
        return [leaf for key, inner in value.items() for leaf in leaves(inner, (*path, key))]
    if isinstance(value, list):
        return [leaf for inner in value for leaf in leaves(inner, path)]
    return [(path, value)]


def pruned(value, is_target):
    """Take out of some JSON each item of a list that is a target, and each holder that this leaves empty."""
    if isinstance(value, dict):
        return {key: pruned(inner, is_target) for key, inner in value.items()}
    if not isinstance(value, list):
        return value
    kept = [(item, pruned(item, is_target)) for item in value if not is_target(item)]
    return [
        new
        for old, new in kept
        if not isinstance(old, dict) or all(new[key] for key in ("content", "tools") if old.get(key))
    ]


def is_named(item, name):
    return isinstance(item, dict) and name in (item.get("function", item).get("name"), item.get("tool_name"))


def check_prompt_edits(request, edited, chance):
    prompt = set(request.system_blocks.values())

    def beside_the_prompt(sent):
        texts = list(read(sent, request.http.wire.path).system_blocks.values())
        return leaves(
            pruned(
                sent,
                lambda item: (
                    isinstance(item, dict) and any(item.get(key) in texts for key in ("text", "content"))
                ),
            )
        )

    names = [section.name for section in every_section(request.system)]
    edits = [({"system": "New."}, "New."), ({"system.add": "More."}, f"{request.system} More.")]
    for _ in range(20):
        cut = chance.sample(names, chance.randint(1, 3))
        edits.append(({f"section.{name}": "off" for name in cut}, without(request.system, cut)))
    for values, expected in edits:
        sent = edited(values)
        after = read(sent, request.http.wire.path)
        assert after.system.split() == expected.split(), values
        assert beside_the_prompt(sent) == beside_the_prompt(request.http.body), values
        if "system" not in values:
            assert len(prompt - set(after.system_blocks.values())) <= len(values) + 1
        assert all("cache_control" in block for block in sent.get("system", [])[1:]), values


def check_tool_edits(request, edited):
    body = request.http.body
    for name in sorted(
        {tool.name for tool in request.tools if tool.description} - set(out_of_reach_in(request))
    ):
        described = zip(leaves(body), leaves(edited({f"tool.{name}.description": "New."})), strict=True)
        assert [(new[0][-1], new[1]) for old, new in described if old != new] == [("description", "New.")]
        expected = pruned(body, lambda item, name=name: is_named(item, name) and "id" not in item)
        if name in deferred_in(request):
            expected = json.loads(json.dumps(expected).replace(f"\\n{name}\\n", "\\n"))
        assert leaves(edited({f"tool.{name}": "off"})) == leaves(expected), name


def check_result_edits(request, edited):
    for values in ({"window": "1"}, {"max_result": "3"}):
        pairs = zip(leaves(request.http.body), leaves(edited(values)), strict=True)
        changes = [old for old, new in pairs if old != new]
        assert changes and all(
            "hello" in text and keys[-1] in ("content", "output") for keys, text in changes
        )


@pytest.mark.parametrize(
    ("name", "model"), [("claude", CLAUDE), ("codex", "small"), ("codex", CODEX), ("opencode", "small")]
)
def test_an_edit_of_a_real_request_changes_only_its_target(play, name, model):
    calls = [clients.shell_call(name, "echo hello")] * 2
    if name == "claude":
        calls.insert(0, SEARCH)
    server = play(name, model, calls, WITH_NOTES if name == "claude" else ())
    request = read(server.requests[-1], server.paths[-1])
    original = json.dumps(request.http.body)

    def edited(values):
        return Edits(values).apply(request).body()

    assert len(request.tools) > 5 and len(request.system) > 4000
    check_prompt_edits(request, edited, random.Random(0))
    check_tool_edits(request, edited)
    if model != CODEX:  # Its model would have to write code to call a tool.
        check_result_edits(request, edited)
    assert leaves(edited({"request.top_k": "5"})) == [*leaves(request.http.body), (("top_k",), 5)]
    assert json.dumps(request.http.body) == original


def test_claude_code_keeps_its_header_and_its_sub_agents_prompt_and_loses_a_deferred_tool(play, store):
    calls = [SEARCH, ("Agent", HANDED | {"run_in_background": False})]
    server = play("claude", CLAUDE, calls, WITH_NOTES, set={"system": "New.", "tool.mcp__notes__tidy": "off"})
    first, second, helper, last = server.requests
    for body in (first, second, last):
        header, prompt = body["system"]
        assert re.fullmatch(r"x-anthropic-billing-header:[^\n]*", header["text"])
        assert prompt == {"type": "text", "text": "New.", "cache_control": {"type": "ephemeral"}}
    assert len(helper["system"]) == 3 and "New." not in json.dumps(helper["system"])
    references = [text for keys, text in leaves(last) if keys[-1] == "tool_name"]
    assert references == ["mcp__notes__look"] and "mcp__notes__look" in json.dumps(last["tools"])
    assert "mcp__notes__tidy" not in json.dumps([first, last["tools"]])
    [episode] = store.read()
    assert episode.solved and episode.side_effects.keys() == {"system"}


@pytest.mark.parametrize(
    ("name", "model", "found", "absent"),
    [
        ("claude", CLAUDE, {"Bash", "mcp__notes__look"}, "DeferredToolPlaceholder"),
        ("codex", CODEX, {"exec", "spawn_agent"}, "functions"),
    ],
)
def test_ablation_finds_the_tools_that_are_deferred_or_in_the_input(
    play, tmp_path, name, model, found, absent
):
    agent = clients.agent(name, tmp_path / "homes", *(WITH_NOTES if name == "claude" else ()))
    with serving(lambda body: refusal(500, "A dry run asks nothing.")) as server:
        flags = ["--data", tmp_path / "tasks.csv", "--model", f"{KINDS[name]}:{model}@{server.url}"]
        done = command(
            "runners",
            "run",
            "qa",
            "--agent",
            agent,
            *flags,
            "--ablate",
            "tools",
            "--dry-run",
            "--format",
            "json",
        )
    parts = {next(iter(row.values())).removeprefix("tool.") for row in json.loads(done.stdout)}
    assert found <= parts and absent not in parts
    assert ("exec_command" in done.stderr) == (name == "codex")


def test_a_tool_that_codex_has_only_as_text_is_refused(play):
    with pytest.raises(UserError, match=r"tool\.exec_command cannot be honoured"):
        play("codex", CODEX, set={"tool.exec_command": "off"})


def test_opencodes_title_keeps_its_prompt_and_its_episodes_send_the_same_one(play, store):
    calls = [clients.shell_call("opencode", "test -d /tmp && pwd")]
    server = play("opencode", "small", calls, set={"system.add": "More."}, samples=2, concurrency=1)
    mains = [body["messages"][0]["content"] for body in server.requests if "tools" in body]
    assert len(mains) == 4 and len(set(mains)) == 1 and "whyloop-episode-" in mains[0]
    assert mains[0].endswith("More.")
    for episode in store.read():
        if episode.end_reason == "finished":
            requests = [episode.request(number) for number in range(len(episode.steps))]
            [title] = [each for each in requests if each and "tools" not in each]
            assert "More." not in json.dumps(title)
    assert rows(store, "select count(*) filter (solved), count(*) from trajectories") == [(2, 2)]


def test_claude_code_is_told_its_model_and_ignores_a_file_beside_its_own(play, store):
    Path("CLAUDE.md").write_text("# Care\n\nRead before you write.\n\n# Tests\n\nRun them at the end.\n")
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=a", "-c", "user.email=a@a.invalid", "commit", "-m1"],
    ):
        subprocess.run(["git", *words], check=True, capture_output=True)
    cuts = {"file.AGENTS.md#Tone": "off", "file.CLAUDE.md#Care": "off"}
    [body] = play("claude", "claude-haiku-4-5", set=cuts).requests
    assert (body["model"], body["max_tokens"], body["thinking"]["type"]) == (
        "claude-haiku-4-5",
        32000,
        "enabled",
    )
    assert store.read()[0].acted == {"file.AGENTS.md#Tone": False, "file.CLAUDE.md#Care": True}


def test_claude_code_with_a_server_of_its_own_is_not_scored(play, store):
    with serving(lambda body: respond(body, "done")) as own:
        Path(".claude").mkdir()
        settings = {"env": {"ANTHROPIC_BASE_URL": own.url.removesuffix("/v1")}}
        Path(".claude/settings.json").write_text(json.dumps(settings))
        assert play("claude", CLAUDE).requests == [] and own.requests
    assert rows(store, "select end_reason, solved from trajectories") == [("error", None)]
