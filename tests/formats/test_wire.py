"""The codec of chat completions, which backends, the recorder and the importers share."""

import json

import openai
from mock_server import chunks, in_turn, serving

from whyloop.schema.messages import CallPart, Message, OpaquePart, ResultPart, load_parts
from whyloop.traces import record
from whyloop.traces.wire.chat_completions import read_message, sendable, write_message

SIGNATURE = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
REPLY = {
    "role": "assistant",
    "content": "Looking.",
    "reasoning_content": "I should look.",
    "reasoning_details": [{"data": "a"}, {"data": "b"}],
    "tool_calls": [
        {"id": "c1", "type": "function", "function": {"name": "read", "arguments": "{ }"}},
        {"id": "c2", "type": "function", "function": {"name": "read", "arguments": "{"}, **SIGNATURE},
    ],
}


def test_what_a_provider_sent_is_written_back_whole():
    message = read_message(REPLY)
    assert (message.text, message.reasoning) == ("Looking.", "I should look.")
    assert message.calls == [CallPart("read", "{ }", "c1"), CallPart("read", "{", "c2")]
    assert write_message(message) == REPLY
    result = Message("tool", [ResultPart("A note.", "c1")])
    assert read_message(write_message(result)) == result


def test_another_formats_opaque_part_is_kept_in_a_request_and_never_sent():
    message = Message.of("assistant", "Hello.", [OpaquePart("other", {"signature": "s"})])
    kept = json.loads(json.dumps(write_message(message)))
    assert read_message(kept) == message
    assert sendable([kept]) == [{"role": "assistant", "content": "Hello."}]


def test_a_streamed_reply_is_recorded_with_all_its_parts(store):
    pieces = [
        {"reasoning_content": "I should look.", "reasoning_details": [{"data": "a"}]},
        {"content": "Looking.", "reasoning_details": [{"data": "b"}]},
        *({"tool_calls": [{"index": index, **call}]} for index, call in enumerate(REPLY["tool_calls"])),
    ]
    with serving(in_turn(chunks(*pieces))) as server, record("t", store=store) as episode:
        client = episode.wrap(openai.OpenAI(base_url=server.url, api_key="none"))
        list(client.chat.completions.create(model="m", messages=[], stream=True))
    [attempt] = store.read()[0].steps[-1].attempts
    assert write_message(Message("assistant", load_parts(attempt.parts))) == REPLY
