import json
import shutil
import subprocess
import sys

import pytest

from whyloop.schema import Attempt, Step
from whyloop.schema.request_log import RequestLog
from whyloop.traces import Store
from whyloop.traces.store.writer import Writer

ESCAPE = "\x1b[2J"
REQUEST = {"prompt": f"Find é {ESCAPE}"}
COLUMNS = """env model estimand factor level baseline kind n_tasks n_dropped effect ci_low ci_high wins losses
    p_value p_holm basis verdict n_needed note baseline_mean level_mean cautious_low cautious_high
    baseline_errors level_errors p_errors p_slices n_acted n_pairs n_affected"""


@pytest.fixture(scope="module")
def study(tmp_path_factory, play):
    def steps(shown, answer):
        attempts = [
            Attempt(reply="??", verdict="malformed"),
            Attempt(reply="", request_edit=RequestLog().edit(REQUEST)),
        ]
        return [
            Step(action="open[door]", observation="ok", shown="ok"),
            Step(thought=ESCAPE, action="search[x]", observation="y " * 90, shown=shown, attempts=attempts),
            Step(action=f"finish[{answer}]"),
        ]

    episodes = []
    for scratchpad in ("on", "off"):
        for tools in ("on", "off"):
            arm = {"model": ESCAPE, "scaffold": f"scratchpad={scratchpad},tools={tools}"}
            arm["components"] = {"scratchpad": scratchpad, "tools": tools}
            outcomes = [scratchpad == tools == "on"] * 10 + [1, 0]
            played = play(outcomes, arm=arm, steps=steps("y " * 90 if scratchpad == "on" else "", scratchpad))
            episodes += [played[0].model_copy(update={"trajectory_id": f"{scratchpad}-{tools}"}), *played[1:]]
    store = Store(tmp_path_factory.mktemp("study"))
    store.write(episodes)
    return store


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["rates"], "scratchpad=on,tools=on       12   92%     65% to 99%"),
        (["rates", "--view", "regenerate_counts"], "malformed     12         12"),
        (["attribute"], "+42 points (+20 to +51)"),
        (["attribute", "--details"], "Plain contrasts, on e with"),
        (["ls"], "off-off"),
        (["ls", "--flipped-by", "scratchpad"], "off-on "),
        (["show", "off-on"], "shown         (withheld)"),
        (["diff", "on-on", "off-on"], "They diverge at step 1, in what the model was shown."),
        (["sql", "from steps"], "search[x]"),
    ],
)
def test_output_fits_the_terminal_and_cannot_steer_it(traces, study, args, expected):
    printed = traces(study, *args)
    assert expected in printed
    assert "\x1b" not in printed
    # A command is there to be copied, so it stays on one line.
    assert max(len(line) for line in printed.splitlines() if not line.startswith("  traces ")) <= 80


@pytest.mark.slow
def test_json_has_every_column_in_order(traces, study):
    rows = traces(
        study,
        "attribute",
        "--factor",
        "scaffold",
        "--baseline",
        "scratchpad=on,tools=on",
        "--by",
        "kind",
        "--format",
        "json",
    )
    assert list(rows[0]) == COLUMNS.split()
    assert [row["losses"] for row in rows] == [5] * 6


def test_flipped_tasks_are_the_wins_and_losses_with_their_divergence(traces, study):
    flips = traces(study, "ls", "--flipped-by", "scratchpad", "--baseline", "on", "--format", "json")
    assert [(row["task_id"], row["contrast"]) for row in flips] == [(str(task), -0.5) for task in range(10)]
    assert list(flips[0].values())[-4:] == ["on-on", "off-on", 1, "shown"]


def test_show_prints_the_exact_request(traces, study):
    assert json.loads(traces(study, "show", "on-on", "--request", 1)) == REQUEST


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "code"),
    [
        (["--fail-on", "hurts"], 0),
        (["--fail-on", "hurts", "--baseline", "on"], 1),
        (["--fail-on", "undecided", "--where", "task_id::int >= 10"], 1),
        (["--fail-on", "undecided", "--where", "task_id::int >= 10", "--margin", 0.9], 0),
        (["--fail-on", "hurts", "--where", "components['tools'] = 'on'"], 1),
        (["--fail-on", "hurts", "--where", "components['tools'] = components['scratchpad']"], 1),
    ],
)
def test_the_gate_passes_only_what_it_could_judge(traces, study, args, code):
    traces(study, "attribute", "--factor", "tools", "--format", "csv", *args, code=code)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["sql", "selec 1"], "syntax error"),
        (["sql", "select thougt from steps"], '"thought"'),
        (["sql", "from attribution('tools', 'of')"], "Unknown baseline 'of'"),
        (["attribute", "--factor", "tool"], "Did you mean 'tools'?"),
        (["attribute", "--factor", "tools", "--baseline", "none"], "Choose from: off, on"),
        (["attribute", "--by", "knd"], "Did you mean 'kind'?"),
        (["attribute", "--metric", "token"], "Did you mean 'tokens'?"),
        (["attribute", "--margin", "nan"], "above 0"),
        (["attribute", "--fail-on", "hurt"], "Did you mean 'hurts'?"),
        (["show", "on-on", "--request", 3], "no step 3"),
    ],
)
def test_a_mistake_gets_its_cause_and_cure(traces, study, args, message):
    assert message in traces(study, *args, code=2)


@pytest.mark.parametrize("args", [["rates"], ["ls"], ["show", "x"], ["attribute"], ["check"], ["compact"]])
def test_a_store_that_does_not_exist_is_not_an_empty_one(traces, store, args):
    assert "There is no store at" in traces(store, *args, code=2)


def test_an_empty_store_has_no_effects(traces, tmp_path):
    assert traces(Store(tmp_path), "attribute", "--format", "json") == []


@pytest.mark.parametrize(
    "query",
    [
        "select 1; copy (select 1) to '{}'",
        "with c as (copy (select 1) to '{}') select 1",
        "from enable_profiling(format = 'json', save_location = '{}')",
    ],
)
def test_sql_cannot_write(traces, study, query):
    [path] = study.path.glob("steps/*.parquet")
    traces(study, "sql", query.format(path), code=2)
    assert study.check() == {}


def test_check_names_each_damaged_file_and_rates_still_work(traces, study, tmp_path):
    assert traces(study, "check") == "No file is damaged.\n"
    copy = Store(shutil.copytree(study.path, tmp_path / "copy"))
    paths = [*copy.path.glob("arms/*"), *copy.path.glob("steps/*")]
    for path in paths:
        path.write_bytes(b"")
    assert [row["file"] for row in traces(copy, "check", "--format", "json", code=1)] == list(map(str, paths))
    assert "scratchpad=on,tools=on" in traces(copy, "rates")


def test_compact_merges_what_a_killed_run_left(traces, store, play):
    writer = Writer(store)
    for episode in play([1, 0]):
        writer.write(episode)
        writer.flush()
    assert traces(store, "compact") == "Merged 2 batches.\n"


def test_reading_imports_nothing_heavy(study):
    script = f"""
import sys
from whyloop.analysis import attribute
from whyloop.traces import Store
attribute(Store({str(study.path)!r})).fetchall()
print({{"pyarrow", "pydantic", "pandas", "numpy"}} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_arms_that_share_a_label_are_told_apart(traces, store, play):
    store.write(
        [each for commit in "ab" for each in play([1], arm={"scaffold": "x", "tags": {"commit": commit}})]
    )
    assert "x commit=b" in traces(store, "rates")
