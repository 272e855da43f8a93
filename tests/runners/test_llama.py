"""The llama.cpp backend and llama-server, with the real 135M model."""

import asyncio
import json
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress

import pytest
from desk import Desk
from support import ROOT, command, needs, public_data, real_model, rows

from whyloop.runners import ContextOverflow, Request, Study, run
from whyloop.runners.backends import open_model
from whyloop.runners.backends.base import Settings
from whyloop.traces import UserError

pytestmark = pytest.mark.model

PREFIX = "Here are some facts about the capitals of Europe, which every child learns at school in the first years.\n"
PROMPTS = [f"{PREFIX}The capital of {country} is" for country in ("France", "Italy", "the United Kingdom")]


def generated(*rounds, on_text=None, **settings):
    """Each round's requests at once, on one open model."""
    backend = open_model(real_model(), Study(env="graph"), Settings(threads=1, **{"context": 256} | settings))

    async def main():
        await backend.open(8)
        try:
            return [
                await asyncio.gather(
                    *(backend.generate(each, on_text) for each in requests), return_exceptions=True
                )
                for requests in rounds
            ]
        finally:
            await backend.close()

    return asyncio.run(main())


def test_the_batched_path_gives_the_logits_of_a_plain_decode(monkeypatch):
    path = real_model()
    import llama_cpp
    import numpy as np

    from whyloop.runners.backends.llama.generation import Generation

    seen, advance = {}, Generation.advance

    def spy(self, logits):
        seen[tuple(self.tokens)] = logits.copy()
        return advance(self, logits)

    monkeypatch.setattr(Generation, "advance", spy)
    first = [Request(prompt=prompt, max_tokens=3) for prompt in PROMPTS]
    later = [Request(prompt=f"{prompt} Paris. Its river is the", max_tokens=2) for prompt in PROMPTS[:2]]
    replies = [reply for each in generated(first, later) for reply in each]
    assert [reply.reused_tokens > 20 for reply in replies] == [False, True, True, True, True]
    plain = llama_cpp.Llama(path, n_ctx=256, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False)
    assert len(seen) == 13
    for tokens, batched in seen.items():
        plain.reset()
        plain.eval(tokens)
        expected = plain.scores[len(tokens) - 1]
        # Activations are rounded to 8 bits, so another order of sums moves logits by a few tenths at most.
        assert (
            np.sqrt(np.mean((batched - expected - np.mean(batched - expected)) ** 2)) < 0.1 * expected.std()
        )
        assert expected[batched.argmax()] > expected.max() - 0.5


def test_a_full_cache_makes_generations_wait_and_none_fails():
    requests = [
        Request(prompt=f"{n} is a number. " + f"Count with me: {n}, " * 12, max_tokens=8) for n in range(5)
    ]
    [replies] = generated(requests, kv_tokens=256)
    assert sum(reply.prompt_tokens for reply in replies) > 256
    assert all(f"{n}" in reply.text for n, reply in enumerate(replies))


def test_stops_limits_overflow_and_streaming():
    pieces = []
    counting = "1, 2, 3, 4,"
    [[stopped], [overflowed]] = generated(
        [Request(prompt=counting, stop=(", 7",))], [Request(prompt="word " * 300)], on_text=pieces.append
    )
    assert (stopped.text, stopped.truncated, "".join(pieces)) == (" 5, 6", False, " 5, 6")
    assert isinstance(overflowed, ContextOverflow)


def test_a_seed_decides_a_sample():
    [replies] = generated(
        [Request(prompt="My favourite", temperature=1.5, seed=s, max_tokens=4) for s in (1, 1, 2)]
    )
    assert replies[0].text == replies[1].text != replies[2].text


def test_a_constraint_holds_against_the_models_will():
    from whyloop.runners.dialects.tool_call.constraints import lark_grammar
    from whyloop.runners.envs.base import narrowed

    grammar = lark_grammar([narrowed(Desk.tools[1], {"text": ["seen-7"]})], ())
    primed = '<tool_call>\n{"name": "fly", "arguments": {"to": "Rome"}}\n</tool_call>\n\n' * 3
    [[call, word]] = generated(
        [
            Request(prompt=primed, constraint=("lark", grammar), max_tokens=40, stop=("</tool_call>",)),
            Request(prompt=PROMPTS[0], constraint=("gbnf", 'root ::= " Kraków" | " Łódź"')),
        ]
    )
    assert json.loads(call.text.partition("<tool_call>")[2]) == {
        "name": "write",
        "arguments": {"text": "seen-7"},
    }
    assert word.text in (" Kraków", " Łódź")


@pytest.mark.parametrize("size", [0, 100, 5_000_000])
def test_a_damaged_gguf_is_named(store, tmp_path, size):
    with open(real_model(), "rb") as whole:  # noqa: PTH123
        (tmp_path / "cut.gguf").write_bytes(whole.read(size))
    with pytest.raises(UserError, match=r"cut\.gguf is not a whole GGUF"):
        run(Study(env=Desk(), models=str(tmp_path / "cut.gguf")), store)
    assert not store.path.exists()


def test_hotpotqa_episodes_share_their_exemplars_prefill(store):
    data = public_data("hotpotqa/dev_distractor.json")
    flags = ["--strategy", "react", "--scaffold", "react", "--limit", 8, "--no-share", "--store", store.path]
    command("runners", "run", "hotpotqa", "--data", data, "--model", real_model(), *flags)
    assert rows(store, "select count(solved) from trajectories") == [(8,)]
    first = "select sum(reused_tokens) / sum(prompt_tokens) from attempts where step = 0 and attempt = 0"
    assert rows(store, first)[0][0] > 0.7
    for episode in store.read():
        for before, after in zip(episode.steps, episode.steps[1:], strict=False):
            assert after.attempts[0].reused_tokens >= before.attempts[-1].prompt_tokens - 1


@pytest.fixture(scope="module")
def llama_server():
    program = shutil.which("llama-server", path=ROOT / ".venv-llama-server" / "bin") or shutil.which(
        "llama-server"
    )
    needs(program, "llama-server, from conda-forge's llama.cpp")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--host", "127.0.0.1", "--port", str(port), "--offline", "--no-webui", "-t", "1", "-c", "4096"]
    with subprocess.Popen([program, "-m", real_model(), *options], stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


@pytest.mark.parametrize("kind", ["openai", "openai-text"])
def test_a_tool_study_runs_against_llama_server(store, llama_server, kind):
    fields = {"vary": {"regenerate": [], "constrain": []}, "set": {"max_new_tokens": 24, "max_steps": 2}}
    study = Study.load("two-step", data=public_data("two-step"), limit=1, concurrency=1, **fields)
    run(study.updated(models=f"{kind}:small@{llama_server}"), store)
    episodes = store.read()
    assert [each.solved is not None for each in episodes] == [True] * 4
    assert all(each.steps[0].attempts[0].prompt_tokens > 200 for each in episodes)  # The tools reached it.
    constrained = [each for each in episodes if each.arm.components["constrain"] == "on"]
    assert {each.steps[0].attempts[0].reply.lstrip()[0] for each in constrained} == {"{"}
