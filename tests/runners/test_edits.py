"""`system`, `tool.NAME` and `@FILE` in our own loop."""

import pytest
from desk import Desk, call, play, saying, verdicts
from support import rows

from whyloop.analysis import attribute, connect
from whyloop.runners import Scripted, Study, run
from whyloop.schema.display import summary
from whyloop.traces import UserError


def prompt_with(store, **settings):
    play(store, model := saying("done"), **settings)
    return model.requests[0].prompt


def levels(store, factor):
    return connect(store).execute("select levels from factors where factor = ?", [factor]).fetchone()[0]


def careful():
    return Scripted(lambda request: "done" if "careful" in request.prompt else "no")


def test_system_replaces_the_instructions_and_leaves_the_tools(store):
    prompt = prompt_with(store, system="Be brief.")
    assert "Be brief." in prompt and "Keep notes." not in prompt and "Adds a note." in prompt


def test_an_addition_follows_whichever_prompt_the_module_has(store):
    assert "Keep notes.\n\nBe kind." in prompt_with(store, **{"system.add": "Be kind."})
    both = {"system": "A.", "prompt.react": "B.", "system.add": "Be kind."}
    assert "B.\n\nBe kind." in (prompt := prompt_with(store, **both)) and "A." not in prompt


def test_a_withheld_tool_is_not_offered_and_cannot_be_called(store):
    model = saying(call("write", text="a"), call("read"), "done")
    episode = play(store, model, **{"tool.write": False})
    assert verdicts(episode) == [["unknown_tool", "accepted"], ["accepted"]]
    assert "Adds a note." not in model.requests[0].prompt


def test_a_description_is_replaced(store):
    prompt = prompt_with(store, **{"tool.write.description": "Jots it down."})
    assert "Jots it down." in prompt and "Adds a note." not in prompt


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("tool.wirte", "off", "Unknown tool 'wirte'"),
        ("tool.wirte.description", "x", "Unknown tool 'wirte'"),
        ("tool.write", "maybe", "It takes: on, off"),
        ("system", "@lost.md", "does not exist"),
    ],
)
def test_a_mistake_is_refused(store, name, value, message):
    with pytest.raises(UserError, match=message):
        play(store, saying("done"), **{name: value})


def test_a_level_that_changes_nothing_is_the_stored_arm_and_pairs_with_every_later_one(store):
    study = Study(env=Desk(tasks=3), models=[careful()])
    assert run(study, store).played == 3
    for vary in ({"tool.write": []}, {"tool.read": []}, {"system": ["unchanged", "Be careful."]}):
        assert run(study.updated(vary=vary), store).played == 3
    found = connect(store).sql(
        "select factor, level, baseline, effect, verdict != 'confounded' "
        "from attribution(['system', 'tool.read', 'tool.write']) where estimand = 'contrast'"
    )
    assert found.fetchall() == [
        ("system", "Be careful.", "unchanged", 1, True),
        ("tool.read", "on", "off", 0, True),
        ("tool.write", "on", "off", 0, True),
    ]


def test_a_file_is_labelled_by_its_name_and_hashed_by_its_text(store, tmp_path):
    (tmp_path / "z.md").write_text("Be quick.\n")
    (tmp_path / "a.md").write_text("Be careful.\r\n", encoding="utf-8-sig")
    study = Study(env=Desk(tasks=3), models=[careful()], folder=tmp_path)
    run(study.updated(vary={"system": ["@z.md", f"@{tmp_path}/a.md"]}), store)
    assert rows(store, "select distinct scaffold, components['system'] from trajectories order by 1") == [
        ("system=@a.md", "Be careful."),
        ("system=@z.md", "Be quick."),
    ]
    assert "system=a.md" in summary(store.read()[-1])["components"]
    found = attribute(store, baseline="Be careful.").select("level, baseline, effect")
    assert found.fetchall() == [("z.md", "a.md", -1)]
    assert run(study.updated(set={"system": "Be careful."}), store).played == 0


def test_files_of_one_name_stay_apart(store, tmp_path):
    for folder in ("old", "new"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "p.md").write_text(folder)
    study = Study(
        env=Desk(), models=[careful()], folder=tmp_path, vary={"system": ["@old/p.md", "@new/p.md"]}
    )
    run(study, store)
    assert levels(store, "system") == ["new/p.md", "old/p.md"]
    (tmp_path / "new/p.md").write_text("Be careful.")
    assert run(study, store).played == 1
    now, before, _ = levels(store, "system")
    assert now == "new/p.md" and before.startswith("new/p.md@")
    assert rows(store, "select files['system'] from trajectories where solved") == [("new/p.md",)]


def test_any_component_can_come_from_a_file(store, tmp_path):
    (tmp_path / "steps.txt").write_text("2\n")
    episode = play(store, saying(call("jam")), max_steps=f"@{tmp_path}/steps.txt")
    assert (episode.n_steps, episode.arm.levels["max_steps"]) == (2, "steps.txt")


def test_a_missing_at_sign_and_twin_files_are_named(store, tmp_path, caplog):
    for name in ("a.md", "b.md"):
        (tmp_path / name).write_text("Same.")
    vary = {"system": ["@a.md", "@b.md", "b.md"]}
    run(Study(env=Desk(), models=[careful()], folder=tmp_path, vary=vary), store)
    assert "a.md and b.md hold the same text" in caplog.text and "write @b.md" in caplog.text
    assert len(levels(store, "system")) == 2
