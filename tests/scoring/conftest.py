import json
from pathlib import Path

import pytest

from whyloop.runners import Abilities, Scripted, Study


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tasks.csv").write_text("id,input,gold\n" + "".join(f"t{n},Say {n}.,{n}\n" for n in range(6)))
    Path("rubric.md").write_text("Pass a right answer.")


@pytest.fixture
def model():
    """A chat model that is a function of its last message, and keeps what it was asked."""

    def model(reply, label="scripted"):
        def script(request):
            made.asked.append(request)
            said = reply(request.messages[-1].text)
            return json.dumps(said) if isinstance(said, dict) else said

        made = Scripted(script, label, Abilities(text=False))
        made.asked = []
        return made

    return model


@pytest.fixture
def agent(model):
    """It is right on the even tasks."""
    return model(lambda said: f"It is {int(said[4]) // 2 * 2}", "agent")


@pytest.fixture
def study(agent):
    return Study(env="qa", data="tasks.csv", models=[agent])
