"""The figures of an arm, of a grid of models and harnesses, and of replays."""

import runpy

import pytest
from support import ROOT

from whyloop.analysis import connect
from whyloop.schema import Arm, Attempt, Score, Step, ToolCall
from whyloop.schema.run import Planned, Run
from whyloop.traces import Store
from whyloop.traces.store.writer import Writer


def turn(*verdicts, **fields):
    return Step(attempts=[Attempt(reply="", verdict=verdict) for verdict in verdicts], **fields)


@pytest.fixture(scope="module")
def cases(tmp_path_factory, play):
    arm = {"arm_id": "a", "scaffold": "a"}
    call = ToolCall(name="get", arguments={"id": 1}, invented_id=True)
    stumbles = [
        turn("malformed", "empty", "accepted", tool_calls=[call, call]),
        turn("malformed", "malformed"),
    ]
    episodes = [
        *play([(1, 1, 0, None), (0,), (None,)], "rates", arm=arm),
        *play([1], "rates", arm=arm, replicate=1),
        *play([1], "rates", arm=arm, replicate=2, end_reason="skipped"),
        *play([1, 0], "rates", arm={"arm_id": "gold"}, role="gold"),
        *[
            each.model_copy(update={"scores": [Score(scorer="chance", score=0.25)]})
            for each in play([0, 0], "rates", arm={"arm_id": "chance"}, role="chance")
        ],
        *play([0], "faults", arm=arm, steps=stumbles, end_reason="retries_exhausted"),
        *play([1, 0], "faults", arm=arm, steps=[turn("accepted")]),
        *play([(1, 1, 0, 0), (1, 1, 1, 1), (0, 1)], "passes", arm=arm),
        *play([1, 1, 0, 0], "noise", arm=arm),
        *play([1, 0, 1, 1], "noise", arm=arm, role="repeat"),
        *play([0], "blame", arm=arm, trajectory_id="original"),
    ]
    for scaffold, outcomes, cost in [("cheap", [1, 0], 1), ("waste", [1, 0], 2), ("best", [1, 1], 3)]:
        episodes += play(outcomes, "costs", arm={"scaffold": scaffold}, cost_usd=cost)
    for model, scaffold, solved in [
        ("m", "x", 0),
        ("m", "y", 1),
        ("n", "x", 2),
        ("n", "y", 5),
        ("o", "x", 3),
    ]:
        episodes += play(
            [1] * solved + [0] * (5 - solved), "grid", arm={"model": model, "scaffold": scaffold}
        )
    for step, flips in enumerate([8, 7, 1, 0]):
        metadata = {"blame_id": "b", "replay_of": "original", "replay_step": str(step)}
        episodes += play(
            [(1,) * flips + (0,) * (8 - flips) + (None,)], "blame", arm=arm, role="replay", metadata=metadata
        )
    store = Store(tmp_path_factory.mktemp("cases"))
    with Writer(store, Run(plan_id="p")) as writer:
        plan = [Planned("never", "a", "rates", 0, "9", 0), Planned("nor this", "idle", "rates", 0, "9", 0)]
        writer.plan(
            [Arm(arm_id="idle", scaffold="idle")],
            [*plan, Planned("control", "gold", "rates", 0, "9", 0, "gold")],
        )
        for episode in episodes:
            writer.write(episode)
    return store


@pytest.fixture(scope="module")
def query(cases):
    connection = connect(cases)
    return lambda sql: connection.sql(sql).fetchall()


def test_a_rate_weighs_tasks_equally_and_counts_what_it_leaves_out(query):
    played, idle = query("""
        select n_tasks, n_errors, n_missing, solve_rate, chance, ceiling, invalid_rate, replicate_rates[2]
        from solve_rates where env = 'rates' order by scaffold
    """)
    assert played == pytest.approx((3, 2, 1, (2 / 3 + 0 + 1) / 3, 0.25, 0.5, None, 1))
    assert idle == (0, 0, 1, None, None, None, None, None)


def test_a_filter_hides_the_arms_that_it_leaves_no_episode(cases):
    assert connect(cases, where="env = 'noise'").sql("select env from solve_rates").fetchall() == [("noise",)]


def test_regenerations_and_invalid_actions_are_counted_apart(query):
    assert query("select reason, count, recovered from regenerate_counts") == [
        ("empty", 1, 1),
        ("malformed", 2, 1),
    ]
    assert query("select invalid_rate from solve_rates where env = 'faults'") == [(1 / 4,)]


def test_failure_kinds(query):
    kinds = ["finished", "retries_exhausted", "invalid_action", "invented_id", "repeated_call"]
    assert query("select kind, share from failure_kinds where env = 'faults'") == [
        (kind, 0.5) for kind in kinds
    ]


def test_pass_at_k_and_pass_hat_k(query):
    rows = query("select k, n_tasks, pass_at_k, pass_hat_k from pass_rates where env = 'passes'")
    expected = [
        (1, 3, 2 / 3, 2 / 3),
        (2, 3, (5 / 6 + 2) / 3, (1 / 6 + 1) / 3),
        (3, 2, 1, 0.5),
        (4, 2, 1, 0.5),
    ]
    assert rows == [pytest.approx(row) for row in expected]


def test_the_frontier_leaves_out_an_arm_that_pays_more_for_the_same(query):
    rows = query("select scaffold, on_frontier from cost_frontier where metric = 'dollars'")
    assert rows == [("cheap", True), ("waste", False), ("best", True)]


def test_the_noise_floor(query):
    assert query("select env, n_tasks, flip_rate, effect from noise_floor") == [("noise", 4, 0.75, 0.25)]


def test_variance_is_split_on_the_largest_full_grid(query):
    [(models, *shares)] = query(
        "select models, model_share, harness_share, interaction_share from variance_shares"
    )
    assert (models, shares) == (["m", "n"], pytest.approx([9 / 14, 4 / 14, 1 / 14]))


def test_the_last_step_with_more_than_a_stray_flip_is_decisive(query):
    assert query("select step, n_replays, n_flipped, ci_low > 0, decisive from blame") == [
        (0, 8, 8, True, False),
        (1, 8, 7, True, True),
        (2, 8, 1, False, False),
        (3, 8, 0, False, False),
    ]
    assert query("select solve_rate from solve_rates where env = 'blame'") == [(0,)]


def test_every_public_view_macro_and_column_is_in_the_current_reference(query):
    script = runpy.run_path(ROOT / "scripts" / "sql_reference.py")
    page = script["page"]()  # It refuses an undocumented column.
    assert page == script["PAGE"].read_text(), "Run scripts/sql_reference.py"
    declared = query("""
        select view_name from duckdb_views() where not internal
        union select function_name from duckdb_functions() where not internal
    """)
    assert [name for (name,) in declared if not name.startswith("_") and f"\n## {name}\n" not in page] == []
