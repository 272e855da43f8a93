import pytest

from whyloop.runners import Scripted, Study, Workflow, rescore, run
from whyloop.schema import Score
from whyloop.traces import UserError


def test_nodes_hand_over_vote_and_fall_back(planted, store):
    nodes = [
        {"id": "research", "prompt": planted.PLANTED},
        {"id": "spare", "fallback": True},
        {"id": "answer", "tools": False, "reads": ["research", "spare"], "draws": 3},
    ]
    silent_first = [{"id": "mute", "prompt": "Hush."}, {**nodes[0], "fallback": True}]
    model = Scripted(lambda request: "" if "Hush." in request.prompt else planted.solve(request))
    workflows = [Workflow(nodes), Workflow(silent_first)]
    run(Study(env=planted.Sums(), models=[model], strategies=workflows, limit=1), store)
    by_name = {each.arm.strategy: each for each in store.read()}
    voted, rescued = (by_name[each.name] for each in workflows)

    modules = [step.module_id for step in voted.steps]
    assert modules == ["research", "research", "handoff", "answer", "answer", "answer", "vote"]
    draws = [voted.request(step) for step in (3, 4, 5)]
    assert "noted-by-research" in draws[0]["prompt"]
    assert len({each["seed"] for each in draws}) == 3
    assert {each["temperature"] for each in draws} == {0.7}
    assert [(each.module_id, each.solved) for each in rescued.scores] == [
        ("mute", False),
        ("research", True),
        (None, True),
    ]
    assert voted.solved


@pytest.mark.slow
@pytest.mark.parametrize("tools", ["on", "off"])
def test_rescoring_renews_the_score_of_each_node_that_answered(planted, store, tools):
    class Lenient(planted.Sums):
        def score(self, problem, outcome):
            return [Score(scorer="sum", solved=outcome.answer in ("dunno", "no"))]

    model = Scripted(lambda request: "" if "Hush." in request.prompt else planted.solve(request))
    workflow = Workflow([{"id": "mute", "prompt": "Hush."}, {"id": "research"}])
    run(
        Study(env=planted.Sums(), models=[model], strategies=[workflow], limit=1, set={"tools": tools}), store
    )
    assert [rescore(store, env).judged for env in (planted.Sums(), Lenient(), Lenient())] == [0, 1, 0]
    assert [(each.module_id, each.solved) for each in store.read()[0].scores[3:]] == [
        ("research", True),
        (None, True),
    ]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([], "1 to 16 nodes"),
        ([{"id": "a"}, {"id": "a"}], "'a' of node 2 is taken"),
        ([{"id": "a", "reads": ["b"]}, {"id": "b"}], "earlier node for a to read 'b'"),
        ([{"id": "a", "tool": True}], "Did you mean 'tools'"),
        ([{"id": "a", "draws": 10**6}], "Node 1 draws"),
        (["print(1)"], "Node 1"),
    ],
)
def test_a_bad_workflow_is_refused(nodes, message):
    with pytest.raises(UserError, match=message):
        Workflow(nodes)
