"""How a search deals the rows of a table."""

import json

import pytest

from whyloop.runners import Scripted, Search, Study
from whyloop.traces import UserError

SPLITS = ("train", "validation", "test")


@pytest.fixture
def dealt(store, tmp_path):
    """Return the rows of each split."""

    def deal(rows, **sizes):
        rows = {str(at): {"id": str(at), "gold": "yes"} | row for at, row in enumerate(rows)}
        (table := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows.values())))
        search = Search(Study(env="qa", data=table, models=[Scripted(lambda request: "no")]), store, **sizes)
        return [[rows[task] for task in search.tasks(split)] for split in SPLITS]

    return deal


def questions(numbers, **columns):
    return [{"input": f"Question {n}"} | columns for n in numbers]


@pytest.mark.parametrize("sizes", [{}, {"test": [str(n) for n in range(12, 18)]}])
def test_a_task_that_is_there_twice_is_dealt_once(dealt, sizes):
    again = [{"input": f"question  {n}", "source": "mail"} for n in range(12)]
    splits = dealt(questions(range(12), source="web") + again, **sizes)
    assert sorted(int(row["input"].split()[1]) for rows in splits for row in rows) == list(range(12))
    assert [len(rows) for rows in splits] == [3, 3, 6]


def test_the_copy_that_is_held_out_is_the_one_that_stays(dealt):
    train, _, test = dealt(questions([0, 1, 2, 3] * 3, split="train") + questions([0, 1], split="Test "))
    assert sorted(row["input"] for row in train) == ["Question 2", "Question 3"]
    assert len(test) == 2


def test_tasks_that_differ_only_in_another_column_are_no_copies(dealt):
    splits = dealt([{"input": f"Question {n % 2}", "ticket": f"Ticket {n}"} for n in range(12)])
    assert [len(rows) for rows in splits] == [3, 3, 6]


@pytest.mark.parametrize(
    ("names", "sizes"),
    [
        (["train", "dev", "test"], [4, 4, 4]),
        (["dev", "test"], [3, 3, 6]),
        (["mine"], [3, 3, 6]),
    ],
)
def test_tasks_of_an_open_split_go_where_they_are_needed(dealt, names, sizes):
    splits = dealt([row | {"split": names[n % len(names)]} for n, row in enumerate(questions(range(12)))])
    assert [len(rows) for rows in splits] == sizes
    assert {row["split"] for row in splits[-1]} == {names[-1]}


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [("train", "holdout", "the split 'holdout'"), ("test", "test", "none to learn from")],
)
def test_a_split_that_may_be_meant_as_held_out_is_never_learned_from(dealt, first, second, message):
    with pytest.raises(UserError, match=message):
        dealt(questions(range(6), split=first) + questions(range(6, 12), split=second))


def test_a_table_that_grows_keeps_its_sides_and_each_search_its_tasks(dealt):
    def ids(*splits):
        return {row["id"] for rows in splits for row in rows}

    first, second = dealt(questions(range(20))), dealt(questions(range(40)))
    assert not ids(first[2]) & ids(*second[:2])
    assert not ids(second[2]) & ids(*first[:2])
    assert len(second[2]) >= 15
    assert [dealt(questions(range(count))) for count in (20, 40)] == [first, second]
