from whyloop.runners import Study, run


def test_an_arm_keeps_its_id_when_only_its_scorer_is_edited(store, tmp_path):
    (tmp_path / "tools.py").write_text(
        "from whyloop.runners import Tools\n"
        "from whyloop.traces.plugins import load_attribute\n"
        "def get_time() -> str:\n    return 'noon'\n"
        "def agent(task, components, client):\n    return 'noon'\n"
        "def env():\n"
        f"    scorer = load_attribute('{tmp_path}/judge.py:right')\n"
        "    return Tools([get_time], [{'id': 'a', 'utterance': 'When?'}], scorer=scorer)"
    )
    study = Study(env=f"{tmp_path}/tools.py:env", agent=f"{tmp_path}/tools.py:agent")
    for says, played, scored in [(True, 1, 0), (False, 0, 1), (False, 0, 0), (True, 0, 1)]:
        (tmp_path / "judge.py").write_text(f"def right(case, calls, answer):\n    return {says}")
        progress = run(study, store)
        [episode] = store.read()
        assert (progress.played, progress.scored, episode.solved) == (played, scored, says)


def test_a_new_version_plays_the_arms_again_and_says_so_first(store, monkeypatch, caplog):
    study = Study(env="tools", agent=lambda task, components, client: "Done.", limit=1)
    assert run(study, store).played == 1
    monkeypatch.setattr("whyloop.runners.study.identity.VERSION", 0)
    assert run(study, store).played == 1
    assert "has a new version. So 1 stored arm is played again." in caplog.text
