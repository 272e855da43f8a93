"""A study that stops early. The first `helped` tasks take a second step, and the rest take one."""

import re
import sys
from functools import partial

import pytest
from desk import Desk, call
from scipy.stats import norm
from support import ROOT, rows

from whyloop.analysis import attribute, connect, decided
from whyloop.cli import runners, traces
from whyloop.runners import Reply, Scripted, Study, run
from whyloop.traces import Store, UserError

pytestmark = pytest.mark.slow

TASKS = 100
LOOKS = "by the rule for repeated looks"


def model(helped=TASKS, broken=()):
    def script(request):
        number, since = re.findall(r"Task (\d+)(.*)", request.prompt, re.S)[-1]
        if int(number) in broken:
            raise RuntimeError("down")
        text = "done" if int(number) >= helped or "notes: []" in since else call("read")
        return Reply(text, prompt_tokens=1, completion_tokens=0)

    return Scripted(script)


def stuck_model():
    """It fails every task in both arms, each time at the limit of steps."""
    return Scripted(lambda request: Reply(call("read")))


def broken_model():
    return model(broken=range(TASKS))


def study(**fields):
    return Study(**{"env": Desk(tasks=TASKS), "models": [model()], "vary": {"max_steps": [1, 2]}} | fields)


def effect(store, **options):
    found = attribute(store, **options)
    return dict(zip(found.columns, found.fetchall()[0], strict=True))


def at_once(store, where):
    return True


@pytest.fixture
def cli(monkeypatch, capsys):
    def cli(program, *args, code=0):
        monkeypatch.setattr(sys, "argv", ["whyloop", *map(str, args)])
        monkeypatch.setattr("logging.Logger.manager.loggerDict", {})  # The command takes over our logger.
        with pytest.raises(SystemExit) as ended:
            program.main()
        printed = " ".join("".join(capsys.readouterr()).split())
        assert ended.value.code == code, printed
        return printed

    return cli


def study_file(folder, factory):
    path = folder / "study.toml"
    path.write_text(
        f'env = "{ROOT}/tests/desk.py:Desk"\nmodels = "py:{__file__}:{factory}"\n'
        f"set.tasks = {TASKS}\nvary.max_steps = [1, 2]"
    )
    return path


def test_the_command_stops_and_every_reader_names_the_rule(cli, store, tmp_path):
    at = ["--store", store.path]
    said = cli(runners, "run", study_file(tmp_path, "model"), "--until-decided", *at)
    assert "--until-decided plays at most 200 episodes. Expect about 140 if" in said
    assert "200 episodes: 40 played, 160 not needed. Every effect is decided, which saved 80%" in said
    assert "from 0% to 100% (95% interval 62 to 100 points, on 20 tasks)" in said
    assert "repeated looks judges these effects" in cli(traces, "attribute", "--details", *at)
    cli(traces, "report", "--out", tmp_path / "report.html", *at)
    assert "repeated looks judges these effects" in (tmp_path / "report.html").read_text()
    in_sql = connect(store).sql("select round(ci_low, 3), n_dropped, note from attribution('max_steps')")
    assert in_sql.fetchall() == [(0.617, 0, LOOKS)]


def test_a_run_of_nothing_but_errors_fails(cli, store, tmp_path):
    path = study_file(tmp_path, "broken_model")
    assert "2 ended in an error" in cli(runners, "run", path, "--limit", 1, "--store", store.path, code=1)


def test_it_resumes_then_rests_and_a_plain_run_is_its_last_round(store):
    priced = study(limit=30, samples=2, share=False, prices={"scripted": {"input": 1e6, "output": 0}})
    short = priced.updated(max_cost=10, concurrency=1)
    cut = run(short, store, until=at_once)
    assert 0 < cut.played < 80 and cut.remaining and not cut.saved
    resumed, again = (run(priced, store, until=at_once) for _ in range(2))
    assert (cut.played + resumed.played, resumed.saved, resumed.remaining) == (80, 40, 0)
    assert (again.played, again.saved) == (0, 40)
    assert run(short, store).remaining
    run(priced, store)
    whole = effect(store)
    assert (whole["n_tasks"], whole["note"]) == (30, LOOKS)
    assert whole["p_value"] == pytest.approx(2 / 2**30 * 0.05 / (2 * norm.sf(2.2)))


def test_tasks_are_drawn_by_the_seed_across_replicates(tmp_path):
    def drawn(name, seed):
        store, models = Store(tmp_path / name), [model(), model()]
        models[1].replicate = 1
        run(study(models=models, seed=seed), store, until=at_once)
        return set(rows(store, "select replicate, task_id[2:]::int from trajectories"))

    tasks = drawn("a", 0)
    assert tasks == drawn("b", 0) != drawn("c", 1)
    assert len(tasks) == 20 and {replicate for replicate, _ in tasks} == {0, 1}
    assert max(number for _, number in tasks) > TASKS / 2


def test_the_tasks_of_a_pilot_count_in_a_look_only_once_drawn(store):
    run(study(limit=30), store)
    seen = []

    def look(store, where):
        seen.append(rows(store, "select count(distinct task_id) from trajectories", where=where)[0][0])
        return ["helps", "no effect", "helps", "helps"][len(seen) - 1]

    assert run(study(), store, until=look).saved
    assert seen[::2] == [20, 40], "it went on while the draw and the whole store disagreed"
    assert seen[1] > 30 and seen[3] > 40


def test_only_failed_tasks_count_as_dropped(store):
    flaky = study(models=[model(broken=range(0, TASKS, 10))])
    run(flaky.updated(vary={"max_steps": [1]}), store)
    assert run(flaky, store, until=at_once).saved
    found = effect(store)
    assert found["verdict"] == "helps" and found["n_tasks"] < 20 and 0 < found["n_dropped"] <= 10


def test_no_effect_is_decided_and_running_out_of_tasks_keeps_the_rule(store):
    idle = study(models=[model(helped=0)], limit=40)
    assert run(idle, store, until=partial(decided, margin=0.25)).saved == 40
    assert run(idle, store, until=decided).saved == 0
    found = effect(store)
    assert [found[key] for key in ("verdict", "n_tasks", "n_needed", "note")] == [
        "never acted",
        40,
        54,
        LOOKS,
    ]


def test_a_run_gives_up_once_the_rest_is_unlikely_to_decide(cli, store, tmp_path):
    said = cli(
        runners,
        "run",
        study_file(tmp_path, "stuck_model"),
        "--until-decided",
        "--margin",
        0.01,
        "--store",
        store.path,
    )
    assert "Stopped with 0 of 1 effect decided, as the rest were unlikely to decide more." in said
    assert "too close to call whether changing max_steps from 1 to 2" in said


def test_a_gate_adds_samples_to_the_whole_suite_until_it_passes(cli, store, tmp_path):
    at = ["--store", store.path]
    flags = ["--limit", 25, "--samples", 20, "--until-decided", "--gate"]
    said = cli(runners, "run", study_file(tmp_path, "stuck_model"), *flags, *at)
    assert "Passed: changing max_steps from 1 to 2" in said and "on these 25 tasks" in said
    [(tasks, samples, episodes)] = rows(
        store, "select count(distinct task_id), count(distinct sample), count(*) from trajectories"
    )
    assert tasks == 25 and 1 < samples < 20 and episodes == 2 * tasks * samples
    assert "whyloop: passed" in cli(traces, "attribute", "--fail-on", "worse", "--format", "comment", *at)


def test_a_larger_plan_is_a_second_look_and_its_shards_are_one(store):
    # At this margin each shard is large enough to be a look, and four wins decide nothing.
    for shard in ("1/2", "2/2"):
        run(study(models=[model(helped=4)], limit=32, shard=shard), store)
    first = effect(store, margin=0.2)
    touched = "4 of {} episodes were affected; the rest asked exactly the same"
    assert (first["p_value"], first["note"]) == (pytest.approx(2 / 2**4), touched.format(32))
    run(study(models=[model(helped=4)], limit=36), store)
    second = effect(store, margin=0.2)
    assert (second["p_value"], second["note"]) == (1, f"{LOOKS}; {touched.format(36)}")


@pytest.mark.parametrize(
    ("fields", "until", "cure"),
    [
        ({"gate": True}, None, "--until-decided"),
        ({"shard": "1/2"}, decided, "Leave out --shard"),
        ({"vary": {}}, decided, "one arm"),
        ({"until_decided": True}, None, "until=decided"),
    ],
)
def test_what_cannot_be_decided_is_refused_before_any_play(store, fields, until, cure):
    with pytest.raises(UserError, match=cure):
        run(study(**fields), store, until=until)
    assert not store.path.exists()
