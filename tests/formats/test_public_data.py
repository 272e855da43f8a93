"""Real files of each format, against values that were counted without whyloop."""

import csv

import pytest
from support import printed_rows, public_data, rows

from whyloop.analysis import connect
from whyloop.traces import import_traces

TOTALS = """
    select count(*), count(*) filter (solved), sum(n_steps), (select count(*) from tool_calls),
        sum(prompt_tokens), sum(completion_tokens)
    from trajectories
"""


@pytest.mark.parametrize(
    ("folder", "pattern", "totals"),
    [
        ("openai-chat", "", (20, 0, 285, 123, None, None)),
        ("atif", "simple*", (1, 0, 2, 1, 1120, 124)),
        ("atif", "multi_tool*", (1, 0, 3, 4, 9150, 635)),
        ("atif", "*invalid_json*", (1, 0, 4, 3, 2417, 200)),
        ("atif", "harbor_terminus2_su*", (4, 0, 10, 7, 7802, 1030)),
        ("inspect", "*popularity.json", (3, 2, 3, 0, 192, 6)),
        ("inspect", "*popularity*.eval", (10, 0, 10, 0, 620, 20)),
        ("inspect", "*deduplication.eval", (1, 0, 6, 5, None, None)),
        ("otel", "helm.json", (1, 0, 2, 1, 3776, 130)),
        ("otel", "openinference*", (1, 0, 3, 2, 4937, 98)),
        ("swe-agent", "", (3, 0, 21, 21, None, None)),
    ],
)
def test_totals(store, folder, pattern, totals):
    assert not import_traces(public_data(folder) / pattern, store).failed
    assert rows(store, TOTALS) == [totals]


def test_whole_folders_import_once(store):
    folders = [public_data(name) for name in ("atif", "inspect", "otel", "swe-agent", "openai-chat")]
    first, second = import_traces(folders, store), import_traces(folders, store)
    assert (first.added, first.failed) == (54, {})
    assert (second.added, second.already_there) == (0, 55)  # One Inspect log is there in both of its formats.


def test_tau_bench_gives_its_published_pass_k(store):
    import_traces(public_data("tau-bench"), store)
    assert rows(store, TOTALS) == [(200, 84, 2454, 1164, None, None)]
    assert rows(store, "select distinct model from trajectories") == [("gpt-4o",)]
    assert rows(store, "select count(*) from tool_calls where result is null") == [(0,)]
    passes = connect(store).sql("select round(pass_hat_k, 3), round(pass_at_k, 2) from pass_rates order by k")
    hat, at = zip(*passes.fetchall(), strict=True)
    assert (hat, at[-1]) == ((0.420, 0.273, 0.220, 0.200), 0.72)


def test_the_react_log_agrees_episode_by_episode(store):
    folder = public_data("react-logs")
    import_traces(folder, store)
    expected = csv.DictReader((folder / "fever_expected.csv").read_text().splitlines())
    assert set(rows(store, "select task_id, gold, coalesce(answer, ''), solved from trajectories")) == {
        (row["question_idx"], row["gold"], row["answer"], row["solved"] == "1") for row in expected
    }
    calls = dict(rows(store, "select name, count(*) from tool_calls group by name"))
    assert calls == {"search": 530, "lookup": 217, "finish": 491}
    assert rows(store, "select count(*) from attempts where verdict != 'accepted'") == [(12,)]
    assert rows(store, "select count(*) from trajectories where end_reason = 'step_limit'") == [(9,)]


@pytest.mark.slow
def test_outcomes_give_an_observational_attribution(store):
    import_traces(public_data("outcomes"), store, columns={"env": "benchmark", "scaffold": "harness"})
    counts = "select count(*), sum(solved::int), count(*) - count(solved), count(distinct model)"
    assert rows(store, f"{counts} from trajectories") == [(28523, 20031, 9, 34)]
    effects = {
        (row["model"], baseline): row
        for baseline in ("claude-code", "gemini-cli")
        for row in printed_rows(
            "traces", "attribute", "--factor", "scaffold", "--baseline", baseline, "--store", store.path
        )
        if (row["env"], row["level"]) == ("swe-bench", "openhands")
    }
    for key, flips in {
        ("claude-opus-4-7", "claude-code"): (41, 12),
        ("claude-sonnet-4-5", "claude-code"): (31, 32),
        ("Gemini-3-Flash", "gemini-cli"): (18, 31),
    }.items():
        assert (effects[key]["wins"], effects[key]["losses"], effects[key]["basis"]) == (
            *flips,
            "observational",
        )
    opus = effects["claude-opus-4-7", "claude-code"]
    figures = ("effect", "ci_low", "ci_high")
    # By default a repository's tasks count as one group, which widens the interval.
    assert [round(opus[name], 4) for name in figures] == [0.058, -0.0094, 0.1089]
    asked = ("--factor", "scaffold", "--baseline", "claude-code", "--cluster", "task_id")
    (apart,) = (
        row
        for row in printed_rows("traces", "attribute", *asked, "--store", store.path)
        if (row["env"], row["level"], row["model"]) == ("swe-bench", "openhands", "claude-opus-4-7")
    )
    assert [round(apart[name], 4) for name in figures] == [0.058, 0.0293, 0.0863]
