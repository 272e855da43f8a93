"""A component that changed nothing is not tested, which is other than having no effect."""

import pytest
from desk import Desk, call, saying

from whyloop.analysis import attribute, connect, decided
from whyloop.runners import Scripted, Study, run
from whyloop.schema import Trajectory
from whyloop.traces import Store

READ, WRITE = call("read"), call("write", text="a")


@pytest.mark.parametrize(
    ("name", "value", "idle", "acting"),
    [
        ("window", 1, [READ], [READ, WRITE]),
        ("scratchpad", "off", [], [READ]),
        ("regenerate", "on", [READ], [call("fly")]),
        ("rescue", "on", [READ], ['{"name": "read", "arguments": {}}']),
        ("max_steps", 2, [READ], [READ, WRITE]),
    ],
)
def test_our_loop_records_what_acted(store, name, value, idle, acting):
    for label, replies in [("idle", idle), ("acting", acting)]:
        run(
            Study(
                env=Desk(),
                models=[saying(*replies, "done")],
                set={name: value},
                tags={"is": label},
                share=False,
            ),
            store,
        )
    assert [each.acted[name] for each in store.read()] == [False, True]


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    """The model ignores its prompt and never errs."""
    store = Store(tmp_path_factory.mktemp("idle") / "store")
    vary = {"system": ["unchanged", "Keep notes.", "Be kind."], "regenerate": []}
    run(Study(env=Desk(tasks=60), models=[Scripted(lambda _: "done")], vary=vary), store)
    return store


def verdicts(store, *factors):
    return set(attribute(store, factors).select("estimand, factor, level, verdict").fetchall())


def test_only_what_acted_can_have_no_effect(studied):
    assert verdicts(studied) == {
        *((kind, "regenerate", "on", "never acted") for kind in ("contrast", "shapley")),
        *((kind, "system", "Keep notes.", "never acted") for kind in ("contrast", "shapley")),
        *((kind, "system", "Be kind.", "no effect") for kind in ("contrast", "shapley")),
        ("interaction", "regenerate x system", "on x Keep notes.", "never acted"),
        ("interaction", "regenerate x system", "on x Be kind.", "never acted"),
    }


def test_a_gap_of_components_that_never_acted_is_untested_too(store, traces):
    run(
        Study(env=Desk(), models=[Scripted(lambda _: "done")], vary={"rescue": [], "window": ["all", 9]}),
        store,
    )
    [gap] = [line for line in traces(store, "attribute").splitlines() if line.startswith("  all changes")]
    assert gap.endswith("never acted")


def test_a_store_without_the_record_cannot_say(studied, store):
    store.write(Trajectory(**vars(each) | {"acted": {}}) for each in studied.read())
    found = connect(store).sql("select verdict, n_acted from attribution('regenerate')")
    assert found.fetchall() == [("no effect", None)]


@pytest.mark.slow
def test_it_is_said_wherever_a_verdict_is_and_fails_a_gate(studied, traces, tmp_path):
    gate = ["attribute", "--factor", "regenerate", "--fail-on", "hurts"]
    assert "Turning regenerate on was not tested" in traces(studied, *gate, "--format", "comment", code=1)
    traces(studied, "report", "--factor", "regenerate", "--out", tmp_path / "report.md")
    report = (tmp_path / "report.md").read_text()
    assert "Turning regenerate on was not tested: over 60 tasks, no reply was rejected" in report


def test_a_run_does_not_stop_early_for_a_component_that_acts_on_rare_tasks(store):
    study = Study(env=Desk(tasks=30), models=[Scripted(lambda _: "done")], vary={"rescue": []})
    assert run(study, store, until=decided).saved == 0
