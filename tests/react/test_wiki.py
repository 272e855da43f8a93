"""The paper's tools and measures, and HotpotQA's files."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from react.stage import PAGES, QUESTION, acting, jsonl, observations, play, questions
from support import public_data, rows

from whyloop.runners import Outcome, Problem
from whyloop.runners.suites.wiki import hotpotqa
from whyloop.traces import UserError


def browse(store, folder, *actions):
    [trajectory] = play(
        store, "hotpotqa", questions(folder), acting(*actions), set={"max_steps": len(actions)}
    )
    return observations(trajectory)


def test_the_kth_lookup_gives_the_kth_sentence_until_the_word_or_page_changes(store, tmp_path):
    first, second = "(Result 1 / 3) It has a mill.", "(Result 2 / 3) Its Mill Lane is cobbled."
    expected = [
        ("Lookup[mill]", "No more results."),
        ("Search[ashby]", " ".join(PAGES["Ashby"][:5])),
        ("Lookup[mill]", first),
        ("Lookup[MILL]", second),
        ("Lookup[mill]", "(Result 3 / 3) A second mill burnt down."),
        ("Lookup[mill]", "No more results."),
        ("Lookup[church]", "(Result 1 / 1) Its church is Norman."),
        ("Lookup[mill]", first),
        ("Search[Atlantis]", "Could not find Atlantis. Similar: []."),
        ("Lookup[mill]", second),
        ("Search[Lode (river)]", " ".join(PAGES["Lode (river)"])),
        ("Lookup[mill]", "(Result 1 / 1) It drives a mill."),
    ]
    actions, seen = zip(*expected, strict=True)
    assert browse(store, tmp_path, *actions) == list(seen)


def test_accents_match_however_they_are_encoded(store, tmp_path):
    data = questions(tmp_path, {"context": [["Cafe\u0301 &amp; Bar", ["It sells pure\u0301e."]]]})
    [trajectory] = play(store, "hotpotqa", data, acting("Search[café & bar]", "Lookup[purée]", "Finish[x]"))
    assert observations(trajectory)[1].startswith("(Result 1 / 1)")


def test_a_miss_lists_up_to_five_similar_titles_nearest_first(store, tmp_path):
    one, five, syntax = browse(
        store, tmp_path, "Search[Lodé]", "Search[Wood of Ashby]", 'Search["lode OR * (]'
    )
    assert one == "Could not find Lodé. Similar: ['Lode (river)']."
    assert five.endswith("Similar: ['Ashby Wood', 'Ashby', 'Ashby Abbey', 'Ashby Castle', 'Ashby Hall'].")
    assert syntax.endswith("Similar: ['Lode (river)'].")


@pytest.mark.parametrize(
    ("answer", "gold", "solved", "f1"),
    [
        ("  grey   SEA. ", "the Grey Sea", True, 1),
        ("U.S.A", "usa", True, 1),
        ("the deep Grey Sea", "Grey Sea", False, 0.8),
        ("sea sea", "Grey Sea", False, 0.5),
        ("theatre", "atre", False, 0),
        ("Yes!", "yes", True, 1),
        ("yes it does", "yes", False, 0),
        ("no", "No Doubt", False, 0),
        (None, "The", False, 0),
    ],
)
def test_exact_match_and_f1(tmp_path, answer, gold, solved, f1):
    env = hotpotqa.environment(questions(tmp_path))
    [score] = env.score(Problem("q", "?", gold, data=[]), Outcome("finished", answer))
    assert (score.solved, score.score) == (solved, pytest.approx(f1))


def test_feedback_names_the_answer_and_the_page_that_was_missed(store, tmp_path):
    [trajectory] = play(store, "hotpotqa", questions(tmp_path), acting("Search[ASHBY]", "Finish[Lode]"))
    assert trajectory.outcome.uses_gold
    assert trajectory.outcome.feedback == (
        "The answer given was 'Lode'; the right one is 'the Grey Sea'. "
        "The page 'Lode (river)' holds evidence, and was never opened."
    )
    assert rows(store, "select role, solved from controls") == [("gold", True)]


def test_every_shape_of_file_gives_the_same_tasks_and_corpus(tmp_path):
    columns = {
        "id": "q1",
        "question": QUESTION["question"],
        "answer": QUESTION["answer"],
        "supporting_facts": {"title": ["Ashby", "Lode (river)"], "sent_id": [0, 0]},
        "context": {"title": list(PAGES), "sentences": list(PAGES.values())},
    }
    (tmp_path / "official.json").write_text(json.dumps([QUESTION]))
    (tmp_path / "saved.json").write_text(
        f"\n{json.dumps([QUESTION], indent=2)}\n", "utf-8-sig", newline="\r\n"
    )
    pq.write_table(pa.Table.from_pylist([columns]), tmp_path / "hub.parquet")
    jsonl(tmp_path / "hub.jsonl", [columns])
    reference = hotpotqa.environment(questions(tmp_path))
    for path in tmp_path.iterdir():
        env = hotpotqa.environment(path)
        assert (env.problems(0), env.corpus_hash) == (reference.problems(0), reference.corpus_hash), path


@pytest.mark.parametrize(
    ("name", "count"),
    [("dev_distractor.json", 198), ("train_200.jsonl", 200), ("reflexion_100.hf.jsonl", 100)],
)
def test_the_public_files_hold_every_gold_page(caplog, name, count):
    caplog.set_level("INFO", "whyloop")
    assert len(hotpotqa.environment(public_data("hotpotqa") / name).problems(0)) == count
    assert f"{count} of the {count}" in caplog.text


GOOD = json.dumps(QUESTION)


def second(**changes):
    return json.dumps(QUESTION | {"_id": "q2"} | changes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{GOOD}\n\n{second(question=' ')}", "line 3: question"),
        (f"{GOOD}\n{second(answer=None)}", "line 2: answer"),
        (f"{GOOD}\n{second(_id='')}", "line 2: _id"),
        (f"{GOOD}\n{GOOD}", "line 2: the id 'q1' is also in line 1"),
        (f"[{GOOD}, {GOOD}]", "line 1, item 2: the id 'q1' is also in line 1, item 1"),
        (f"\n[\n{GOOD},\n{second(answer='')}\n]", "line 4, item 2: answer"),
        (f"{GOOD}\n{second(context={'title': ['A'], 'sentences': []})}", "line 2: context"),
        (f"{GOOD}\n{GOOD[:50]}", "line 2 is not valid JSON.*cut short"),
        (f"[\n{GOOD},\n", "line 3 is not valid JSON.*cut short"),
        (f"[{GOOD}]\n[{GOOD}]", "line 2, item 1: the id .q1. is also in line 1, item 1"),
        ("[" * 100_000, "Cannot read"),
        ("id,question,answer\n", "line 1 is not valid JSON.*one JSON object a line"),
        (second(context=[]), "no page .* --set corpus=PATH"),
        ("", "no tasks"),
    ],
    ids=range(14),
)
def test_a_bad_file_is_named_with_its_line_before_any_episode(store, tmp_path, content, message):
    (tmp_path / "bad.json").write_text(content)
    with pytest.raises(UserError, match=message):
        play(store, "hotpotqa", tmp_path / "bad.json", acting("Finish[x]"), limit=1)
    assert not store.path.exists()
