"""The rule for repeated looks, held to its definition and to its promise."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.optimize import brentq
from scipy.stats import binom

from whyloop.analysis import connect
from whyloop.traces import Store

STAKES = np.sin((np.arange(16) + 0.5) * np.pi / 32) ** 2


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    connection = connect(Store(tmp_path_factory.mktemp("empty")))

    def judge(studies, bound=1):
        ids = np.arange(len(studies)).repeat([len(each) for each in studies])
        connection.register("drawn", pa.table({"test_id": ids, "contrast": np.concatenate(studies)}))
        return connection.sql(f"""
            with tested as (select *, null as cluster, {bound} as bound, true as is_watched from drawn)
            from _tests('tested') order by test_id
        """).df()

    return judge


def wealth(contrasts, mean):
    """Waudby-Smith and Ramdas's capital process, on their scale of [0, 1]."""
    x, m = (contrasts + 1) / 2, (mean + 1) / 2
    return np.prod(1 + np.outer(STAKES / m, x - m), axis=1).mean()


@pytest.mark.parametrize("bound", [1, 2])
def test_the_interval_and_p_value_are_those_of_the_capital_process(judge, bound):
    rng = np.random.default_rng(0)
    studies = [rng.choice([-1, -0.25, 0, 0.5, 1], n, p=[0.1, 0.1, 0.3, 0.1, 0.4]) for n in (8, 30, 90)]
    for contrasts, row in zip(
        studies, judge([bound * each for each in studies], bound).itertuples(), strict=True
    ):
        low, high = (
            side * brentq(lambda mean, x=side * contrasts: wealth(x, mean) - 40, -0.99, 1) for side in (1, -1)
        )
        assert (row.ci_low, row.ci_high) == pytest.approx((bound * low, bound * high), abs=1e-5)
        assert row.p_value == pytest.approx(min(1, 2 / max(wealth(contrasts, 0), wealth(-contrasts, 0))))


def test_a_fair_coin_is_rarely_called_however_often_it_is_looked_at(judge):
    """The exact chance, with a look after every task."""
    sizes = range(1, 41)
    p_values = iter(
        judge([np.repeat([1.0, -1], [wins, n - wins]) for n in sizes for wins in range(n + 1)]).p_value
    )
    uncalled = np.ones(1)
    for n in sizes:
        uncalled = np.convolve(uncalled, binom.pmf([0, 1], 1, 0.5))
        uncalled *= [next(p_values) >= 0.05 for _ in range(n + 1)]
    assert 0.01 < 1 - uncalled.sum() < 0.05


def test_extremes_stay_finite(judge):
    found = judge([np.ones(5000), -np.ones(1), np.zeros(97), np.zeros(98)])
    assert found.p_value[0] < 1e-300 and 0.99 < found.ci_low[0] < found.ci_high[0] == 1
    assert (found.ci_low[1], found.p_value[1]) == (-1, 1)
    assert found.ci_high[2] > 0.05 > found.ci_high[3]
