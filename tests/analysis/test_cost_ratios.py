"""Costs are compared as ratios, with the whole bill beside them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from whyloop.analysis import attribute
from whyloop.traces import Store, import_traces

OLD = np.arange(1.0, 101)
# Most tasks get cheaper, and the first runs away.
NEW = np.where(OLD == 1, 4000.5, OLD * np.where(OLD % 2, 0.5, 0.7))


def bills(old, new):
    return pd.concat(
        pd.DataFrame({"task_id": range(len(costs)), "scaffold": arm, "solved": True, "cost_usd": costs})
        for arm, costs in (("react", old), ("x", new))
    )


@pytest.fixture(scope="module")
def billed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bills")
    bills(OLD, NEW).to_csv(folder / "bills.csv", index=False)
    import_traces(folder / "bills.csv", store := Store(folder / "store"))
    return store


def test_the_effect_is_the_geometric_mean_ratio_and_the_means_are_plain(billed, records):
    [row] = records(attribute(billed, metric="dollars"))
    logs = np.log(NEW / OLD)
    padded = np.append(logs, [logs.max(), -logs.max()])
    ends = stats.norm.interval(0.95, padded.mean(), stats.sem(padded, ddof=0))
    assert row["effect"] == pytest.approx(stats.gmean(NEW / OLD) - 1)
    assert [row["ci_low"], row["ci_high"]] == pytest.approx(np.expm1(ends))
    assert (row["baseline_mean"], row["level_mean"]) == pytest.approx((OLD.mean(), NEW.mean()))
    assert (row["verdict"], row["wins"], row["losses"]) == ("helps", 99, 1)


@pytest.mark.slow
def test_the_answer_has_percentages_the_bill_and_its_runaway(traces, billed):
    said = " ".join(traces(billed, "attribute", "--metric", "dollars").split())
    [runaway] = [each.trajectory_id for each in billed.read() if each.cost_usd == NEW[0]]
    assert "35% cheaper (13% to 51%)" in said
    assert "goes from 5,050 to 7,035 dollars (+39%)" in said
    assert f"With the change, 1 of 100 episodes ran up 57% of the bill: {runaway}." in said
    assert "such as 0.05 for 5%" in traces(billed, "attribute", "--metric", "dollars", "--margin", 5, code=2)


def test_a_gate_fails_on_a_bill_that_rose_though_the_typical_task_is_cheaper(traces, billed):
    said = traces(
        billed, "attribute", "--metric", "dollars", "--fail-on", "worse", "--format", "comment", code=1
    )
    assert "the whole bill rose by more than 5" in said


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [([0.0] * 60, [0.0] * 60, "no effect"), (OLD, 0 * OLD, "helps"), (OLD[:9], OLD[:9], "undecided")],
)
def test_a_cost_of_nothing_or_one_that_never_changes_is_judged(records, old, new, verdict):
    [row] = records(attribute(bills(old, new), metric="dollars"))
    assert row["verdict"] == verdict
    assert -1 < row["ci_low"] < row["ci_high"] < np.inf


def test_a_few_free_tasks_cannot_outweigh_the_rest(records):
    old = np.append(0.0001, OLD[1:])
    [row] = records(attribute(bills(old, np.where(OLD % 4, 2 * old, 0)), metric="dollars"))
    assert (row["effect"], row["verdict"]) == (pytest.approx(2 ** (0.75 - 0.25) - 1), "hurts")


def test_a_free_arm_saves_all(records):
    [row] = records(attribute(bills(OLD / 7, 0 * OLD), metric="dollars"))
    assert row["effect"] == pytest.approx(-1, abs=0.002)
    assert "to 0 dollars (-100%)" in row["note"]


def test_a_tasks_cost_is_the_mean_of_its_samples(records):
    samples = [
        bills([1] * 60, [cost] * 60).assign(sample=n) for n, cost in enumerate([5, 0.5, 0.5, 0.5, 0.5])
    ]
    [row] = records(attribute(pd.concat(samples), metric="dollars"))
    assert (row["effect"], row["verdict"]) == (pytest.approx(0.4), "hurts")


def test_the_bill_has_what_crashes_cost(records):
    table = bills([10] * 3 + [1] * 7, [50] * 3 + [1] * 7)
    table["end_reason"] = np.where(table.cost_usd == 50, "crashed", "finished")
    [row] = records(attribute(table.assign(solved=table.cost_usd < 50), metric="dollars"))
    assert "goes from 37 to 157 dollars" in row["note"]
