import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest
from support import rows

from whyloop.traces import UserError, record
from whyloop.traces.credentials import stand_in

KEY = "sk-test-0123456789abcdef"
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
USAGE = {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}


def says(text):
    return {"role": "assistant", "content": text}


def calls(**arguments):
    made = [
        {"id": call_id, "type": "function", "function": {"name": "weather", "arguments": text}}
        for call_id, text in arguments.items()
    ]
    return {"role": "assistant", "content": None, "tool_calls": made}


def deltas(reply):
    yield {"role": "assistant"}
    yield from ({"content": letter} for letter in reply["content"] or "")
    for index, call in enumerate(reply.get("tool_calls", [])):
        yield {"tool_calls": [{**call, "index": index, "function": {"name": "weather", "arguments": ""}}]}
        for letter in call["function"]["arguments"]:
            yield {"tool_calls": [{"index": index, "function": {"arguments": letter}}]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        reply = self.server.replies.pop(0)
        head = {"id": "1", "created": 0, "model": "served", "usage": USAGE}
        status, kind = 200, "application/json"
        if isinstance(reply, int):
            status, body = reply, json.dumps({"error": {"message": f"Bad key {KEY}"}})
        elif request.get("stream"):
            chunks = [{**head, "choices": [{"index": 0, "delta": delta}]} for delta in deltas(reply)]
            body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
            kind = "text/event-stream"
        else:
            body = json.dumps({**head, "choices": [{"index": 0, "message": reply, "finish_reason": "stop"}]})
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.options = {"base_url": f"http://127.0.0.1:{server.server_port}/v1", "api_key": KEY}
        server.client = openai.OpenAI(**server.options, max_retries=0)
        yield server
        server.shutdown()


def play(server, store, replies, conversations):
    server.replies, server.requests = list(replies), []
    with record("t", store=store) as episode:
        client = episode.wrap(server.client)
        for messages in conversations:
            client.chat.completions.create(model="m", messages=messages, tools=TOOLS)
    return store.get(episode.trajectory_id)


ASK = [{"role": "user", "content": "Weather?"}]
BOTH = calls(a='{"city": "Oslo"}', b='{"city": "Rome"}')
RESULTS = [
    {"role": "tool", "tool_call_id": "b", "content": "sun " * 30},
    {"role": "tool", "tool_call_id": "a", "content": "snow"},
]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", ["OpenAI", "AsyncOpenAI"])
def test_a_wrapped_client_records_steps_usage_and_exact_requests(server, store, kind, stream):
    server.replies, server.requests = [BOTH, says("Mixed.")], []

    async def converse(client):
        for messages in (ASK, [*ASK, BOTH, *RESULTS]):
            create = client.with_options(timeout=5).chat.completions.create
            response = create(model="m", messages=messages, tools=TOOLS, stream=stream)
            if kind == "AsyncOpenAI":
                response = await response
            if stream:
                assert list(response) if kind == "OpenAI" else [chunk async for chunk in response]

    with record(7, env="sky", components={"retry": True}, store=store) as episode:
        client = episode.wrap(getattr(openai, kind)(**server.options))
        assert type(client) is getattr(openai, kind)
        asyncio.run(converse(client))
        episode.finish(solved=True)

    [stored] = store.read()
    assert [step.source for step in stored.steps] == ["user", "model", "model"]
    assert [(call.arguments["city"], call.result[:4]) for call in stored.steps[1].tool_calls] == [
        ("Oslo", "snow"),
        ("Rome", "sun "),
    ]
    assert (stored.prompt_tokens, stored.completion_tokens, stored.n_steps) == (20, 6, 2)
    assert (stored.task.input, stored.answer, stored.solved) == ("Weather?", "Mixed.", True)
    assert (stored.arm.model, stored.arm.components) == ("m", {"retry": "on"})
    assert [stored.request(1), stored.request(2)] == server.requests
    assert "sun sun" not in stored.steps[2].attempts[0].request_edit


def test_a_faulty_reply_that_is_asked_for_again_is_an_attempt(server, store):
    stored = play(server, store, [calls(a='{"city'), says(""), BOTH], [ASK] * 3)
    assert [each.verdict for each in stored.steps[1].attempts] == ["malformed", "empty", "accepted"]
    assert (stored.n_steps, stored.prompt_tokens) == (1, 30)
    assert [stored.request(1, attempt) for attempt in range(3)] == server.requests


def test_separate_conversations_are_segments_and_a_window_is_not_one(server, store):
    other = [{"role": "user", "content": "Judge this."}]
    stored = play(server, store, [BOTH, says("Good."), says("Done.")], [ASK, other, [BOTH, *RESULTS]])
    assert [step.segment for step in stored.steps] == [0, 0, 0, 1, 1]
    assert stored.steps[1].tool_calls[0].result == "snow"
    assert stored.request(2) == server.requests[2]


def test_a_text_loop_that_grows_one_message_is_one_segment(server, store):
    prompts = ["Q: sky?\n", "Q: sky?\nAction: look\nObservation: blue\n"]
    conversations = [[{"role": "user", "content": prompt}] for prompt in prompts]
    stored = play(server, store, [says("Action: look"), says("blue")], conversations)
    assert [(step.segment, step.observation) for step in stored.steps[1:]] == [
        (0, "Observation: blue"),
        (0, None),
    ]


def test_a_failure_is_an_error_that_keeps_its_steps_and_no_key(server, store):
    leak = [{"role": "tool", "tool_call_id": "a", "content": f"OPENAI_API_KEY={KEY}"}]
    with pytest.raises(openai.AuthenticationError):
        play(server, store, [BOTH, 401], [ASK, [*ASK, BOTH, *leak]])
    [stored] = store.read()
    assert (stored.end_reason, stored.solved) == ("error", None)
    assert stored.steps[1].tool_calls[0].result == f"OPENAI_API_KEY={stand_in(KEY)}"
    assert "Bad key" in stored.error
    assert KEY not in stored.model_dump_json()


def test_wrapping_a_wrapped_client_records_each_call_in_one_episode(server, store):
    server.replies, server.requests = [says("1"), says("2")], []
    client = server.client
    for task in "ab":
        with record(task, store=store) as episode:
            client = episode.wrap(client)
            raw = client.chat.completions.with_raw_response.create(model="m", messages=ASK)
            assert raw.parse().choices[0].message.content
    assert rows(store, "select answer, n_steps from trajectories order by task_id") == [("1", 1), ("2", 1)]


def test_steps_by_hand_and_repeats(store):
    for sample in (None, None, 1, 1):
        with record("t", model="m", sample=sample, store=store.path) as episode:
            episode.step("search[x]", "found", tool="search", arguments={"q": "x"}, prompt_tokens=5)
            episode.finish("x", solved=False)
    assert rows(store, "select count(*), sum(prompt_tokens) from trajectories") == [(3, 15)]
    assert rows(store, "select distinct name, result from tool_calls") == [("search", "found")]


def test_only_an_openai_client_can_be_wrapped(store):
    with pytest.raises(UserError, match="Cannot record a str"), record("t", store=store) as episode:
        episode.wrap("client")


def test_values_that_are_not_text_are_spelled_and_hold_no_key(server, store, tmp_path):
    with record("t", input=6, gold=42, store=store) as episode:
        episode.wrap(server.client)
        episode.step(tool="read", arguments={"path": tmp_path, "key": KEY})
    [stored] = store.read()
    assert (stored.task.input, stored.task.gold) == ("6", "42")
    assert stored.steps[0].tool_calls[0].arguments == {"path": str(tmp_path), "key": stand_in(KEY)}


def test_an_ending_that_is_not_the_agents_doing_is_never_scored(store):
    with record("t", store=store) as episode:
        episode.finish(solved=False, end_reason="error")
    assert rows(store, "select end_reason, solved from trajectories") == [("error", None)]
