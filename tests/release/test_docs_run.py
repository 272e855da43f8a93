"""Run the manual and the skill. test_released.py does the same for the last release's manual.

`test_NAME` supplies what the page NAME.md assumes, and the last test takes all others.
"""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from react.stage import QUESTION, jsonl
from release.manual import PAGES, SKILL
from release.reader import an_id, give_pages, outcomes, save, shell, stored
from release.stand_ins import AGENT, FAILING_GATE, clerk, follow_readme, judging, own_project, use_harbor
from shop_logs import shop, write_chat_logs
from support import ROOT

from whyloop.analysis import attribute, connect
from whyloop.traces import Store

pytestmark = pytest.mark.integration


def pytest_generate_tests(metafunc):
    give_pages(metafunc, PAGES | {"skill": SKILL})


@pytest.fixture
def project(reader, server):
    own_project(server)
    save("study.toml", reader.block_of("studies", "# study.toml"))


def guilty(store):
    return attribute(store).filter("verdict = 'hurts'").select("factor").fetchall()


def test_readme(reader, server):
    follow_readme(reader, server)


def test_skill(reader, server):
    own_project(server)
    reader.follow()
    assert guilty("gate") == [("change.prompt.md",)]
    rows = json.loads(shell("traces attribute --factor system --format json 2> /dev/null"))
    assert {(row["verdict"], row["effect"]) for row in rows} == {("helps", 1)}
    assert {"ci_low", "ci_high", "n_needed"} <= set(rows[0])


def test_tutorial(reader, server):
    server.say = clerk
    of_a_task = "trajectories where task_id = 'A102'"
    reader.follow(
        {
            '"hf:ibm-granite/granite-4.0-350m"': f'"openai:granite-4.0-350m@{server.url}"',
            'scorer = "contains"': 'scorer = "contains"\npinned = "on"',  # As local weights are.
            "21e6a80b540425352115": an_id(f"{of_a_task} and solved"),
            "b4d9ec77997088ec90fe": an_id(f"{of_a_task} and not solved"),
        }
    )
    assert "exit code 1" in reader.printed and "[:100]" in reader.printed
    assert attribute("trace-store", metric="tokens").select("verdict").fetchall() == [("helps",)]


def test_audit(reader, server):
    server.say = lambda body: json.dumps({"reason": "It does.", "verdict": "broken"})
    system = "- Look the order up before a refund.\n- Never promise a date.\n"
    save("AGENTS.md", system)
    turns = [[("system", system), ("user", f"Where is order {n}?"), ("assistant", "Soon.")] for n in range(8)]
    logs = [{"model": "gpt-4o", "messages": [{"role": r, "content": c} for r, c in each]} for each in turns]
    jsonl(Path("logs/chats.jsonl"), logs)
    reader.follow()
    assert connect("rules").sql("select followed, followed_without from rules").fetchall() == [(0, 0)] * 2


def test_steps(reader, server):
    server.say = lambda body: shop(body)["choices"][0]["message"]
    Path("logs").mkdir()
    write_chat_logs(Path("logs/chats.jsonl"), 40)
    reader.follow()
    assert attribute("trace-store", metric="calls:refund").select("verdict").fetchall() == [("less",)]


def test_gate(reader, project):
    reader.follow({"--fail-on worse --format comment": f"--format comment {FAILING_GATE}"})
    assert "+- Be rude" in reader.printed and "1 passed" in reader.printed


def test_ablate(reader, project):
    shell("git switch --quiet main")
    reader.follow()
    assert "Nothing was written" in reader.printed and not Path("trace-store/lean").exists()
    assert "Use tabs" in reader.printed


def test_improve(reader, server):
    own_project(server, n_tasks=12)
    save("study.toml", reader.block_of("studies", "# study.toml"))
    agent, kind = server.say, Path("prompt.md").read_text().replace("rude", "kind")
    server.say = lambda body: kind if body["model"] == "gpt-4o" else agent(body)
    reader.follow()
    assert Path("better/system.md").read_text() == kind
    assert reader.names["result"].winner.prompts == reader.names["candidate"].prompts != {}


def test_repo(reader):
    reader.follow()
    assert [each.solved for each in Store("commits").read()] == [True]


def test_failures(reader, graph_store, server):
    server.say = judging
    original = an_id("trajectories where components['scratchpad'] = 'off' and n_steps > 3")
    reader.follow({" ID": lambda: f" {original()}"})
    assert stored("select distinct kind, labeller from causes") == [("too_vague", "gpt-4o")]
    assert stored("select count(*) > 12 from replays") == [(True,)]


def test_viewer(reader, graph_store, monkeypatch):
    # This browser saves the page that it is sent to, and then ends the viewer that started it.
    fetch = "import sys, urllib.request; urllib.request.urlretrieve(sys.argv[1], 'seen.html')"
    save("browser", f'#!/bin/sh\npython -c "{fetch}" "$1"\nkill $PPID\n')
    Path("browser").chmod(0o755)
    monkeypatch.setenv("BROWSER", str(Path("browser").absolute()))
    reader.follow({"traces view": "traces view --port 0 || test -s seen.html"})
    for name in ("seen.html", "report.html", "short.md"):
        assert "scratchpad" in Path(name).read_text(encoding="utf-8")


def test_studies(reader, server):
    own_project(server, n_tasks=4)
    reader.follow()
    assert len(Store("merged").read()) == 4
    assert Path(".claude/skills/whyloop/SKILL.md").read_bytes() == SKILL.path.read_bytes()


def test_agents(reader):
    save("tasks.csv", "id,input,gold\n1,Say done.,Done\n")
    reader.follow()
    assert [each.solved for name in ("trace-store", "function") for each in Store(name).read()] == [True] * 4


def test_tools(reader):
    save("DIR/cases.json", f"[{reader.block_of('tools', '{')}]")
    shutil.copy(Path(__file__).with_name("mcp_helpdesk.py"), "server.py")
    reader.follow()
    assert stored("select count(solved) from trajectories") == [(3,)]
    assert reader.names["conversation"].trajectory.answer == "Done."


def test_judges(reader, server):
    server.say = judging
    save("tasks.csv", "id,input\n" + "".join(f"{n},Name city {n}.\n" for n in range(12)))
    fill = "s = [*csv.DictReader(open('sheet.csv'))]; w = csv.DictWriter(open('sheet.csv', 'w'), s[0])"
    fill = f"import csv; {fill}; w.writeheader(); w.writerows(row | dict(solved='yes') for row in s); del w"
    reader.follow({"--draw 60": f'--draw 60; python -c "{fill}"'})
    assert stored("select count(*) from labels") == [(24,)]
    assert [each.solved for each in Store("talks").read()] == [True]


def test_import(reader, server):
    import openai

    def my_agent(text, client):
        reply = client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}])
        return reply.choices[0].message.content

    outcomes("logs/runs.csv", "env,model,scaffold", "desk,m,old", "desk,m,new")
    save("grades.txt", "q1 A\nq2 C\n")
    save("agent.py", reader.block_of("agents", "# agent.py"))
    with openai.OpenAI() as client:
        tasks = [SimpleNamespace(id="t1", text="Close it.", gold="Done.")]
        reader.names |= {"tasks": tasks, "my_agent": my_agent, "client": client}
        reader.follow()
    assert [len(Store(each).read()) for each in ("trace-store", "graded", "recorded")] == [16, 2, 2]
    assert len(Path("train.jsonl").read_text().splitlines()) == 1


def test_store(reader, graph_store):
    n_solved = len(graph_store.read("solved"))
    reader.follow()
    assert len(Store("solved-only").read()) == n_solved and not graph_store.read("scaffold = 'direct'")


def test_benchmarks(reader, monkeypatch):
    save("hotpot_dev_distractor_v1.json", json.dumps([QUESTION]))
    use_harbor(monkeypatch)
    reader.follow()
    assert stored("select count(distinct strategy) from trajectories") == [(3,)]
    assert [each.solved for each in Store("terminal").read()] == [False] * 3


def test_commands(reader, server, monkeypatch):
    """The examples of `--help`."""
    server.say = lambda body: json.dumps({"reason": "As I see it.", "kind": "too_vague", "step": 2})
    save("tasks.csv", "id,input,gold\n1,Name a city.,Bern\n")
    save("agent.py", reader.block_of("agents", "# agent.py"))
    save("my_scores.py", reader.block_of("qa", "# my_scores.py"))
    save("study.toml", f'env = "tools"\nmodels = ["{server.chat}"]')
    save("more.csv", "input,gold\n" + "".join(f"Question {n}?,As I see it\n" for n in range(12)))
    save("own.py", AGENT.replace("prompt.md", "AGENTS.md"))
    own = "prices.qwen = { input = 0, output = 0 }\n" + reader.block_of("studies", "# study.toml")
    save("own.toml", own.replace("tasks.csv", "more.csv").replace("agent.py", "own.py"))
    for name in ("old.md", "new.md", "AGENTS.md"):
        save(name, name)
    outcomes("logs/runs.csv", "env,model,scaffold", "desk,m,old", "desk,m,new")
    monkeypatch.setenv("DB_PASSWORD", "correct-horse-battery")
    of_a_task = "trajectories where task_id = 'g01' and replicate = 0"
    won, lost = an_id(f"{of_a_task} and solved"), an_id(f"{of_a_task} and not solved and n_steps > 2")
    reader.follow(
        {
            "run graph": "run graph --model tiny:0 --limit 12",
            "improve study.toml": "improve own.toml --store improved --rounds 1",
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


def test_sql(reader, graph_store):
    reader.follow()
    assert "no_scratchpad" in Path("effects.csv").read_text()


def test_contributing(reader, monkeypatch):
    for package in ("analysis", "cli", "queries", "runners", "schema", "traces"):
        shutil.copytree(ROOT / package, package)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd().parent))
    reader.follow()
    assert shell("traces sql 'select answer, n_episodes from answer_counts' --format csv").split() == [
        "answer,n_episodes",
        "even,10",
    ]
    again = sorted((each.task.task_id, each.solved) for each in Store("again").read())
    assert again == [(str(n), n % 2 == 0) for n in range(10)]


def test_a_page_that_assumes_nothing(reader):
    reader.follow()
