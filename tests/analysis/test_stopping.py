"""Looks at a growing study, early stops and a gate's bound, held to their definitions and their promises."""

import numpy as np
import pytest
from scipy.optimize import brentq, minimize_scalar
from scipy.stats import binomtest, norm
from support import benchmark

from whyloop.analysis import attribute, connect
from whyloop.schema.run import Run
from whyloop.traces.store.writer import Writer

growing, gate, looks, until_decided = map(benchmark, ["_growing", "gate", "looks", "until_decided"])

OLD, NEW = {"tags": {"commit": "old"}}, {"tags": {"commit": "new"}}
WORSE = ["attribute", "--baseline", "old", "--fail-on", "worse", "--format", "json"]


def write(store, episodes, command="run", plan_id=None):
    with Writer(store, Run(command=command, plan_id=plan_id)) as writer:
        for episode in episodes:
            writer.write(episode)


def grow(store, old, new, ends, command="run"):
    for start, end in zip([0, *ends], ends, strict=False):
        for number, episodes in enumerate([old, new]):
            write(store, episodes[start:end], command, f"{end}/{number}")


@pytest.mark.parametrize(
    ("ends", "command", "price"),
    [
        ([40], "run", 1),
        ([5, 40], "run", 1),
        ([6, 40], "run", 16),
        ([6, 40], "import", 16),
        ([6, 40], "record", 1),
        ([6, 8, 10, 12, 40], "run", 25),
    ],
)
def test_each_stage_that_could_have_given_a_verdict_is_a_look(store, play, ends, command, price):
    # The first ten tasks are won and lost in turn, so no early look has a verdict.
    won = [task % 2 or task >= 10 for task in range(40)]
    grow(store, play([not each for each in won], arm=OLD), play(won, arm=NEW), ends, command)
    [(p_value,)] = attribute(store, baseline="old").select("p_value").fetchall()
    assert p_value == pytest.approx(price * binomtest(5, 40).pvalue)


@pytest.mark.parametrize(("new", "verdict"), [([0] * 7 + [1] * 52 + [0], "hurts"), ([1] * 60, "no effect")])
def test_a_verdict_is_not_lost_to_more_of_the_same(store, play, new, verdict):
    grow(store, play([1] * 60, arm=OLD), play(new, arm=NEW), [55, 60])
    assert attribute(store, baseline="old").select("verdict").fetchall() == [(verdict,)]


def test_a_gate_sees_harm_at_a_second_look_as_at_a_first(traces, store, play):
    old, new = [0] + [1] * 54, [1] + [0] * 5 + [1] * 45 + [0] * 4
    grow(store, play(old, arm=OLD), play(new, arm=NEW), [50, 55])
    [row] = traces(store, "attribute", "--baseline", "old", "--fail-on", "hurts", "--format", "json", code=1)
    assert (row["verdict"], row["p_value"]) == ("hurts", pytest.approx(binomtest(1, 10).pvalue))
    assert row["ci_high"] < 0
    assert attribute(store, baseline="old").select("verdict").fetchall() == [("undecided",)]


def test_a_gate_that_passed_passes_on_more_of_the_same(traces, store, play):
    grow(store, play([1] * 80, arm=OLD), play([1] * 80, arm=NEW), [75, 80])
    [row] = traces(store, *WORSE)
    assert row["cautious_low"] == pytest.approx(tango_low(0, 0, 80), abs=1e-5)


def test_more_samples_are_a_look_too_and_the_answer_says_so(traces, store, play):
    episodes = play([(0, 0), (1, 0)] * 10, arm=OLD) + play([(1, 1), (0, 1)] * 10, arm=NEW)
    for sample in range(2):
        write(store, [each for each in episodes if each.sample == sample], plan_id=str(sample))
    assert "this is look 2 at it" in " ".join(
        traces(store, "attribute", "--baseline", "old", "--details").split()
    )


def test_a_new_arm_gets_a_first_look_however_its_baseline_grew(store, play):
    baseline = play([0] * 20, arm=OLD)
    for number, episodes in enumerate([baseline[:10], baseline[10:], play([1] * 20, arm=NEW)]):
        write(store, episodes, plan_id=str(number))
    assert attribute(store, baseline="old").select("p_value").fetchall() == [(pytest.approx(2 / 2**20),)]


def tango_low(wins, losses, n):
    """Find the score bound from the likelihood itself, with no closed form."""

    def z(truth):
        def misfit(win):
            return -np.log([win, win - truth, 1 - 2 * win + truth]) @ [wins, losses, n - wins - losses]

        win = minimize_scalar(misfit, bounds=(max(truth, 0), (1 + truth) / 2), options={"xatol": 1e-12}).x
        return ((wins - losses) / n - truth) / np.sqrt((2 * win - truth - truth**2) / n)

    return brentq(lambda truth: z(truth) - norm.isf(0.025), -0.99, (wins - losses) / n - 1e-6)


@pytest.mark.parametrize(("wins", "losses", "n"), [(0, 0, 73), (0, 3, 200), (9, 2, 60), (150, 160, 1200)])
def test_the_score_bound_is_tangos(store, wins, losses, n):
    store.path.mkdir(exist_ok=True)
    test = f"{{'n': {n}, 'total': {wins - losses}, 'squares': {wins + losses}, 'cautious_scale': 1::double}}"
    query = f"select _suite_end({test}, side, _z95(), true) from unnest([-1, 1]) as sides(side)"
    ends = [end for (end,) in connect(store).sql(query).fetchall()]
    assert ends == pytest.approx((tango_low(wins, losses, n), -tango_low(losses, wins, n)), abs=1e-5)


@pytest.mark.parametrize(("tasks", "samples", "code"), [(72, 1, 1), (73, 1, 0), (10, 7, 1), (10, 8, 0)])
def test_a_gate_takes_73_tied_pairs_from_tasks_or_from_samples(traces, store, play, tasks, samples, code):
    store.write(play([(1,) * samples] * tasks, arm=OLD) + play([(1,) * samples] * tasks, arm=NEW))
    [row] = traces(store, *WORSE, code=code)
    assert row["n_tasks"] == tasks


@pytest.mark.parametrize("case", ["short task", "dropped task", "seeds"])
def test_a_gate_keeps_its_samples_where_they_are_uneven_or_oddly_numbered(traces, store, play, case):
    full = [(1,) * 10] * 50
    old = play([*full, 1] if case == "short task" else full, arm=OLD)
    new = play(full if case == "seeds" else [*full, 1], arm=NEW)
    store.write([each.model_copy(update={"sample": 100 * each.sample}) for each in old + new])
    [row] = traces(store, *WORSE)
    assert (row["effect"], row["n_dropped"]) == (0, case == "dropped task")
    if case == "seeds":
        assert row["cautious_low"] == pytest.approx(tango_low(0, 0, 500), abs=1e-5)
    else:
        assert row["cautious_low"] < -0.9 / 51


def test_a_gates_interval_agrees_with_its_result(traces, store, play):
    store.write(play([1] * 245, arm=OLD) + play([0] * 6 + [1] * 239, arm=NEW))
    [row] = traces(store, *WORSE, code=1)
    assert row["ci_low"] == row["cautious_low"] < -0.05


def test_only_a_gate_speaks_of_these_very_tasks(traces, store, play):
    store.write(play([(1,) * 8] * 10, arm=OLD) + play([(0,) * 8] * 2 + [(1,) * 8] * 8, arm=NEW))
    [row] = traces(store, *WORSE, code=1)
    assert (row["verdict"], row["effect"], row["losses"]) == ("hurts", -0.2, 2)
    assert attribute(store, baseline="old").select("verdict").fetchall() == [("undecided",)]


def test_a_much_sampled_task_cannot_outvote_the_rest_in_a_gate(traces, store, play):
    store.write(play([(1,) * 400] + [1] * 9, arm=OLD) + play([(1,) * 400] + [0] * 2 + [1] * 7, arm=NEW))
    [row] = traces(store, *WORSE, code=1)
    assert row["effect"] == -0.2 and row["cautious_low"] < -0.4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ends", "options"),
    [
        ([10, 30, 60], {}),
        ([20, 40, 60], {"until_decided": True}),
        ([2, 4], {"until_decided": True, "is_gate": True}),
    ],
)
def test_the_simulations_answer_as_a_store_does(ends, options):
    rng = np.random.default_rng(0)
    old = growing.difficulties(rng, "steady", 40, 60)
    solved = growing.played(
        rng, old, old * rng.uniform(0.7, 1.1, (40, 1)), ends[-1] if "is_gate" in options else 1
    )
    standings, sizes = growing.at_each_look(solved, ends, **options)
    from_store = growing.at_each_look(solved, ends, through=growing.StoredStudies, **options)
    assert len(set(standings)) > 1 and len(set(sizes)) > 1
    assert np.array_equal(standings, from_store[0]) and np.array_equal(sizes, from_store[1])


@pytest.mark.slow
def test_a_study_that_grows_while_undecided_is_rarely_wrong_and_keeps_its_power():
    idle, helpful = (looks.verdicts(looks.Habit(looks.DOUBLING, "noisy", gain), 0, 2000) for gain in (0, 0.1))
    assert growing.is_wrong(idle, 0).mean() <= 0.055
    assert np.mean(helpful == "helps") >= 0.62


@pytest.mark.slow
def test_a_gate_on_50_noisy_tasks_tells_a_harmless_change_from_a_loss_at_the_margin():
    suite = gate.Suite("noisy", 50, 24, until_decided=True)
    assert gate.passes(suite, 0, 0, 1000)[0] >= 0.8
    assert gate.passes(suite, gate.MARGIN, 0, 1000)[0] <= 0.033


@pytest.mark.slow
def test_stopping_early_costs_less_than_a_fixed_run_of_equal_power():
    idle, planned, large = (until_decided.drawn("noisy", loss, 0, 500) for loss in (0, 0.1, 0.3))
    fixed = until_decided.fixed_size(planned, np.mean(until_decided.stopped(planned)[0] == "hurts"))
    assert until_decided.stopped(idle)[1].mean() <= fixed
    assert until_decided.stopped(large)[1].mean() <= fixed / 2.7
