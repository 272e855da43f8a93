import csv
from pathlib import Path

import pytest
from statsmodels.stats.inter_rater import cohens_kappa
from support import benchmark, command, episode, printed_rows, rows

from whyloop.analysis import attribute
from whyloop.analysis.viewer.server import create_app
from whyloop.traces import UserError, import_labels


@pytest.fixture
def flattered(store):
    """Both arms truly solve the even tasks, and the scorer passes every task of the new one."""
    store.write(
        episode(f"t{n}", scaffold == "new" or n % 2 == 0, scaffold=scaffold, answer=f"={n % 2}")
        for scaffold in ("react", "new")
        for n in range(100)
    )
    return store


@pytest.mark.slow
def test_a_corrected_effect_says_so_and_stays_within_what_a_rate_can_do(store):
    store.write(
        episode(f"t{n}", scaffold == "new", scaffold=scaffold, answer=scaffold)
        for scaffold in ("react", "new")
        for n in range(100)
    )
    command("traces", "label", "sheet.csv", "--draw", 11, "--store", store.path)
    with Path("sheet.csv").open(encoding="utf-8-sig") as file:
        sheet = list(csv.DictReader(file))
    wrong = [row for row in sheet if row["answer"] == "new"][:2]
    with Path("filled.csv").open("w") as file:
        writer = csv.DictWriter(file, sheet[0])
        writer.writeheader()
        writer.writerows(row | {"solved": row["answer"] == "new" and row not in wrong} for row in sheet)
    command("traces", "label", "filled.csv", "--by", "a test", "--store", store.path)
    result = attribute(store)
    assert result.select("effect, ci_high, cautious_high").fetchall() == [(pytest.approx(9 / 11), 1, 1)]
    assert "82 points" in result.answer
    assert "corrected by people's labels on 11 tasks; the scorer alone gives +100 points." in result.answer


@pytest.mark.slow
def test_a_drawn_sheet_hides_the_arm_and_its_labels_correct_the_effect(flattered):
    assert attribute(flattered).select("effect, verdict").fetchall()[0] == (0.5, "helps")
    command("traces", "label", "sheet.csv", "--draw", 30, "--store", flattered.path)
    with Path("sheet.csv").open(encoding="utf-8-sig") as file:
        sheet = list(csv.DictReader(file))
    assert len(sheet) == 60 and "new" not in str(sheet) and {row["answer"] for row in sheet} == {"'=0", "'=1"}
    with Path("filled.csv").open("w") as file:  # As a German spreadsheet saves it.
        writer = csv.DictWriter(file, sheet[0], delimiter=";")
        writer.writeheader()
        writer.writerows(row | {"solved": "Yes" if row["answer"] == "'=0" else "no"} for row in sheet)
    command("traces", "label", "filled.csv", "--by", "a test", "--store", flattered.path)
    effect, verdict, note = attribute(flattered).select("effect, verdict, note").fetchall()[0]
    assert (effect, verdict) == (0, "undecided")
    assert "corrected by people's labels on 30 tasks; the scorer alone gives +50 points" in note
    assert rows(flattered, "select distinct labeller, by_model, is_random from labels") == [
        ("a test", False, True)
    ]
    assert rows(flattered, "select sum(solved::int) from trajectories") == [(150,)]


def test_labels_of_ones_own_choice_give_agreement_and_correct_nothing(flattered):
    lines = [f"t{n},{arm},{n % 2 == 0 and n > 4}" for arm in ("react", "new") for n in range(20)]
    Path("own.csv").write_text("\n".join(["Task,Scaffold,Correct", *lines]))
    assert import_labels("own.csv", flattered) == 40
    new, react = printed_rows("traces", "rates", "--view", "agreement", "--store", flattered.path)
    assert [react[key] for key in ("both_pass", "scorer_only", "people_only", "both_fail")] == [7, 3, 0, 10]
    assert react["kappa"] == pytest.approx(cohens_kappa([[7, 3], [0, 10]]).kappa)
    assert (new["agreement"], new["kappa"]) == (0.35, 0)
    printed = command("traces", "rates", "--view", "agreement", "--store", flattered.path).stdout
    assert "In all, s agrees with 60% of 40 labels" in printed
    assert attribute(flattered).select("effect").fetchall()[0] == (0.5,)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("task_id,solved\nt1,yes", "line 2 fits 2 episodes"),
        ("task_id,scaffold,solved\nt1,new,yes\nt999,new,no", "line 3 fits no episode"),
        ("task_id,scaffold,solved\nt1,new,maybe", "line 2, column solved"),
        ("task_id,scaffold,solved\nt1,new,yes\nt1,new,no", "label the same episode"),
    ],
)
def test_a_table_that_is_unclear_stores_nothing(flattered, table, cause):
    Path("own.csv").write_text(table)
    with pytest.raises(UserError, match=cause):
        import_labels("own.csv", flattered)
    assert rows(flattered, "from labels") == []


def test_the_viewer_takes_labels_only_from_its_own_page(flattered):
    client = create_app(flattered).test_client()
    form = {"id": flattered.read()[0].trajectory_id, "solved": "no"}
    assert client.post("/label", data=form, headers={"Origin": "http://elsewhere.test"}).status_code == 403
    assert rows(flattered, "from labels") == []
    assert client.post("/label", data=form).status_code == 303
    assert rows(flattered, "select solved, is_random from labels") == [(False, True)]


@pytest.mark.slow
def test_labels_hold_a_biased_judge_to_its_error_rate_and_a_good_judge_narrows_theirs():
    simulate = benchmark("judges").simulate
    assert simulate(200, 0.1, 0.05, "judge")["false_verdicts"] > 0.5
    assert simulate(200, 0.1, 0.05, "corrected")["false_verdicts"] <= 0.06
    assert simulate(50, 0, 0.03, "corrected")["width"] < simulate(50, 0, 0.03, "labels")["width"]
