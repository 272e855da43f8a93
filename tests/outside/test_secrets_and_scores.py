"""Secrets reach no record, and taking them out changes no score."""

import json
import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from mock_server import chunks, completion, in_turn, serving
from support import command, rows

from whyloop.runners import Scripted, Study, replay, rescore, run
from whyloop.runners.commands.command import Command
from whyloop.traces import UserError, credentials


@pytest.fixture(autouse=True)
def _nothing_noted(program, monkeypatch):
    monkeypatch.setattr(credentials, "_noted", set())


def qa(gold="done", **study):
    Path("tasks.jsonl").write_text(json.dumps({"input": f"Say {gold}.", "gold": gold}))
    return Study(env="qa", data="tasks.jsonl", **study)


def stored_text(store):
    return str([pq.read_table(path).to_pylist() for path in store.path.glob("*/*.parquet")])


def solved(store):
    return rows(store, "select solved from trajectories")


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("GITHUB_TOKEN", "made-up-1", "made-up-1"),
        ("AWS_SECRET_ACCESS_KEY", "made/up+2", "made/up+2"),
        ("PGPASSWORD", "sunshine", "sunshine"),
        ("DB_PASS", "hunter2", "hunter2"),
        ("DB_PASSWORD", "cat", "cat"),
        ("openai_api_key_2", "made-up-3", "made-up-3"),
        ("DATABASE_URL", "postgres://ann:made%40up4@db/shop", "made%40up4"),
        ("CONNECTION", "Server=db;Password=made-up-5;Port=1", "made-up-5"),
        ("HEADERS", "Authorization: Bearer made-up-6", "made-up-6"),
        ("MAX_TOKENS", "100000000", None),
        ("TOKEN_FILE", "no/such/file.txt", None),
        ("SORT_KEY", "created_at", None),
        ("GOOGLE_APPLICATION_CREDENTIALS", __file__, None),
        ("OPENAI_API_KEY", "anything", None),
    ],
)
def test_which_variables_are_secrets(monkeypatch, name, value, secret):
    monkeypatch.setenv(name, value)
    shown = credentials.masked(f"{name}={value}")
    assert secret not in shown if secret else shown == f"{name}={value}"


@pytest.mark.parametrize(
    "arguments",
    [
        "--api-key made-up-7",
        "--apiKey=made-up-7",
        "-e GITHUB_TOKEN=made-up-7",
        "-H 'Authorization: Bearer made-up-7'",
        "'https://example.org/?a=1&access_token=made-up-7'",
        """--options '{"api_key": "made-up-7"}'""",
        "-c 'agent --password made-up-7'",
    ],
)
def test_a_key_in_a_command_is_found(arguments):
    credentials.note_command(f"agent {arguments} --key-column customer --token-budget 10000000")
    assert credentials.masked("made-up-7 customer 10000000").endswith("] customer 10000000")


@pytest.mark.slow
def test_no_secret_of_a_command_is_stored_or_printed(program, store):
    Path("api").mkdir()
    Path(".env").write_text('export STRIPE_KEY="made-up-a" # live\n')
    Path("api/.env.local").write_text("DB_PASSWORD='made-up-b'\n")
    agent = program(
        "sys.exit(f'made-up-a made-up-b {sys.argv} ' + os.environ['MY_TOKEN'])", "--api-key made-up-c"
    )
    qa()
    arguments = ["run", "qa", "--data", "tasks.jsonl", "--agent", agent, "--store", store.path]
    variables = os.environ | {"MY_TOKEN": "made-up-d"}
    planned = command("runners", *arguments, "--dry-run", env=variables)
    done = command("runners", *arguments, env=variables, code=2)
    assert credentials.stand_in("made-up-d") in done.stderr
    assert "made-up" not in planned.stdout + planned.stderr + done.stdout + done.stderr + stored_text(store)


@pytest.mark.parametrize("is_function", [False, True])
def test_an_answer_that_holds_the_key_scores_the_same_in_a_run_and_later(store, monkeypatch, is_function):
    def agent(task, components, client):
        return client.chat.completions.create(model="m", messages=[]).choices[0].message.content

    monkeypatch.setenv("OFFICE", "whatever")
    with serving(in_turn(completion("whatever") if is_function else chunks("whatever"))) as server:
        study = qa(
            "whatever",
            models=server.chat,
            agent=agent if is_function else None,
            set={"api_key_env": "OFFICE"},
        )
        run(study, store)
        assert solved(store) == [(True,)] and "whatever" not in stored_text(store)
        assert rescore(store).judged == 0
        assert run(study.updated(set={**study.set, "scorer": "contains"}), store).played == 0
    assert rows(store, "select solved, scorer from trajectories") == [(True, "contains")]
    rescore(store, lambda episode: episode.answer != "whatever")
    assert solved(store) == [(False,)]


def test_an_episode_keeps_its_score_once_the_secret_in_its_answer_is_gone(store, monkeypatch):
    monkeypatch.setenv("DOOR_PASSWORD", "open-sesame")
    run(qa("open-sesame", models=[Scripted(lambda _: "open-sesame")]), store)
    monkeypatch.setenv("DOOR_PASSWORD", "a-new-password")
    with pytest.raises(UserError, match="keeps the score that it has"):
        rescore(store)
    assert solved(store) == [(True,)]


def test_a_scorers_key_comes_back_from_a_variable(store, monkeypatch):
    Path("check.sh").write_text('test "$2" = made-up-e')
    run(qa(models=[Scripted(lambda _: "done")], set={"scorer": "cmd:sh check.sh --token made-up-e"}), store)
    credentials._noted.clear()  # As in a later command.
    with pytest.raises(UserError, match="Put it in a variable"):
        rescore(store)
    monkeypatch.setenv("MY_KEY", "made-up-e")
    assert (rescore(store).judged, solved(store)) == (0, [(True,)])


@pytest.mark.slow
def test_an_agents_key_comes_back_from_a_variable(program, store, monkeypatch):
    run(qa(agent=program("print('done')", "--token made-up-f")), store)
    [episode] = store.read()
    credentials._noted.clear()
    with pytest.raises(UserError, match="Put it in a variable"):
        replay(store, episode.trajectory_id, allow_side_effects=True)
    monkeypatch.setenv("MY_KEY", "made-up-f")
    assert replay(store, episode.trajectory_id, allow_side_effects=True).solved


@pytest.mark.parametrize(
    "given",
    [
        "bash -c -e 'echo {input}'",
        "bash -c -- 'echo {input}'",
        "bash -euo pipefail -c 'echo {input}'",
        "bash -ce -o pipefail {input}",
        "bash -cx -c {input}",
        "env A=1 /bin/sh -ec 'echo {input}'",
        "env python3 -W ignore -c 'print(\"{input}\")'",
        "env node --eval='say({input})'",
        "env ssh box agent {input}",
    ],
)
def test_a_tasks_text_is_never_given_as_code(given):
    with pytest.raises(UserError, match="would run a task's input as code"):
        Command.load(given, Path())


@pytest.mark.parametrize(
    "given",
    [
        "sh -c 'agent \"$0\"' {input}",
        "sh agent.sh -c {input}",
        "env python -m agent -c {input}",
        "env node a.js -p {input}",
    ],
)
def test_a_tasks_text_may_be_an_argument_of_code(given):
    assert Command.load(given, Path()).words[-1] == "{input}"


@pytest.mark.slow
def test_a_secret_in_a_tasks_own_folder_is_not_stored(store, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop" / ".env").write_text("SHOP_TOKEN=made-up-g")
    Path("tasks.jsonl").write_text(json.dumps({"input": "?", "gold": "x", "folder": str(tmp_path / "shop")}))
    run(Study(env="qa", data="tasks.jsonl", agent="cmd:sh -c 'cat .env'"), store)
    assert store.read()[0].answer == f"SHOP_TOKEN={credentials.stand_in('made-up-g')}"
