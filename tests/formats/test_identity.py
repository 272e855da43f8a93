"""Which episodes are the same: across files, corrections, copies and releases."""

import json
import os
import shutil

import pytest
from formats.samples_formats import inspect_log, inspect_sample, mini_swe_agent
from formats.samples_sessions import claude, claude_session
from support import ROOT, command, rows

from whyloop.traces import Store, import_labels, import_traces, remove_traces

RATE = "select count(*), sum(solved::int) from trajectories"
BY_MODEL = "select model, count(*), sum(solved::int) from trajectories group by all order by all"
FORMAT_2 = ROOT / "tests" / "formats" / "format_2"


def table(outcomes, labels="e,A,"):
    header = "env,model," if labels else ""
    return f"{header}task_id,solved\n" + "".join(f"{labels}t{n},{each}\n" for n, each in enumerate(outcomes))


def save(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text if isinstance(text, str) else json.dumps(text))
    return folder


def test_equal_rows_of_different_files_are_samples_of_one_arm(bring, store):
    for day, outcomes in {"monday": "110", "tuesday": "101"}.items():
        assert bring(table(outcomes), f"{day}.csv").added == 3
    query = (
        "select count(distinct arm_id), count(distinct (task_id, sample)), sum(solved::int) from trajectories"
    )
    assert rows(store, query) == [(1, 6, 4)]


def test_a_lone_outcome_is_no_sign_of_a_copy(store, tmp_path):
    save(tmp_path / "logs", {f"{n}.csv": table(solved) for n, solved in enumerate("1110")})
    for _ in range(2):
        import_traces(tmp_path / "logs", store)
        assert rows(store, RATE) == [(4, 3)]


@pytest.mark.slow
def test_a_copy_counts_once_and_a_moved_file_stays_the_same_source(bring, store, tmp_path):
    bring(table("110", ""), "a.csv")
    assert bring(table("110", ""), "copy.csv").added == 0
    (tmp_path / "a.csv").unlink()
    assert bring(table("110", ""), "moved.csv").added == 0
    assert bring(table("111", ""), "moved.csv").superseded == 1
    assert rows(store, "select env, scaffold, count(*), sum(solved::int) from trajectories group by all") == [
        ("a", "a", 3, 3)
    ]


@pytest.mark.slow
def test_a_correction_supersedes_and_keeps_episodes_and_labels_until_it_is_removed(bring, store, tmp_path):
    bring(table("0001"))
    import_labels(save(tmp_path, {"said.csv": "task_id,solved\nt0,1\nt1,0\n"}) / "said.csv", store)
    (tmp_path / "runs.csv").write_text(
        "env,model,task_id,solved,end_reason\ne,A,t2,,error\ne,A,t1,0,\ne,A,t0,1,\n"
    )
    done = command("traces", "import", tmp_path / "runs.csv", "--store", store.path)
    assert "Superseded 4 episodes" in done.stderr
    assert rows(store, "select task_id, sample, solved from trajectories order by 1") == [
        ("t0", 0, True),
        ("t1", 0, False),
        ("t2", 0, None),
    ]
    assert rows(store, "select (select count(*) from superseded), count(*) from labels") == [(4, 2)]
    [(run_id,)] = rows(store, "select run_id from imports where n_superseded = 4")
    remove_traces(store, run=run_id)
    assert rows(store, RATE) == [(4, 1)]


@pytest.mark.slow
def test_only_the_rows_that_changed_give_way_and_a_correction_can_be_undone(bring, store):
    for outcomes, superseded in [("000", 0), ("010", 1), ("000", 1), ("00", 1), ("000", 0)]:
        assert bring(table(outcomes)).superseded == superseded
        assert rows(store, RATE) == [(len(outcomes), outcomes.count("1"))]


@pytest.mark.slow
@pytest.mark.parametrize("archive", ["old.csv", "z_old.csv"])
def test_a_table_overwritten_by_another_models_run_keeps_both(store, tmp_path, archive):
    steps = [
        ({"r.csv": table("100")}, [("A", 3, 1)]),
        ({archive: table("100"), "r.csv": table("110", "e,B,")}, [("A", 3, 1), ("B", 3, 2)]),
        ({"r.csv": table("111", "e,B,")}, [("A", 3, 1), ("B", 3, 3)]),
        ({"r.csv": table("111", "e,Renamed,")}, [("A", 3, 1), ("Renamed", 3, 3)]),
    ]
    for files, expected in steps:
        import_traces(save(tmp_path / "logs", files), store)
        assert rows(store, BY_MODEL) == expected


@pytest.mark.slow
def test_tables_that_were_moved_and_have_grown_count_once_but_a_new_run_is_added(store, tmp_path):
    logs = save(tmp_path / "here", {"a/r.csv": table("10"), "b/r.csv": table("11", "e,B,")})
    import_traces(logs, store)
    logs = save(logs.rename(tmp_path / "there"), {"a/r.csv": table("101"), "b/r.csv": table("110", "e,B,")})
    import_traces(logs, store)
    assert rows(store, BY_MODEL) == [("A", 3, 2), ("B", 3, 2)]
    shutil.rmtree(logs)
    import_traces(save(tmp_path / "next", {"a/r.csv": table("111")}), store)
    assert rows(store, BY_MODEL) == [("A", 6, 5), ("B", 3, 2)]


@pytest.mark.slow
def test_a_file_counts_once_for_an_arm_whatever_the_flags(bring, store):
    text = "env,model,task_id,solved,usd\ne,A,t,1,2\ne,A,t,1,2\n"
    aliases = {"aliases": {"model": {"B": "A"}}}
    for options, superseded in [({}, 0), (aliases, 0), ({}, 0), ({"columns": {"cost_usd": "usd"}}, 2)]:
        assert bring(text, **options).superseded == superseded
        assert rows(store, RATE) == [(2, 2)]
    assert rows(store, "select sum(cost_usd) from trajectories") == [(4,)]
    assert bring(text, values={"model": "B"}).added == bring(text, values={"replicate": 1}).added == 2


@pytest.mark.slow
def test_a_session_counts_once_whatever_the_flags_and_another_under_its_name_is_added(bring, store):
    assert bring(claude_session(), "s.jsonl").added == 1
    assert bring(claude_session(), "s.jsonl", aliases={"model": {"x": "m"}}).added == 0
    assert bring(claude_session("s2"), "s.jsonl", aliases={"model": {"y": "m"}}).added == 1
    assert rows(store, "select count(*) from trajectories") == [(2,)]


@pytest.mark.parametrize("order", [1, -1])
def test_a_trace_counts_once_with_its_table_of_observations(store, tmp_path, order):
    at = "2026-01-01T00:00:00Z"
    trace = {"id": "t", "timestamp": at, "name": "ask", "tags": [], "projectId": "p", "totalCost": 0.5}
    call = {"id": "o", "traceId": "t", "type": "GENERATION", "startTime": at, "model": "m", "totalCost": 0.5}
    files = {"traces.json": [trace], "observations.json": [call]}
    save(tmp_path, files)
    import_traces([tmp_path / name for name in files][::order], store)
    assert rows(store, "select model, n_steps, cost_usd from trajectories") == [("m", 1, 0.5)]


def test_files_that_name_no_arm_are_told_apart_by_their_folders_if_they_hold_the_same_tasks(store, tmp_path):
    other_tasks = "task_id,solved\nu1,1\nu2,1\n"
    files = {"small/1/r.csv": table("00", ""), "large/1/r.csv": table("11", ""), "large/2/r.csv": other_tasks}
    import_traces(save(tmp_path / "logs", files), store)
    query = "select env, scaffold, count(*) from trajectories group by all order by all"
    assert rows(store, query) == [("r", "large", 4), ("r", "small", 2)]


@pytest.mark.slow
@pytest.mark.parametrize("one_by_one", [False, True])
def test_the_reports_of_two_models_are_two_arms(store, tmp_path, one_by_one):
    def report(cost, solved):
        return {f"shop__cart-{n}": {"cost": cost * n, "resolved": n <= solved} for n in (1, 2, 3)}

    logs = save(tmp_path / "logs", {"small/out.json": report(0.1, 1), "large/out.json": report(1, 2)})
    for path in [logs / "small", logs / "large", logs] if one_by_one else [logs, logs]:
        assert not import_traces(path, store).failed
    figures = "count(*), sum(solved::int), round(sum(cost_usd), 6)"
    assert rows(store, f"select {figures} from trajectories group by arm_id order by 2") == [
        (3, 1, 0.6),
        (3, 2, 6),
    ]


@pytest.mark.slow
def test_a_moved_run_keeps_its_reports(store, tmp_path):
    files = {"t.traj.json": mini_swe_agent("a__b-1"), "m.run.json": {"resolved_ids": ["a__b-1"]}}
    import_traces(save(tmp_path / "here", files), store)
    import_traces((tmp_path / "here").rename(tmp_path / "there"), store)
    assert rows(store, RATE) == [(1, 1)]


def test_labels_that_differ_only_in_case_are_one(bring, store, caplog):
    caplog.set_level("INFO", "whyloop")
    bring("env,task_id,model,solved\ndesk,t1,small,1\nDESK,t2,small,0\n")
    bring("env,task_id,model,solved\nDesk,t3,Small,1\n", "more.csv")
    assert rows(store, "select distinct env, model from trajectories") == [("desk", "small")]
    assert "The env 'DESK' is taken for 'desk'" in caplog.text


def test_samples_that_share_an_id_all_count(bring, store):
    samples = [inspect_sample(n) | {"uuid": "u", "epoch": epoch} for n in range(10) for epoch in (1, 2, 3)]
    log = [{"eval": inspect_log([])["eval"], "samples": samples}]
    assert (bring(log, "log.json").added, bring(log, "log.json").already_there) == (30, 30)
    assert rows(store, "select count(*) from trajectories") == [(30,)]


@pytest.mark.slow
def test_a_session_is_read_again_only_when_it_has_grown_and_an_older_copy_does_not_undo_that(store, tmp_path):
    def write(name, records):
        save(tmp_path, {name: "\n".join(map(json.dumps, records))})
        os.utime(tmp_path / name, (0, 0))

    write("logs/s1.jsonl", claude_session())
    write("logs/s2.jsonl", claude_session("s2"))
    assert import_traces(tmp_path / "logs", store).account.used == 8
    write("logs/s1/subagents/agent-a.jsonl", [claude("assistant", "Found.", 9, agent="a")])
    again = import_traces(tmp_path / "logs", store)
    assert (again.account.used, again.added, again.already_there, again.superseded) == (5, 0, 2, 1)
    write("backup/s1.jsonl", claude_session())
    assert import_traces(tmp_path / "backup", store).superseded == 0
    assert rows(store, "select count(*), sum(n_steps) from trajectories") == [(2, 5)]


def test_a_log_of_chat_requests_is_read_again_only_when_it_has_changed(store, tmp_path):
    def imported(*questions):
        lines = [json.dumps({"messages": [{"role": "user", "content": each}]}) for each in questions]
        if lines:
            save(tmp_path, {"log.jsonl": "\n".join(lines)})
            os.utime(tmp_path / "log.jsonl", (0, 0))
        result = import_traces(tmp_path / "log.jsonl", store)
        return result.account.used, result.added

    assert [imported("a", "b"), imported(), imported("a", "b", "c")] == [(2, 2), (0, 0), (3, 1)]


@pytest.mark.slow
def test_files_imported_again_into_a_store_of_the_last_release_give_what_a_new_store_has(tmp_path):
    store, fresh = Store(shutil.copytree(FORMAT_2 / "store", tmp_path / "store")), Store(tmp_path / "fresh")
    same = "select arm_id, env, task_id, n_steps, prompt_tokens, solved from trajectories order by all"
    for each in (store, fresh):
        import_traces(FORMAT_2 / "logs", each)
    again = import_traces(FORMAT_2 / "logs", store)
    assert (again.added, again.superseded) == (0, 0) and rows(store, same) == rows(fresh, same)


@pytest.mark.slow
def test_a_new_file_does_not_take_equal_rows_of_the_last_release_for_its_own(tmp_path):
    store = Store(shutil.copytree(FORMAT_2 / "store", tmp_path / "store"))
    save(tmp_path, {"friday.csv": table("1111"), "renamed.csv": table("110")})
    assert [import_traces(tmp_path / name, store).added for name in ("friday.csv", "renamed.csv")] == [4, 0]
