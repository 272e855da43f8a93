"""Ablating the prompt, the tools and the files of an unchanged program."""

import json
import sys
from pathlib import Path

import pytest
from mock_server import completion, serving

AGENT = f"cmd:{sys.executable} -S agent.py"
RULES = "# Key\nThe key is swordfish.\n\n# Tone\nBe kind.\n"
ASKS = f"""
import json, os, sys
from urllib.request import Request, urlopen

task = sys.stdin.read()
system = {RULES!r} + f"\\n# About {{task}}\\nThink."
names = ["find", "sing"]
tools = [{{"type": "function", "function": {{"name": name, "description": "Does it."}}}} for name in names]
messages = [{{"role": "system", "content": system}}, {{"role": "user", "content": task}}]
body = json.dumps({{"model": "m", "messages": messages, "tools": tools}}).encode()
reply = json.load(urlopen(Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)))
print(reply["choices"][0]["message"]["content"])
"""


@pytest.fixture
def run(shell):
    def run(source, n_tasks, *args, code=0):
        Path("agent.py").write_text(source)
        Path("tasks.csv").write_text("id,input,gold\n" + "".join(f"{n},Q{n},yes\n" for n in range(n_tasks)))
        return shell("runners", "run", "qa", "--data", "tasks.csv", "--agent", AGENT, *args, code=code)

    return run


@pytest.mark.slow
def test_an_agents_parts_are_found_from_its_requests_and_taken_out_on_the_wire(run, shell):
    def answer(body):
        return completion("yes" if "swordfish" in json.dumps(body) else "no")

    with serving(answer) as server:
        flags = ["--model", server.chat, "--ablate", "system,tools", "--pin", "find"]
        assert [tuple(row.values()) for row in run(ASKS, 2, *flags, "--dry-run", "--format", "json")] == [
            ("section.Key", 8, "on vs off"),
            ("section.Tone", 5, "on vs off"),
            ("tool.find", 16, "pinned"),
            ("tool.sing", 16, "on vs off"),
        ]
        assert server.requests == []
        run(ASKS, 2, *flags)
    assert {len(body["tools"]) for body in server.requests if "tools" in body} == {1, 2}
    effects = {row["factor"]: row["effect"] for row in shell("traces", "attribute", "--format", "json")}
    assert effects == {"section.Key": 1, "section.Tone": 0, "tool.sing": 0}


READS = "print('yes' if 'swordfish' in open('AGENTS.md').read() else 'no')"


@pytest.mark.slow
def test_a_file_is_cut_in_each_episodes_copy_and_the_lean_one_is_written_out(run):
    Path("repo").mkdir()
    Path("repo/AGENTS.md").write_text(RULES)
    flags = ["--ablate", "repo/AGENTS.md", "--set", "folder=repo", "--design", "leave-one-out"]
    said = run(READS, 13, *flags, "--holdout", 6, "--confirm", "--margin", 0.2)
    assert "Cut nothing yet: 1 of 2 parts (section.Tone) may be safe to cut, but the tasks" in said
    assert not Path("trace-store/lean").exists()
    said = run(READS, 13, *flags, "--holdout", 6, "--confirm", "--margin", 0.55)
    assert "Cut 1 of 2 parts (section.Tone): without it" in said
    assert Path("trace-store/lean/AGENTS.md").read_text() == "# Key\nThe key is swordfish.\n\n"
    assert Path("repo/AGENTS.md").read_text() == RULES
    assert "could overwrite" in run(READS, 13, *flags, "--holdout", 6, "--confirm", "--out", "repo", code=2)


def test_a_folder_is_not_said_to_be_missing(run):
    Path(".claude/skills").mkdir(parents=True)
    said = run(READS, 2, "--ablate", ".claude/skills", code=2)
    assert ".claude/skills is a folder" in said and "--ablate skills" in said


def test_a_file_is_never_cut_in_place(run):
    Path("AGENTS.md").write_text(RULES)
    assert "only in a copy" in run(READS, 2, "--ablate", "AGENTS.md", "--set", "in_place=on", code=2)
