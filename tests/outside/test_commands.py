"""A command as the agent."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from desk import Desk
from mock_server import completion, in_turn, refusal, serving
from support import BIN

from whyloop.runners import Study, run
from whyloop.traces import Store, UserError
from whyloop.traces.credentials import stand_in

pytestmark = pytest.mark.slow

HOSTILE = "a b; $(touch owned) `touch owned` 'é\" {input}"


def tasks(*rows):
    Path("tasks.jsonl").write_text("".join(json.dumps({"gold": "done"} | row) + "\n" for row in rows))
    return {"env": "qa", "data": "tasks.jsonl"}


def numbered(count):
    return tasks(*({"id": str(number), "input": f"Task {number}"} for number in range(count)))


@pytest.mark.parametrize(
    ("argument", "seen"),
    [("", [HOSTILE]), ("{input}", ["", HOSTILE]), ("--say={input}", ["", f"--say={HOSTILE}"])],
)
def test_the_input_comes_on_stdin_or_as_one_argument_and_no_shell_reads_it(program, store, argument, seen):
    source = "print(json.dumps([os.environ['WHYLOOP_TASK_DUE_DATE'], sys.stdin.read(), *sys.argv[1:]]))"
    study = tasks({"id": "1", "input": HOSTILE, "due date": "today"})
    run(Study(**study, agent=program(source, argument)), store)
    assert json.loads(store.read()[0].answer) == ["today", *seen]
    assert not Path("owned").exists()


def test_a_command_gets_the_arms_model_and_never_a_real_key(program, store, monkeypatch):
    for name in ("OPENAI_API_KEY", "A_COPY"):
        monkeypatch.setenv(name, "sk-the-real-key")
    seen = store.path.with_name("seen")  # What is stored is redacted, so it would not tell.
    source = f"print(post('/chat/completions', messages=[]), chat('?'), os.environ, file=open('{seen}', 'w'))"
    with serving(in_turn(refusal(429, "Slow down, sk-the-real-key."), completion("done"))) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        run(Study(**numbered(1), agent=program(source), models=server.chat), store)
    [episode] = store.read()
    assert f"Slow down, {stand_in('sk-the-real-key')}." in seen.read_text()
    assert "sk-the-real-key" not in seen.read_text()
    assert {each["authorization"] for each in server.headers} == {"Bearer sk-the-real-key"}
    assert ([each["model"] for each in server.requests], episode.prompt_tokens) == (["m", "m"], 1000)


def test_an_edit_to_the_folder_or_beside_the_script_plays_again_and_is_named(program, store, caplog):
    caplog.set_level("INFO", "whyloop")
    Path("start").mkdir()
    files = [Path(name) for name in ("agent.py", "settings.ini", "helper.py", "start/notes.txt")]
    for each in files:
        each.touch()
    agent = program("print('done')", "--config=settings.ini")
    study = Study(**numbered(1), agent=agent, set={"folder": "start"})
    assert [run(study, store).played for _ in range(2)] == [1, 0]
    assert "own copy of the current folder and start, without tasks.jsonl." in caplog.text
    assert "../" not in caplog.text and "python" not in caplog.text.replace(str(store.path), "")
    for each in files:
        each.write_text(each.read_text() + "\n# edited")
        assert run(study, store).played == 1
        assert f"Your code has changed: {each}. So" in caplog.text


def test_each_episode_works_in_a_fresh_copy_of_its_folder(program, store):
    for name in ("usual", "special"):
        Path(name).mkdir()
        Path(name, "notes.txt").write_text(name)
    source = "open('notes.txt', 'a').write('!'); print(open('notes.txt').read(), os.getcwd())"
    study = tasks({"id": "a", "input": "?", "folder": ""}, {"id": "b", "input": "?", "folder": "special"})
    run(Study(**study, agent=program(source), set={"folder": "usual"}, samples=2), store)
    texts, copies = zip(*(each.answer.split() for each in store.read()), strict=True)
    assert sorted(texts) == ["special!", "special!", "usual!", "usual!"]
    assert not any(Path(each).exists() for each in copies)
    assert Path("usual/notes.txt").read_text() == "usual"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("cmd:", "names no command"),
        ("cmd:no-such-program", "no program no-such-program on the PATH"),
        ("cmd:agent.py", "as in python agent.py"),
        ("cmd:./agent.py", "Cannot start ./agent.py: Permission denied"),
        ("cmd:cat 'agent.py", "No closing quotation"),
        ("cmd:cat | sort", r"so \| cannot work"),
        ("cmd:DEBUG=1 cat", "DEBUG=1 cannot work"),
        ("cmd:sh -c 'echo {input}'", "would run a task's input as code"),
    ],
)
def test_a_command_that_cannot_run_as_meant_is_refused(program, store, command, message):
    program("")
    with pytest.raises(UserError, match=message):
        run(Study(**numbered(1), agent=command), store)


@pytest.mark.parametrize(
    ("reply", "ending", "end_reason"),
    [
        (refusal(503, "Overloaded."), "sys.exit(1)", "error"),
        (refusal(503, "Overloaded."), "print('Sorry.')", "error"),
        (refusal(400, "Too long.", code="context_length_exceeded"), "sys.exit(1)", "context_overflow"),
        (completion("done"), "sys.exit(1)", "crashed"),
    ],
)
def test_a_failure_is_the_servers_if_the_last_request_got_no_reply(program, store, reply, ending, end_reason):
    with serving(in_turn(reply)) as server:
        agent = program(f"post('/chat/completions', messages=[]); {ending}")
        run(Study(**numbered(1), agent=agent, models=server.chat, retry_crashes=True), store)
    assert store.read()[0].end_reason == end_reason


def test_an_agent_that_goes_past_the_proxy_is_not_scored_and_stops_the_run(program, store):
    with serving(in_turn(completion("done"))) as server:
        study = Study(**numbered(8), agent=program("print('done')"), models=server.chat, concurrency=1)
        with pytest.raises(UserError, match="sent nothing to the proxy"):
            run(study, store)
    assert {(each.end_reason, each.solved) for each in store.read()} == {("error", None)}


UNRULY = """
def note():
    open(f"{PIDS}/{os.getpid()}", "w").close()

def daemon():
    if not (child := os.fork()):
        os.setsid()
        if not os.fork():
            note()
            time.sleep(600)
        os._exit(0)
    os.waitpid(child, 0)

note()
match sys.stdin.read():
    case "hangs":
        import signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        daemon()
        print("Thinking.", file=sys.stderr, flush=True)
        time.sleep(600)
    case "crashes":
        daemon()
        os.abort()
    case "forks":
        for _ in range(5):
            daemon()
    case "floods" | "floods stderr" as task:
        for _ in range(1024):
            (sys.stdout if task == "floods" else sys.stderr).buffer.write(b"x" * (1 << 20))
print("done")
"""


def survivors():
    return [pid for pid in map(int, os.listdir("../pids")) if psutil.pid_exists(pid)]  # noqa: PTH208


def unruly(program, *names):
    Path("../pids").mkdir()
    return tasks(*({"id": name, "input": name} for name in names)) | {
        "agent": program(f"PIDS = '{Path.cwd()}/../pids'" + UNRULY)
    }


@pytest.mark.parametrize(
    ("name", "ending", "said"),
    [
        ("hangs", "budget", "Thinking."),
        ("crashes", "crashed", "exit code 134"),
        ("forks", "finished", "done"),
        ("floods", "crashed", "more than 8 MiB"),
        pytest.param(
            "floods stderr", "finished", "x" * (16 << 10), marks=pytest.mark.integration, id="stderr"
        ),
    ],
)
def test_an_unruly_agent_leaves_no_process_and_loses_no_episode(program, store, name, ending, said):
    run(Study(**unruly(program, "behaves", name), time_limit=2 if name == "hangs" else None), store)
    episodes = {each.task.task_id: each for each in store.read()}
    episode = episodes[name]
    assert (episodes["behaves"].solved, episode.end_reason, survivors()) == (True, ending, [])
    assert said in f"{episode.error} {episode.answer} {episode.metadata.get('stderr')}"
    assert len(episode.metadata.get("stderr", "")) <= 16 << 10


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.integration)]
)
def test_an_interrupted_run_leaves_no_process_and_keeps_what_had_finished(program, store, number):
    agent = unruly(program, "behaves", "hangs")["agent"]
    flags = ["--data", "tasks.jsonl", "--agent", agent, "--store", store.path, "--concurrency", "1"]
    with subprocess.Popen([BIN / "runners", "run", "qa", *flags], start_new_session=True) as running:
        try:
            until(
                lambda: (
                    len(survivors()) == 2 and (number == signal.SIGINT or any(store.path.glob("scores/*")))
                )
            )
        finally:
            os.killpg(running.pid, number)
    if number == signal.SIGKILL:
        until(lambda: not survivors())
    assert (survivors(), [each.solved for each in Store(store.path).read()]) == ([], [True])


def test_a_command_is_told_that_it_cannot_reach_an_environments_tools(program, store, caplog):
    run(Study(env=Desk(), agent=program("print('done')")), store)
    assert "cannot call those of desk" in caplog.text
