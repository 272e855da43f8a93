"""Tasks that belong together are noticed with no option. Each environment of the store is one case."""

import pandas as pd
import pytest

from whyloop.analysis import attribute, connect
from whyloop.traces import Store, import_traces

# Each case describes a task from its group, its number and the arm, and has the grouping that is named.
CASES = {
    "column": (lambda group, n, arm: {"Repo": group}, "repo"),
    "conversation": (lambda group, n, arm: {"conversation_id": group}, "conversation_id"),
    "nested": (lambda group, n, arm: {"conversation_id": n // 2, "Repo": group}, "repo"),
    "conv": (lambda group, n, arm: {"conv_id": group}, "conv_id"),
    "crossing": (lambda group, n, arm: {"template": n % 6, "Repo": group}, "repo"),
    "within": (lambda group, n, arm: {"Repo": n // 2, "group": group}, "group"),
    "scenario": (lambda group, n, arm: {"scenario": group}, None),
    "swe": (
        lambda group, n, arm: {"task_id": f"scikit-learn__r{group}-{n}"},
        "the repository in their ids",
    ),
    "folders": (lambda group, n, arm: {"task_id": f"cases/{group}/{n}.yaml"}, "the folder in their ids"),
    "turns": (lambda group, n, arm: {"task_id": f"chat{group}-turn{n}"}, "the conversation in their ids"),
    "category": (lambda group, n, arm: {"category": group}, None),
    "category's folder": (
        lambda group, n, arm: {"task_id": f"t/c{group}/{n}", "category": f"C{group}"},
        None,
    ),
    "one folder": (lambda group, n, arm: {"task_id": f"HumanEval/{n}"}, None),
    "one task each": (lambda group, n, arm: {"Repo": n}, None),
    "an arm's own": (lambda group, n, arm: {"thread": f"{arm}{group}"}, None),
    "three": (lambda group, n, arm: {"Repo": group % 3}, None),
}


def table(env, describe, tasks=80, won=20):
    """The new arm wins the first tasks, which are in groups of ten."""
    return [
        {"env": env, "scaffold": arm, "task_id": str(n), "solved": arm == "x" and n < won}
        | {name: str(value) for name, value in describe(n // 10, n, arm).items()}
        for arm in ("react", "x")
        for n in range(tasks)
    ]


@pytest.fixture(scope="module")
def grouped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("groups")
    rows = [row for env, (describe, _) in CASES.items() for row in table(env, describe)]
    rows += table("ties", CASES["column"][0], won=0)
    rows += table("ungrouped ties", lambda group, n, arm: {}, won=0)
    rows += table("even", lambda group, n, arm: {"Repo": n % 8}, tasks=400, won=40)
    rows += table("ungrouped even", lambda group, n, arm: {}, tasks=400, won=40)
    rows += table("one big", lambda group, n, arm: {"Repo": max(n, 74)}, won=60)
    pd.DataFrame(rows).to_csv(folder / "results.csv", index=False)
    import_traces(folder / "results.csv", store := Store(folder / "store"))
    return store


@pytest.fixture(scope="module")
def effects(grouped, records):
    connection = connect(grouped)
    connection.execute("create or replace macro _family(env) as env")
    return {row["env"]: row for row in records(connection.sql("from attribution('scaffold')"))}


@pytest.mark.parametrize("case", CASES)
def test_wins_in_two_groups_of_eight_are_no_verdict(effects, case):
    row, name = effects[case], CASES[case][1]
    assert (row["effect"], row["verdict"]) == (0.25, "undecided" if name else "helps")
    if name:
        assert row["note"] == f"the tasks count as 8 groups, by {name}"
    elif case == "three":
        assert "by repo the tasks are in only 3 groups" in row["note"]
    else:
        assert row["note"] is None


@pytest.mark.parametrize("case", ["ties", "even"])
def test_groups_never_narrow_an_interval(effects, case):
    row, ungrouped = effects[case], effects[f"ungrouped {case}"]
    for low, high in [("ci_low", "ci_high"), ("cautious_low", "cautious_high")]:
        assert row[low] <= ungrouped[low] + 1e-12
        assert row[high] >= ungrouped[high] - 1e-12


def test_an_interval_of_uneven_groups_stays_in_the_metrics_range(effects):
    assert effects["one big"]["ci_high"] == 1


def test_no_effect_takes_no_more_tasks_where_no_group_moves(effects):
    assert effects["ties"]["verdict"] == "no effect"


@pytest.mark.slow
def test_the_answer_names_the_groups_and_a_gate_has_none(traces, grouped):
    asked = ["attribute", "--where", "env = 'column'"]
    assert "80 tasks in 8 groups by repo" in " ".join(traces(grouped, *asked).split())
    [row] = traces(grouped, *asked, "--fail-on", "hurts", "--format", "json")
    assert row["verdict"] == "helps"


@pytest.mark.slow
def test_a_slice_of_one_group_or_a_chosen_cluster_goes_by_tasks(grouped):
    def verdicts(**options):
        return attribute(grouped, where="env = 'column'", **options).df().verdict.tolist()

    assert verdicts(by="repo").count("helps") == 2
    assert verdicts(cluster="task_id") == ["helps"]
