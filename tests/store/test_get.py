import shutil

from support import episode

from whyloop.schema import Attempt, Score, Step, ToolCall
from whyloop.schema.run import Run
from whyloop.traces import Store
from whyloop.traces.store.writer import Writer


def test_one_episode_is_read_whole_from_a_merged_and_rescored_store(store, tmp_path):
    step = Step(observation="y", shown="y", attempts=[Attempt(reply="x")], tool_calls=[ToolCall(name="f")])
    wanted, later = episode("a", steps=[step, step]), Score(scorer="later", solved=False)
    store.write([episode("b", steps=[step]), wanted])
    with Writer(store, Run(command="rescore")) as writer:
        writer.add_scores(wanted.trajectory_id, [later])
    (other := Store(tmp_path / "other")).write([wanted])
    shutil.copytree(other.path, store.path, dirs_exist_ok=True)
    rescored = wanted.model_copy(update={"scores": [*wanted.scores, later]})
    assert store.get(wanted.trajectory_id[:12]) == rescored
    store.compact()
    assert store.get(wanted.trajectory_id) == rescored
