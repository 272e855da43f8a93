import duckdb
import pytest
from support import episode

from whyloop.analysis import connect
from whyloop.schema import Arm, Task
from whyloop.schema.run import Run
from whyloop.traces.store.writer import Writer

SOLVED = {
    "standard": range(1, 21),
    "cot_sc": range(35),
    "act": range(35),
    "react": range(20),
    "mine": range(5),
}


@pytest.fixture
def connection(store):
    with Writer(store, Run(study="s", command="run")) as writer:
        for strategy, solved in SOLVED.items():
            arm = Arm(arm_id=strategy, model="m", strategy=strategy, scaffold="default")
            for n in range(40):
                task = Task(env="hotpotqa", task_id=str(n))
                writer.write(episode(solved=n in solved, episode_key=f"{strategy}/{n}", arm=arm, task=task))
    return connect(store)


@pytest.mark.slow
def test_our_ordering_stands_beside_the_papers_with_the_intervals_of_attribution(connection):
    columns = "strategy, paper_rank, rank, paper_rate, solve_rate, paper_effect, effect, verdict, agrees"
    assert connection.sql(f"select {columns} from react_ordering()").fetchall() == [
        ("cot_sc", 1, 1, 0.334, 0.875, 0.06, 0.375, "helps", True),
        ("standard", 2, 3, 0.287, 0.5, 0.013, 0, "undecided", None),
        ("react", 3, 3, 0.274, 0.5, None, None, None, None),
        ("act", 4, 1, 0.257, 0.875, -0.017, 0.375, "helps", False),
    ]
    ours = connection.sql(
        "select strategy, ci_low, ci_high from react_ordering('act') where strategy != 'act'"
    )
    general = connection.sql(
        "select level, ci_low, ci_high from attribution('strategy', 'act') where level != 'mine'"
    )
    assert sorted(ours.fetchall()) == sorted(general.fetchall())
    with pytest.raises(duckdb.Error, match="Unknown baseline"):
        connection.sql("from react_ordering('cot')").fetchall()
