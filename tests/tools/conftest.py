import json

import pytest

from whyloop.runners import Abilities, Scripted, Study, run


@pytest.fixture
def play(store):
    """Run a study on a model that makes each request's calls, one a step, and then answers.

    A script is a list of `(name, arguments)` that may end with the answer. Return the episodes by task.
    """

    def play(env, scripts, **study):
        def reply(request):
            play.last_request = request
            said = [each for each in request.messages if each.role == "assistant"]
            asked = next(each.text for each in request.messages if each.role == "user")
            script = [*(scripts.get(asked, []) if isinstance(scripts, dict) else scripts), "Done."]
            if isinstance(step := script[len(said)], str):
                return step
            return f"<tool_call>{json.dumps({'name': step[0], 'arguments': step[1]})}</tool_call>"

        model = Scripted(reply, abilities=Abilities(text=False, native_tools=True))
        play.progress = run(Study(env=env, models=[model], **study), store)
        return {each.task.task_id: each for each in store.read()}

    return play


@pytest.fixture
def folder(tmp_path):
    """Write a data folder. `results` are by tool, and every other keyword is a file."""

    def write(results=None, **files):
        (tmp_path / "data" / "results").mkdir(parents=True, exist_ok=True)
        for name, content in (files | {f"results/{k}": v for k, v in (results or {}).items()}).items():
            (tmp_path / "data" / f"{name}.json").write_text(json.dumps(content))
        return tmp_path / "data"

    return write
