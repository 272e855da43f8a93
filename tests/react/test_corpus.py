"""Dumps of Wikipedia, and their index."""

import bz2
import json
import os
from pathlib import Path

import pytest
from react.stage import acting, jsonl, observations, play, questions

from whyloop.runners.suites.wiki import hotpotqa
from whyloop.runners.suites.wiki.corpus import Corpus, Page, page_files
from whyloop.traces import UserError

TITLE, SENTENCES = "Lode (river)", ["Dr. J. Hale named the Lode (a river).", "It is 3.5 km long!"]
LINKED = 'Dr. J. Hale named the Lode (a <a href="small%20river">river</a>).'


@pytest.fixture(autouse=True)
def _new_cache(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    caplog.set_level("INFO", "whyloop")


def indexes():
    return list(Path(os.environ["XDG_CACHE_HOME"]).glob("whyloop/corpora/*"))


@pytest.mark.parametrize(
    ("page", "empty"),
    [
        ({"title": TITLE, "text": " ".join(SENTENCES)}, {"title": "Void", "text": " \n"}),
        ({"id": 5, "title": TITLE, "text": "\n\n".join(SENTENCES)}, {"title": "Void", "text": None}),
        (
            {"id": 5, "title": TITLE, "text": [[TITLE], [LINKED, " " + SENTENCES[1]], []], "charoffset": []},
            {"id": 6, "title": "Void", "text": [["Void"], []]},
        ),
        ({"id": "5", "title": TITLE, "text": SENTENCES}, {"id": "6", "title": "Void", "text": []}),
        (
            {
                "id": "Lode_-LRB-river-RRB-",
                "text": "All of it in one .",
                "lines": "0\tDr. J. Hale named the Lode -LRB-a river-RRB-.\triver\tRiver\n"
                f"1\t\n2\t{SENTENCES[1]}",
            },
            {"id": "", "text": "", "lines": ""},
        ),
        (
            {"search": TITLE, "text": " ".join(["Pages for logged out editors learn more.", *SENTENCES])},
            {"search": "Void", "text": ""},
        ),
    ],
    ids=["plain", "paragraphs", "hotpotqa", "hotpotqa abstracts", "fever", "openings"],
)
def test_each_kind_of_dump_gives_the_same_page_and_skips_the_empty_one(tmp_path, page, empty):
    corpus = Corpus.on_disk([jsonl(tmp_path / "pages.jsonl", [empty, page])])
    assert corpus.page("lode (RIVER)") == Page(TITLE, SENTENCES)
    assert (corpus.n_pages, corpus.n_empty, corpus.page("Void")) == (1, 1, None)


def test_hotpotqa_searches_a_folder_of_compressed_files_and_says_what_it_covers(store, tmp_path, caplog):
    for name, title, text in [("AA/wiki_00", "Ashby", ["A town."]), ("AB/wiki_00", "Void", [])]:
        (path := tmp_path / "dump" / f"{name}.bz2").parent.mkdir(parents=True)
        path.write_bytes(bz2.compress(json.dumps({"title": title, "text": [[title], text]}).encode()))
    (tmp_path / "dump" / "README").write_text("Not pages.")
    (tmp_path / "dump" / "._wiki-001.jsonl").write_bytes(b"\0\5\26\7")
    data = questions(tmp_path, {"context": []}, {"_id": "q2", "supporting_facts": [["ashby", 0]]})
    script = acting("Search[Ashby]", "Finish[?]")
    [trajectory] = play(store, "hotpotqa", data, script, set={"corpus": tmp_path / "dump"}, limit=1)
    assert observations(trajectory)[0] == "A town."
    assert "'Lode (river)' holds evidence, and is not in the corpus" in trajectory.outcome.feedback
    assert "corpus: 1 (1 empty ones skipped)" in caplog.text
    assert "1 of the 2 that name any, and 1 more in part" in caplog.text


def test_an_index_is_made_once_for_the_same_content_and_again_if_it_is_damaged(tmp_path, caplog):
    def open_copy(name, text):
        caplog.clear()
        corpus = Corpus.on_disk([jsonl(tmp_path / name, [{"title": "A", "text": text}])])
        assert corpus.page("A").sentences == [text]
        return corpus.hash, "Indexing" in caplog.text

    content, _ = open_copy("a.jsonl", "One.")
    assert open_copy("moved.jsonl", "One.") == (content, False)
    [index] = indexes()
    index.write_bytes(index.read_bytes()[:5000])
    assert open_copy("a.jsonl", "One.") == (content, True)
    assert open_copy("a.jsonl", "Two.")[0] != content


def test_a_bad_page_is_named_and_leaves_no_index(tmp_path):
    pages = jsonl(
        tmp_path / "pages.jsonl", [{"title": "A", "text": "\ud800"}, {"title": "B", "body": "Text."}]
    )
    with pytest.raises(UserError, match=r"pages\.jsonl, line 2: text"):
        hotpotqa.environment(questions(tmp_path), corpus=pages)
    assert indexes() == []


def test_a_corpus_that_cannot_be_read_says_what_to_do(tmp_path):
    (tmp_path / "dump.tar.bz2").touch()
    for name, message in [("dump.tar.bz2", "Unpack it"), ("absent", "There is no"), (".", "holds no JSON")]:
        with pytest.raises(UserError, match=message):
            page_files(tmp_path / name)


def test_titles_that_differ_only_in_case_are_both_found():
    corpus = Corpus.in_memory([Page.of("Red Meat", ["A comic."]), Page.of("Red meat", ["A food."])])
    assert [corpus.page(title).title for title in ("Red meat", "red MEAT")] == ["Red meat", "Red Meat"]


def test_a_miss_made_only_of_common_words_still_finds_titles():
    titles = ["List of long things", *(f"{start} {n}" for start in ("List of", "River") for n in range(2500))]
    corpus = Corpus.in_memory([Page(title, ["."]) for title in titles])
    assert corpus.similar("list of") == [f"List of {n}" for n in range(5)]
    assert corpus.similar("river list") == [f"River {n}" for n in range(5)]
    assert corpus.similar("list of things") == ["List of long things"]
