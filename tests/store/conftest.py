import pytest

from whyloop.runners import Scripted, Study, Tools, run

KEY = "sk-live-0123456789abcdef"


def get_setting(name: str) -> str:
    """Read a setting."""
    return f'{name} is "{KEY}", and the owner is ann@example.org. ' * 3


def reader(request):
    history = request.prompt.rpartition("Read setting")[2]
    if "<tool_response>" not in history:
        return '<tool_call>{"name": "get_setting", "arguments": {"name": "token"}}</tool_call>'
    return f"It is {KEY}." if KEY in history else "I forget."


@pytest.fixture
def key():
    return KEY


@pytest.fixture
def study():
    """Its tool and its answers give away a key, and it is solved only with a scratchpad."""
    expected = [{"name": "get_setting", "args": {"name": "token"}}]
    cases = [
        {
            "id": f"t{n}",
            "utterance": f"Read setting {n}.",
            "expected": expected,
            "answer_contains_all": ["It is"],
        }
        for n in range(8)
    ]
    env = Tools([get_setting], cases, name="desk")
    return Study(env=env, name="desk", models=[Scripted(reader)], vary={"scratchpad": ["on", "off"]})


@pytest.fixture
def played(study, store):
    run(study, store)
    return store
