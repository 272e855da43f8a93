"""Scoring comes after playing, and nothing that was played is lost to it."""

import threading
from copy import copy
from pathlib import Path

import pytest
from desk import Desk
from support import command, episode, printed_rows, rows

from whyloop.runners import Scripted, Study, Tool, Tools, rescore, run
from whyloop.schema import Score
from whyloop.traces import UserError
from whyloop.traces.store.publish import arrow_schema
from whyloop.traces.store.tables import TABLES


def scored_by(study, source):
    Path("own.py").write_text(source)
    return study.updated(set={"scorer": "own.py:right"})


def test_another_scorer_plays_nothing_again(store, study, agent):
    for scorer, solved, scored in [("match", 0, 0), ("number", 3, 6), ("number", 3, 0), ("match", 0, 6)]:
        progress = run(study.updated(set={"scorer": scorer}), store)
        assert rows(store, "select count(*), sum(solved::int) from trajectories") == [(6, solved)]
        assert (progress.scored, len(agent.asked)) == (scored, 6)


def test_a_scorer_that_fails_leaves_its_episode_stored_and_the_next_run_scores_it(store, study, agent):
    check = "assert task.id != 't1' or os.path.exists('up')"
    flaky = f"import os\ndef right(task, outcome):\n    {check}\n    return 1"
    study = scored_by(study, flaky)
    assert run(study, store).errors == 1
    [waiting] = store.read("solved is null")
    assert (waiting.end_reason, waiting.answer) == ("finished", "It is 0")
    assert "AssertionError" in waiting.error
    assert printed_rows("traces", "rates", "--store", store.path)[0]["n_unscored"] == 1
    assert run(study, store).unscored == 1
    Path("up").touch()
    assert run(study, store).scored == 1
    assert rows(store, "select count(solved), count(error) from trajectories") == [(6, 0)]
    assert len(agent.asked) == 6


def test_an_async_scorer_gives_several_scores_of_which_the_first_is_the_outcome(store, study):
    source = "async def right(task, outcome):\n    return {'right': task.gold in outcome.answer, 'short': 1}"
    run(scored_by(study, source), store)
    assert rows(store, "select scorer, sum(solved::int) from trajectories group by all") == [("right", 3)]
    assert rows(store, "select sum(solved::int) from trajectories", scorer="short") == [(6,)]


MEETING = """
import threading
others = threading.Barrier(3, timeout=0.3 if {alone} else 30)
def right(task, outcome):
    try:
        others.wait()
    except threading.BrokenBarrierError:
        return False
    return True
"""


@pytest.mark.parametrize("is_concurrent", [True, False])
def test_plain_scorers_run_side_by_side_unless_the_study_says_not(store, study, is_concurrent):
    study = scored_by(study, MEETING.format(alone=not is_concurrent))
    run(study.updated(concurrent_scoring=is_concurrent), store)
    assert {each.solved for each in store.read()} == {is_concurrent}


ASKED, IS_UP = [], threading.Event()


def down_on_t1(trajectory):
    ASKED.append(trajectory.task.task_id)
    assert IS_UP.is_set() or trajectory.task.task_id != "t1"
    return False


def test_a_rescoring_keeps_what_it_has_judged_and_goes_on_from_there(store):
    store.write(episode(f"t{n}") for n in range(4))
    with pytest.raises(
        UserError, match=r"(?s)down_on_t1 failed on the study episode .* the other 3 are stored"
    ):
        rescore(store, down_on_t1)
    assert rows(store, "select task_id from trajectories where solved") == [("t1",)]
    IS_UP.set()
    assert rescore(store, down_on_t1).judged == 1
    assert sorted(ASKED) == ["t0", "t1", "t1", "t2", "t3"]


class OwnTools(Desk):
    """Each task brings its own tools, and the scorer reads them."""

    def for_task(self, problem):
        own = copy(self)
        own.tools = [Tool(f"tool_{problem.id}")]
        return own

    def score(self, problem, outcome):
        return [Score(scorer="own", solved=[tool.name for tool in self.tools] == [f"tool_{problem.id}"])]


def test_a_run_and_a_rescoring_agree_where_each_task_has_its_own_tools(store):
    run(Study(env=OwnTools(), models=[Scripted(lambda request: "done")]), store)
    assert rescore(store, OwnTools()).judged == 0
    assert rows(store, "select distinct solved from trajectories") == [(True,)]


def test_a_rescoring_uses_the_scorer_that_the_latest_run_chose(store, study):
    run(study, store)
    run(study.updated(set={"scorer": "number"}), store)
    assert rescore(store).judged == 0
    assert rows(store, "select scorer, sum(solved::int) from trajectories group by all") == [("number", 3)]


def test_a_run_knows_which_scorer_a_rescoring_used(store, study):
    always = "def right(task, outcome): return True"
    run(scored_by(study, always), store)
    Path("own.py").write_text("def right(task, outcome): return not True")
    command("runners", "rescore", "--store", store.path)
    assert rows(store, "select sum(solved::int) from trajectories") == [(0,)]
    assert run(scored_by(study, always), store).scored == 6
    assert rows(store, "select sum(solved::int) from trajectories") == [(6,)]


def get_time() -> str:
    """Tell the time."""
    return "noon"


def test_another_scorer_of_tools_plays_nothing_again(store):
    def always(case, calls, answer):
        return True

    def never(case, calls, answer):
        return False

    cases = [{"id": "time", "utterance": "When?", "expected": [{"name": "get_time"}]}]
    for scorer, played, solved in [(always, 1, True), (never, 0, False), (always, 0, True)]:
        study = Study(env=Tools([get_time], cases, scorer=scorer), models=[Scripted(lambda _: "Noon.")])
        assert run(study, store).played == played
        assert rows(store, "select solved, scorer from trajectories") == [(solved, scorer.__name__)]


def test_a_failed_scoring_is_read_from_a_file_that_lacks_its_column(store, monkeypatch):
    with monkeypatch.context() as older:
        columns = {name: kind for name, kind in TABLES["trajectories"].items() if name != "scorer_failed"}
        older.setitem(TABLES, "trajectories", columns)
        arrow_schema.cache_clear()
        store.write([episode("waits", solved=None, error="The scorer failed: no server")])
        store.write([episode("other", solved=None, error="Something else")])
    arrow_schema.cache_clear()
    store.write([episode("new", solved=None, error="The scorer failed, said the agent")])
    for _ in ("as written", "compacted"):
        assert [each.task.task_id for each in store.read() if each.awaits_score] == ["waits"]
        store.compact()
