"""Where two episodes part."""

import pytest
from support import episode

from whyloop.analysis import connect
from whyloop.analysis.pages.pairs import Comparison
from whyloop.schema import Arm, Step


def played(store, system, solved, *actions):
    prompt = [Step(source="harness", observation=system)] * (system != "unchanged")
    steps = [*prompt, Step(source="user", observation="The task."), *(Step(action=each) for each in actions)]
    files = {} if system == "unchanged" else {"system": f"{system}.md"}
    arm = Arm(arm_id=system, components={"system": system}, files=files, fingerprints={"versions": "1"})
    store.write([made := episode(solved=solved, episode_key=system, arm=arm, steps=steps)])
    return made.trajectory_id


@pytest.mark.parametrize(("baseline", "own_step"), [("old", 3), ("unchanged", 2)])
def test_they_part_where_their_behaviour_differs_and_not_at_the_prompt(store, baseline, own_step):
    first = played(store, baseline, False, "search()", "Lyon")
    second = played(store, "new", True, "search()", "Paris")
    connection = connect(store)
    found = connection.execute("select diverges_at, differs_in from flips('system', ?)", [baseline])
    assert found.fetchall() == [(3, "action")]
    assert Comparison.read(connection, first, second).resumes_at == [own_step, 3]


def test_a_difference_in_the_prompts_alone_is_shown_as_that(store, traces):
    ids = played(store, "old", True, "Paris"), played(store, "new", True, "Paris")
    printed = traces(store, "diff", *ids)
    assert "Step 0, their prompts" in printed and "They differ only in their prompts." in printed
