"""Reading an answer: slices, pooled models, tables from Python, and the weights behind it."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from whyloop.analysis import attribute, connect
from whyloop.runners import Study, Tools, run, switches
from whyloop.traces import Store, UserError

BASE, OTHER = {"scaffold": "react"}, {"scaffold": "x"}


@pytest.mark.slow
def test_a_cases_own_keys_split_and_cluster_its_tasks(traces, store):
    def get_nothing() -> str:
        """Do nothing."""
        return ""

    @switches(hint=[False, True])
    def agent(task, components, client):
        return "yes" if components["hint"] and task.input == "hard" else "no"

    cases = [
        {"id": n, "utterance": level, "answer_contains_any": "yes", "level": level, "Repo": n % 5}
        for n, level in enumerate(["easy", "hard"] * 20)
    ]
    run(Study(env=Tools([get_nothing], cases), agent=agent, vary={"hint": []}), store)
    rows = traces(store, "attribute", "--by", "level", "--format", "json")
    assert [(row["level"], row["metadata.level"], row["effect"]) for row in rows] == [
        ("on", "easy", 0),
        ("on", "hard", 1),
    ]
    assert "The effect of hint on vs off differs by level" in " ".join(
        traces(store, "attribute", "--by", "level").split()
    )
    assert "40 tasks in 5 groups by repo" in " ".join(traces(store, "attribute", "--cluster", "repo").split())


@pytest.fixture(scope="module")
def two_models(tmp_path_factory, play):
    store = Store(tmp_path_factory.mktemp("models"))
    store.write(
        episode
        for model, scaffold, solved in [("a", "react", 4), ("a", "x", 20), ("b", "react", 12), ("b", "x", 4)]
        for episode in play([1] * solved + [0] * (20 - solved), arm={"model": model, "scaffold": scaffold})
    )
    return store


def test_a_pooled_row_says_that_its_sign_changes_and_each_factor_is_printed_once(traces, two_models):
    printed = traces(two_models, "attribute")
    assert (
        "For x vs react, its sign changes between models, from -40 points with b to +80 points with a."
        in " ".join(printed.split())
    )
    assert (printed.count("\n  x vs react"), printed.count("\n  b vs a")) == (1, 1)


def test_by_says_whether_slices_differ(two_models, records):
    by_model, by_kind = (records(attribute(two_models, "scaffold", by=by)) for by in ("model", "kind"))
    assert all(row["p_slices"] < 0.001 and "the slices differ" in row["note"] for row in by_model)
    assert all(row["p_slices"] == 1 and "not shown to differ" in row["note"] for row in by_kind)


def test_every_effect_is_its_weights_times_the_arms_rates(two_models):
    pairs = connect(two_models).sql("""
        select any_value(effect), sum(weight * solve_rate) / count(distinct comparison_id)
        from comparisons(['model', 'scaffold']) join solve_rates using (arm_id)
        join attribution(['model', 'scaffold']) using (estimand, factor, level)
        group by effect_id
    """)
    effects, weighted = zip(*pairs.fetchall(), strict=True)
    assert len(effects) == 5 and effects == pytest.approx(weighted)


@pytest.mark.parametrize(
    ("second", "args", "why"),
    [
        ({"env": "f"}, [], "each of 2 environments, such as e and f, has only one arm"),
        ({}, ["--where", "false"], "No episode meets the filter false"),
        ({}, ["--factor", "model"], "every arm has model m"),
        ({"replicate": 1}, [], "the arms met different tasks"),
        ({}, ["--metric", "dollars"], "episodes have no price. Give their model one"),
        ({}, ["--metric", "tokens"], "no value for `tokens`"),
        ({"end_reason": "error"}, [], "their episodes ended in errors"),
    ],
)
def test_it_says_why_nothing_can_be_compared(traces, store, play, second, args, why):
    store.write(play([1, 0], arm=BASE) + play([1, 0], arm=OTHER, **second))
    assert why in " ".join(traces(store, "attribute", "--format", "comment", *args).replace("\\", "").split())


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_attribute_takes_a_table_of_outcomes(kind):
    table = kind(
        {"Task ID": [*range(8)] * 2, "prompt": ["old"] * 8 + ["new"] * 8, "solved": [0] * 8 + [1] * 8}
    )
    effects = attribute(table, "prompt", baseline="old")
    assert effects.select("level, effect, verdict").fetchall() == [("new", 1, "helps")]
    assert "helps" in effects._repr_html_()


def test_a_table_without_outcomes_is_refused():
    with pytest.raises(UserError, match=r"does not say what was solved.* task_id, scaffold\.$"):
        attribute(pa.table({"task_id": [1], "scaffold": ["x"]}))
