import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import rows

from whyloop.traces import Store, UserError, import_traces
from whyloop.traces.tables import reader

HEADER = "env,task_id,model,scaffold,sample,solved,cost_usd\n"
CLEAN = HEADER + "é,007,m,a,0,1,0.25\né,7,m,a,0,0,1234.5\né,7,m,b,1,1,\n"
VALUES = [
    ("é", "007", "m", "a", 0, True, 0.25),
    ("é", "7", "m", "a", 0, False, 1234.5),
    ("é", "7", "m", "b", 1, True, None),
]
RECORDS = [dict(zip(HEADER.strip().split(","), row, strict=True)) for row in VALUES]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")

SAVED_AS = {
    "bom.csv": "\ufeff" + CLEAN,
    "title.csv": "Results, by model\n\n" + CLEAN,
    "empty rows.csv": CLEAN.replace("\n", "\n,,,,,,\n \n"),
    "german.csv": "sep=;\n" + SEMICOLONS.replace("1234,5", "1.234,5"),
    "french.csv": SEMICOLONS.replace("1234,5", "1\xa0234,5").replace("\n", "\r\n"),
    "mac.csv": CLEAN.replace("é", "e\u0301").replace("\n", "\r"),
    "tabs.txt": CLEAN.replace(",", "\t"),
    "padded.csv": CLEAN.replace(",", ", ").replace("\n", ",\n"),
    "typed.csv": "ENV,Task ID,Model,Scaffold,Sample,Solved,Cost (USD)\né,007,m,a,0.0,TRUE,$0.25\n"
    'é,7,m,a,0,no,"1,234.50"\né,7,m,b,1,yes,n/a',
    "lines.jsonl": "\n".join(map(json.dumps, RECORDS)),
    "array.json": json.dumps(RECORDS, indent=2),
}


def test_a_table_gives_the_same_episodes_however_it_is_saved(bring, store, tmp_path):
    assert bring(CLEAN).added == 3
    assert rows(store, f"select {HEADER} from trajectories order by all") == VALUES
    for name, text in SAVED_AS.items():
        (tmp_path / name).write_bytes(text.encode())
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "typed.parquet")
    result = import_traces(tmp_path, store)
    assert (result.failed, result.added, result.already_there) == ({}, 0, 3 * (len(SAVED_AS) + 2))


def test_what_is_ambiguous_is_refused_with_its_line_and_column(store, tmp_path):
    cases = {
        HEADER + "e,1,m,a,0,1,1\n\ne,2,m,a,0,maybe,1\n": "line 4, column solved: 'maybe'",
        HEADER + "e,1,m,a,0,0.5,1\n": "line 2, column solved",
        HEADER + 'e,1,m,a,0,1,"1,234"\n': "line 2, column cost_usd: '1,234' may have a decimal mark",
        SEMICOLONS.replace("1234,5", "1.234"): "line 3, column cost_usd: '1.234' may have a decimal mark",
        HEADER + "e,1,m,a,0,1,0,25\n": "line 2 has 8 cells",
        HEADER + "e,1,m,a,0\n": "line 2 has 5 cells",
        HEADER + "e,1,m,a,1.5,1,1\n": "line 2, column sample",
        HEADER + "e,1,m,a,0,1,inf\n": "line 2, column cost_usd",
        HEADER + 'e,"1,m,a,0,1,1\n': "not valid CSV",
        CLEAN + "Note,,,,,1,1234.75\n": "line 5, column task_id: '' is empty",
        "task_id,solved,Solved\n1,1,0\n": "'solved' and 'Solved' are both solved",
        "task_id,score,pass,correct\n1,1,1,0\n": "'pass' and 'correct' could each be the solved",
        "task_id,won\n1,1\n": "--map solved=THEIRS",
    }
    paths = [tmp_path / f"{number}.csv" for number in range(len(cases))]
    for path, text in zip(paths, cases, strict=True):
        path.write_text(text)
    result = import_traces(paths, store)
    for path, cause in zip(paths, cases.values(), strict=True):
        assert cause in result.failed[path]
    assert not store.path.exists()


@pytest.mark.parametrize("block", [5, 40, 1000])
def test_lines_are_counted_across_blocks_and_quoted_line_breaks(bring, store, monkeypatch, block):
    monkeypatch.setattr(reader, "_CSV_BLOCK", block)
    text = "task_id,solved,answer\r\n" + "1,1,a\r\n\r\n" * 6 + '2,0,"b\r\nc\r\nd"\r\n' + "3,1,e\r\n" * 9
    assert "line 26, column solved" in str(bring(text + "4,?,f").failed)
    assert bring(text).added == 16
    assert rows(store, "select answer from trajectories where task_id = '2'") == [("b\r\nc\r\nd",)]


def test_repeats_are_kept_and_a_file_that_grew_adds_only_its_new_rows(bring, store):
    assert bring("task_id,solved\n1,1\n1,1\n").added == 2
    grown = bring("task_id,solved\n1,1\n2,0\n1,1\n1,1\n")
    assert (grown.added, grown.already_there) == (2, 2)
    assert rows(store, "select env, scaffold, task_id, sample from trajectories order by all") == [
        ("runs", "runs", task, sample) for task, sample in [("1", 0), ("1", 1), ("1", 2), ("2", 0)]
    ]


def test_map_set_and_alias_make_two_teams_agree(bring, store, caplog):
    bring(
        "Bench,Item,LLM,OK,retry,note\nSWE,1,GPT-4o,won,on,slow\n",
        columns={
            "env": "bench",
            "task_id": "Item",
            "model": "llm",
            "solved": "OK",
            "components.retry": "retry",
        },
        values={"scaffold": "x", "tags.commit": "abc"},
        aliases={"model": {"GPT-4o": "gpt-4o", "Claude": "claude"}, "solved": {"won": "1"}},
    )
    [stored] = store.read()
    assert (stored.task.env, stored.arm.model, stored.arm.scaffold, stored.solved) == (
        "SWE",
        "gpt-4o",
        "x",
        True,
    )
    assert (stored.arm.components, stored.arm.tags) == ({"retry": "on"}, {"commit": "abc"})
    assert stored.metadata == {"note": "slow"}
    assert "--alias model:Claude matched nothing" in caplog.text
    with pytest.raises(UserError, match="Did you mean 'scaffold'"):
        bring(CLEAN, values={"scafold": "x"})
    assert "no column 'llm'" in str(bring(CLEAN, columns={"split": "llm"}).failed)


def test_an_error_is_never_scored(bring, store):
    bring("task_id,solved,end_reason\n1,0,error\n2,0,Step limit\n3,,\n")
    assert rows(store, "select solved, end_reason from trajectories order by task_id") == [
        (None, "error"),
        (False, "step_limit"),
        (None, "unknown"),
    ]
    assert rows(store, "select count(*) from scores") == [(1,)]


def test_two_stores_that_imported_one_file_merge(bring, store, tmp_path):
    bring(CLEAN)
    import_traces(tmp_path / "runs.csv", Store(tmp_path / "other"))
    shutil.copytree(tmp_path / "other", store.path, dirs_exist_ok=True)
    assert rows(store, "select count(*) from trajectories") == [(3,)]


@pytest.mark.parametrize("foot", ["Total,,1,1203.00,", "TOTAL:,,1", ",Average,50%,601.5,\nTotal,,1,1203,"])
def test_a_row_of_totals_is_no_task(bring, store, foot):
    assert bring(f"task_id,model,solved,cost_usd,note\ntotal,m,1,3,x\nb,m,0,1200,y\n{foot}\n").added == 2
    assert rows(store, "select sum(cost_usd) from trajectories") == [(1203,)]


@pytest.mark.parametrize(
    "dates",
    [
        ["4 Mar 2026"],
        ["2026/03/04"],
        ["March 4, 2026 12:00 AM"],
        ["04/03/2026", "25/03/2026"],
        ["3/4/26", "3/25/26"],
        ["1772582400"],
    ],
)
def test_a_date_that_can_mean_one_day_is_read(bring, store, dates):
    bring("task_id;solved;started_at\n" + "".join(f"{n};1;{each}\n" for n, each in enumerate(dates)))
    assert rows(store, "select min(started_at::timestamp)::varchar from trajectories") == [
        ("2026-03-04 00:00:00",)
    ]


@pytest.mark.parametrize("date", ["04/03/2026", "March 2026", "4 Mar 2026 10:00 EST", "46085"])
def test_a_date_that_could_mean_several_is_refused(bring, date):
    [cause] = bring(f"task_id;solved;started_at\na;1;{date}\n").failed.values()
    assert "line 2, column started_at" in cause


@pytest.mark.parametrize(
    "table",
    [
        "Task,small,big,notes\na,0,1,hard\nb,0,,easy\nc,1,1,\nTotal,1,2,\n",
        "Results\n\nQuestion;small;big\na;✗;✓\nb;✗;\nc;✓;✓\n",
        "model,a,b,c\nsmall,no,no,yes\nbig,yes,,yes\n",
    ],
)
def test_a_wide_table_needs_no_flag(bring, store, table):
    assert not bring(table).failed
    found = rows(
        store,
        "select model, list(task_id order by task_id), sum(solved::int) from trajectories group by 1 "
        "order by 1",
    )
    assert found == [("big", ["a", "c"], 2), ("small", ["a", "b", "c"], 1)]


def test_facts_about_an_episode_are_not_taken_for_systems(bring, store):
    bring("task_id,correct,timed_out,is_cached\na,1,0,0\nb,0,1,1\n")
    assert rows(store, "select count(*), count(distinct arm_id), sum(solved::int) from trajectories") == [
        (2, 1, 1)
    ]
