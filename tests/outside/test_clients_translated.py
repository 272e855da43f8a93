"""The real Claude Code, Codex and OpenCode, each on a server of each format."""

import json

import pytest
from desk import Desk
from outside import clients
from outside.speaking import FORMATS, respond, results_in, speaking_only

from whyloop.runners import Study, run

pytestmark = pytest.mark.integration

CALLS = 3


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", clients.NAMES)
def test_a_client_finishes_its_task_and_is_counted_as_the_server_counts(
    store, tmp_path, monkeypatch, name, format
):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    counted = []

    def answer(body):
        done, said = results_in(body), "done"
        if body.get("tools") and done < CALLS:
            said = clients.shell_call(name, f"expr 1000 + {done}")
        counted.append(tokens := (len(json.dumps(body)) // 4, 5 + done))
        events = respond(body, said, tokens)
        if format == "messages":  # Claude Code joins replies that have one id.
            events[0]["message"]["id"] = f"msg_{done}"
        return events

    with speaking_only(format, answer, "small") as server:
        run(Study(env=Desk(), agent=clients.agent(name, tmp_path), models=server.model), store)
    [episode] = store.read()
    assert (episode.error, episode.solved) == (None, True)
    calls = [call for step in episode.steps for call in step.tool_calls]
    assert [str(1000 + number) in call.result for number, call in enumerate(calls)] == [True] * CALLS
    assert sum(len(step.attempts) for step in episode.steps) == len(server.requests)
    read, wrote = zip(*counted, strict=True)
    assert (episode.prompt_tokens, episode.completion_tokens) == (sum(read), sum(wrote))
