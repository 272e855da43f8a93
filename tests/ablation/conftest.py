import json
import random
import sys

import pytest

from whyloop.cli import runners, traces
from whyloop.runners import Reply, Scripted, Study, Tools

PROMPT = """\
# Role
You answer questions.

# Key
The key is swordfish.

# Tone
Be rude.

# Filler
Lorem ipsum, <script>alert(1)</script> and so on.
"""


def get_facts(topic: str) -> str:
    """Look something up."""


def get_jokes(topic: str) -> str:
    """Tell a joke."""


def chance_of(sent):
    return 0.3 + 0.4 * ("swordfish" in sent) + 0.3 * ("get_facts" in sent) - 0.3 * ("rude" in sent)


def model_of(chance):
    """It counts a token for each character, and tosses the same coin in each arm of a task."""

    def answer(request):
        sent = json.dumps([request.as_json().get(part) for part in ("tools", "messages", "prompt")])
        is_right = random.Random(request.seed).random() < chance(sent)
        return Reply("yes" if is_right else "no", prompt_tokens=len(sent), completion_tokens=1)

    return Scripted(answer)


def env_of(n_tasks):
    cases = [{"id": f"t{n}", "utterance": f"Task {n}", "expected": []} for n in range(n_tasks)]
    return Tools([get_facts, get_jokes], cases, scorer=lambda case, calls, answer: answer == "yes")


@pytest.fixture(scope="session")
def study():
    def study(n_tasks=4, chance=chance_of, prompt=PROMPT, **fields):
        given = {"ablate": ["system", "tools"], "set": {"system": prompt}, "models": model_of(chance)}
        return Study(env=env_of(n_tasks), **given | fields)

    return study


@pytest.fixture
def shell(monkeypatch, capsys, tmp_path):
    """Run a command in this process and in an empty folder. It gives stdout and stderr, each as one line."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")

    def shell(program, *args, code=0):
        monkeypatch.setattr(sys, "argv", [program, *map(str, args)])
        monkeypatch.setattr("logging.Logger.manager.loggerDict", {})  # The command takes over our logger.
        with pytest.raises(SystemExit) as ended:
            {"runners": runners, "traces": traces}[program].main()
        out, err = capsys.readouterr()
        assert ended.value.code == code, err
        return json.loads(out) if "json" in args else " ".join((out + err).split())

    return shell
