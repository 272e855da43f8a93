"""A coding agent that a study file describes, with its project's rules, skills and MCP servers as parts."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from mock_server import completion, serving
from outside.projects import SKILL, commit, make_history, save
from support import ROOT, episode, needs

from whyloop.runners.commands.mcp_settings import servers_in
from whyloop.runners.commands.project import Project
from whyloop.runners.commands.sandbox import lack_of_bubblewrap
from whyloop.runners.commands.snapshot import Snapshot
from whyloop.schema import Task
from whyloop.traces import Store, UserError

# It tells the model its rules, skills and servers, and goes on for as long as the model calls tools.
AGENT = """
import glob, json, sys
from urllib.request import Request, urlopen

settings = json.load(open(sys.argv[1]))
told = [open(name).read() for name in ["CLAUDE.md", *glob.glob(".claude/skills/*/SKILL.md")]]
names = ["Skill", *(f"mcp__{name}__look" for name in settings["servers"])]
messages = [{"role": "system", "content": "".join(told)}, {"role": "user", "content": sys.stdin.read()}]
body = {"model": settings["model"], "messages": messages}
body["tools"] = [{"type": "function", "function": {"name": name}} for name in names]
while True:
    reply = json.load(urlopen(Request(settings["url"] + "/chat/completions", json.dumps(body).encode())))
    messages.append(said := reply["choices"][0]["message"])
    if not said.get("tool_calls"):
        break
    messages.append({"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "Ok."})
print(said["content"])
"""
STUDY = f"""
env = "qa"
data = "tasks.csv"
agent = "mine"

[agents.mine]
command = "{Path(sys.executable).resolve()} -S agent.py {{home}}/mine.json"
files."mine.json" = {{ url = "{{base_url}}", model = "{{model}}", servers = "{{mcp_servers}}" }}
"""
ALL = ["--ablate", "CLAUDE.md", "--ablate", "skills", "--ablate", "mcp"]


def save_server(**entry):
    save(".mcp.json", json.dumps({"mcpServers": {"notes": entry}}))


def answer(body):
    """With the skill, the model uses it before it answers. It never calls the server."""
    sent = json.dumps(body)
    call = {"name": "Skill", "arguments": '{"skill": "release"}'}
    reply = completion(None, call) if "to ship" in sent and "Ok." not in sent else completion("yes")
    return reply | {"usage": {"prompt_tokens": 100 + 20 * ("to ship" in sent), "completion_tokens": 1}}


@pytest.fixture
def run(shell):
    needs(not lack_of_bubblewrap(), "bubblewrap")
    save("agent.py", AGENT)
    save("study.toml", STUDY)
    save("CLAUDE.md", "Be brief and kind.\n")
    shutil.copy(ROOT / "tests/outside/peers/mcp_notes.py", "notes.py")
    with serving(answer) as server:

        def run(*flags, n_tasks=1, code=0):
            save("tasks.csv", "id,input,gold\n" + "".join(f"{n},Q{n},yes\n" for n in range(n_tasks)))
            return shell("runners", "run", "study.toml", "--model", server.chat, *flags, code=code)

        run.requests = server.requests
        yield run


@pytest.mark.slow
def test_the_answer_leads_with_the_cost_and_says_how_often_each_part_was_used(run, shell):
    save(".claude/skills/release/SKILL.md", SKILL)
    save_server(command=sys.executable, args=["-S", "notes.py"])
    run("--ablate", "skills,mcp", "--design", "leave-one-out", n_tasks=10)
    parts = {row["factor"]: row for row in shell("traces", "attribute", "--format", "json")}
    assert [parts["skill.release"][key] for key in ("tokens", "n_used", "n_offered")] == [20, 20, 20]
    assert [parts["mcp.notes"][key] for key in ("n_used", "n_offered")] == [0, 20]
    said = shell("traces", "attribute")
    assert said.startswith("Keeping skill.release raises the tokens per episode by 140%")
    assert (
        "skill.release raises the steps per episode by 100%" in said
        and "Not shown to change: solve rate" in said
    )
    assert "20 of 20" in said and "The model never used mcp.notes." in said


@pytest.mark.slow
def test_a_skill_with_two_names_and_a_file_with_a_comment_are_seen_to_act(run, shell):
    save("agent.py", AGENT.replace('"".join(told)', '"".join(told).replace("<!-- Keep it short. -->", "")'))
    save("CLAUDE.md", "<!-- Keep it short. -->\n\n## Style\nBe brief and kind.\n")
    save(".claude/skills/shipping/SKILL.md", SKILL.replace("release", '"release"') + "It is for shipping.")
    run("--ablate", "CLAUDE.md,skills", "--design", "leave-one-out")
    parts = {row["factor"]: row for row in shell("traces", "attribute", "--format", "json")}
    assert parts["section.Style"]["verdict"] == "undecided"
    assert parts["skill.shipping"]["n_used"] == parts["skill.shipping"]["n_offered"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(("n_tasks", "leads"), [(6, False), (8, True)])
def test_a_finding_leads_only_if_it_stands_as_one_of_four_metrics(shell, n_tasks, leads):
    """Six wins of six have a p of 0.031, and eight of eight 0.008."""
    Store("trace-store").write(
        episode(f"t{n}", name == "new", scaffold=name, task=Task(env="repo", task_id=f"t{n}"))
        for n in range(n_tasks)
        for name in ("old", "new")
    )
    said = shell("traces", "attribute", "--baseline", "old")
    assert ("helps" in said) == leads and ("but not as one of four metrics" in said) != leads
    assert said.startswith("Going from old to new goes with a rise" if leads else "Nothing is shown")


def test_a_project_with_no_skills_and_no_servers_has_only_its_rules_for_parts(run, caplog):
    caplog.set_level("INFO")
    said = run(*ALL, "--dry-run")
    assert "section.(all)" in said and "has 2 episodes" in said
    assert "no MCP servers to take out" in said + caplog.text
    assert "found no part in skills" in run("--ablate", "skills", code=2)


def test_a_file_that_only_includes_another_is_cut_in_that(run):
    save("CLAUDE.md", "@docs/rules.md\n")
    save("docs/rules.md", "# Tone\nBe kind.\n\n# Length\nBe brief.\n")
    parts = run(*ALL, "--dry-run", "--format", "json")
    assert [row["factor"] for row in parts] == ["section.Tone", "section.Length"]


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({"command": "no-such-program"}, "No such file"),
        ({"command": "sh", "args": ["-c", "echo The index is gone. >&2"]}, "The index is gone."),
        ({"command": "sh", "env": {"TOKEN": "${NOT_SET}"}}, "NOT_SET"),
    ],
)
def test_a_server_that_does_not_answer_stops_the_run_before_any_request(run, server, cause):
    save_server(**server)
    said = run(*ALL, code=2)
    assert "The MCP server notes cannot start or connect" in said and cause in said
    assert run.requests == []


@pytest.mark.slow
def test_a_broken_server_also_stops_a_run_that_ablates_nothing_until_it_is_left_out(run):
    save_server(command="no-such-program")
    assert "--set mcp.notes=off" in run(code=2) and run.requests == []
    assert "1 played" in run("--set", "mcp.notes=off")


@pytest.mark.slow
def test_a_server_whose_tools_the_agent_does_not_offer_stops_the_run(run):
    save_server(command=sys.executable, args=["-S", "notes.py"])
    save("agent.py", AGENT.replace('settings["servers"]', "[]"))
    assert "did not offer its tools" in run(code=2)


@pytest.mark.slow
def test_a_server_at_a_url_is_out_of_reach_until_the_network_is_allowed(run, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        words = [sys.executable, ROOT / "tests/tools/server.py", tmp_path_factory.mktemp("mcp") / "pids"]
        server = subprocess.Popen([*words, str(listener.fileno())], pass_fds=[listener.fileno()])
        save_server(type="http", url=f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
    try:
        assert "--set network=on" in run("--ablate", "mcp", "--dry-run", code=2)
        [part] = run("--ablate", "mcp", "--dry-run", "--set", "network=on", "--format", "json")
    finally:
        server.kill()
        server.wait()
    assert part["factor"] == "mcp.notes" and part["tokens"] > 100


def test_a_mistaken_name_is_answered_with_the_known_ones(run, monkeypatch):
    assert "Did you mean 'claude-code'?" in run("--agent", "claude", code=2)
    assert "Unknown skill 'nope'" in run("--vary", "skill.nope", code=2)
    monkeypatch.setenv("PATH", "")
    assert "npm install -g @openai/codex" in run("--agent", "codex", code=2)


def test_todays_files_take_the_place_of_a_tasks_own(tmp_path, monkeypatch):
    for name in ("old", "today", "shared"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "old")
    for name in ("CLAUDE.md", "gone/AGENTS.md", ".agents/skills/old/SKILL.md", "code.py", "style.md"):
        save(name, "Old.")
    Path("AGENTS.md").symlink_to("CLAUDE.md")
    Path(".claude").mkdir()
    Path(".claude/skills").symlink_to("../.agents/skills")
    commit("Old")
    monkeypatch.chdir(tmp_path / "today")
    make_history()
    save("AGENTS.md", "See @style.md, @code.py and @limits.json. Not `@quoted.md`, nor me@mail.md.")
    Path("CLAUDE.md").symlink_to("AGENTS.md")
    save("style.md", "More in @docs/deep.md")
    kept = ["docs/deep.md", "limits.json", "src/CLAUDE.md", "tools/server.py", "tools/helper.py"]
    left = [
        "quoted.md",
        "mail.md",
        ".claude/worktrees/a/fix.py",
        ".claude/settings.local.json",
        "tools/key.pem",
    ]
    for name in ("code.py", *kept, *left):
        save(name, "New.")
    save_server(command="python3", args=["${CLAUDE_PROJECT_DIR}/tools/server.py"])
    save("../shared/SKILL.md", SKILL)
    save("../shared/run.sh", "true")
    Path("../shared/run.sh").chmod(0o755)
    Path(".claude/skills").mkdir()
    Path(".claude/skills/release").symlink_to(tmp_path / "shared")

    task, copy = Snapshot.of(tmp_path / "old"), tmp_path / "copy"
    task.changed(Project(Path()).over(task.hashes)).copy_to(copy)
    assert (copy / "CLAUDE.md").readlink() == Path("AGENTS.md")
    assert (copy / "AGENTS.md").read_text().startswith("See")
    assert [(copy / name).read_text() for name in kept] == ["New."] * len(kept)
    assert (copy / "style.md").read_text().startswith("More") and (copy / "code.py").read_text() == "Old."
    assert not any((copy / name).exists() for name in (*left, "gone", ".agents", "value.py"))
    assert os.access(copy / ".claude/skills/release/run.sh", os.X_OK)


def test_each_agents_settings_give_the_same_servers_to_the_others():
    files = {
        ".codex/config.toml": b'[mcp_servers.a]\nurl = "http://a.invalid"\nbearer_token_env_var = "T"',
        "opencode.jsonc": b"""// Ours.
            {"mcp": {"b": {"command": ["run", "{env:T}"],}, "off": {"command": ["x"], "enabled": false}}}""",
    }
    servers = {name: each.expanded({"T": "t"}, str) for name, each in servers_in(files).items()}
    assert {name: each.written("claude-code") for name, each in servers.items()} == {
        "a": {"type": "http", "url": "http://a.invalid", "headers": {"Authorization": "Bearer t"}},
        "b": {"command": "run", "args": ["t"], "env": {}},
    }
    with pytest.raises(UserError, match=r"Cannot read the MCP servers in \.mcp\.json"):
        servers_in({".mcp.json": b"{"})
