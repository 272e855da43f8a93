"""A backend is one new file."""

import sys

from desk import Desk

from whyloop.runners import Study, models, run

ECHO = """
from .scripted import Scripted

MODELS = {"echo:TEXT": "says its text"}

def from_name(name, folder, settings):
    return Scripted(lambda request: name.removeprefix("echo:"))
"""


def test_a_new_module_is_known_by_the_names_that_it_declares(store, tmp_path, monkeypatch):
    (tmp_path / "echo.py").write_text(ECHO)
    monkeypatch.setattr(models, "__path__", [*models.__path__, str(tmp_path)])
    monkeypatch.setattr(models, "model_forms", models.model_forms.__wrapped__)
    run(Study(env=Desk(), models="echo:done"), store)
    del sys.modules[f"{models.__name__}.echo"]
    assert store.read()[0].solved
