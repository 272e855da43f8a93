"""Failures that a setting may have caused are not left to be blamed on the model."""

import pytest
from desk import Desk, saying
from support import command

from whyloop.runners import ContextOverflow, Reply, Scripted, Study, run


def overflowing(request):
    raise ContextOverflow


@pytest.mark.parametrize(
    ("model", "setting"),
    [
        (saying(Reply("Well, ", truncated=True, completion_tokens=256)), "max_new_tokens above 256"),
        (saying("<tool_call>{oops"), "rescue"),
        (Scripted(overflowing), "context"),
        (saying("A wrong answer."), None),
    ],
)
def test_attribute_names_the_setting(traces, store, model, setting):
    run(Study(env=Desk(tasks=2), models=[model], vary={"regenerate": []}), store)
    _, found, warning = " ".join(traces(store, "attribute").split()).partition("Most failures of")
    assert bool(found) == bool(setting)
    assert not setting or ("(2 of 2)" in warning and setting in warning)


def test_a_run_says_so_too(tmp_path):
    (tmp_path / "broken.py").write_text("def model():\n    return lambda request: '<tool_call>{oops'\n")
    done = command("runners", "run", "tools", "--model", "py:broken:model", "--limit", 2, cwd=tmp_path)
    assert "(2 of 2) never gave a whole answer, chiefly through unreadable calls" in done.stderr
