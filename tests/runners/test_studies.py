import asyncio
import signal
import subprocess
import time

import pytest
from desk import Desk, call, saying
from support import BIN, ROOT, command, printed_rows, rows

from whyloop.analysis import connect
from whyloop.runners import Conversation, Scripted, Study, replay, rescore, run
from whyloop.runners.execution import run as running
from whyloop.traces import UserError

DESK = f'env = "{ROOT}/tests/desk.py:Desk"\n'
SLOW_MODEL = """
import asyncio

def model():
    async def script(request):
        await asyncio.sleep(0.02)
        has_read = "notes" in request.prompt.rpartition("Task")[2]
        return "done" if has_read else '<tool_call>{"name": "read"}</tool_call>'
    return script
"""


@pytest.fixture
def slow_study(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_MODEL)
    path = tmp_path / "slow.toml"
    path.write_text(f'{DESK}models = "py:slow:model"\nconcurrency = 1\nset.tasks = 150')
    return path


def study(**fields):
    return Study(**{"env": Desk(), "models": [saying("done")]} | fields)


def labels(store, **scope):
    return sorted(episode.arm.scaffold for episode in store.read(**scope))


def start_until_more_is_stored(path, store):
    before = len(store.read())
    process = subprocess.Popen(
        [BIN / "runners", "run", path, "--store", store.path], stderr=subprocess.PIPE, text=True
    )
    while len(store.read()) == before:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.1)
    return process


@pytest.mark.slow
def test_a_run_survives_ctrl_c_and_a_kill_of_its_resume(store, slow_study):
    interrupted = start_until_more_is_stored(slow_study, store)
    interrupted.send_signal(signal.SIGINT)
    assert "Run the same command again" in interrupted.communicate()[1]
    assert interrupted.returncode == 130
    killed = start_until_more_is_stored(slow_study, store)
    shown = {each.trajectory_id for each in store.read(where="solved")}
    killed.kill()
    killed.communicate()
    assert connect(store).sql("select n_missing > 0 from solve_rates").fetchall() == [(True,)]
    command("runners", "run", slow_study, "--store", store.path, "--concurrency", 64)
    episodes = store.read()
    assert sorted(each.task.task_id for each in episodes if each.solved) == sorted(
        f"t{n}" for n in range(150)
    )
    assert len(episodes) == 150
    assert shown <= {each.trajectory_id for each in episodes}


@pytest.mark.slow
def test_flags_a_file_and_python_build_the_same_study(store, slow_study):
    flags = [
        "--vary",
        "window=all,2",
        "--set",
        "rescue=TRUE",
        "--only",
        "t1,t2",
        "--samples",
        2,
        "--tag",
        "commit=a",
    ]
    command("runners", "run", slow_study, *flags, "--store", store.path)
    fields = {"vary": {"window": ["all", 2]}, "only": ["t1", "t2"], "samples": 2, "tags": {"commit": "a"}}
    from_python = run(Study.load(slow_study, set={"rescue": True}, **fields), store)
    more = (
        '\nset.rescue = "on"\nonly = ["t2", "t1"]\nsamples = 2\ntags.commit = "a"\nvary.window = ["all", 2]'
    )
    slow_study.write_text(slow_study.read_text() + more, encoding="utf-8-sig")
    from_file = run(Study.load(slow_study), store)
    assert (from_python.played, from_python.stored_before, from_file.played, from_file.stored_before) == (
        0,
        8,
        0,
        8,
    )


@pytest.mark.slow
def test_labels_name_what_varies_and_are_no_part_of_an_episode(store):
    run(study(name="grid", vary={"tools": [], "scratchpad": []}), store)
    assert labels(store) == [f"scratchpad={a},tools={b}" for a in ("off", "on") for b in ("off", "on")]
    again = run(study(name="named", scaffolds={"mine": {"tools": False}}, model_label="renamed"), store)
    assert (again.played, labels(store, study="named")) == (0, ["mine"])
    assert store.read(study="named")[0].arm.model == "renamed"


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"tags": {"commit": "b"}},
        {"set": {"prompt.react": "Be brief."}},
        {"set": {"max_steps": 2}},
    ],
)
def test_whatever_decides_an_episode_runs_it_again(store, change):
    assert [run(study(**each), store).played for each in ({}, change, change)] == [1, 1, 0]


@pytest.mark.slow
def test_an_outside_environments_options_are_part_of_the_arm(store):
    fields = {"env": f"{ROOT}/tests/desk.py:Desk", "limit": 1}
    played = [run(study(set=given, **fields), store).played for given in ({}, {"tasks": 1}, {"tasks": 2})]
    assert played == [1, 0, 1]


def test_arms_share_generations_and_each_carries_the_cost(store):
    model = saying("done")
    run(study(models=[model], vary={"rescue": []}, aa=True), store)
    assert rows(store, "select shared from attempts order by 1") == [(False,), (True,)]
    assert len({request.seed for request in model.requests}) == len(model.requests) == 2  # One is the repeat.
    assert rows(store, "select count(*) from repeats") == [(1,)]


def test_concurrency_is_bounded_and_results_find_their_own_tasks(store):
    flying, most = set(), []

    async def script(request):
        number = int(request.prompt.partition("Task ")[2].partition("<")[0])
        flying.add(number)
        most.append(len(flying))
        await asyncio.sleep(0.01 * (3 - number % 3))
        flying.remove(number)
        return f"t{number}"

    run(study(env=Desk(tasks=12), models=[Scripted(script)], concurrency=3), store)
    assert max(most) == 3
    assert all(episode.answer == episode.task.task_id for episode in store.read())


@pytest.mark.slow
def test_shards_split_by_task_and_a_missing_one_shows(store):
    sharded = study(env=Desk(tasks=5), vary={"tools": []})
    run(sharded.updated(shard="2/2"), store)
    assert connect(store).sql("select n_tasks, n_missing from solve_rates").fetchall() == [(2, 3), (2, 3)]
    run(sharded.updated(shard="1/2"), store)
    assert connect(store).sql("select n_tasks, n_missing from solve_rates").fetchall() == [(5, 0), (5, 0)]


def test_it_runs_inside_an_event_loop_as_in_a_notebook(store):
    async def cell():
        return run(study(), store).played

    assert asyncio.run(cell()) == 1


def test_a_program_steps_the_loop_by_hand():
    model = saying(call("write", text="a") + call("read"), "done")
    with Conversation(study(models=[model]), "Note a.") as conversation:
        assert [each.name for each in conversation.pending_calls()] == ["write", "read"]
        with pytest.raises(UserError, match="2 calls are pending"):
            conversation.give(["one"])
        conversation.give(["kept", "all of it"])
        assert not conversation.pending_calls()
    assert conversation.trajectory.answer == "done"
    assert "all of it" in model.requests[1].prompt


@pytest.mark.slow
def test_ask_prints_each_step_and_stays_out_of_the_rates(store, slow_study):
    done = command("runners", "ask", "Task: look", "--study", slow_study, "--store", store.path)
    assert done.stdout.splitlines()[1:] == ["> read({})", "< notes: []", "done", "= done"]
    assert store.get(done.stderr.split()[-1]).task.input == "Task: look"
    assert store.read() == []


@pytest.mark.slow
def test_a_dry_run_marks_inert_components_and_writes_nothing(store, slow_study):
    flags = ["--vary", "tools", "--set", "scratchpad=off", "--dry-run", "--store", store.path]
    arms = printed_rows("runners", "run", slow_study, *flags)
    assert [(arm["scaffold"], arm["to_run"], arm["inert"]) for arm in arms] == [
        ("tools=on", 150, ""),
        ("tools=off", 150, "scratchpad"),
    ]
    assert not store.path.exists()


@pytest.mark.slow
def test_a_run_prints_its_cases_as_markdown(store, slow_study):
    table = command(
        "runners", "run", slow_study, "--limit", 2, "--format", "markdown", "--store", store.path
    ).stdout
    assert "| t1 | Task 1 | slow:model | react | default | true | finished | read | done |" in table


def test_list_names_each_kind_of_part():
    listed = {(row["kind"], row["name"]) for row in printed_rows("runners", "list")}
    assert {
        ("study", "graph"),
        ("component", "window"),
        ("strategy", "cot_sc"),
        ("backend", "PATH.gguf"),
    } <= listed


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"env": "grap"}, "Did you mean 'graph'"),
        ({"env": "nowhere:env"}, "no module 'nowhere'"),
        ({"env": "hotpotqa", "data": "nowhere.json"}, "There is no nowhere.json"),
        ({"models": []}, "Add --model"),
        ({"models": "gpt-4"}, "Unknown model 'gpt-4'. Write one of: hf:OWNER/REPO, hf:FOLDER, PATH.gguf"),
        ({"models": "nowhere.gguf"}, "no model file nowhere.gguf"),
        ({"models": "openai:m@localhost:8000"}, "Write openai:MODEL@URL"),
        ({"models": "tiny"}, "knows only the graph study"),
        ({"strategies": "raect"}, "Did you mean 'react'"),
        ({"scaffolds": "no_scratch"}, "Did you mean 'no_scratchpad'"),
        ({"vary": {"scratchpd": []}}, "Did you mean 'scratchpad'"),
        ({"vary": {"window": []}}, "window=A,B"),
        ({"vary": {"window": [0]}}, "It takes: all, N"),
        ({"set": {"tools": "maybe"}}, "It takes: on, off"),
        ({"set": {"prices.m.input": 1}}, "move it above the line [set]"),
        ({"set": {"threds": 1}}, "Did you mean 'threads'"),
        ({"set": {"threads": "many"}}, "threads cannot be 'many'"),
        ({"set": {"prompt.cot": "x"}}, "Did you mean 'prompt.react'"),
        ({"only": "t9"}, "Unknown task 't9'"),
        ({"samples": 0}, "samples cannot be 0"),
        ({"shard": "0/2"}, "from 1 to N"),
        ({"max_cost": 1}, "needs prices"),
        ({"sources": "nowhere/*.py"}, "matches no file"),
    ],
)
def test_a_mistake_names_its_cause_and_cure(store, fields, message):
    with pytest.raises(UserError) as mistake:
        run(study(**fields), store)
    assert message in str(mistake.value)
    assert not store.path.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "Unknown study 'hotpot'. Did you mean 'hotpotqa'"),
        (DESK + "sampels = 2", "'samples'"),
        ("env = ", "line 1"),
    ],
)
def test_the_command_gives_one_message_and_exit_code_2(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(f"{text}\n")
    done = command("runners", "run", "study.toml" if text else "hotpot", code=2, cwd=tmp_path)
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.slow
def test_running_a_finished_study_again_rewrites_nothing_until_files_pile_up(store):
    run(study(), store)
    files = set(store.path.glob("steps/*"))
    run(study(), store)
    assert files <= set(store.path.glob("steps/*"))
    for _ in range(12):
        run(study(), store)
    assert len(list(store.path.glob("trajectories/*"))) <= 8


def test_a_run_whose_record_has_the_keys_of_format_2_is_replayed_and_rescored(slow_study, store, monkeypatch):
    config_of = running.config_of
    old_keys = {"stored_arms": {"play": ["arm"]}, "first_request": {"system": "Hi."}}
    monkeypatch.setattr(running, "config_of", lambda *given: config_of(*given) | old_keys)
    run(Study.load(slow_study, limit=1), store)
    assert rows(store, "select config like '%stored_arms%' from runs") == [(True,)]
    [(episode,)] = rows(store, "select trajectory_id from trajectories")
    assert replay(store, episode).answer == "done"
    rescore(store)
    assert rows(store, "select solved from trajectories") == [(True,)]
