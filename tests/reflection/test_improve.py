"""`improve` on our own loop and on a function, with scripted models."""

import json
import math
import re
from collections import Counter
from dataclasses import replace
from functools import partial

import gepa
import pytest
from mock_server import completion, serving
from support import real_model

from whyloop.analysis import attribute, evidence, reflections
from whyloop.runners import GEPAAdapter, Reply, Scripted, Search, Study, Workflow, improve, run
from whyloop.runners.search.differences import Differences
from whyloop.traces import UserError

slow = pytest.mark.slow

SIZES = {"train": 4, "validation": 4, "test": 8}
SEED = "Do your best."


def saying(*replies):
    """A reflector that gives these replies in turn, and then the last one. `asked` has its prompts."""
    asked = []

    def script(request):
        asked.append(request.prompt)
        reply = replies[min(len(asked), len(replies)) - 1]
        text = f"```\n{reply}\n```" if isinstance(reply, str) else json.dumps(reply)
        return Reply(text, prompt_tokens=1, completion_tokens=1)

    reflector = Scripted(script, label="reflector")
    reflector.asked = asked
    return reflector


def counted(script, label="scripted"):
    """A token is a word."""

    def count(request):
        return Reply(script(request), prompt_tokens=len(request.prompt.split()), completion_tokens=1)

    return Scripted(count, label=label)


@pytest.fixture
def sums(planted):
    return Study(env=planted.Sums(), models=[counted(planted.solve)])


@pytest.fixture
def improved(store, tmp_path):
    return partial(improve, store=store, evidence=evidence, out=tmp_path / "better", proposals=1, **SIZES)


def shares(result):
    return [(share.edit, share.effect["effect"], share.is_dropped) for share in result.shares]


@slow
def test_gepa_is_shown_why_episodes_fail_and_a_useless_edit_is_dropped(planted, sums, improved, store, sql):
    # Another study has solved every task, the held-out ones too.
    run(sums.updated(set={"system.add": planted.PLANTED}), store)
    reflector = saying("Guess.", f"{SEED} Be polite.\n{planted.PLANTED}")
    result = improved(sums, reflector=reflector)

    [effect] = result.effects
    assert (effect["effect"], effect["n_tasks"], effect["basis"]) == (1, 8, "controlled")
    assert shares(result) == [
        ('prompt.react: added "Be polite."', 0, True),
        (f'prompt.react: added "{planted.PLANTED}"', 1, False),
    ]
    assert [path.name for path in result.files] == ["changes.diff", "prompt.react.md"]
    assert result.files[1].read_text() == f"{SEED}\n{planted.PLANTED}\n"
    assert result.files[0].read_text().endswith(f" {SEED}\n+{planted.PLANTED}\n")
    assert attribute(store, study=f"{result.search}-test").select("effect").fetchall() == [(1,)]

    first = reflector.asked[0]
    assert len(reflector.asked) == 2
    assert "Kinds of failure in its 3 episodes so far: 3 " in first
    assert re.search(
        r"the failed one has:\n.*\nAction: Finish\[dunno\]\n(.*\n)*?The solved one has:\n.*\n.*\[80", first
    )
    ask = sql(store)
    for split, task in ask("select split, task_id from splits where split != 'train'"):
        assert f"{1000 + int(task[1:])} plus" not in "".join(reflector.asked), split
    # The first proposal mended none of the three tasks that it was written for, and met no other.
    assert ask("select n_train, n_validation from lineage where version = 1") == [(3, 0)]


@slow
def test_a_study_that_is_played_meanwhile_does_not_change_a_resume(planted, sums, improved, store):
    reflector = saying("Guess.")
    improved(sums, reflector=reflector, rounds=1)
    run(sums.updated(set={"system.add": planted.PLANTED}), store)
    improved(sums, reflector=reflector, rounds=1)
    assert len(reflector.asked) == 1


@slow
def test_a_winner_that_only_knows_the_searchs_tasks_is_not_written(planted, improved, store, tmp_path):
    def script(request):
        knows = "Recall." in request.prompt and any(f"{1000 + n} plus" in request.prompt for n in range(8))
        return planted.solve(replace(request, prompt=planted.PLANTED + request.prompt) if knows else request)

    tasks = [f"s{n}" for n in range(20)]
    splits = {"train": tasks[:4], "validation": tasks[4:8], "test": tasks[8:]}
    result = improved(
        Study(env=planted.Sums(), models=[Scripted(script)]), reflector=saying("Recall."), **splits
    )
    assert result.winner.prompts == {"react": "Recall."}
    assert (result.is_confirmed, result.effects[0]["effect"], result.files) == (False, 0, [])
    assert not (tmp_path / "better").exists()


@slow
def test_a_fix_for_tasks_that_validation_happens_to_lack_is_still_tested(planted, improved, store):
    def script(request):
        is_beyond_help = any(f"{1000 + n} plus" in request.prompt for n in range(4, 8))
        return "Action: Finish[dunno]" if is_beyond_help else planted.solve(request)

    tasks = [f"s{n}" for n in range(20)]
    splits = {"train": tasks[:4], "validation": tasks[4:8], "test": tasks[8:]}
    study = Study(env=planted.Sums(), models=[Scripted(script)])
    result = improved(study, reflector=saying(planted.PLANTED), rounds=1, **splits)
    assert (result.is_confirmed, result.effects[0]["effect"]) == (True, 1)
    # Nor do the tasks that chose it count in a later answer.
    assert attribute(store).select("effect, n_tasks").fetchall() == [(1, 12)]


@slow
def test_ace_grows_a_playbook_and_writes_only_the_bullet_that_helps(planted, sums, improved, store, sql):
    tags = [{"id": "b1", "tag": "neutral"}]
    reflector = saying({"add": ["Guess."], "tags": []}, {"add": [planted.PLANTED], "tags": tags})
    result = improved(sums, method="ace", reflector=reflector)
    assert list(result.winner.playbook.values()) == ["Guess.", planted.PLANTED]
    assert [share.is_dropped for share in result.shares] == [True, False]
    assert result.files[1].read_text() == f"{SEED}\nPlaybook:\n[b2] {planted.PLANTED}\n"
    assert sql(store)("select bullet_id, neutral from bullets") == [("b1", 1), ("b2", 0)]


@slow
def test_aflow_adds_a_node_and_what_it_writes_can_be_played(planted, sums, improved, store, sql):
    node = {"action": "write", "tools": True, "draws": 1, "reads_previous": False}
    reflector = saying(
        node | {"change": "no node", "action": "remove", "id": "react", "prompt": ""},
        node | {"change": "guess", "id": "react", "prompt": "Guess."},
        node | {"change": "check", "id": "check", "prompt": planted.PLANTED},
    )
    result = improved(sums, method="aflow", reflector=reflector)
    assert [each["id"] for each in result.winner.workflow] == ["react", "check"]
    assert result.effects[0]["effect"] == 1
    _, strategy, _, setting = result.options
    played = sums.updated(name="after", strategies=[strategy], set=dict([setting.split("=")]))
    run(played, store)
    assert [each.solved for each in store.read(study="after")] == [True] * 20


@slow
def test_examples_samples_until_it_has_a_solved_episode_to_show(planted, improved):
    def script(request):
        instructions, _, task = request.prompt.rpartition("Question:")
        knows = "Finish[80" in instructions or (request.temperature > 0 and "1001 plus" in task)
        return planted.solve(replace(request, prompt=f"{planted.PLANTED if knows else ''} Question:{task}"))

    result = improved(
        Study(env=planted.Sums(), models=[Scripted(script)]), method="examples", train=["s0", "s1"]
    )
    assert result.effects[0]["effect"] == 1
    assert re.findall(r"\d+ plus|Finish.*", result.files[1].read_text()) == ["1001 plus", "Finish[8001]"]


@slow
@pytest.mark.parametrize(("margin", "is_confirmed"), [(0.5, True), (0.05, False)])
def test_a_saving_is_written_only_if_it_is_shown_to_lose_nothing(
    planted, sums, improved, margin, is_confirmed
):
    wordy = sums.updated(set={"system": f"{planted.PLANTED} Be {'very ' * 50}careful."})
    reflector = saying("Short.", planted.PLANTED)
    result = improved(wordy, aim="cost", margin=margin, rounds=2, reflector=reflector)
    solved, tokens = result.effects
    assert result.winner.prompts == {"react": planted.PLANTED}
    assert (solved["effect"], tokens["verdict"], result.is_confirmed) == (0, "helps", is_confirmed)
    assert bool(result.files) == is_confirmed


@slow
def test_a_cheaper_model_learns_from_the_studys_own_and_is_tested_against_it(planted, improved):
    dear = counted(
        lambda request: planted.solve(replace(request, prompt=planted.PLANTED + request.prompt)), "dear"
    )
    prices = {"dear": {"input": 10, "output": 10}, "cheap": {"input": 1, "output": 1}}
    reflector = saying(f"{SEED} {planted.PLANTED}")
    study = Study(env=planted.Sums(), models=[dear], prices=prices)
    result = improved(study, cheaper_model=counted(planted.solve, "cheap"), margin=0.5, reflector=reflector)
    solved, dollars = result.effects
    assert "Another episode solved this task" in reflector.asked[0]
    assert (solved["baseline_mean"], solved["level_mean"]) == (1, 1)
    assert -0.9 < dollars["effect"] < -0.85
    assert shares(result) == [(f'prompt.react: added "{planted.PLANTED}"', 1, False)]


@slow
def test_it_stops_at_max_cost_goes_on_from_there_and_writes_over_nothing(planted, sums, improved, tmp_path):
    study = sums.updated(prices={"reflector": {"input": 1e6, "output": 0}}, max_cost=1.5)
    reflector = saying("Guess.", planted.PLANTED)
    with pytest.raises(UserError, match=r"spent its max_cost of \$1.5"):
        improved(study, reflector=reflector)
    assert len(reflector.asked) == 1
    result = improved(study, reflector=reflector)
    assert (result.is_confirmed, result.spent_usd, len(reflector.asked)) == (True, 1, 2)
    result.files[1].write_text("My own words.")
    with pytest.raises(UserError, match="holds something else"):
        improved(study, reflector=reflector)
    assert (result.files[1].read_text(), len(reflector.asked)) == ("My own words.", 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gpea"}, "Did you mean 'gepa'"),
        ({"test": 5}, "at least 1 and 6"),
        ({"edit": "AGENTS.md"}, "AGENTS.md is none of these"),
        ({"edit": "tool.nte"}, "Did you mean 'tool.note.description'"),
        ({"edit": "tools", "method": "ace"}, "not to a tool"),
        ({"out": "."}, "not a new or empty folder"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_asked_or_stored(planted, improved, store, options, message):
    model = saying("Anything.")
    with pytest.raises(UserError, match=message):
        improved(Study(env=planted.Sums(), models=[model]), **options)
    assert not model.asked
    assert not store.path.exists()


def test_tasks_are_dealt_by_default_and_an_edit_is_a_sentence(sums, store):
    search = Search(sums.updated(set={"system": "One. Two.\n\n- Three"}), store)
    assert [len(search.tasks(split)) for split in ("train", "validation", "test")] == [5, 5, 10]
    differences = Differences(search, search.derive(search.seed, prompts={"react": "Two.\n\n- 3\n- Four"}))
    texts = [search.prompts(differences.with_only(numbers))["react"] for numbers in ([], [0], [1], [2])]
    assert texts == [
        "One. Two.\n\n- Three",
        "Two.\n\n- Three",
        "One. Two.\n\n- 3",
        "One. Two.\n\n- Three\n- Four",
    ]


def test_a_new_heading_comes_and_goes_with_its_rules(sums, store):
    search = Search(sums.updated(set={"system": "# Role\nAdd."}), store)
    candidate = search.derive(search.seed, prompts={"react": "# Role\nAdd.\n\n# Tips\nCarry.\nCheck."})
    differences = Differences(search, candidate)
    assert len(differences.labels) == 2
    texts = [search.prompts(differences.with_only(numbers))["react"] for numbers in ([], [1])]
    assert texts == ["# Role\nAdd.", "# Role\nAdd.\n\n# Tips\nCheck."]


@slow
def test_the_adapter_lets_the_gepa_package_rewrite_one_module(planted, sums, store):
    nodes = [{"id": "research"}, {"id": "answer", "tools": False, "reads": ["research"]}]
    reflector = saying(planted.PLANTED)
    search = Search(sums.updated(strategies=[Workflow(nodes)]), store, reflector=reflector, **SIZES)
    found = gepa.optimize(
        search.prompts(search.seed),
        search.tasks("train"),
        search.tasks("validation"),
        adapter=GEPAAdapter(search, reflections),
        reflection_lm=search.ask,
        stop_callbacks=lambda state: state.i >= 0,
    )
    assert found.best_candidate == {"research": planted.PLANTED, "answer": SEED}
    assert "by-research" in reflector.asked[0]
    assert "by-answer" not in reflector.asked[0]


def ask_once(task, components, client):
    messages = [{"role": "system", "content": SEED}, {"role": "user", "content": task.input}]
    return client.chat.completions.create(model="m", messages=messages).choices[0].message.content


@slow
def test_a_function_is_improved_and_played_together_with_its_original(planted, improved):
    def answer(body):
        system, task = (each["content"] for each in body["messages"])
        return completion(str(int(task.split()[0]) + 7000) if planted.PLANTED in system else "dunno")

    with serving(answer) as server:
        study = Study(env=planted.Sums(), agent=ask_once, models=[server.chat])
        result = improved(study, method="ace", reflector=saying({"add": [planted.PLANTED], "tags": []}))
    assert (result.effects[0]["effect"], result.effects[0]["basis"]) == (1, "controlled")
    assert result.files[1].name == "system.md"


@pytest.mark.model
@pytest.mark.parametrize("method", ["ace", "aflow"])
def test_a_real_reflector_is_held_to_the_form_of_a_proposal(sums, improved, method, store, sql):
    improved(sums, method=method, reflector=real_model(), reflector_tokens=16, rounds=1)
    [(reply,)] = sql(store)("select answer from _file_trajectories where role = 'ask'")
    assert re.match(r'\s*{\s*"(add|change)"', reply)


def failing(planted, fails):
    """A study whose model raises for the requests that `fails` picks."""

    def script(request):
        if fails(request.prompt):
            raise ConnectionError("not served")
        return planted.solve(request)

    return Study(env=planted.Sums(), models=[Scripted(script)])


def tip(text):
    return {"add": [text], "tags": []}


@slow
def test_a_candidate_that_the_server_refuses_is_dropped_and_the_search_goes_on(planted, improved):
    study = failing(planted, lambda prompt: "Forbidden." in prompt)
    reflector = saying(tip("Forbidden."), tip(planted.PLANTED))
    result = improved(study, method="ace", reflector=reflector, validation=6)
    assert list(result.winner.playbook.values()) == [planted.PLANTED]
    assert result.is_confirmed


@slow
@pytest.mark.parametrize("n_failures", [1, math.inf], ids=["hiccup", "outage"])
def test_an_error_of_the_server_neither_counts_against_a_candidate_nor_changes_a_resume(
    planted, improved, n_failures
):
    seen = Counter()

    def fails(prompt):
        """It begins once the fix has solved a task."""
        seen["since"] += bool(seen["since"]) or (planted.PLANTED in prompt and "Observation 1" in prompt)
        return 1 < seen["since"] <= 1 + n_failures and not seen["mended"]

    study, reflector = failing(planted, fails).updated(concurrency=1), saying(planted.PLANTED)
    search = partial(improved, study, reflector=reflector, rounds=1, train=1, validation=2)
    if n_failures > 1:
        with pytest.raises(UserError, match=r"not served.*goes on from here"):
            search()
        seen["mended"] = 1
    result, n_requests = search(), seen["since"]
    assert (result.effects[0]["effect"], len(reflector.asked)) == (1, 1)
    assert (search().answer, seen["since"]) == (result.answer, n_requests)


@slow
@pytest.mark.parametrize("method", ["gepa", "ace", "aflow"])
def test_a_reflector_that_answers_rubbish_finds_nothing(sums, improved, method):
    node = {"change": "", "action": "write", "tools": False, "draws": 1, "reads_previous": True}
    odd = "{{ x }} {0} {% \0"
    replies = iter(
        ["", "{]", json.dumps({"add": ["", odd], "tags": []}), json.dumps(node | {"id": "-", "prompt": odd})]
    )
    result = improved(sums, method=method, reflector=Scripted(lambda _: next(replies), "reflector"), rounds=4)
    assert (result.winner, result.files) == (None, [])
