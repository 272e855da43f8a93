"""Run the last release's manual, from git, against today's code.

`test_NAME` supplies what the page NAME.md assumes, and the last test takes all others. Printed answers may be
reworded, so the tests hold their figures, and not the pages' outputs.
"""

import importlib.util
import json
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from react.stage import CLAIM, QUESTION, jsonl
from react.stage import PAGES as WIKI_PAGES
from react.test_alfworld import ROOM
from release.reader import an_id, give_pages, outcomes, save, shell, stored
from release.released import RELEASED_PAGES
from release.stand_ins import clerk, judging, use_harbor
from support import needs, real_model

from whyloop.analysis import attribute
from whyloop.traces import Store

pytestmark = pytest.mark.integration

BRIEFLY = "--limit 1 --set max_steps=2 --set max_new_tokens=4"
LARGER_MODEL = "models/granite-4.0-350m-Q8_0.gguf"


def pytest_generate_tests(metafunc):
    give_pages(metafunc, RELEASED_PAGES)


def verdicts(store, *factors, where=None):
    rows = attribute(store, list(factors), where=where).filter("estimand = 'contrast'")
    return dict(rows.select("factor, verdict").fetchall())


def test_readme(reader):
    outcomes("logs/runs.csv", "env,model,scaffold", "desk,m,old", "desk,m,new")
    reader.follow()
    assert "helps" in Path("report.html").read_text(encoding="utf-8")


def test_ablate(reader):
    save("tasks.csv", "id,input,gold\n" + "".join(f"{n},Say done.,Done\n" for n in range(2)))
    save("repo/AGENTS.md", "# Safety\n- Be careful.\n\n# Style\n- Be brief.\n- Use tabs.\n")
    save(
        "my_agent.py",
        "from openai import OpenAI\n"
        "said = [{'role': 'system', 'content': 'Help.\\n\\nBe brief.'},"
        "{'role': 'user', 'content': input()}]\n"
        "tools = [{'type': 'function', 'function': {'name': 'search'}}]\n"
        "reply = OpenAI().chat.completions.create(model='m', messages=said, tools=tools)\n"
        "print(reply.choices[0].message.content)\n",
    )
    reader.follow()
    assert "Nothing was written" in reader.printed and not Path("trace-store/lean").exists()
    assert "section.Use tabs" in reader.printed


@pytest.mark.model
def test_agents(reader):
    save("tasks.csv", "id,input,gold\n1,Say done.,Done\n")
    reader.follow({f'"{LARGER_MODEL}"': f'"{real_model()}", set={{"max_steps": 2, "max_new_tokens": 8}}'})
    assert stored("select distinct components['verify'] from trajectories order by 1") == [("off",), ("on",)]
    assert reader.names["conversation"].trajectory.steps


def test_gate(reader, monkeypatch):
    save("study.toml", 'env = "graph"\nmodels = ["tiny:0"]\nscaffolds = ["react"]\nlimit = 8')
    monkeypatch.setenv("BASE", "3f2a1c9")
    monkeypatch.setenv("HEAD", "b71e0d4")
    reader.follow()
    assert "b71e0d4" in reader.printed and verdicts("trace-store", "commit") == {"commit": "undecided"}


def test_attribution(reader):
    two_models = "--model tiny:0 --model tiny:0@25 --scaffold react --scaffold direct --limit 8"
    of_a_task = "trajectories where task_id = 'g01' and replicate = 0"
    won, lost = an_id(f"{of_a_task} and solved and n_steps > 2"), an_id(f"{of_a_task} and not solved")
    by_model = "traces attribute --factor model"
    reader.follow(
        {
            "diff ID ID": lambda: f"diff {won()} {lost()}",
            "ID": won,
            by_model: f"runners run graph {two_models}; {by_model}",
        }
    )
    found = verdicts("trace-store", "scratchpad", "tools", where="model = 'tiny'")
    assert found == {"scratchpad": "helps", "tools": "helps"}


def test_commands(reader, server, monkeypatch):
    """The examples of `--help`."""
    server.say = lambda body: json.dumps({"reason": "As I see it.", "kind": "too_vague", "step": 2})
    save("tasks.csv", "id,input,gold\n1,Name a city.,Bern\n")
    save("agent.py", reader.block_of("agents", "# ask.py"))
    save("my_scores.py", reader.block_of("replay", "# my_scores.py"))
    save("study.toml", f'env = "tools"\nmodels = ["{server.chat}"]')
    for name in ("old.md", "new.md"):
        save(name, name)
    outcomes("logs/runs.csv", "env,model,scaffold", "desk,m,old", "desk,m,new")
    monkeypatch.setenv("DB_PASSWORD", "correct-horse-battery")
    of_a_task = "trajectories where task_id = 'g01' and replicate = 0"
    won, lost = an_id(f"{of_a_task} and solved"), an_id(f"{of_a_task} and not solved and n_steps > 2")
    reader.follow(
        {
            "run graph": "run graph --model tiny:0 --limit 12",
            "OTHER_ID": won,
            " ID": lambda: f" {lost()}",
            "traces view": "traces view --help",  # test_viewer starts it.
            "remove --study qa": "remove --study qa --yes",
        }
    )
    assert stored("select count(*) from trajectories where env = 'qa'") == [(0,)]
    assert len(Store("graph-only").read()) == 48 and Path("report.html").exists()


def test_records(reader, graph_store, capsys):
    reader.follow()
    assert len(capsys.readouterr().out.splitlines()) == len(graph_store.read("not solved")) > 0


def test_tutorial(reader, server):
    def commit_twice():
        commit = "git commit --quiet --all -m"
        shell(f"git init --quiet; git add gate.sh study.toml agent.py tasks.csv orders.json; {commit} before")
        shell(f"sed -i 's/one short sentence/a sentence/' agent.py; {commit} after")
        return "gate.sh $(git rev-parse HEAD~ HEAD)"

    of_a_task = "trajectories where task_id = 'A102'"
    server.say = clerk
    reader.follow(
        {
            '"granite-4.0-350m-Q8_0.gguf"': f'"openai:granite-4.0-350m-Q8_0@{server.url}"',
            'scorer = "contains"': 'scorer = "contains"\npinned = "on"',  # As the local file is.
            "17daa94139a0a0b9ee4b": an_id(f"{of_a_task} and solved"),
            "6be64e4fe248aa0c7486": an_id(f"{of_a_task} and not solved"),
            'gate.sh "$BASE" "$HEAD"': commit_twice,
        }
    )
    assert stored("select solved from replays") == [(True,)]
    assert verdicts("trace-store", "system", "max_result") == {"system": "no effect", "max_result": "hurts"}
    assert reader.printed.count("**whyloop: passed.**") == 2


def test_cluster(reader, server, monkeypatch):
    needs(importlib.util.find_spec("ray"), "ray: pip install '.[ray]'")
    save("study.toml", f'env = "tools"\nmodels = ["{server.chat}"]')
    # Ray's sockets live in its folder, whose path must be short.
    with tempfile.TemporaryDirectory() as short:
        slurm = {"SLURM_ARRAY_TASK_ID": "1", "SCRATCH": "scratch"}
        ray = {"RAY_TMPDIR": short, "RAY_worker_niceness": "0", "RAY_AUTH_TOKEN": secrets.token_hex()}
        for name, value in (slurm | ray).items():
            monkeypatch.setenv(name, value)
        reader.follow({"run graph": "run graph --model tiny:0 --limit 6"})
    assert [len(Store(each).read()) for each in ("a", "scratch/trace-store", "trace-store")] == [24, 1, 12]


def test_export(reader, graph_store):
    reader.follow()
    assert len(Path("train.jsonl").read_text().splitlines()) == len(graph_store.read("solved"))


def test_graph(reader):
    reader.follow({"half_trained.toml": "half_trained.toml --model tiny:0@25 --limit 8"})


def test_harbor(reader, monkeypatch):
    use_harbor(monkeypatch)
    reader.follow({"harbor run": "harbor run --env whyloop.runners.harbor:Bubblewrap"})
    assert stored("select count(solved) from trajectories") == [(12,)]


def test_import(reader):
    outcomes("logs/runs.csv", "env,model,scaffold", "desk,m,old", "desk,m,new")
    outcomes("results.csv", "benchmark,model,harness", "swe,m,claude-code", "swe,m,openhands")
    save("grades.txt", "q1 A\nq2 C\n")
    save("chats.jsonl", json.dumps({"task_id": "a", "messages": [{"role": "user", "content": "Well?"}]}))
    save("marks.csv", "task_id,score\na,8\n")
    reader.follow()
    assert [each.solved for each in Store("joined").read()] == [True]
    assert stored("select count(*), sum(solved::int) from trajectories") == [(34, 17)]


def test_failures(reader, server):
    server.say = judging
    save("tasks.csv", "id,input,gold\n1,Name a city.,Bern\n")
    shell(f"runners run qa --data tasks.csv --model {server.chat}")
    reader.follow()
    assert stored("select kind, labeller from causes") == [("too_vague", "large")]


def test_judges(reader, server):
    server.say = judging
    save("tasks.csv", "id,input\n" + "".join(f"{n},Name city {n}.\n" for n in range(12)))
    fill = "s = [*csv.DictReader(open('sheet.csv'))]; w = csv.DictWriter(open('sheet.csv', 'w'), s[0])"
    fill = f"import csv; {fill}; w.writeheader(); w.writerows(row | dict(solved='yes') for row in s); del w"
    reader.follow({"--draw 60": f'--draw 60; python -c "{fill}"'})
    assert stored("select sum(n_labelled), min(agreement) from agreement") == [(24, 1)]


@pytest.mark.model
def test_react(reader, monkeypatch):
    for name in ("hotpot_dev_distractor_v1.json", "dev_distractor.json"):
        save(name, json.dumps([QUESTION]))
    jsonl(Path("paper_dev.jsonl"), [CLAIM])
    jsonl(Path("wiki-pages/pages.jsonl"), [{"title": t, "text": " ".join(s)} for t, s in WIKI_PAGES.items()])
    data = Path(needs(importlib.util.find_spec("alfworld"), "the alfworld extra").origin).with_name("data")
    grammar = (data / "alfred.twl2").read_text().replace("UNKNOWN GOAL", "put a pen on shelf")
    game = {"pddl_domain": (data / "alfred.pddl").read_text(), "grammar": grammar, "pddl_problem": ROOM}
    save("games/json_2.1.1/valid_unseen/pick_and_place_simple-Pen/trial/game.tw-pddl", json.dumps(game))
    monkeypatch.setenv("ALFWORLD_DATA", str(Path("games").absolute()))
    small = f"--model {real_model()} {BRIEFLY} --set exemplars=0"
    reader.follow({"--model small.gguf": small, "strategies.toml": f"strategies.toml {small}"})
    assert stored("select count(distinct env), count(distinct strategy) from trajectories") == [(3, 7)]


def test_prompts(reader):
    reader.follow()
    assert verdicts("wide", "window") == {"window": "never acted"}


def test_recorder(reader, server):
    import openai

    def my_agent(text, client):
        reply = client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}])
        return reply.choices[0].message.content

    with openai.OpenAI(base_url=server.url, api_key="none") as client:
        tasks = [SimpleNamespace(id="t1", text="Close it.", gold="Done.")]
        reader.names |= {"tasks": tasks, "my_agent": my_agent, "client": client}
        reader.follow()
    found = stored("select task_id, solved, n_steps from trajectories order by 1")
    assert found == [("q7", True, 1), ("t1", True, 1)]


@pytest.mark.model
def test_reflection(reader, graph_store, server):
    # A rewritten prompt has to win, or the page's later blocks have no edit to explain.
    def say(body):
        asked = body["messages"][-1]["content"]
        if asked.endswith("Write better instructions."):
            return "Use the tools."
        if "Use the tools." not in asked:
            return "No idea."
        episode = asked.rpartition("Question:")[2]
        node = re.findall(r"n\d+", episode)[-1]
        actions = [f"Neighbors[{node}]", "Max_value[]", f"Finish[{node}]"]
        return f"Action: {actions[episode.count('Observation')]}"

    server.say = say
    reader.follow(
        {
            LARGER_MODEL: server.chat,
            "models/SmolLM2-135M-Instruct-Q8_0.gguf": real_model(),
            "max_steps=3": "max_steps=1",
            "--train 2 --validation 2 --test 4": "--train 1 --validation 1 --test 1",
            "--reflector-tokens 192": "--reflector-tokens 16",
        }
    )
    assert reader.names["records"] and reader.names["best"].prompts == {"react": "Use the tools."}


def test_replay(reader, graph_store):
    original = an_id("trajectories where components['scratchpad'] = 'off' and n_steps > 3")
    new = "$(traces sql 'select min(trajectory_id) from replays' --format csv | tail -1 | tr -d '\\r')"
    reader.follow({"NEW_ID": new, "ID": original})
    assert stored("select count(*) from scores where scorer like '%lenient%'") != [(0,)]


def test_report(reader, graph_store):
    reader.follow()
    assert Path("report.html").exists() and Path("graph.html").exists()


def test_sql(reader, graph_store):
    reader.follow()
    assert "no_scratchpad" in Path("effects.csv").read_text()


def test_upkeep(reader, graph_store):
    n_solved = len(graph_store.read("solved"))
    reader.follow()
    assert len(Store("solved-only").read()) == n_solved and not graph_store.read("scaffold = 'direct'")


def test_store(reader, graph_store):
    reader.follow()


@pytest.mark.model
def test_studies(reader):
    save("helpdesk.py", reader.block_of("tools", "# helpdesk.py"))
    reader.follow({"models/small.gguf": real_model(), "[set]": "[set]\nmax_steps = 2\nmax_new_tokens = 4"})
    assert stored("select count(*) from trajectories where env <> 'graph'") == [(24,)]
    assert verdicts("early", "constrain", "tools") == {"constrain": "no effect", "tools": "helps"}
    assert len(Store("early").read()) < 720


@pytest.mark.model
def test_tools(reader):
    save("DIR/cases.json", f"[{reader.block_of('tools', '{')}]")
    shutil.copy(Path(__file__).with_name("mcp_helpdesk.py"), "server.py")
    with socket.create_server(("127.0.0.1", 0)) as listening:
        port, descriptor = listening.getsockname()[1], listening.fileno()
        with subprocess.Popen([sys.executable, "server.py", str(descriptor)], pass_fds=[descriptor]) as mcp:
            try:
                reader.follow(
                    {"model.gguf": f"{real_model()} {BRIEFLY}", "localhost:8000": f"127.0.0.1:{port}"}
                )
            finally:
                mcp.kill()
    assert stored("select count(solved) from trajectories") == [(6,)]


def test_viewer(reader, graph_store, monkeypatch):
    # This browser saves the page that it is sent to, and then ends the viewer that started it.
    fetch = "import sys, urllib.request; urllib.request.urlretrieve(sys.argv[1], 'seen.html')"
    save("browser", f'#!/bin/sh\npython -c "{fetch}" "$1"\nkill $PPID\n')
    Path("browser").chmod(0o755)
    monkeypatch.setenv("BROWSER", str(Path("browser").absolute()))
    reader.follow({"traces view": "traces view --port 0 || test -s seen.html"})
    assert "scratchpad" in Path("seen.html").read_text(encoding="utf-8")


def test_a_page_that_assumes_nothing(reader):
    reader.follow()
