import csv
import json
import re

import pytest
from react.stage import CLAIM, acting, claims, cue, jsonl, observations, play
from support import public_data, rows

from whyloop.runners import Abilities, Scripted
from whyloop.runners.suites.wiki import fever
from whyloop.traces import UserError


def test_a_label_is_matched_in_any_case_and_feedback_says_what_went_wrong(store, tmp_path):
    answers = {"a": "supports.", "b": "REFUTES", "c": "true", "d": "Not enough info"}
    changes = [{"id": key, "claim": key} for key in answers]
    changes[-1] |= {"label": "not_enough_info", "evidence": [[[1, None, None, None]]]}

    def script(request):
        return acting(f"Finish[{answers[request.prompt.split('Claim: ')[-1][0]]}]")(request)

    outcomes = {t.task.task_id: t.outcome for t in play(store, "fever", claims(tmp_path, *changes), script)}
    assert {key: each.solved for key, each in outcomes.items()} == {
        "a": True,
        "b": False,
        "c": False,
        "d": True,
    }
    assert outcomes["b"].feedback == (
        "The answer given was 'REFUTES'; the right one is 'SUPPORTS'. "
        "The page 'Lode (river)' holds evidence, and was never opened."
    )
    assert outcomes["c"].feedback.endswith("one of: SUPPORTS, REFUTES, NOT ENOUGH INFO.")
    controls = rows(store, "select role, avg(score) from controls group by role order by role")
    assert controls == [("chance", pytest.approx(1 / 3)), ("gold", 1)]


def test_the_labels_are_the_constraint_on_an_answer(store, tmp_path):
    model = Scripted(lambda request: "", abilities=Abilities(constraints=("gbnf",)))
    strategies = ["standard", "cot", "act", "react"]
    played = play(store, "fever", claims(tmp_path), model, strategies=strategies, set={"constrain": "on"})
    grammars = [trajectory.request(0)["constraint"][1] for trajectory in played]
    assert ['("SUPPORTS" | "REFUTES" | "NOT ENOUGH INFO")' in each for each in grammars] == [True] * 4


def test_claims_that_carry_their_evidence_are_their_own_corpus(store, tmp_path):
    sentences = ["It drives a mill -LRB- or two -RRB- .", "It floods .", "It floods ."]
    carried = [
        CLAIM | {"id": number, "page": "Lode_-LRB-river-RRB-", "evidence": sentence}
        for number, sentence in enumerate(sentences)
    ]
    script = acting("Search[Lode (river)]", "Finish[SUPPORTS]")
    [trajectory] = play(store, "fever", jsonl(tmp_path / "claims.jsonl", carried), script, limit=1)
    assert observations(trajectory)[0] == "It drives a mill ( or two ) . It floods ."


def test_a_folder_has_to_make_plain_which_file_holds_the_claims(tmp_path):
    folder = claims(tmp_path)
    (folder / "prompts.json").write_text('{\n"webthink_simple3": ""\n}')
    jsonl(folder / "carried.jsonl", [CLAIM | {"id": 2, "page": "Lode", "evidence": "It floods."}])
    jsonl(folder / "wiki-pages" / "wiki-001.jsonl", [{"id": "", "text": "", "lines": ""}])
    assert [problem.id for problem in fever.environment(folder).problems(0)] == ["1"]
    jsonl(folder / "train.jsonl", [CLAIM])
    with pytest.raises(
        UserError, match=r"has: claims\.jsonl, train\.jsonl\. Name the claims with --data FILE"
    ):
        fever.environment(folder)
    with pytest.raises(UserError, match="--set corpus=PATH"):
        fever.environment(folder / "train.jsonl")
    assert fever.environment(folder / "train.jsonl", corpus=folder / "pages.jsonl").problems(0)
    with pytest.raises(UserError, match=r"fever\.ai"):
        fever.environment()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": 2, "claim": " "}, "line 2: claim"),
        ({"id": 2, "label": ""}, "line 2: label"),
        (
            {"id": 2, "label": "TRUE"},
            "line 2: label: .*'SUPPORTS', 'REFUTES' or 'NOT ENOUGH INFO', not 'TRUE'",
        ),
        ({"id": "1"}, "line 2: the id '1' is also in line 1"),
    ],
)
def test_a_bad_claim_is_named_with_its_line_before_any_episode(store, tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        play(store, "fever", claims(tmp_path, {}, change), acting("Finish[REFUTES]"), limit=1)
    assert not store.path.exists()


@pytest.mark.slow
def test_the_published_run_scores_270_of_500(store, tmp_path, caplog):
    """GPT-3's logged actions go through our parser, tools and scorer."""
    caplog.set_level("INFO", "whyloop")
    logs, data = public_data("react-logs"), public_data("fever")
    every_claim = (data / "paper_dev.jsonl").read_text().splitlines()
    _, *parts = re.split(r"(?m)^(\d+) Claim: .*\n", (logs / "fever_react_gpt3.txt").read_text())
    logged = {
        # The last of a number is kept: the log prints a reply that it could not parse twice.
        index: dict(re.findall(r"(?m)^Action (\d+):(.*)", text))
        for index, text in zip(parts[::2], parts[1::2], strict=True)
    }
    path = jsonl(
        tmp_path / "claims.jsonl", [json.loads(every_claim[int(n)]) | {"id": n, "claim": n} for n in logged]
    )

    def script(request):
        index = request.prompt.rsplit("Claim: ", 1)[1].split("\n")[0]
        return logged[index].get(str(cue(request)[1]), "")

    settings = {"corpus": data / "pages_from_react_log.jsonl", "exemplars": 0}
    played = play(store, "fever", path, script, strategies=["act"], set=settings)
    with (logs / "fever_expected.csv").open() as file:
        expected = {row["question_idx"]: row["solved"] == "1" for row in csv.DictReader(file)}
    assert {trajectory.task.task_id: trajectory.solved for trajectory in played} == expected
    assert (sum(expected.values()), len(expected)) == (270, 500)
    whole, part = map(int, re.search(r"(\d+) of the 321 that name any, and (\d+) more", caplog.text).groups())
    assert whole + part == 262
