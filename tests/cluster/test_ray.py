"""Studies on a real Ray cluster of two nodes, on loopback. The nodes have a cache of their own."""

import importlib.util
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from desk import Desk, saying
from mock_server import chunks, native, refusal, serving
from support import BIN, command, needs, rows

from whyloop.runners import Study, Tools, run
from whyloop.traces import Store, UserError

pytestmark = pytest.mark.integration

OFFICE = """
import json, os
from pathlib import Path
from whyloop.runners import Environment, Problem, Result, Session, Tool
from whyloop.schema import Score

class Visit(Session):
    async def call(self, call):
        import ray, neighbour
        node = ray.get_runtime_context().get_node_id()
        seen = {"pid": os.getpid(), "node": node, "file": __file__, "sign": neighbour.sign()}
        return Result(json.dumps(seen | {"key_length": len(os.environ.get("OFFICE_KEY", ""))}))

class Office(Environment):
    name, tools = "office", (Tool("look"),)
    def __init__(self, data: Path):
        self.ids = data.read_text().split() + os.environ.get("OFFICE_TASKS", "").split()
    def problems(self, replicate):
        return [Problem(id, f"Task {id}", "done") for id in self.ids]
    async def open(self, problem):
        return Visit()
    def score(self, problem, outcome):
        return [Score(scorer="office", solved=outcome.answer == "done")]
    def close(self):
        Path(os.environ.get("OFFICE_CLOSED", "."), str(os.getpid())).touch()
"""
NEIGHBOUR = """
from pathlib import Path
def sign():
    return Path(__file__).with_name("sign.txt").read_text()
"""


@pytest.fixture(scope="module", autouse=True)
def _own_ray():
    needs(importlib.util.find_spec("ray"), "ray: pip install '.[ray]'")
    # Ray's sockets live in its folder, whose path must be short.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_worker_niceness", "0")  # At Ray's 15, workers starve on a busy machine.
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        yield


@pytest.fixture(scope="module")
def cluster(_own_ray, tmp_path_factory):
    from ray.cluster_utils import Cluster

    from whyloop.runners.execution.cluster.connection import on_loopback

    cluster = Cluster()
    cluster.folder = tmp_path_factory.mktemp("nodes")
    try:
        with on_loopback(), pytest.MonkeyPatch.context() as patch:
            for name in ("XDG_CACHE_HOME", "TMPDIR", "PYTHONPATH", "OFFICE_CLOSED"):
                patch.setenv(name, str(cluster.folder))
            cluster.add_node(num_cpus=1, include_dashboard=False, resources={"TPU": 0})
            cluster.add_node(num_cpus=1, num_gpus=1, resources={"TPU": 0})
        yield cluster
    finally:
        cluster.shutdown()


@pytest.fixture
def server():
    def answer(body):
        server.gate.wait()
        time.sleep(0.25)
        return chunks("done" if body["messages"][-1]["role"] == "tool" else native("look", "{}"))

    with serving(lambda body: server.answer(body)) as server:
        server.answer, server.gate = answer, threading.Event()
        server.gate.set()
        server.handle_error = lambda *_: None  # Killed workers hang up.
        yield server
        server.gate.set()


@pytest.fixture
def office(tmp_path, server, store, monkeypatch):
    """The arguments that run a user's project: its data is above it, and its prompt is elsewhere."""
    (project := tmp_path / "project").mkdir()
    (tmp_path / "tasks.txt").write_text(" ".join(f"t{number}" for number in range(60)))
    (tmp_path / "prompt.txt").write_text("Look first.")
    for name, text in {"office.py": OFFICE, "neighbour.py": NEIGHBOUR, "sign.txt": "open"}.items():
        (project / name).write_text(text)
    (project / "study.toml").write_text(f"""
        env = "office:Office"
        data = "../tasks.txt"
        sources = ["*.py"]
        models = ["{server.chat}"]
        concurrency = 2
        prices.m = {{ input = 1000, output = 0 }}
        set = {{ api_key_env = "OFFICE_KEY" }}
        vary = {{ "prompt.react" = ["@{tmp_path}/prompt.txt"] }}
    """)
    monkeypatch.chdir(tmp_path)
    return ["run", "project/study.toml", "--store", store.path]


def looks(store):
    return [json.loads(result) for (result,) in rows(store, "select result from tool_calls")]


def where_played(store):
    [(environment,)] = rows(store, "select environment from runs order by started_at limit 1")
    return environment


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


@contextmanager
def started(*args):
    with subprocess.Popen([BIN / "runners", *args], stderr=subprocess.PIPE, text=True) as driver:
        try:
            yield driver
        finally:
            driver.kill()


def test_the_graph_study_gives_the_same_episodes_as_here(cluster, store, tmp_path):
    study = Study.load("graph", models=[f"tiny:{seed}@10" for seed in range(3)], share=False)
    shown = []
    run(study, store, ray=cluster.address, on_progress=lambda progress: shown.append(progress.played))
    run(study, here := Store(tmp_path / "here"))
    unstable = {
        "trajectory_id": True,
        "started_at": True,
        "duration_s": True,
        "reply_ids": True,
        "replied_at": True,
        "steps": {"__all__": {"timing"}},
    }
    there, here = ({e.episode_key: e.model_dump(exclude=unstable) for e in s.read()} for s in (store, here))
    assert there == here
    assert sorted(set(shown)) == list(range(721))
    assert {"ray_nodes": "2", "ray_workers": "2"}.items() <= where_played(store).items()
    assert not (cluster.folder / "whyloop" / "policies").exists()


def test_a_users_project_survives_a_killed_worker_and_a_killed_driver(cluster, office, store, monkeypatch):
    monkeypatch.setenv("OFFICE_KEY", key := "sk-not-for-the-record")
    arguments = [*office, "--samples", "6", "--ray", cluster.address]

    def workers():
        return {look["pid"] for look in looks(store)} if store.path.exists() else set()

    with started(*arguments) as driver:
        eventually(lambda: len(workers()) == 2)
        os.kill(workers().pop(), signal.SIGKILL)
        eventually(lambda: len(workers()) == 3)
        driver.kill()
        assert "A Ray worker died" in driver.stderr.read()
    eventually(lambda: not any(map(psutil.pid_exists, workers())))
    assert len(looks(store)) < 360
    command("runners", *arguments, "--concurrency", 32)
    assert rows(store, "select count(*), count(distinct episode_key), min(solved) from trajectories") == [
        (360, 360, True)
    ]
    assert rows(store, "select count(*) from superseded") == [(0,)]
    seen = looks(store)
    assert len({look["node"] for look in seen}) == 2
    assert {(look["sign"], look["key_length"]) for look in seen} == {("open", len(key))}
    assert all(Path(look["file"]).is_relative_to(cluster.folder) for look in seen)
    assert "360 already" in command("runners", *office, "--samples", 6).stderr
    logs = [path for path in Path(os.environ["RAY_TMPDIR"]).rglob("logs/**/*") if path.is_file()]
    assert logs
    assert not any(key.encode() in path.read_bytes() for path in logs)
    assert key not in str(rows(store, "from runs"))


def test_workers_get_the_snapshot_of_a_command_as_the_run_found_it(cluster, store, tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    Path("tasks.csv").write_text("input,gold\na,old\nb,old\n")
    Path("../word.txt").write_text("old")
    Path("agent.sh").write_text('git status --short; git ls-files; cat "$1"')
    subprocess.run(["git", "init", "--quiet"], check=True)
    study = Study(env="qa", data="tasks.csv", agent="cmd:sh agent.sh ../word.txt")
    run(
        study,
        store,
        ray=f"{cluster.address},workers=1",
        on_progress=lambda _: Path("agent.sh").write_text(""),
    )
    assert [episode.answer for episode in store.read()] == ["agent.sh\nold"] * 2


def test_workers_get_the_proposal_that_a_confirmation_plays(cluster, store):
    def propose(store, design_id):
        return {"lean": ["section.Tone"]}

    prompt = "# Role\nAnswer.\n\n# Tone\nBe kind."
    study = Study(
        env=Desk(tasks=3), models=[saying("done")], set={"system": prompt}, ablate="system", holdout=2
    )
    there = run(study, store, confirm=propose, ray=f"{cluster.address},workers=1")
    here = run(study, store, confirm=propose)
    assert there.played == 8  # One task meets a screen's four rows, and two meet the lean and the whole set.
    assert (here.played, here.stored_before) == (0, 8)


def test_tools_made_in_python_reach_the_workers(cluster, store):
    def get_order(order_id: str) -> str:
        """Look an order up."""
        return order_id

    env = Tools([get_order], [{"id": "a", "utterance": "Where is A1?"}], scorer=lambda *_: True)
    assert run(Study(env=env, models=[saying("done")]), store, ray=f"{cluster.address},workers=1").played == 1


def test_a_budget_holds_across_workers(cluster, office, server, store):
    command("runners", *office, "--ray", cluster.address, "--max-cost", 0.2)
    assert (len(looks(store)), len(server.requests)) == (10, 20)  # An episode is two calls, at a cent each.
    command("runners", *office, "--ray", cluster.address, "--max-cost", 0.01)
    assert len(server.requests) == 21


def test_a_mistake_on_a_worker_is_one_message(cluster, office, server):
    server.answer = lambda body: refusal(401, "Incorrect API key")
    assert "OFFICE_KEY" in command("runners", *office, "--ray", f"{cluster.address},workers=1", code=2).stderr


def test_a_worker_that_differs_is_refused_by_name(cluster, office, store, monkeypatch):
    monkeypatch.setenv("OFFICE_TASKS", "only-here")
    said = command("runners", *office, "--ray", f"{cluster.address},workers=1", code=2).stderr
    assert "differs from this machine in its tasks" in said
    assert store.read() == []


def test_an_installed_module_that_differs_is_refused_by_name(cluster, office, tmp_path, monkeypatch):
    """Each machine has its own copy of a package in the user's site-packages, which is never sent."""
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))
    here = Path(sysconfig.get_path("purelib", "posix_user", {"userbase": str(tmp_path / "user")}))
    here.mkdir(parents=True)
    monkeypatch.setenv("PYTHONPATH", str(here))
    (tmp_path / "project" / "office.py").rename(here / "office.py")
    (cluster.folder / "office.py").write_text(f"{OFFICE}\n# Another release.")
    said = command("runners", *office, "--ray", f"{cluster.address},workers=1", code=2).stderr
    assert "differs from this machine in the code of office." in said


def test_a_file_too_large_to_send_is_named(cluster, office, tmp_path):
    with (large := tmp_path / "large.txt").open("wb") as file:
        file.truncate(300 * 2**20)
    # The nodes do share this disk, so the file goes as soon as the driver has packed, and connects.
    (tmp_path / "project" / "office.py").write_text(
        OFFICE.replace("data.read_text().split()", "['t']")
        + "import ray._private.worker\n"
        + f"ray._private.worker._post_init_hooks.append(Path({str(large)!r}).unlink)"
    )
    said = command(
        "runners", *office, "--data", large, "--ray", f"{cluster.address},workers=1", code=2
    ).stderr
    assert f"Too large to send: {large}" in said


def test_a_tool_that_ends_its_process_stops_the_run(cluster, office, tmp_path):
    (tmp_path / "project" / "office.py").write_text(OFFICE.replace("import ray, neighbour", "os._exit(1)"))
    assert "keep dying" in command("runners", *office, "--limit", 1, "--ray", cluster.address, code=2).stderr


def test_objects_from_a_script_arrive_and_a_gpu_model_gets_a_gpu(cluster, store, tmp_path):
    (script := tmp_path / "script.py").write_text(f"""
import ray
from desk import Desk
from whyloop.runners import Scripted, Study, run
from whyloop.traces import Store

model = Scripted(lambda request: f"GPUs: {{ray.get_gpu_ids()}}")
model.environment = {{"device": "gpu"}}
study, store = Study(env=Desk(tasks=3), models=[model]), Store({str(store.path)!r})
assert [run(study, store, ray=address).played for address in ({cluster.address!r}, None)] == [3, 0]
""")
    tests = str(Path(__file__).parent.parent)
    subprocess.run([sys.executable, script], env=os.environ | {"PYTHONPATH": tests}, check=True)
    assert {episode.answer for episode in store.read()} == {"GPUs: [0]"}
    assert where_played(store)["ray_workers"] == "1"


def test_a_local_cluster_stays_on_loopback_and_ctrl_c_ends_it(office, server, store, tmp_path):
    with started(*office, "--samples", "6", "--ray", "local,workers=1") as driver:
        [seen, *_] = eventually(lambda: store.path.exists() and looks(store))
        server.gate.clear()
        processes = psutil.Process(driver.pid).children(recursive=True)
        ends = {end.ip for each in processes for link in each.net_connections() for end in link[3:5] if end}
        assert ends <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
        assert not any("dashboard.py" in " ".join(each.cmdline()) for each in processes)
        driver.send_signal(signal.SIGINT)
        said = driver.stderr.read()
        assert (driver.wait(), "Traceback" in said) == (130, False)
    assert (tmp_path / str(seen["pid"])).exists()  # The worker closed its environment.
    assert not psutil.wait_procs(processes, timeout=10)[1]


@pytest.mark.parametrize(
    ("address", "said"),
    [
        ("127.0.0.1:{port}", "Cannot join a Ray cluster at 127.0.0.1"),
        ("ray://127.0.0.1:{port}", "Run this on a node"),
        ("local,workers=0", "as in local,workers=4"),
        ("head", "local, auto or HOST:PORT"),
    ],
)
def test_an_address_that_leads_nowhere(store, address, said):
    with socket.socket() as deaf, pytest.raises(UserError, match=said):
        deaf.bind(("127.0.0.1", 0))
        run(Study(env=Desk(), models=[saying("done")]), store, ray=address.format(port=deaf.getsockname()[1]))


def test_an_object_that_cannot_travel_and_a_missing_extra(store, monkeypatch):
    study = Study(env=Desk(), models=[saying("done")])
    study.env.lock = threading.Lock()
    with pytest.raises(UserError, match="Name it as module:attribute"):
        run(study, store, ray="local")
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UserError, match=r"pip install '\.\[ray\]'"):
        run(study, store, ray="local")
