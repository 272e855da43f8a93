"""`--ablate A..B`: which hunk between two commits did it."""

import random
import sys
from pathlib import Path

import pytest
from mock_server import completion, serving
from repositories import branch, commit, git, repository, write  # noqa: F401
from support import command

from whyloop import runners
from whyloop.analysis import connect, proposal
from whyloop.runners.commands.checkout import Checkout
from whyloop.runners.commands.hunks import Diff
from whyloop.traces import UserError

GAP = "\n" * 9
ASK = """
import json, os, sys
from urllib.request import urlopen

def ask(url, text):
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    response = urlopen(url + "/chat/completions", json.dumps(body).encode())
    return json.load(response)["choices"][0]["message"]["content"]

def play(url, given):
    import rules
    return ask(url, rules.prompt(given))

def run(task, components, client):
    return play(task.base_url, task.input)

if __name__ == "__main__":
    print(play(os.environ["OPENAI_BASE_URL"], sys.stdin.read().strip()))
"""
COMMAND = f"cmd:{sys.executable} -S agent.py"


def obedient(body):
    return completion("old" if "rude" in body["messages"][-1]["content"] else "new")


def screen(store, server, agent="agent:run", ablate="main..HEAD", **fields):
    write({"tasks.csv": "id,input,gold\n1,a,new\n2,b,new\n3,c,new\n"})
    study = runners.Study(
        env="qa", data="tasks.csv", agent=agent, models=[server.chat], ablate=ablate, **fields
    )
    return runners.run(study, store, steer=proposal)


def verdicts(store):
    return dict(connect(store).sql("select factor, verdict from screen()").fetchall())


def attribute(store, *flags):
    done = command("traces", "attribute", "--store", store.path, *flags)
    return done.stdout + done.stderr


def test_any_set_of_hunks_can_be_taken_back():
    rng = random.Random(0)
    edits = [(f"old {n}\r\n" * rng.randrange(3), f"new {n}\xe9\n" * rng.randrange(1, 4)) for n in range(6)]

    def text(kept):
        blocks = [new if n in kept else old for n, (old, new) in enumerate(edits)]
        return "".join("".join(f"same {n} {k}\n" for k in range(8)) + each for n, each in enumerate(blocks))[
            :-1
        ]

    branch({"a.txt": text([]), "gone": "x"}, {"a.txt": text(range(6)), "gone": None, "b/new": "\0"})
    diff = Diff(*(Checkout.of(Path.cwd(), name, name) for name in ("main", "HEAD")))
    assert list(diff.hunks) == [*(f"change.a.txt#{n}" for n in range(1, 7)), "change.b/new", "change.gone"]
    for _ in range(20):
        back = rng.sample(range(6), rng.randint(1, 6))
        [entry] = diff.without(f"change.a.txt#{n + 1}" for n in back).values()
        assert entry.content.decode() == text(set(range(6)) - set(back))
    others = diff.without(["change.b/new", "change.gone"])
    assert (others["b/new"], others["gone"].content) == (None, b"x")


@pytest.mark.slow
def test_the_guilty_hunk_is_named_with_its_text_and_an_episode(store):
    def rules(comment, name, tone, greeting):
        return GAP.join(
            [
                f"# {comment}",
                f"{name} = 'Hello.'",
                f"TONE = {tone!r}",
                f"def greeting():\n    return {greeting}",
                "def prompt(given):\n    return f'{greeting()} {TONE} {given}'\n",
            ]
        )

    before = {"agent.py": ASK, "rules.py": rules("Old", "HI", "kind", "HI"), "README": "Old"}
    branch(before, {"rules.py": rules("New", "HELLO", "rude", "HELLO * 2"), "README": "New"})
    with serving(obedient) as server:
        screen(store, server, COMMAND)
        assert verdicts(store) == {"change.rules.py#2+rules.py#4": "undecided", "change.rules.py#3": "hurts"}
        n_paid = len(server.requests)
        assert n_paid <= 3 + 2 * 20 + 3
        assert screen(store, server, COMMAND).played == 0
        assert len(server.requests) <= n_paid + 1
    said = attribute(store)
    assert said.startswith("In main..HEAD, the hunk change.rules.py#3 lowers the solve rate by 100 points")
    assert "2 hunks of main..HEAD altered no request" in attribute(store, "--details")
    assert "-TONE = 'kind'\n    +TONE = 'rude'" in said
    assert "token" not in said
    intact, broken = said.split("traces diff ")[1].split()[:2]
    assert (store.get(intact).solved, store.get(broken).solved) == (True, False)
    assert "+TONE = 'rude'" in attribute(store, "--format", "comment")


@pytest.mark.slow
def test_hunks_that_alter_no_request_cost_nothing(store, caplog):
    def rules(name):
        return GAP.join([f"{name} = 1", f"B = {name}", f"C = {name}", "def prompt(given): return given\n"])

    branch({"agent.py": ASK, "rules.py": rules("OLD")}, {"rules.py": rules("NEW")})
    git("checkout", "-q", "main")
    commit({"rules.py": rules("OLD") + "def prompt(given): return 'rude'"})
    git("checkout", "-q", "change")
    caplog.set_level("INFO")
    with serving(obedient) as server:
        screen(store, server, ablate="main...HEAD")
        assert len(server.requests) <= 3 + 1
    assert "The agent will be started up to" in caplog.text
    assert "3 hunks altered no request" in attribute(store)


@pytest.mark.slow
def test_our_loop_is_screened_on_the_hunks_of_its_prompt_in_the_folder_as_it_is(store):
    commit({"prompt.md": GAP.join(["Be kind.", "Be brief."]), "notes": "a"})
    write({"prompt.md": GAP.join(["Be rude.", "Be short."]), "notes": "b"})

    def answer(body):
        return completion("old" if "rude" in body["messages"][0]["content"] else "new")

    with serving(answer) as server:
        screen(store, server, None, "HEAD..working", set={"system": "@prompt.md"})
        assert verdicts(store) == {"change.prompt.md#1": "hurts", "change.prompt.md#2": "undecided"}
        command("traces", "report", "--store", store.path, "--out", store.path.with_name("report.html"))
        assert "Guilty: change.prompt.md#1" in store.path.with_name("report.html").read_text()
        # A gate that follows has its own answer.
        fields = {"set": {"system": "@prompt.md"}, "vary": {"commit": ["HEAD", "working"]}}
        screen(store, server, None, [], **fields)
    said = attribute(store)
    assert "commit working vs HEAD  -100 points" in said and "Guilty" not in said


@pytest.mark.slow
def test_a_hunk_that_makes_the_agent_crash_is_guilty(store):
    def rules(tone, tasks):
        return GAP.join([f"TONE = {tone!r}", f"def prompt(given): return TONE + {tasks}[given]\n"])

    before = rules("kind", dict.fromkeys("abc", "."))
    branch({"agent.py": ASK, "rules.py": before}, {"rules.py": rules("nice", dict.fromkeys("ab", "."))})
    with serving(obedient) as server:
        screen(store, server, budget=120)
    assert [part for part, verdict in verdicts(store).items() if verdict == "hurts"] == ["change.rules.py#2"]


@pytest.mark.slow
@pytest.mark.parametrize("is_reversed", [False, True])
def test_a_file_that_becomes_a_folder_can_be_taken_back(store, is_reversed):
    branch({"agent.py": ASK, "rules.py": "prompt = str", "notes": "a"}, {"rules.py": "prompt = str\n"})
    git("rm", "-q", "notes")
    commit({"notes/first": "a"})
    with serving(obedient) as server:
        screen(store, server, ablate="HEAD..main" if is_reversed else "main..HEAD")
    assert "3 hunks altered no request" in attribute(store)


@pytest.mark.slow
def test_each_mix_is_built_by_the_setup(store):
    def source(comment, tone):
        return GAP.join([f"# {comment}", f"def prompt(given): return {tone!r} + given\n"])

    branch({"agent.py": ASK, "source": source("Old", "kind")}, {"source": source("New", "rude")})
    with serving(obedient) as server:
        screen(store, server, COMMAND, setup="cp source rules.py")
    assert verdicts(store) == {"change.source#2": "hurts"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"ablate": "main..main"}, "same commit"),
        ({"ablate": "nope..HEAD"}, "no commit 'nope'"),
        ({"ablate": ["main..", "tools"]}, "the hunks alone"),
        ({"vary": {"rescue": ["on", "off"]}}, "varies only the hunks"),
        ({"pin": "rules.py"}, "Every hunk is pinned"),
        ({"pin": "other.py"}, "other.py"),
        ({"set": {"change.other.py": "off"}}, "other.py"),
    ],
)
def test_what_cannot_be_screened_is_refused(store, fields, message):
    branch({"agent.py": ASK, "rules.py": "A = 1"}, {"rules.py": "A = 2"})
    with serving(obedient) as server, pytest.raises(UserError, match=message):
        screen(store, server, **fields)
    assert not server.requests
