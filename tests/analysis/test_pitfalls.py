"""Data that invite a wrong verdict: labels, mixed scorers, reruns, and tasks that are not independent."""

import pytest
from support import benchmark

from whyloop.analysis import attribute
from whyloop.runners import rescore
from whyloop.schema import Score
from whyloop.traces import UserError, import_traces

pytestmark = pytest.mark.slow

BASE, OTHER = {"scaffold": "react"}, {"scaffold": "x"}


def test_a_label_leaves_solved_alone_and_a_scorer_can_be_chosen(traces, store, play):
    def rates(*args):
        return [arm["solve_rate"] for arm in traces(store, "rates", "--format", "json", *args)]

    def why(episode):
        return None if episode.solved else Score(scorer="why", feedback="gave up")

    def lenient(episode):
        return True if episode.task.task_id in "0123" else None

    store.write(play([0] * 6 + [1] * 2, arm=BASE) + play([0] * 4 + [1] * 4, arm=OTHER))
    rescore(store, why)
    rescore(store, lambda episode: Score(scorer="length", score=7))
    assert rates() == [0.25, 0.5]
    assert sum(episode.solved for episode in store.read()) == 6
    assert "only labels" in traces(store, "attribute", "--scorer", "why", code=2)

    rescore(store, lenient)
    assert (rates(), rates("--scorer", "s"), rates("--scorer", "lenient")) == ([0.75, 1], [0.25, 0.5], [1, 1])
    [mixed], [chosen] = (
        traces(store, "attribute", "--format", "json", *args) for args in ([], ["--scorer", "s"])
    )
    assert "mix the scorers lenient" in mixed["note"]
    assert (chosen["note"], chosen["effect"]) == (None, 0.25)


def test_a_crash_is_the_lowest_score_where_scores_are_negative(store, play):
    def scored(arm, **fields):
        return [each.model_copy(update=fields) for each in play([1] * 8, arm=arm)]

    losses = scored(BASE, scores=[Score(scorer="loss", score=-2)])
    store.write(losses + scored(OTHER, scores=[], end_reason="crashed"))
    assert attribute(store, metric="score").select("effect").fetchall() == [(0,)]


@pytest.mark.parametrize("together", [True, False])
def test_a_rerun_of_one_arms_failures_is_noticed(traces, store, tmp_path, together):
    def table(name, rows):
        lines = [f"e,{arm},{task},{int(solved)}\n" for arm, task, solved in rows]
        (tmp_path / name).write_text("env,scaffold,task_id,solved\n" + "".join(lines))
        return tmp_path / name

    first = table("results.csv", [(arm, task, task % 2) for arm in ("react", "x") for task in range(60)])
    again = table("rerun.csv", [("x", task, task % 4 > 0) for task in range(0, 60, 2)])
    for files in [[again, first]] if together else [first, again]:
        import_traces(files, store)
    [row] = traces(store, "attribute", "--format", "json")
    assert (row["verdict"], row["p_holm"] < 0.001) == ("undecided", True)
    assert "depends on its outcome" in row["note"]


def test_more_samples_of_some_tasks_are_no_fault_in_themselves(store, play, records):
    def sampled(outcomes):
        return [(solved,) * (3 if task < 10 else 1) for task, solved in enumerate(outcomes)]

    store.write(play(sampled([0, 1] * 10), arm=BASE) + play(sampled([1] * 20), arm=OTHER))
    [row] = records(attribute(store))
    assert (row["verdict"], row["note"]) == ("helps", None)


@pytest.mark.parametrize(
    "name",
    [
        "30% of one arm's failures are errors, on 50 x 5",
        "10 repositories of 20 tasks",
        "Five environments of 200",
        "Costs, where 2% of both arms' episodes run away",
    ],
)
def test_false_verdicts_are_rare(name):
    assert benchmark("pitfalls").false_verdicts(name, runs=150) <= 0.06


@pytest.mark.parametrize(
    ("name", "least"),
    [("A gain of 0.1 in each of SWE-bench's repositories", 0.5), ("A saving of 20% on 100 tasks", 0.75)],
)
def test_real_effects_are_found(name, least):
    assert benchmark("pitfalls").found(name, runs=150) >= least


def test_reruns_as_replicates_count_once(store, play, records):
    for replicate in range(3):
        store.write(
            play([0, 0, 0, 1], arm=BASE, replicate=replicate) + play([1] * 4, arm=OTHER, replicate=replicate)
        )
    [plain], [clustered] = (records(attribute(store, cluster=cluster)) for cluster in (None, "task_id"))
    assert "4 groups, by task id" in plain["note"]
    for row in (plain, clustered):
        assert (row["verdict"], row["effect"]) == ("undecided", 0.75)
        assert row["p_value"] == pytest.approx(2 / 2**3)
    with pytest.raises(UserError, match="several values of 'scaffold'"):
        attribute(store, cluster="scaffold")
