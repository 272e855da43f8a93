from dataclasses import replace
from types import SimpleNamespace

import pytest

from whyloop.analysis import attribute, reflections
from whyloop.runners import Abilities, Reply, Scripted, Search, Study, Workflow, run
from whyloop.traces import Store, UserError

NODES = [{"id": "research"}, {"id": "answer", "tools": False, "reads": ["research"]}]
SIZES = {"train": 2, "validation": 3, "test": 8}


@pytest.fixture(scope="module")
def searched(planted, tmp_path_factory):
    """The seed needs both of its modules mended. Two half-mended versions each solve some tasks."""

    def script(request):
        if request.prompt.startswith("Only"):
            knows = any(
                f"Question: {number}" in request.prompt for number in request.prompt.split("\n")[0].split()
            )
            return planted.solve(replace(request, prompt=planted.PLANTED * knows + request.prompt))
        return planted.solve(request)

    store = Store(tmp_path_factory.mktemp("store"))
    study = Study(
        env=planted.Sums(),
        models=[Scripted(script)],
        strategies=[Workflow(NODES)],
        set={"prompt.answer": "Be stubborn."},
    )
    search = Search(study, store, train=["s0", "s1"], validation=["s2", "s3", "s4"], test=8)
    narrow = search.derive(search.seed, prompts={"research": "Only 1002", "answer": "Copy."})
    wider = search.derive(narrow, prompts={"research": "Only 1002 1003"}, change="one more")
    other = search.derive(narrow, prompts={"research": "Only 1004"})
    for candidate in (narrow, wider, other):
        search.evaluate(candidate, search.tasks("validation"))
    return SimpleNamespace(**locals())


def test_the_views_give_lineage_the_matrix_and_its_front(searched, sql):
    ask = sql(searched.store)
    seed, narrow, wider, other = (
        each.candidate_id for each in (searched.search.seed, searched.narrow, searched.wider, searched.other)
    )
    assert ask("select candidate_id, ancestors, change, validation_score from lineage where version < 4") == [
        (seed, [], None, None),
        (narrow, [seed], "edited prompt.research; edited prompt.answer", pytest.approx(1 / 3)),
        (wider, [seed, narrow], "one more", pytest.approx(2 / 3)),
        (other, [seed, narrow], "edited prompt.research", pytest.approx(1 / 3)),
    ]
    [(diff,)] = ask(f"select diff from candidates where candidate_id = '{wider}'")
    assert diff.endswith("-Only 1002\n+Only 1002 1003")
    cells = f"select task_id, score from candidate_scores where candidate_id = '{wider}' order by all"
    assert ask(cells) == [("s2", 1), ("s3", 1), ("s4", 0)]
    assert ask("select candidate_id, top_on from pareto_front") == [(wider, ["s2", "s3"]), (other, ["s4"])]
    assert ask("select n_rollouts from rollouts where split = 'validation'") == [(9,)]


def test_each_edit_gets_a_share_on_tasks_that_no_record_shows(searched, planted):
    search, store = searched.search, searched.store
    best = search.derive(searched.wider, prompts={"research": planted.PLANTED})
    effects = attribute(store, **search.test(best, each_edit=True))
    shares = effects.filter("estimand = 'shapley'").select("factor, effect, n_tasks, basis").fetchall()
    assert sorted(shares) == [
        ("prompt.answer", 0.5, 8, "controlled"),
        ("prompt.research", 0.5, 8, "controlled"),
    ]

    run(searched.study, store)  # It plays every task, and knows of no split.
    assert {each.task_id for each in reflections(store)} == {f"s{n}" for n in range(20)} - {
        *search.tasks("test")
    }
    with pytest.raises(UserError, match="no training or validation task"):
        search.evaluate(best, search.tasks("test"))
    with pytest.raises(UserError, match=f"the search {search.name} has it in test"):
        Search(searched.study, store, train=search.tasks("test"), validation=0, test=0)


def test_a_version_is_one_candidate_and_names_no_file(searched, tmp_path):
    search = searched.search
    assert search.derive(searched.other, prompts={"research": "Only 1002\n"}) == searched.narrow
    assert search.derive(searched.narrow, prompts=search.prompts(search.seed)) == search.seed
    (notes := tmp_path / "notes.txt").write_text("private")
    [played] = search.evaluate(search.derive(search.seed, prompts={"research": f"@{notes}"}), ["s0"])
    assert played.request(0)["prompt"].startswith(str(notes))
    with pytest.raises(UserError, match="Did you mean 'answer'"):
        search.derive(search.seed, prompts={"anwser": "?"})


@pytest.mark.parametrize(
    ("changes", "sizes", "message"),
    [
        ({"vary": {"tools": []}}, {}, "one arm"),
        ({}, {"train": 15}, "test cannot have 8 tasks: 2 of the study's 20 are left"),
        ({}, {"train": ["s1"], "test": ["s1"]}, "'s1' belongs to train"),
        ({}, {"train": ["x"]}, "Unknown task 'x'"),
    ],
)
def test_a_bad_search_is_refused_before_it_writes(searched, store, changes, sizes, message):
    with pytest.raises(UserError, match=message):
        Search(searched.study.updated(**changes), store, **SIZES | sizes)
    assert not store.path.exists()


def test_tasks_keep_their_own_split_and_a_dead_model_stops_the_search(planted, store):
    class Labelled(planted.Sums):
        def problems(self, replicate):
            return [replace(each, split="test" if each.id < "s3" else None) for each in super().problems(0)]

    def dead(request):
        raise ConnectionError("no one there")

    search = Search(Study(env=Labelled(), models=[Scripted(dead)]), store, train=5, validation=2, test=4)
    assert sorted(search.tasks("train") + search.tasks("validation")) == [f"s{n}" for n in range(3, 10)]
    with pytest.raises(UserError, match=r"5 episodes .* ended in one error.*no one there"):
        search.evaluate(search.seed, search.tasks("train"))
    with pytest.raises(UserError, match=r"reflector scripted failed.*no one there"):
        search.ask("Well?")


def test_a_reflector_that_thinks_has_room_unless_its_tokens_are_given(planted, store):
    thinker = Scripted(lambda request: str(request.max_tokens), abilities=Abilities(text=False, thinks=True))
    study = Study(env=planted.Sums(), models=[Scripted(planted.solve)])
    given = [{}, {"reflector_tokens": 99}]
    limits = [Search(study, store, reflector=thinker, **SIZES, **each).ask("Why?") for each in given]
    assert limits == ["8192", "99"]


def test_the_reflector_spends_from_max_cost_and_stored_replies_are_free(planted, store):
    paid = Scripted(lambda request: Reply("Add.", prompt_tokens=1, completion_tokens=1), label="paid")
    prices = {"paid": {"input": 1e6, "output": 0}}
    study = Study(env=planted.Sums(), models=[Scripted(planted.solve)], prices=prices, max_cost=2)
    search = Search(study, store, reflector=paid, **SIZES)
    assert [search.ask("Well?"), search.ask("Well?")] == ["Add.", "Add."]
    for spend in (lambda: search.ask("Well?"), lambda: search.evaluate(search.seed, search.tasks("train"))):
        with pytest.raises(UserError, match="spent its max_cost"):
            spend()
    resumed = Search(study, store, reflector=paid, **SIZES)
    assert [resumed.ask("Well?") for _ in range(4)] == ["Add."] * 4
    with pytest.raises(UserError, match="needs prices"):
        Search(study.updated(prices={}), store, reflector=paid, **SIZES)
