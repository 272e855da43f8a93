"""`qa`: tasks from a table, and their scorers."""

import csv
import json
from datetime import datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import rows

from whyloop.analysis import attribute
from whyloop.runners import Outcome, Scripted, Study, rescore, run
from whyloop.runners.envs.qa import environment
from whyloop.traces import UserError, import_traces

TASKS = [
    {"id": "a", "input": "Capital of France?", "gold": "Paris", "topic": "maps"},
    {"id": "b", "input": 'Six times\n"seven", in figures?', "gold": "42", "topic": "sums"},
]


def table(path, records, above=()):
    lines = [*above, list(records[0]), *(list(each.values()) for each in records)]
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for line in lines:
            book.active.append(line)
        book.create_sheet("Read me", 0).append(["These are our tasks."])
        book.save(path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(each) + "\n" for each in records))
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    else:
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file, delimiter=";").writerows(lines)
    return path


def tasks_in(path, columns=None, **options):
    problems = environment(path, columns, **options).problems(0)
    return [{"id": each.id, "input": each.input, "gold": each.gold, **each.metadata} for each in problems]


def solves(folder, gold, answer, **options):
    env = environment(table(folder / "t.jsonl", [{"input": "?", "gold": gold}]), **options)
    return env.score(env.problems(0)[0], Outcome("finished", answer))[-1].solved


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl", ".parquet"])
def test_every_kind_of_table_gives_the_same_tasks_under_usual_names(tmp_path, suffix):
    theirs = [
        dict(zip(["Task ID", "Question", "Answer", "topic"], each.values(), strict=True)) for each in TASKS
    ]
    assert tasks_in(table(tmp_path / f"t{suffix}", theirs, above=[["Our tasks"], []])) == TASKS


def test_a_sheet_is_read_as_a_spreadsheet_shows_it(tmp_path):
    golds = [42.0, 0.1 + 0.2, datetime(2024, 2, 1), True]
    path = table(tmp_path / "t.xlsx", [{"input": "?", "gold": gold} for gold in golds])
    found = [(each["id"], each["gold"]) for each in tasks_in(path)]
    assert found == [("1", "42"), ("2", "0.3"), ("3", "2024-02-01"), ("4", "true")]


def test_untidy_cells_are_tidied_or_named(tmp_path, caplog):
    (path := tmp_path / "t.csv").write_text(
        ",id,input,gold,town\n,1.0,?,x,Zu\u0308rich\n,2.0,?,x,ZÜRICH\n", "utf-8"
    )
    assert tasks_in(path)[0] == {"id": "1", "input": "?", "gold": "x", "town": "Zürich"}
    assert "has both 'Zürich' and 'ZÜRICH'" in caplog.text


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_an_input_keeps_its_text_exactly(tmp_path, suffix):
    inputs = ["    return x", "  a\n  b\n", "'-v' means what?", '"Hi," he said.', "e\u0301", "a\r\nb"]
    path = table(tmp_path / f"t{suffix}", [{"question": text, "gold": " x "} for text in inputs])
    assert [(each["input"], each["gold"]) for each in tasks_in(path)] == [(text, "x") for text in inputs]


@pytest.mark.parametrize(
    "text",
    ["gold, input\nx, -1\n", 'gold,input\nx, "-1"\n', "gold,input,trajectory_id\nx,'-1,a\n"],
    ids=["padded", "padded before a quote", "exported"],
)
def test_padding_and_an_exports_guard_are_no_part_of_an_input(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert [each["input"] for each in tasks_in(tmp_path / "t.csv")] == ["-1"]


def test_outcomes_are_imported_from_a_sheet_too(store, tmp_path):
    outcomes = [{"Task ID": 1, "Model": "m", "Solved": True}, {"Task ID": 2, "Model": "m", "Solved": 0}]
    assert import_traces(table(tmp_path / "t.xlsx", outcomes, above=[["Results"]]), store).added == 2
    assert rows(store, "select task_id, solved from trajectories order by 1") == [("1", True), ("2", False)]


def test_map_settles_which_column_is_which(tmp_path):
    path = table(tmp_path / "t.csv", [{"Frage": "?", "answer": "x", "expected": "y"}])
    with pytest.raises(UserError, match="'answer' and 'expected' could each be the gold"):
        tasks_in(path, {"input": "frage"})
    assert tasks_in(path, {"input": "frage", "gold": "expected"}) == [
        {"id": "1", "input": "?", "gold": "y", "answer": "x"}
    ]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (
            "ask,gold\nx,y\n",
            {},
            "no column input. Name one with --map input=THEIRS. Its columns are: ask, gold",
        ),
        ("id,input,gold\n1,x,y\n\n1,z,y\n", {}, "line 4 has the id '1', and so has line 2"),
        ("input,gold\nx,\n", {}, "line 2 has nothing under 'gold'"),
        ("input,gold\nx,#N/A\n", {}, "line 2 has the error #N/A"),
        ("input,gold\n", {}, "it has no tasks"),
        ("input,gold,folder\nx,y,lost\n", {}, "line 2 names the folder"),
        ("input,gold\nx,many\n", {"scorer": "number"}, "in line 2, the gold answer 'many' is not a number"),
        ('input,gold\nx,"1,234"\n', {"scorer": "number"}, "a decimal mark or a thousands separator"),
        ("input,gold\nx,(\n", {"scorer": "regex"}, "is not a regular expression"),
        ("input,gold\nx,y\n", {"scorer": "json"}, "is not JSON"),
        ("input,gold\nx,y\n", {"scorer": "exact"}, "Unknown scorer"),
        ("input,gold\nx,y\n", {"tolerance": 1}, "tolerance is for the scorer number"),
        ("input,gold\nx,y\n", {"template": "{context}"}, "Unknown column 'context'"),
        ("input,gold\nx,caf\xe9\n", {}, "not UTF-8"),
    ],
)
def test_a_mistake_names_its_cause(tmp_path, text, options, message):
    (path := tmp_path / "t.csv").write_text(text, encoding="latin-1")
    with pytest.raises(UserError, match=message):
        tasks_in(path, **options)


@pytest.mark.parametrize(
    ("scorer", "gold", "right", "wrong"),
    [
        ("match", "The Hague", ["hague", "**The  Hague.**"], ["The Hague, I think", ""]),
        ("match", "A", ["a.", "(A)"], ["", "the", "B"]),
        ("match", "-3.14", ["−3.14", "-3.14."], ["3.14", "-314", "-3 14"]),
        ("match", "1000.0", ["1,000", "1000"], ["1.000", "100"]),
        ("match", "C++", ["c++"], ["C", "C#"]),
        ("match", "U.S.", ["US"], ["U"]),
        ("match", "Zürich", ["Zu\u0308rich"], ["Zurich"]),
        ("match", ["NYC", "New York"], ["nyc", "new york"], ["York"]),
        ("match", "5", ["5.", "**5**", '"5"', "(5)", "[5]"], ["5!", "5'", "5*"]),
        ("match", "10²", ["10^2"], ["102"]),
        ("match", "1½", ["1 1/2"], ["11/2"]),
        ("match", "5!", ["5 !", "**5!**"], ["5", "5!!"]),
        ("match", "(1 2]", ["( 1, 2 ]"], ["[1 2)", "(1 2)", "1 2"]),
        ("match", "(1, 2)", ["(1, 2)."], ["[1, 2]", "{1, 2}"]),
        ("match", "a-b", ["a - b", "a\u2212b"], ["a*b", "a/b", "a+b", "a b"]),
        ("match", "(1+2)*3", ["(1 + 2) * 3"], ["1+2*3", "1+(2*3)"]),
        ("match", "x != 1", ["x!=1"], ["x = 1", "x == 1"]),
        ("match", "size!=1", ["size != 1"], ["size=1"]),
        ("match", "f'(x)", ["f'(x)."], ["f(x)", "f''(x)"]),
        ("match", "B", ["B)", "*B*", "'B'", '"**B**"'], ["B-", "B*"]),
        ("match", "Paris", ["Paris!", "Paris!!", "'Paris'", "(Paris)", "- Paris"], []),
        ("match", "Paris, France", ["Paris (France)", "Paris - France", "Paris/France"], []),
        ("match", "X-ray of COVID-19", ["x ray of covid\u201319"], []),
        ("match", "Guns N' Roses and R2-D2 in the '90s", ["Guns N Roses and R2 D2 in the 90s"], []),
        ("match", "-inf", ["\u2212inf"], ["inf"]),
        ("match", "1990-1995", ["1990\u20131995"], ["1990/1995"]),
        ("contains", "5!", ["It is 5!, I think"], ["It is 5."]),
        ("contains", "4", ["It is 4.", "It is 4!", "4, I think"], ["42", "3.4", "-4", "4.5"]),
        ("contains", "東京", ["首都は東京です"], ["京都"]),
        (
            "number",
            1234.5,
            ["2 + 2 gives $1,234.50.", "1234,5", "1.2345e3", "2469/2"],
            ["1234.5 or 7", "none"],
        ),
        ("number", "So 5 - 1005 is it.\n#### -1,000", ["-1000", "−1,000"], ["1000"]),
        ("number", 10**20, [str(10**20)], [str(10**20 + 1)]),
        ("regex", r"^\d{2}$", ["42"], ["421"]),
        ("json", {"a": [1, True]}, ['So [1]:\n```json\n{"a": [1.0, true]}\n```'], ['{"a": [1, 1]}', "{"]),
    ],
)
def test_the_built_in_scorers(tmp_path, scorer, gold, right, wrong):
    assert [each for each in right + wrong if solves(tmp_path, gold, each, scorer=scorer)] == right


def test_a_right_answer_in_a_sentence_fails_with_a_hint(tmp_path, caplog):
    caplog.set_level("INFO", "whyloop")
    assert not solves(tmp_path, "Paris", "Lyon") and not caplog.text
    assert not solves(tmp_path, "Paris", "It is Paris.") and "scorer=contains" in caplog.text


def test_a_tolerance_and_a_part_of_the_answer(tmp_path):
    assert solves(tmp_path, 0.3, "0.31", scorer="number", tolerance=0.01)
    assert not solves(tmp_path, 0.3, "0.311", scorer="number", tolerance=0.01)
    assert solves(tmp_path, "B", "Answer: A? No. Answer: B", extract=r"Answer: (\w)")
    assert not solves(tmp_path, "B", "B", extract=r"Answer: (\w)")


@pytest.mark.slow
def test_other_columns_reach_the_model_the_scorer_and_by(store, tmp_path):
    (tmp_path / "judge.py").write_text(
        "def on_topic(task, outcome): return outcome.answer == task.metadata['topic']"
    )
    study = Study(
        env="qa",
        data=table(tmp_path / "t.csv", TASKS),
        folder=tmp_path,
        models=[
            Scripted(
                lambda request: "maps" if "Tell" in request.prompt and "[maps]" in request.prompt else "no"
            )
        ],
        set={"scorer": "judge:on_topic", "template": "[{Topic}] {input}"},
        vary={"system": ["unchanged", "Tell the topic."]},
    )
    run(study, store)
    assert attribute(store, by=["topic"]).select("topic, effect").fetchall() == [("maps", 1), ("sums", 0)]


@pytest.mark.slow
def test_only_an_edited_task_is_played_again(store, tmp_path):
    (tmp_path / "work").mkdir()
    tasks = [TASKS[0] | {"folder": ""}, TASKS[1] | {"folder": "work"}]
    study = Study(env="qa", data=table(tmp_path / "t.csv", tasks), models=[Scripted(lambda _: "It is 42")])
    assert run(study, store).played == 2
    assert run(study.updated(data=table(tmp_path / "t.xlsx", tasks)), store).played == 0
    (tmp_path / "work" / "notes.txt").write_text("new")
    assert run(study, store).played == 1
    assert run(study.updated(set={"scorer": "contains"}), store).scored == 2
    assert rows(store, "select task_id, scorer from trajectories where solved") == [("b", "contains")]


@pytest.mark.slow
def test_a_command_scores_the_answer_and_what_the_agent_left_in_its_folder(store, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "check.sh").write_text(
        '[ "$WHYLOOP_TASK_ID" = 3 ] && sleep 60\n'
        'echo "on $WHYLOOP_TASK_TOPIC"; [ "$(cat)" = "$WHYLOOP_TASK_GOLD" ] && [ -f made ]\n'
    )
    tasks = [{"input": text, "gold": "yes", "folder": "work", "topic": "x"} for text in ("yes", "no", "yes")]
    settings = {"scorer": "cmd:sh check.sh", "scorer_time_limit": 2}
    data = table(tmp_path / "t.csv", tasks)
    run(Study(env="qa", data=data, folder=tmp_path, agent="cmd:tee made", set=settings), store)
    assert rows(
        store,
        "select s.solved, feedback from scores s join trajectories using (trajectory_id) order by task_id",
    ) == [
        (True, "Exit code 0. on x"),
        (False, "Exit code 1. on x"),
        (False, "It took over 2 s."),
    ]
    with pytest.raises(UserError, match="files that are gone"):
        rescore(store)
