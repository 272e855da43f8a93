"""Shapley shares and interactions. Each environment of a store is one grid."""

import itertools
import random
from statistics import mean

import pytest

from whyloop.analysis import attribute
from whyloop.traces import Store

NAMES = [f"f{index}" for index in range(6)]
N_TASKS = 4


def random_game(size, seed):
    """Outcomes by set of factors on. From three factors up, f0 and f1 are alike and the last does nothing."""

    def outcomes(on):
        state = (
            sorted(on) if size < 3 else (len(on & {"f0", "f1"}), sorted(on - {"f0", "f1", NAMES[size - 1]}))
        )
        rng = random.Random(f"{size}{seed}{state}")
        return [(rng.random() < 0.5, rng.random() < 0.5) for _ in range(N_TASKS)]

    cells = itertools.chain.from_iterable(itertools.combinations(NAMES[:size], n) for n in range(size + 1))
    return {frozenset(on): outcomes(set(on)) for on in cells}


GAMES = {f"{size}/{seed}": random_game(size, seed) for size in range(2, 7) for seed in range(3)}


def rate(outcomes):
    return mean(mean(samples) for samples in outcomes)


@pytest.fixture(scope="module")
def games(tmp_path_factory, play):
    store = Store(tmp_path_factory.mktemp("games"))
    store.write(
        episode
        for env, game in GAMES.items()
        for on, outcomes in game.items()
        for episode in play(
            outcomes,
            env,
            arm={"components": {name: "on" if name in on else "off" for name in max(game, key=len)}},
        )
    )
    return attribute(store, NAMES).df().set_index(["env", "estimand", "factor"]).effect.sort_index()


@pytest.mark.parametrize("env", GAMES)
def test_shares_are_efficient_symmetric_and_give_a_null_player_nothing(games, env):
    game, shares = GAMES[env], games[env, "shapley"]
    assert shares.sum() == pytest.approx(rate(game[max(game, key=len)]) - rate(game[frozenset()]), abs=1e-9)
    if len(shares) > 2:
        assert shares["f0"] == pytest.approx(shares["f1"], abs=1e-9)
        assert shares.iloc[-1] == 0


@pytest.mark.parametrize("env", GAMES)
def test_shares_and_interactions_equal_their_definitions(games, env):
    value = {on: rate(outcomes) for on, outcomes in GAMES[env].items()}
    orders = list(itertools.permutations(max(value, key=len)))
    before = [frozenset(order[: order.index("f1")]) for order in orders]
    assert games[env, "shapley", "f1"] == pytest.approx(mean(value[on | {"f1"}] - value[on] for on in before))
    assert games[env, "contrast", "f1"] == pytest.approx(
        mean(value[on] - value[on - {"f1"}] for on in value if "f1" in on)
    )
    assert games[env, "interaction", "f0 x f1"] == pytest.approx(
        mean(
            value[on | {"f0", "f1"}] - value[on | {"f0"}] - value[on | {"f1"}] + value[on]
            for on in value
            if not on & {"f0", "f1"}
        )
    )


@pytest.fixture(scope="module")
def grids(tmp_path_factory, play):
    def cell(env, a, b, outcomes, other="1"):
        return play(outcomes, env, arm={"components": {"a": a, "b": b, "other": other}})

    def three_cells(env):
        return (
            cell(env, "off", "off", [0, 0, 0])
            + cell(env, "on", "off", [1, 0, 0])
            + cell(env, "off", "on", [0, 0, 0])
        )

    store = Store(tmp_path_factory.mktemp("grids"))
    store.write([
        *three_cells("hole"), *cell("hole", "on", "on", [1, 1, 1], other="2"),
        *three_cells("crowded"), *cell("crowded", "on", "on", [1, 1, 1]),
        *cell("crowded", "on", "on", [0, 0, 0], other="2"),
        *three_cells("error"), *cell("error", "on", "on", [None, 1, 1]),
        *three_cells("levels"), *cell("levels", "on", "on", [1, 1, 1]),
        *cell("levels", "off", "2", [0, 0, 0]), *cell("levels", "on", "2", [1, 0, 0]),
    ])  # fmt: skip
    return attribute(store, ["a", "b"]).df().set_index("env")


def shares(grids, env):
    rows = grids.loc[env].query("estimand == 'shapley'")
    return dict(zip(rows.factor + "=" + rows.level, rows.effect, strict=True))


def test_a_missing_cell_gives_contrasts_and_is_named(grids):
    assert list(grids.loc["hole"].estimand) == ["contrast", "contrast"]
    assert all("missing a=on,b=on" in note for note in grids.loc["hole"].note)


def test_a_grid_is_found_among_other_arms(grids):
    assert shares(grids, "crowded") == pytest.approx({"a=on": 2 / 3, "b=on": 1 / 3})


def test_a_task_with_an_unscored_cell_is_dropped_from_every_share(grids):
    assert shares(grids, "error") == pytest.approx({"a=on": 0.5, "b=on": 0.5})
    assert list(grids.loc["error"].n_dropped) == [0, 0, 1, 1, 1]


def test_a_factor_with_several_levels_has_a_share_for_each(grids):
    assert shares(grids, "levels") == pytest.approx({"a=on": 1 / 2, "b=on": 1 / 3, "b=2": 0})
