import numpy as np
import pytest
from support import command, episode, printed_rows

from whyloop.analysis import connect
from whyloop.schema import Arm


def board(store, solved):
    """`solved` has, for a model and a harness, the outcome on each task."""
    store.write(
        episode(
            str(task),
            bool(outcome),
            arm=Arm(arm_id=str(system), model=system[0], scaffold=system[1]),
            episode_key=f"{system}/{task}",
        )
        for system, outcomes in solved.items()
        for task, outcome in enumerate(outcomes)
    )


@pytest.mark.slow
def test_systems_are_ranked_on_their_shared_tasks_with_a_range_for_each(store, tmp_path):
    tasks = np.arange(100)
    board(
        store,
        {("a", "h"): tasks < 80, ("b", "h"): tasks[:90] < 79, ("c", "h"): tasks < 20, ("few", "h"): [1, 1]},
    )
    names = ("model", "rank", "best_rank", "worst_rank", "tied_with_next", "n_tasks")
    found = printed_rows("traces", "rates", "--view", "leaderboard", "--store", store.path)
    assert [tuple(map(row.get, names)) for row in found] == [
        ("a", 1, 1, 2, True, 90),
        ("b", 2, 1, 2, False, 90),
        ("c", 3, 3, 3, None, 90),
        ("few", None, None, None, None, 0),
    ]
    assert (
        "90 shared tasks" in command("traces", "rates", "--view", "leaderboard", "--store", store.path).stdout
    )
    command("traces", "report", "--store", store.path, "--out", tmp_path / "report.md")
    assert "1 to 2" in (tmp_path / "report.md").read_text(encoding="utf-8")


def test_a_sparse_board_is_split_as_least_squares_would_split_it(store):
    cells = {("a", "x"): 20, ("a", "y"): 35, ("b", "x"): 50, ("b", "z"): 45, ("c", "y"): 90, ("c", "z"): 60}
    board(store, {system: np.arange(100) < n for system, n in (cells | {("alone", "x"): 5}).items()})
    rates = np.array([*cells.values()]) / 100

    def explained(*sides):
        design = np.array(
            [[cell[side] == level for side in sides for level in "abcxyz"] for cell in cells], float
        )
        return 1 - (rates - design @ np.linalg.lstsq(design, rates, rcond=None)[0]).var() / rates.var()

    [found] = connect(store).sql("from variance_shares").to_arrow_table().to_pylist()
    assert found["model_share"] == pytest.approx(
        (explained(0) + explained(0, 1) - explained(1)) / 2, abs=1e-4
    )
    assert found["interaction_share"] == pytest.approx(1 - explained(0, 1), abs=1e-4)
    assert found["model_low"] < found["model_share"] < found["model_high"]
    assert [found[name] for name in ("n_models", "n_all_models", "n_systems", "n_all_systems")] == [
        3,
        4,
        6,
        7,
    ]
