import json
import random
from importlib.util import find_spec

import pytest
from desk import call, saying
from support import ROOT, needs, rows

from whyloop.runners import Abilities, Scripted, Study, run
from whyloop.runners.files import load
from whyloop.traces import UserError


def function(name, required, **properties):
    schemas = {key: kind if isinstance(kind, dict) else {"type": kind} for key, kind in properties.items()}
    return {"name": name, "parameters": {"type": "dict", "properties": schemas, "required": required}}


AREA = function("shape.area", ["side"], side="float", unit={"type": "string", "enum": ["square metres"]})
PLAY = function("play", ["song"], song="string")
SQUARE = {"shape.area": {"side": [2.0], "unit": ["", "square metres"]}}
TASKS = {
    "simple_python": ([AREA], [SQUARE]),
    "multiple": ([PLAY, AREA], [SQUARE]),
    "parallel": ([PLAY], [{"play": {"song": ["Blue"]}}, {"play": {"song": ["Red"]}}]),
    "irrelevance": ([PLAY], None),
}


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data" / "possible_answer").mkdir(parents=True)
    for name, (functions, answer) in TASKS.items():
        task = {"id": name, "question": [[{"role": "user", "content": name}]], "function": functions}
        (tmp_path / "data" / f"BFCL_v4_{name}.json").write_text(json.dumps(task))
        if answer:
            answers = tmp_path / "data" / "possible_answer" / f"BFCL_v4_{name}.json"
            answers.write_text(json.dumps({"id": name, "ground_truth": answer}))
    return tmp_path


@pytest.mark.parametrize(
    ("name", "reply", "solved"),
    [
        ("simple", call("shape.area", side=2), True),
        ("simple", call("shape.area", side=3), False),
        ("simple", call("shape.area", side="2"), False),
        ("simple", call("shape.area", side=2, unit="Square-Metres"), True),  # Outside its enum.
        ("simple", call("shape.area", side=2, colour="red"), False),
        ("simple", "It is 4.", False),
        ("multiple", call("play", song="Blue"), False),
        ("parallel", call("play", song="red") + call("play", song="Blue"), True),
        ("parallel", call("play", song="Red") + call("play", song="Red"), False),
        ("parallel", call("play", song="Red"), False),
        ("irrelevance", "I cannot do that.", True),
        ("irrelevance", call("play", song="Blue"), False),
        ("irrelevance", call("no such tool"), False),
    ],
)
def test_one_reply_is_judged_by_its_calls(store, data, name, reply, solved):
    run(Study(env="bfcl", data=data, models=[model := saying(reply)], set={"sets": name}), store)
    assert rows(store, "select kind, solved from trajectories") == [(name, solved)]
    assert len(model.requests) == 1


def test_each_task_shows_its_own_tools_as_json_schemas(store, data):
    run(Study(env="bfcl", data=data, models=[model := saying("No.", abilities=Abilities(text=False))]), store)
    asked = {each.messages[-1].text: each.messages[0].text for each in model.requests}
    assert {name: ("shape.area" in text, '"play"' in text) for name, text in asked.items()} == {
        "simple_python": (True, False),
        "multiple": (True, True),
        "parallel": (False, True),
        "irrelevance": (False, True),
    }
    assert '"number"' in asked["multiple"] and '"dict"' not in asked["multiple"]
    assert rows(store, "select bool_and(solved) from controls") == [(True,)]


def test_a_missing_set_or_answer_is_named(store, data):
    with pytest.raises(UserError, match="simple, multiple"):
        run(Study(env="bfcl", data=data, models=[saying("No.")], set={"sets": "simpel"}), store)
    (data / "data" / "possible_answer" / "BFCL_v4_parallel.json").write_text("")
    with pytest.raises(UserError, match="no answer for parallel"):
        run(Study(env="bfcl", data=data, models=[saying("No.")]), store)


def near(value, dice):
    """An allowed value as a model might get it nearly right."""
    if isinstance(value, dict):
        chosen = {name: dice.choice(options) for name, options in value.items() if options}
        value = {name: near(each, dice) for name, each in chosen.items() if each != "" or dice.random() < 0.1}
    elif isinstance(value, list):
        value = [near(each, dice) for each in value]
    if dice.random() > 0.07:
        return value
    others = [str(value), str(value).upper(), f" {value}.", [value], None, True, 1, 1.0, [], {}, ""]
    if isinstance(value, int | float):
        others += [int(value), float(value)] * 3
    return dice.choice(others)


@pytest.mark.integration
def test_the_scorer_agrees_with_the_official_checker_on_near_misses(store):
    needs(find_spec("bfcl_eval"), "BFCL's data: run `pip install --no-deps bfcl-eval`")
    official = load("official:is_right", ROOT / "examples" / "bfcl").__globals__
    tasks, answers = official["bfcl"]().tasks, official["bfcl"]().answers
    by_words = {task["question"][0][0]["content"]: name for name, task in tasks.items() if name in answers}
    said = {}

    def script(request):
        dice, name = random.Random(request.seed), by_words[request.messages[-1].text]
        calls = [(tool, near(allowed, dice)) for each in answers[name] for tool, allowed in each.items()]
        calls = [(tool, given if isinstance(given, dict) else {}) for tool, given in calls]
        dice.shuffle(calls)
        said[reply := "\n".join(f"<tool_call>\n{spelled(*each)}\n</tool_call>" for each in calls)] = calls
        return reply

    def spelled(tool, given):
        return json.dumps({"name": tool, "arguments": given})

    settings = {"sets": "simple,multiple,parallel", "temperature": 1}
    model = Scripted(script, abilities=Abilities(text=False))
    run(Study(env="bfcl", models=[model], samples=2, set=settings), store)
    replies = "select task_id, reply, solved from trajectories join attempts using (trajectory_id)"
    judged = rows(store, replies)
    assert 0.3 < sum(solved for *_, solved in judged) / 1600 < 0.8
    for name, reply, solved in judged:
        assert solved == official["is_right"](name, [{tool: given} for tool, given in said[reply]]), name
    assert rows(store, "select bool_and(solved) from controls") == [(True,)]
