"""Which episodes are compared, and on what basis. Each environment of the store is one case."""

import csv
import gc

import pytest
from support import public_data

from whyloop.analysis import attribute, connect
from whyloop.schema import Arm, Score, Task, Trajectory
from whyloop.schema.run import Run
from whyloop.traces import Store
from whyloop.traces.store.writer import Writer

NONE, ALL = [0] * 8, [1] * 8
HOSTILE = 'it\'s "x"; -- {}'


def ours(scaffold=None, *, model="m", tags=(), prints=(), **components):
    return {
        "model": model,
        "scaffold": scaffold or str(components),
        "components": {"tools": "on", "window": "all"} | components,
        "tags": dict(tags),
        "fingerprints": {"model": model, "source": "1", "tools": "1", "versions": "1"} | dict(prints),
    }


@pytest.fixture(scope="module")
def cases(tmp_path_factory, play):
    on, off = ours("react"), ours("direct", tools="off")
    store = Store(tmp_path_factory.mktemp("cases"))

    def pair(env, baseline=off, level=on, **fields):
        return play(NONE, env, arm=baseline, **{key: values[0] for key, values in fields.items()}) + play(
            ALL, env, arm=level, **{key: values[1] for key, values in fields.items()}
        )

    with Writer(store, Run(command="run")) as writer:
        for episode in [
            *pair("ours"),
            *pair("other component", level=ours("wide", window="2")),
            *pair("other source", level=ours("edited", prints={"source": "2"})),
            *pair("other model", level=ours("react", model="big")),
            *pair("other weights", weights="ab"),
            *pair("other scorer", version="12"),
            *pair("other tasks", task_hash="ab"),
            *pair("unknown tasks", task_hash=["a", None]),
            *pair("same label"),
            *play(NONE, "same label", arm=ours("react", window="2")),
            *pair("replicates", weights="aa"),
            *play(NONE, "replicates", arm=off, replicate=1, weights="b"),
            *play([1, 0] * 4, "replicates", arm=on, replicate=1, weights="b"),
            *pair("commits", ours(tags={"commit": "a"}), ours(tags={"commit": "b"}, prints={"source": "2"})),
            *pair("hostile", ours(tags={HOSTILE: "'"}), ours(tags={HOSTILE: "''"})),
        ]:
            writer.write(episode)
    store.write(pair("same weights", weights="aa") + pair("only names"))
    return store


@pytest.fixture(scope="module")
def by_tools(cases):
    return attribute(cases, "tools").df().fillna({"verdict": "", "note": ""}).set_index("env")


@pytest.mark.parametrize(
    ("env", "basis", "note"),
    [
        ("ours", "controlled", ""),
        ("same weights", "controlled", ""),
        ("unknown tasks", "controlled", ""),
        ("same label", "controlled", ""),
        ("only names", "observational", ""),
        ("other component", "confounded", "the arms also differ in window"),
        ("other source", "confounded", "the arms also differ in the agent's code or files"),
        ("other model", "confounded", "the arms also differ in model, the model's identity"),
        ("other weights", "confounded", "the arms also differ in the weights"),
        ("other scorer", "confounded", "the arms also differ in the scorer's version"),
    ],
)
def test_basis(by_tools, env, basis, note):
    row = by_tools.loc[env]
    assert (row.baseline, row.effect, row.n_tasks, row.basis, row.note) == ("off", 1, 8, basis, note)
    assert row.verdict == ("" if basis == "confounded" else "helps")


def test_equal_ids_with_different_content_are_different_tasks(by_tools):
    assert list(by_tools.loc["other tasks", ["n_tasks", "n_dropped", "verdict"]]) == [0, 16, "undecided"]


def test_replicates_are_pooled_and_each_is_shown(by_tools):
    row = by_tools.loc["replicates"]
    assert (row.n_tasks, row.effect, row.note) == (
        16,
        0.75,
        "the tasks count as 8 groups, by task id; by replicate +100 points, +50 points",
    )


def test_a_scaffold_pairs_with_the_nearest_arm_of_a_label_and_rates_keep_both(cases):
    connection = connect(cases, where="env = 'same label'")
    effects = connection.sql("select level, baseline, effect from attribution('scaffold')")
    assert effects.fetchall() == [("direct", "react", -1)]
    rates = connection.sql("select solve_rate from solve_rates where scaffold = 'react' order by 1")
    assert rates.fetchall() == [(0,), (1,)]


def test_a_tag_lets_the_source_differ_and_is_found_by_default(cases, records):
    [row] = records(attribute(cases, where="env = 'commits'"))
    assert (row["factor"], row["level"], row["verdict"]) == ("commit", "b", "helps")
    assert row["note"].startswith("the arms were played apart")
    assert row["note"].endswith("they differ in the agent's code or files")


def test_whole_systems_get_a_verdict_and_the_cells_that_would_separate_them(cases, records):
    [row] = records(attribute(cases, "arm", baseline="m/direct", where="env = 'other model'"))
    assert (row["model"], row["level"], row["verdict"]) == (None, "big/react", "helps")
    assert (
        "not separable; to separate it, run the model big in the baseline's harness, and m in" in row["note"]
    )


def test_models_and_scaffolds_form_a_grid_although_their_weights_and_components_differ(store, play, records):
    with Writer(store, Run(command="run")) as writer:
        for model, scaffold, tools, solved in [
            ("a", "react", "on", 2),
            ("a", "direct", "off", 0),
            ("b", "react", "on", 8),
            ("b", "direct", "off", 2),
        ]:
            arm = ours(scaffold, model=model, tools=tools)
            for episode in play(ALL[:solved] + NONE[solved:], arm=arm, weights=model):
                writer.write(episode)
    rows = records(
        attribute(store, ["model", "scaffold"], baseline="direct").filter("estimand != 'contrast'")
    )
    assert [(row["level"], row["effect"], row["basis"]) for row in rows] == [
        (level, 0.5, "controlled") for level in ("b", "react", "b x react")
    ]


def test_users_text_stays_text(cases, records):
    [row] = records(attribute(cases, HOSTILE, baseline={HOSTILE: "''"}, by="kind", where="kind = 'a'"))
    assert (row["factor"], row["level"], row["kind"], row["effect"]) == (HOSTILE, "'", "a", -1)
    rows = records(attribute(cases, "tools", by=[HOSTILE, "replicate"]).filter("env = 'replicates'"))
    assert [(row[HOSTILE], row["replicate"], row["effect"]) for row in rows] == [(None, 0, 1), (None, 1, 0.5)]


def test_a_cost_helps_when_it_falls_and_the_rows_outlive_the_store(store, play, records):
    store.write(
        play(ALL, arm={"scaffold": "react"}, cost_usd=0.5) + play(ALL, arm={"scaffold": "lean"}, cost_usd=0.2)
    )
    effects = attribute(store, metric="dollars")
    store.write(play(ALL, "later"))  # This compacts.
    gc.collect()
    [row] = records(effects.filter("factor = 'scaffold'"))
    assert (row["effect"], row["wins"], row["verdict"]) == (pytest.approx(-0.6), 8, "helps")


def test_a_cost_that_never_changed_on_a_few_tasks_is_undecided(store, play, records):
    store.write(play(ALL, arm={"scaffold": "react"}, n_steps=4) + play(ALL, arm={"scaffold": "x"}, n_steps=4))
    [row] = records(attribute(store, metric="steps"))
    assert (row["effect"], row["verdict"], row["n_needed"]) == (0, "undecided", 55)


def test_published_outcomes_pair_by_their_labels(store, records):
    with (public_data("outcomes") / "openhands_index.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["model"] == "claude-opus-4-7" and row["solved"]]
    store.write(
        Trajectory(
            episode_key=str(number),
            arm=Arm(arm_id=row["harness"], model=row["model"], scaffold=row["harness"]),
            task=Task(env=row["benchmark"], task_id=row["task_id"]),
            scores=[Score(scorer="table", solved=row["solved"] == "1")],
        )
        for number, row in enumerate(rows)
    )
    [grouped], [row] = (
        records(attribute(store, "scaffold", baseline="claude-code", cluster=cluster).filter("n_tasks = 500"))
        for cluster in (None, "task_id")
    )
    assert "12 groups, by the repository in their ids" in grouped["note"]
    assert (row["wins"], row["losses"], row["basis"]) == (41, 12, "observational")
    assert (row["effect"], row["ci_low"], row["ci_high"]) == pytest.approx((0.058, 0.0293, 0.0863), abs=5e-5)
