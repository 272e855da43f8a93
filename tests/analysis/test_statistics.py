"""The SQL against scipy and statsmodels. Each environment of the store is one case."""

import random
from functools import partial

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint
from support import benchmark

from whyloop.analysis import connect
from whyloop.analysis.attribution import study_power
from whyloop.traces import Store

# Wins, losses and ties of each level against the baseline, in one family.
FAMILY = {
    "a": (9, 1, 30),
    "b": (12, 3, 25),
    "c": (12, 3, 25),
    "d": (5, 5, 30),
    "e": (0, 19, 21),
    "f": (0, 0, 40),
}
VERDICTS = {
    "53 ties": ((0, 0, 53, 0), "undecided", 54),
    "54 ties": ((0, 0, 54, 0), "no effect", None),
    "one win in 85": ((1, 0, 84, 0), "undecided", 121),
    "one win in 86": ((1, 0, 85, 0), "no effect", None),
    "five wins": ((5, 0, 15, 0), "undecided", 24),
    "six wins": ((6, 0, 14, 0), "helps", None),
    "six losses": ((0, 6, 14, 0), "hurts", None),
    "dropped, and shown even if they were losses": ((13, 0, 7, 3), "helps", None),
    "dropped, and not shown if they were losses": ((8, 0, 12, 3), "undecided", 23),
    "many dropped": ((8, 0, 12, 9), "undecided", 29),
    "ties and many dropped": ((0, 0, 60, 40), "undecided", 100),
    "all dropped": ((0, 0, 0, 5), "undecided", None),
}
rng = random.Random(1)
SAMPLED = [[tuple(rng.random() < rate for _ in range(3)) for _ in range(25)] for rate in (0.4, 0.6)]


@pytest.fixture(scope="module")
def cases(tmp_path_factory, play):
    episodes = play([0] * 20 + [1] * 20, "family", arm={"scaffold": "react"})
    for level, (wins, losses, _) in FAMILY.items():
        outcomes = [1] * wins + [0] * (20 - wins) + [0] * losses + [1] * (20 - losses)
        episodes += play(outcomes, "family", arm={"scaffold": level})
    for env, ((wins, losses, ties, dropped), *_) in VERDICTS.items():
        episodes += play([0] * wins + [1] * (losses + ties + dropped), env, arm={"scaffold": "react"})
        episodes += play(
            [1] * wins + [0] * losses + [1] * ties + [None] * dropped, env, arm={"scaffold": "x"}
        )
    for scaffold, outcomes in zip(["react", "x"], SAMPLED, strict=True):
        episodes += play(outcomes, "sampled", arm={"scaffold": scaffold})
        episodes += play([samples * 5 for samples in outcomes], "copied", arm={"scaffold": scaffold})
    store = Store(tmp_path_factory.mktemp("cases"))
    store.write(episodes)
    return store


@pytest.fixture(scope="module")
def effects(cases):
    connection = connect(cases)
    connection.execute("create or replace macro _family(env) as env")
    return connection.sql("from attribution('scaffold')").df().set_index("env")


@pytest.fixture(scope="module")
def rates(cases):
    return connect(cases).sql("from solve_rates where n_tasks > 0").df()


def test_rates_have_wilson_intervals(rates):
    low, high = proportion_confint(rates.solve_rate * rates.n_tasks, rates.n_tasks, method="wilson")
    assert np.allclose(rates.ci_low, low, atol=1e-12)
    assert np.allclose(rates.ci_high, high, atol=1e-12)


def test_binary_pairs_get_exact_mcnemar_and_holm(effects):
    family = effects.loc["family"]
    expected = [mcnemar([[0, wins], [losses, 0]], exact=True).pvalue for wins, losses, _ in FAMILY.values()]
    assert list(zip(family.wins, family.losses, strict=True)) == [counts[:2] for counts in FAMILY.values()]
    assert list(family.p_value) == pytest.approx(expected, rel=1e-10)
    assert list(family.p_holm) == pytest.approx(multipletests(expected, method="holm")[1], rel=1e-10)
    assert list(family.verdict) == ["undecided"] * 4 + ["hurts", "undecided"]


def test_sampled_tasks_get_the_interval_with_two_pseudo_tasks_and_its_z_test(effects):
    contrasts = np.mean(SAMPLED[1], axis=1) - np.mean(SAMPLED[0], axis=1)
    padded = np.append(contrasts, np.array([1, -1]) * max(abs(contrasts)))
    centre, error = padded.mean(), stats.sem(padded, ddof=0)
    row = effects.loc["sampled"]
    assert row.effect == pytest.approx(contrasts.mean())
    assert (row.ci_low, row.ci_high) == pytest.approx(stats.norm.interval(0.95, centre, error))
    assert row.p_value == pytest.approx(2 * stats.norm.sf(abs(centre) / error), rel=1e-9)


def test_the_normal_tail_is_exact_far_out(cases):
    z, p = np.transpose(
        connect(cases).sql("select z, _normal_p(z) from (select i / 8 as z from range(240) t(i))").fetchall()
    )
    assert p == pytest.approx(2 * stats.norm.sf(z), rel=1e-9, abs=0)


@pytest.mark.parametrize("case", VERDICTS)
def test_verdicts(effects, case):
    (wins, losses, ties, dropped), verdict, n_needed = VERDICTS[case]
    row = effects.loc[case]
    assert (row.verdict, row.n_tasks, row.n_dropped) == (verdict, wins + losses + ties, dropped)
    assert effects.n_needed.fillna(0)[case] == (n_needed or 0)


def test_copying_every_episode_five_times_narrows_no_interval(effects, rates):
    columns = ["n_tasks", "ci_low", "ci_high"]
    assert list(effects.loc["copied", columns]) == pytest.approx(list(effects.loc["sampled", columns]))
    assert np.allclose(rates[rates.env == "copied"][columns], rates[rates.env == "sampled"][columns])


def test_power_is_that_of_mcnemars_test():
    power = study_power(60)
    assert power.smallest_effect == 6 / 60
    assert stats.binom.sf(5, 60, power.likely_effect) == pytest.approx(0.8, abs=0.005)
    assert study_power(53).smallest_margin > 0.05 > study_power(54).smallest_margin
    assert study_power(60, 3).smallest_effect == 7 / 60
    assert study_power(5).smallest_effect is None


@pytest.mark.parametrize(("tasks", "samples"), [(20, 1), (33, 5)])
def test_intervals_cover_and_false_verdicts_are_rare(cases, tasks, samples):
    calibration, connection = benchmark("calibration"), connect(cases)
    simulate = partial(calibration.simulate, connection, tasks=tasks, samples=samples, runs=2000)
    assert simulate(calibration.only_helps(0.2), 0.2).covered >= 0.92
    assert simulate(calibration.cancels_out, 0).called <= 0.055


def test_small_effects_are_found(cases):
    calibration = benchmark("calibration")
    simulate = partial(calibration.simulate, connect(cases), runs=1000)
    assert simulate(calibration.score_gain(0.03), 0.03, 50, 1).called >= 0.9
    assert simulate(calibration.noisy(0.1, evenness=0.5), 0.1, 30, 10).called >= 0.75


def test_the_interval_agrees_with_the_verdict_and_neither_depends_on_the_unit(cases):
    draw, judge = np.random.default_rng(0), benchmark("_judging").judge
    sizes = np.where(draw.random((600, 1, 1)) < 0.5, 1, draw.random((600, 1, 12)))
    contrasts = draw.choice([-1, 0, 1], (600, 1, 12), p=[0.1, 0.4, 0.5]) * sizes
    small, large = (judge(connect(cases), contrasts * unit, bound=1000, margin=0) for unit in (0.01, 100))
    is_called = np.isin(small["verdict"], ["helps", "hurts"])
    assert 0.2 < is_called.mean() < 0.8
    assert (is_called == ((small["ci_low"] > 0) | (small["ci_high"] < 0))).all()
    assert (small["verdict"] == large["verdict"]).all()
    assert np.allclose(small["p_value"], large["p_value"])
    assert np.allclose(small["ci_low"] * 10_000, large["ci_low"])


def test_the_chi_squared_tail_is_exact(cases):
    query = "select x, k, _chi_squared_p(x, k) from range(0, 60, 7) a(x), range(1, 12) b(k)"
    x, degrees, p = np.transpose(connect(cases).sql(query).fetchall())
    assert p == pytest.approx(stats.chi2.sf(x, degrees), rel=1e-8)


def test_exact_coverage_of_a_factor_that_only_helps(cases):
    connection, effects, worst = connect(cases), np.arange(0.001, 1, 0.001)[:, None], []
    for n in (20, 33, 60, 200):
        ends = f"select k, _interval({n}, k, k, -1), _interval({n}, k, k, 1) from range({n + 1}) as wins(k)"
        wins, low, high = np.transpose(connection.sql(ends).fetchall())
        worst.append(
            (stats.binom.pmf(wins, n, effects) * ((low <= effects) & (effects <= high))).sum(1).min()
        )
    assert min(worst) == pytest.approx(0.927, abs=0.0005)


def test_in_a_family_each_interval_agrees_with_its_verdict(cases):
    draw = np.random.default_rng(0)
    moved, won = draw.choice([0, 0.02, 0.1, 0.3], (300, 8, 1)), draw.choice([0.5, 0.8, 1], (300, 8, 1))
    contrasts = (draw.random((300, 8, 90)) < moved) * np.where(draw.random((300, 8, 90)) < won, 1.0, -1.0)
    rows = benchmark("_judging").judge(connect(cases), contrasts)
    verdict, low, high = rows["verdict"], rows["ci_low"], rows["ci_high"]
    is_called = np.isin(verdict, ["helps", "hurts"])
    assert ((rows["p_value"] < 0.05) & ~is_called).any()
    assert (is_called == ((low > 0) | (high < 0))).all()
    assert ((verdict == "no effect") == (~is_called & (low >= -0.05) & (high <= 0.05))).all()


def test_the_environments_of_an_answer_are_one_family(cases):
    rows = connect(cases).sql("from attribution('scaffold') where n_tasks > 0").df()
    assert list(rows.p_holm) == pytest.approx(multipletests(rows.p_value, method="holm")[1], rel=1e-10)


def test_the_normal_quantile_is_exact(cases):
    query = "select alpha, _normal_z(alpha) from (select 0.05 * pow(0.3, i) as alpha from range(20) t(i))"
    alpha, z = np.transpose(connect(cases).sql(query).fetchall())
    assert z == pytest.approx(stats.norm.isf(alpha / 2), rel=1e-9)
