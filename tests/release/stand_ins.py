"""Scripted models, and the files of a user's own that the manual's pages assume."""

import json
import os
import re
from pathlib import Path

from release.reader import save, shell
from shop_logs import write_chat_logs
from support import ROOT, needs

# It does without the SDK, which takes most of a second to import in each episode.
AGENT = """
import json, os, urllib.request
said = [{"role": "system", "content": open("prompt.md").read()}, {"role": "user", "content": input()}]
tools = [{"type": "function", "function": {"name": "search"}}]
body = json.dumps({"model": "m", "messages": said, "tools": tools}).encode()
response = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
print(json.load(response)["choices"][0]["message"]["content"])
"""
PROMPT = "# Safety\n- Be careful.\n\n# Style\n- Use tabs.\n- Be kind.\n"
FAILING_GATE = "--fail-on worse && exit 1 || test $? = 1"


def obliging(body):
    """Answer right just when the prompt says to be kind."""
    return "Lima or Otter" if "Be kind" in body["messages"][0]["content"] else "No."


def clerk(body):
    """Look the tutorial's order up, and repeat what came back."""
    asked = body["messages"][-1]
    if asked["role"] != "user":
        return asked["content"]
    arguments = json.dumps({"number": re.search(r"A\d+", asked["content"])[0]})
    call = {"id": "1", "type": "function", "function": {"name": "get_order", "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}


def judging(body):
    """A judge passes everything, and a labeller picks the first kind."""
    asked = body["messages"][-1]["content"]
    if body["model"] not in ("large", "gpt-4o"):
        return "Done."
    found = {"kind": "too_vague", "step": 0} if "too_vague" in asked else {"verdict": "pass"}
    return json.dumps({"reason": "As I see it.", **found})


def own_project(server, n_tasks=8):
    """Make an agent with its tasks and logs, in a repository whose last commit broke it."""
    server.say = obliging
    save("agent.py", AGENT)
    save("prompt.md", PROMPT)
    save("new.md", "Be kind, and brief.")
    save(
        "tasks.csv",
        "id,input,gold\n" + "".join(f"{n},Where does order {n} go?,Lima\n" for n in range(n_tasks)),
    )
    Path("logs").mkdir()
    write_chat_logs(Path("logs/chats.jsonl"), 6)
    shell("git init --quiet -b main; git config user.name reader; git config user.email reader@example.org")
    shell("git add agent.py prompt.md; git commit --quiet -m Start")
    save("prompt.md", PROMPT.replace("kind", "rude"))
    save("agent.py", f"# The shop's agent.{AGENT}")
    shell("git switch --quiet -c change; git commit --quiet --all -m Change")


def follow_readme(reader, server):
    """Ask the README's five questions of one's own agent, on more tasks than the two that it shows."""
    own_project(server)
    server.say = lambda body: obliging(body) if "tools" in body else PROMPT  # The reflector has no tools.
    more = "".join(f"\n{n},Where does order {n} go?,Lima" for n in range(3, 13))
    reader.follow({"A102?,Otter": f"A102?,Otter{more}", "--fail-on worse": FAILING_GATE})
    assert "+- Be rude" in reader.printed
    assert "Be kind" in Path("better/system.md").read_text()


def use_harbor(monkeypatch):
    programs = Path(ROOT, os.environ.get("WHYLOOP_HARBOR_VENV", ".venv-harbor"), "bin")
    needs((programs / "harbor").exists(), "harbor in .venv-harbor, or in WHYLOOP_HARBOR_VENV")
    monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)
    monkeypatch.setenv("HARBOR_TELEMETRY", "0")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
