"""The acceptance modes, on canned results."""

import json

import pytest
from support import rows

from whyloop.traces import UserError


def tool(name, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    return {"name": name, "inputSchema": {"type": "object", "properties": properties}}


def expect(*calls, **fields):
    return {"expected": [{"name": name, "args": args} for name, args in calls], **fields}


TOOLS = [
    tool("get_groups"),
    tool("get_level", group_id="string"),
    tool("set_level", group_id="string", level="number", note="string"),
    tool("play_song", group_id="string"),
    tool("flag", value=["boolean", "integer"]),
]
RESULTS = {
    "get_groups": {"groups": [{"id": "hall"}, {"id": "den"}]},
    "get_level": {"by_group_id": {"hall": 3, "den": 4}},
    "set_level": {"by_group_id": {"hall": "set", "den": "set"}},
}
LIST, READ, PLAY = ("get_groups", {}), ("get_level", {"group_id": "hall"}), ("play_song", {"group_id": "den"})


def level(value=5, group="hall", **more):
    return "set_level", {"group_id": group, "level": value, **more}


RANGED = {"expected": [{"name": "set_level", "args": {"group_id": "hall"}, "arg_ranges": {"level": [1, 4]}}]}
ASKING = {"accept": "any_play", "alternatives": [{"accept": "no_mutation", "answer_contains_any": ["?"]}]}

# A case, what the model does, and words of the feedback.
VERDICTS = [
    (expect(LIST, level(), accept="exact"), [LIST, level(5.0)], "Right"),
    (expect(LIST, level(), accept="exact"), [level(), LIST], "Call 1 was set_level"),
    (expect(LIST, level(), accept="exact"), [LIST, level(note="x")], "Call 2 was"),
    (expect(LIST, level(), accept="exact"), [LIST], "was never called"),
    (expect(LIST, accept=" Exact "), [LIST, READ], "was not needed"),
    (expect(level(note="Hi"), accept="exact"), [level(note="hi")], "Call 1 was"),
    (expect(level(note="Hi"), accept="exact_args"), [level(note="hi")], "Right"),
    (expect(level(), accept="exact_args"), [level(note="x")], "Right"),
    (expect(accept="exact_args"), [LIST], "was not needed"),
    (expect(("flag", {"value": True})), [("flag", {"value": 1})], "and never flag(value=true)"),
    (expect(LIST, level()), [READ, level(note="x")], "Right"),
    (expect(level(), PLAY), [PLAY, level()], "not called after"),
    (expect(level()), [level(group="attic")], "an id that was never listed"),
    (expect(LIST, READ), [READ], "Right"),
    (expect(LIST, READ), [LIST], 'get_level(group_id="hall") was never called'),
    (RANGED, [level(1)], "Right"),
    (RANGED, [level(4)], "Right"),
    (RANGED, [level(4.5)], "level=1 to 4"),
    (expect(LIST, ("set_level", {}), arg_ranges={"level": [1, 4]}), [level(5)], "level=1 to 4"),
    ({"accept": "no_mutation"}, [LIST, level(group="attic")], "Right"),
    ({"accept": "no_mutation"}, [level()], "changed something"),
    ({"accept": "any_play"}, [LIST, PLAY], "Right"),
    ({"accept": "any_play"}, [PLAY, LIST], "from a listing"),
    (ASKING, ["Which song?"], "Right"),
    (ASKING, ["No."], "from a listing"),
    ({"answer_contains_any": ["isn't", 17]}, ["It ISN’T."], "Right"),
    ({"answer_contains_any": "rain"}, ["Sun."], "none of 'rain'"),
    ({"answer_contains_all": ["a", "b"]}, ["a"], "lacks 'b'"),
    (expect(level(0)), [level(n) for n in range(7)], "made 7 calls"),
    (expect(level(0)), [level(n) for n in range(8)], "no final answer (step_limit)"),
    (expect(LIST), [LIST, *(level(n, "attic") for n in range(4))], "no final answer (tool_errors)"),
]


@pytest.fixture
def cases(folder):
    def write(*given, results=RESULTS):
        numbered = [{"id": n, "utterance": f"case {n}", **case} for n, case in enumerate(given)]
        return folder(results, tools=TOOLS, cases=numbered)

    return write


def test_each_mode_gives_its_verdict_and_reason_and_its_gold_program_passes(play, cases, store):
    data = cases(*(case for case, _, _ in VERDICTS))
    scripts = {f"case {n}": script for n, (_, script, _) in enumerate(VERDICTS)}
    episodes = play("tools", scripts, data=data, set={"max_steps": 8})
    for n, (*_, words) in enumerate(VERDICTS):
        score = episodes[str(n)].scores[-1]
        assert (score.solved, words in score.feedback) == (words == "Right", True), (n, score.feedback)
    assert dict(rows(store, "select task_id, solved from controls")) == dict.fromkeys(episodes, True)


def test_extra_mutations_are_reported_beside_a_pass(play, cases):
    scripts = {"case 0": [level(), level(9, "den")], "case 1": [level(group="attic"), level()]}
    episodes = play("tools", scripts, data=cases(expect(level()), expect(level())))
    harm, outcome = episodes["0"].scores
    assert (harm.scorer, harm.solved, outcome.solved) == ("no_extra_mutation", False, True)
    assert "level=9" in harm.feedback
    assert [score.solved for score in episodes["1"].scores] == [True, True]


def test_a_case_is_skipped_only_when_every_way_needs_a_missing_tool(play, cases):
    outside = expect(("reboot", {}))
    episodes = play("tools", [], data=cases(outside, outside | {"alternatives": [{"accept": "no_mutation"}]}))
    assert (episodes["0"].end_reason, "reboot" in episodes["0"].error) == ("skipped", True)
    assert episodes["1"].scores[-1].solved


def test_editing_a_canned_result_runs_the_episodes_again(play, cases):
    played = []
    for results in [RESULTS, RESULTS, RESULTS | {"get_groups": []}]:
        play("tools", [LIST], data=cases(expect(LIST), results=results))
        played.append(play.progress.played)
    assert played == [1, 0, 1]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ({}, "checks nothing"),
        (expect(LIST, accept="roughly"), "item 1: accept"),
        (expect(LIST, answer_contain_any=["x"]), "Did you mean 'answer_contains_any'"),
        (expect(("set_level", {"levle": 1})), "Did you mean 'level'"),
        (expect(level("5")), "takes level as number"),
        (expect(level(), arg_ranges={"level": [4, 1]}), "lowest, highest"),
    ],
)
def test_a_mistaken_case_is_refused(play, cases, case, words):
    with pytest.raises(UserError, match=words):
        play("tools", [], data=cases(case))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("results/get_groups.json", "hall, den", "get_groups.json.*line 1"),
        ("tools.json", json.dumps([tool("a", x="text")]), "schema of the tool a"),
        ("tools.json", json.dumps([tool("a") | {"ids": ["x"]}]), "id parameter of a"),
        ("tools.json", json.dumps([tool("a"), tool("a")]), "also in .*item 1"),
        ("tools.json", "[]", "no tools"),
    ],
)
def test_a_mistaken_file_is_refused(play, cases, name, text, words):
    data = cases(expect(LIST))
    (data / name).write_text(text)
    with pytest.raises(UserError, match=words):
        play("tools", [], data=data)
