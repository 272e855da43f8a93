"""Tokens, prices and endings, as servers report them."""

import json
from urllib.request import Request, urlopen

import genai_prices
import pytest
from desk import Desk
from mock_server import chunks, completion, in_turn, serving
from providers import message, message_events, output_text, response, text_block

from whyloop.runners import Study, run

OPUS, GPT = "claude-opus-4-7", "gpt-5.4"
QUESTION = [{"role": "user", "content": "?"}]


def asking(path, times=1, **fields):
    def agent(task, components):
        body = {"model": task.model, "input" if path == "responses" else "messages": QUESTION, **fields}
        for _ in range(times):
            urlopen(Request(f"{task.base_url}/{path}", json.dumps(body).encode())).read()
        return "done"

    return lambda task, components, client: agent(task, components)


def played(store, model, agent, *replies, **fields):
    kind = "anthropic" if model.startswith("claude") else "openai"
    with serving(in_turn(*replies)) as server:
        run(Study(env=Desk(), agent=agent, models=f"{kind}:{model}@{server.url}", **fields), store)
    [episode] = store.read()
    return episode


def listed(model, context=None, **usage):
    price = genai_prices.calc_price(genai_prices.Usage(**usage), model, price_context=context)
    return float(price.total_price)


def claude(**usage):
    whole = message(text_block("done"))
    return whole | {"usage": {"input_tokens": 1000, "output_tokens": 500} | usage}


def gpt(**fields):
    return completion("done") | {"usage": {"prompt_tokens": 1000, "completion_tokens": 500}} | fields


def iteration(kind, read, wrote, **fields):
    return {"type": kind, "input_tokens": read, "output_tokens": wrote, **fields}


def search(kind):
    return {"type": "web_search_call", "id": "ws", "status": "completed", "action": {"type": kind}}


PLAIN = {"input_tokens": 1000, "output_tokens": 500}
HOUR = {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 100_000}
AUDIO = {"prompt_tokens": 1000, "completion_tokens": 500, "prompt_tokens_details": {"audio_tokens": 800}}
SEARCHED = {"status": "completed", "usage": PLAIN, "output": [search("search"), search("open_page")]}
WRITTEN = {"input_tokens": 101_000, "cache_write_tokens": 100_000, "cache_write_1h_tokens": 100_000}

# Each case has a model, a path, a response, and what genai-prices is asked for each pass of a model.
BILLS = {
    "one-hour cache": (
        OPUS,
        "messages",
        claude(cache_creation_input_tokens=100_000, cache_creation=HOUR),
        [(OPUS, None, PLAIN | WRITTEN)],
    ),
    "searches": (
        OPUS,
        "messages",
        claude(server_tool_use={"web_search_requests": 10}),
        [(OPUS, None, PLAIN | {"web_searches": 10})],
    ),
    "compaction": (
        OPUS,
        "messages",
        claude(iterations=[iteration("compaction", 180_000, 3500), iteration("message", 1000, 500)]),
        [(OPUS, None, PLAIN), (OPUS, None, {"input_tokens": 180_000, "output_tokens": 3500})],
    ),
    "advisor": (
        "claude-haiku-4-5",
        "messages",
        claude(iterations=[iteration("advisor_message", 1000, 500, model=OPUS)]),
        [("claude-haiku-4-5", None, PLAIN), (OPUS, None, PLAIN)],
    ),
    "fallback": (
        "claude-haiku-4-5",
        "messages",
        claude(iterations=[iteration("fallback_message", 1000, 500, model=OPUS)]),
        [(OPUS, None, PLAIN)],
    ),
    "fast": (
        "claude-opus-4-8",
        "messages",
        claude(speed="fast"),
        [("claude-opus-4-8", {"speed": "fast"}, PLAIN)],
    ),
    "priority": (
        GPT,
        "chat/completions",
        gpt(service_tier="priority"),
        [(GPT, {"service_tier": "priority"}, PLAIN)],
    ),
    "flex": (
        GPT,
        "responses",
        {"status": "completed", "usage": PLAIN, "service_tier": "flex", "output": [output_text("done")]},
        [(GPT, {"service_tier": "flex"}, PLAIN)],
    ),
    "audio": (
        "gpt-audio",
        "chat/completions",
        gpt(usage=AUDIO),
        [("gpt-audio", None, PLAIN | {"input_audio_tokens": 800})],
    ),
    "search items": (GPT, "responses", SEARCHED, [(GPT, None, PLAIN | {"web_searches": 1})]),
}


@pytest.mark.parametrize("case", BILLS)
def test_every_kind_of_usage_costs_what_genai_prices_says(store, case):
    model, path, reply, passes = BILLS[case]
    expected = sum(listed(name, context, **usage) for name, context, usage in passes)
    assert expected != pytest.approx(listed(model, **PLAIN))
    assert played(store, model, asking(path), reply).cost_usd == pytest.approx(expected)


def test_the_built_in_loop_pays_for_its_tier_too(store):
    streamed = [each | {"service_tier": "flex"} for each in chunks("done", tokens=(1000, 500))]
    with serving(in_turn(streamed)) as server:
        spent = run(Study(env=Desk(), models=f"openai:{GPT}@{server.url}"), store).spent_usd
    assert spent == pytest.approx(len(server.requests) * listed(GPT, {"service_tier": "flex"}, **PLAIN))


def test_an_advisors_tokens_are_counted_once(store):
    events = message_events(text_block("done"), input_tokens=1000, output_tokens=10)
    passes = [("message", 400, 4), ("advisor_message", 5000, 300), ("message", 600, 6)]
    events[-2]["usage"]["iterations"] = [iteration(*each) for each in passes]
    episode = played(store, "claude-x", asking("messages", stream=True), events)
    assert (episode.prompt_tokens, episode.completion_tokens) == (6000, 310)


def test_a_cache_that_is_counted_beside_the_details_is_reused(store):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "cache_read_input_tokens": 900}
    reply = gpt(usage=usage | {"prompt_tokens_details": {"cached_tokens": 0}})
    prices = {"m": {"input": 10, "cached_input": 1, "output": 0}}
    episode = played(store, "m", asking("chat/completions"), reply, prices=prices)
    assert (episode.steps[-1].attempts[0].reused_tokens, episode.cost_usd) == (900, pytest.approx(0.0019))


def test_a_pause_for_the_servers_tools_is_no_error(store):
    replies = message(text_block("Searching."), stop="pause_turn"), message(text_block("done"))
    episode = played(store, "claude-x", asking("messages", times=2), *replies)
    assert (episode.end_reason, episode.solved, episode.prompt_tokens) == ("finished", True, 20)


def hollow(path):
    if path == "responses":
        whole = response()
        whole["usage"] |= {"input_tokens": 0, "output_tokens": 0}
        return [{"type": "response.completed", "response": whole}]
    return message_events(input_tokens=0, output_tokens=0) if path == "messages" else chunks(tokens=(0, 0))


@pytest.mark.parametrize("path", ["messages", "chat/completions", "responses", "the built-in loop"])
def test_a_reply_with_no_text_and_no_tokens_is_the_servers_fault(store, path):
    agent = None if path == "the built-in loop" else asking(path, stream=True)
    episode = played(store, "m", agent, hollow(path))
    assert (episode.end_reason, episode.solved) == ("error", None)
    assert "no text and no tokens" in episode.error
