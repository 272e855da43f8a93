"""What an answer makes of the record: untouched pairs, arms played apart, stopped runs and older commits."""

from datetime import timedelta

import pytest

from whyloop.analysis import attribute
from whyloop.schema import Arm, Score, Task, Trajectory
from whyloop.schema.base import digest, now
from whyloop.schema.run import Planned, Run
from whyloop.traces.store.writer import Writer

GATE = ["attribute", "--fail-on", "worse"]
COMMENT = [*GATE, "--format", "comment"]


def arm_of(commit):
    return Arm(arm_id=commit, model="m", components={"commit": commit})


def untouched(commit, task, sample=0, **fields):
    """An episode as every commit plays it that does not touch it. Every third task fails."""
    alike = {"solved": task % 3 > 0, "reply_ids": f"{task}/{sample}", "asked_hash": "asked"} | fields
    solved = alike.pop("solved")
    return Trajectory(
        **{"arm": arm_of(commit), "end_reason": "finished", "record_id": "record"} | alike,
        episode_key=f"{commit}/{task}/{sample}",
        task=Task(env="e", task_id=str(task)),
        sample=sample,
        scores=[] if solved is None else [Score(scorer="s", solved=solved)],
    )


def tails(commits, task, sample=0, outcomes=(True, True)):
    """The two episodes of a task that a change touches, played together from their fork."""
    comparison = "+".join(commits)
    return [
        untouched(
            commit,
            task,
            sample,
            solved=solved,
            end_reason="error" if solved is None else "finished",
            comparison=comparison,
            asked_hash=commit,
            reply_ids=f"{task}/{sample} {comparison}/{commit}",
        )
        for commit, solved in zip(commits, outcomes, strict=True)
    ]


def write_run(store, commits, tasks, episodes, samples=1, arms=None, **config):
    planned = [
        Planned(f"{commit}/{task}/{sample}", commit, "e", 0, str(task), sample)
        for commit in commits
        for task in range(tasks)
        for sample in range(samples)
    ]
    config |= {"samples": samples}
    run = Run(command="run", plan_id=digest(planned), levels={"commit": list(commits)}, config=config)
    with Writer(store, run) as writer:
        writer.plan(arms or map(arm_of, commits), planned, [])
        for episode in episodes:
            writer.write(episode)


def record(store, commit, tasks, samples=1, **fields):
    episodes = [untouched(commit, task, n, **fields) for task in range(tasks) for n in range(samples)]
    write_run(store, [commit], tasks, episodes, samples)


def compare(store, commits, tasks, touched=0, outcomes=(True, True), **fields):
    """Play a new commit against a recorded one. It touches the first few tasks."""
    episodes = [untouched(commits[1], task, **fields) for task in range(touched, tasks)]
    episodes += [each for task in range(touched) for each in tails(commits, task, outcomes=outcomes)]
    write_run(store, commits, tasks, episodes)


def test_the_answer_says_what_was_touched_and_how_old_the_rest_is(store, traces):
    record(store, "a", 200)
    compare(store, "ab", 200, touched=14, replied_at=now() - timedelta(days=2.5))
    lines = traces(store, *COMMENT).splitlines()
    assert lines[0].endswith(" 14 of 200 episodes were affected; the rest asked exactly the same.")
    assert lines[6:-2] == [
        "- It rests on stored replies that are up to 3 days old.",
    ]
    assert "up to 3 days" in traces(store, "rates")


@pytest.mark.slow
def test_a_comment_on_several_commits_says_which_affected_what(store, traces):
    episodes = [untouched(commit, task) for commit in "abc" for task in range(1, 20)]
    first = [untouched(commit, 0, comparison="abc", reply_ids=commit.replace("b", "a")) for commit in "abc"]
    write_run(store, "abc", 20, first + episodes)
    first_line = traces(store, *COMMENT, code=1).splitlines()[0]
    assert "from a to c may lower" in first_line and "The gate passes 1 other change." in first_line
    assert "1 of 20 episodes was affected; the rest asked exactly the same." in first_line
    details = " ".join(traces(store, *GATE, "--details", code=1).split())
    assert "0 of 20 episodes were affected; all asked exactly the same." in details


def test_tails_that_were_played_again_are_no_second_try_and_no_second_look(store, records):
    record(store, "a", 200)
    record(store, "b", 200)
    write_run(store, "ab", 200, [each for task in range(14) for each in tails("ab", task)])
    [row] = records(attribute(store))
    assert (row["basis"], row["n_affected"], row["n_pairs"]) == ("controlled", 14, 200)
    assert row["note"] == "14 of 200 episodes were affected; the rest asked exactly the same"


def test_a_commit_that_changes_nothing_passes_with_few_tasks(store, traces):
    record(store, "a", 5)
    compare(store, "ab", 5)
    [row] = traces(store, *GATE, "--format", "json")
    assert (row["verdict"], row["ci_low"], row["n_affected"], row["n_needed"]) == ("no effect", 0, 0, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tasks", "fields", "reason"),
    [
        (5, {"solved": False}, "may lower the solve rate by more than 5 points"),
        (5, {"end_reason": "step_limit"}, "may lower the solve rate by more than 5 points"),
        (5, {"asked_hash": "another tool result"}, "may lower the solve rate by more than 5 points"),
        (200, {"asked_hash": "another prompt", "asked_model": "m"}, "own settings replaced what it changed"),
    ],
)
def test_the_same_replies_alone_pass_no_commit(store, traces, tasks, fields, reason):
    record(store, "a", tasks)
    compare(store, "ab", tasks, **fields)
    assert reason in traces(store, *COMMENT, code=1).splitlines()[0]


@pytest.mark.slow
@pytest.mark.parametrize("condition", ["worse", "hurts"])
@pytest.mark.parametrize("config", [{}, {"until_decided": True, "gate": True}])
def test_a_run_that_stopped_after_the_free_pairs_does_not_pass(store, traces, condition, config):
    record(store, "a", 100, samples=4)
    free = [
        untouched("b", task, n) for task in range(100) for n in range(4) if (task, n) not in [(1, 0), (2, 3)]
    ]
    write_run(store, "ab", 100, free, samples=4, **config)
    printed = traces(store, "attribute", "--fail-on", condition, "--format", "comment", code=1)
    assert "the run stopped with 2 of its pairs unplayed" in printed.splitlines()[0]


@pytest.mark.slow
def test_unplayed_pairs_are_missing_outside_a_gate_too(store, records):
    record(store, "a", 100, samples=4)
    free = [untouched("b", task, n) for task in range(100) for n in range(4) if task % 4 != n]
    write_run(store, "ab", 100, free, samples=4)
    [row] = records(attribute(store))
    assert row["verdict"] == "undecided"
    assert row["cautious_low"] < -0.25 and row["cautious_high"] > 0.25


@pytest.mark.slow
def test_rounds_that_an_early_stop_spared_are_not_missing(store, traces):
    record(store, "a", 100, samples=10)
    played = [untouched("b", task, n) for task in range(2, 100) for n in range(3)]
    played += [each for task in range(2) for n in range(3) for each in tails("ab", task, n)]
    write_run(store, "ab", 100, played, samples=10, until_decided=True, gate=True)
    [row] = traces(store, *GATE, "--format", "json")
    assert (row["basis"], row["effect"], row["n_affected"], row["n_pairs"]) == ("controlled", 0, 6, 300)


@pytest.mark.slow
@pytest.mark.parametrize("outcomes", [(None, None), (True, None), (None, True)])
def test_an_outage_on_the_affected_pairs_does_not_pass(store, traces, outcomes):
    record(store, "a", 400)
    compare(store, "ab", 400, touched=2, outcomes=outcomes)
    traces(store, *COMMENT, code=1)


@pytest.mark.slow
def test_a_kept_store_answers_for_the_latest_commits(store, traces, records):
    record(store, "a", 120)
    compare(store, "ab", 120, touched=30, outcomes=(True, False))
    assert "Changing the commit from a to b lowers the solve rate by 25 points" in traces(
        store, *COMMENT, code=1
    )
    compare(store, "ac", 120, touched=30)
    [row] = traces(store, *GATE, "--format", "json")
    assert (row["baseline"], row["level"], row["basis"], row["n_tasks"]) == ("a", "c", "controlled", 120)
    [older] = records(attribute(store, where="components['commit'] != 'c'"))
    assert (older["level"], older["basis"], older["n_affected"]) == ("b", "observational", None)
    write_run(store, "ca", 120, [])
    assert attribute(store).select("baseline, level").fetchall() == [("c", "a")]
    write_run(store, "ad", 120, [])
    assert "no pair to judge" in traces(store, *COMMENT, code=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_tagged", "is_pinned", "basis"),
    [(False, False, "observational"), (False, True, "controlled"), (True, True, "observational")],
)
def test_arms_that_were_played_apart_are_not_called_controlled(store, traces, is_tagged, is_pinned, basis):
    for name in "ab":
        arm = Arm(arm_id=name, model="m", **{"tags" if is_tagged else "components": {"version": name}})
        episodes = [
            untouched(name, task, arm=arm, reply_ids=f"{name}{task}", is_pinned=is_pinned)
            for task in range(80)
        ]
        write_run(store, name, 80, episodes, arms=[arm])
    [row] = traces(store, *GATE, "--format", "json")
    assert row["basis"] == basis
    assert ("this compares two runs" in (row["note"] or "")) == (basis == "observational")
