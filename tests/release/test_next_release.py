"""Edit a copy of the runners as a later release would, and see what it plays again in a released store."""

import os
import shutil

import pytest
from support import ROOT, command, printed_rows, rows

from whyloop.analysis import attribute, connect
from whyloop.runners import Study, run
from whyloop.runners.loop.components import Components
from whyloop.runners.study.identity import ADDED_COMPONENTS, FIRST_COMPONENTS
from whyloop.traces import Store

pytestmark = pytest.mark.slow

LAST_COMPONENT = '"the longest reply")] = 256\n'
NEW_COMPONENT = (
    "loop/components.py",
    LAST_COMPONENT,
    LAST_COMPONENT + '    hurry: Annotated[bool, _about("off, on", "be quick")] = False\n',
)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "release" / "resumed", tmp_path / "kept"))
    return Store("store")


@pytest.fixture
def release(store, tmp_path):
    """Make the edits, each (file, old, new), and return a way to call that release's `runners`."""

    def edit(*edits):
        copy = shutil.copytree(ROOT / "runners", tmp_path / "next" / "whyloop" / "runners")
        shutil.copy(copy / "prompts" / "first_release" / "tool_call.jinja", copy / "prompts")
        for name, old, new in edits:
            text = (copy / name).read_text()
            assert old in text
            (copy / name).write_text(text.replace(old, new))
        env = os.environ | {"PYTHONPATH": str(tmp_path / "next")}

        def runners(*words):
            said = command("runners", *words, "--store", store.path, env=env).stderr
            return "".join(line for line in said.splitlines(keepends=True) if "Most failures" not in line)

        return runners

    return edit


def replayed(store):
    """The arms that have a successor."""
    query = (
        "select distinct model, strategy, scaffold from trajectories group by model, strategy, scaffold, env"
    )
    return rows(store, f"{query} having count(distinct arm_id) > 1 order by all")


def effects(store, study):
    # The first release stored no order of models, and a resume does.
    found = attribute(store, study=study, baseline={"model": "chat"})
    return found.select("model, factor, level, baseline, effect").fetchall()


def test_every_component_says_at_what_value_it_matches_earlier_releases():
    assert Components.model_fields.keys() == FIRST_COMPONENTS.keys() | ADDED_COMPONENTS.keys()


def test_what_is_added_and_off_plays_nothing_again_and_adds_no_factor(store, release):
    runners = release(
        NEW_COMPONENT,
        ("prompts/notes.toml", "withheld =", 'unused = "Hurry."\nwithheld ='),
        (
            "messages.py",
            "    repeatable: bool = False\n",
            "    repeatable: bool = False\n    cost: int = 0\n",
        ),
        ("messages.py", "    excused: bool = False\n", "    excused: bool = False\n    image: str = ''\n"),
    )
    before = effects(store, "loop")
    assert runners("run", "loop.toml") == "10 episodes: 0 played, 10 already stored.\n"
    assert "0 played" in runners("run", "paper.toml")
    assert sorted(effects(store, "loop")) == sorted(before)
    [old] = store.read("model = 'chat' and scaffold = 'regenerate=on,scratchpad=on'")
    assert "traces diff" in runners("replay", old.trajectory_id, "--step", 1)

    # An arm of the new release stands beside those of the old one.
    assert "2 played" in runners("run", "loop.toml", "--vary", "window=all,1")
    varying = "select factor from factors where varies and kind = 'component' order by all"
    assert connect(store, study="loop").sql(varying).fetchall() == [
        ("regenerate",),
        ("scratchpad",),
        ("window",),
    ]
    assert "2 played" in runners("run", "loop.toml", "--vary", "hurry")
    found = printed_rows("traces", "attribute", "--factor", "hurry", "--study", "loop", "--store", store.path)
    assert {(row["level"], row["baseline"], row["n_tasks"]) for row in found} == {("on", "off", 1)}
    assert "hurry" not in store.read(study="agent")[0].arm.components


def test_an_edited_prompt_plays_again_only_the_arms_that_can_use_it_and_says_why_first(store, release):
    runners = release(
        ("prompts/notes.toml", "(not shown)", "(hidden)"),
        ("prompts/hotpotqa.txt", ".", "!"),
        ("prompts/tool_call.jinja", "You can call", "You may call"),
    )
    before = effects(store, "loop")
    assert runners("run", "loop.toml").splitlines() == [
        "Warning: This release has changed the prompt tool_call.jinja. So 4 stored arms are played again.",
        "Warning: This release has changed the prompt notes.withheld. So 4 stored arms are played again.",
        "10 episodes: 7 played, 3 already stored.",
    ]
    assert [scaffold for model, _, scaffold in replayed(store) if model == "chat"] == [
        "regenerate=off,scratchpad=off",
        "regenerate=on,scratchpad=off",
    ]
    assert sorted(effects(store, "loop")) == sorted(before)  # The old arms still pair with the new.
    assert "8 stored arms" in runners("run", "paper.toml", "--dry-run")  # `act` has a prompt of its own.
    assert "0 played" in runners("run", "agent.toml")


def test_an_arm_that_a_release_has_not_planned_is_not_paired_with_those_that_it_changed(store, release):
    runners = release(("prompts/notes.toml", "Try again.", "Try once more."))
    runners("run", "loop.toml", "--vary", "max_steps=3")
    done = command("traces", "attribute", "--factor", "max_steps", "--study", "loop", "--store", store.path)
    assert "the versions" in " ".join((done.stdout + done.stderr).split())


def test_a_moved_default_or_a_revision_plays_again_only_where_it_acts(store, release):
    revision = '"votes": Revision("Ties go another way.", lambda harness: not harness.components.scratchpad),'
    runners = release(
        ("loop/components.py", '] = "dense"', '] = "sparse"'),
        ("study/identity.py", "dict[str, Revision] = {", "dict[str, Revision] = {" + revision),
    )
    assert runners("run", "loop.toml").splitlines() == [
        "Warning: Ties go another way. So 4 stored arms are played again.",
        "10 episodes: 4 played, 6 already stored.",
    ]
    assert "thoughts was dense, and is now sparse by default" in runners("run", "paper.toml", "--dry-run")


def test_an_arm_keeps_its_id_when_only_its_scorer_is_edited(store, tmp_path):
    (tmp_path / "tools.py").write_text(
        "from whyloop.runners import Tools\n"
        "from whyloop.traces.plugins import load_attribute\n"
        "def get_time() -> str:\n    return 'noon'\n"
        "def env():\n"
        f"    scorer = load_attribute('{tmp_path}/judge.py:right')\n"
        "    return Tools([get_time], [{'id': 'a', 'utterance': 'When?'}], scorer=scorer)"
    )
    for says, played, scored in [(True, 1, 0), (False, 0, 1), (False, 0, 0), (True, 0, 1)]:
        (tmp_path / "judge.py").write_text(f"def right(case, calls, answer):\n    return {says}")
        progress = run(Study(name="judged", env=f"{tmp_path}/tools.py:env", agent="shop:agent"), store)
        [episode] = store.read(study="judged")
        assert (progress.played, progress.scored, episode.solved) == (played, scored, says)
