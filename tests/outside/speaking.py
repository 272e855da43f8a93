"""A scripted model in all three wire formats. It writes its responses without the product's codecs."""

import json
import threading
from contextlib import contextmanager

import providers
from mock_server import chunks, completion, native, serving

# The SDKs take seconds to build their types, and each thread would do so.
_ONE_AT_A_TIME = threading.Lock()


# Each format, with its path and the way to name a model that speaks it.
FORMATS = {
    "chat": ("/chat/completions", "openai"),
    "responses": ("/responses", "openai-responses"),
    "messages": ("/messages", "anthropic"),
}


@contextmanager
def speaking_only(format, answer, model="m"):
    """Serve one format alone. `server.model` names its model for a study."""
    path, kind = FORMATS[format]
    with serving(answer, only=path) as server:
        server.model = f"{kind}:{model}@{server.url}"
        yield server


def format_of(body):
    if "stream_options" in body and "messages" in body:
        return "chat"
    return "responses" if "input" in body else "messages" if "max_tokens" in body else "chat"


def results_in(body):
    text = json.dumps(body.get("input") or body["messages"])
    return sum(map(text.count, ['"role": "tool"', '"function_call_output"', '"tool_result"']))


def respond(body, said, tokens=(10, 5)):
    """`said` is a text, or a tool's name and its arguments."""
    with _ONE_AT_A_TIME:
        return _response(body, said, tokens)


def _response(body, said, tokens):
    (read, wrote), call_id, is_text = tokens, f"call_{results_in(body)}", isinstance(said, str)
    if format_of(body) == "responses":
        item = (
            providers.output_text(said) if is_text else providers.function_call(said[0], call_id, **said[1])
        )
        usage = providers.response()["usage"] | {"input_tokens": read, "output_tokens": wrote}
        return (providers.response_events if body.get("stream") else providers.response)(item, usage=usage)
    if format_of(body) == "messages":
        block = providers.text_block(said) if is_text else providers.tool_use(said[0], call_id, **said[1])
        write = providers.message_events if body.get("stream") else providers.message
        return write(
            block, stop="end_turn" if is_text else "tool_use", input_tokens=read, output_tokens=wrote
        )
    head = {"id": "chatcmpl-1", "created": 1, "model": "served"}
    usage = {"prompt_tokens": read, "completion_tokens": wrote, "total_tokens": read + wrote}
    if body.get("stream"):
        *pieces, last = chunks(said if is_text else native(said[0], json.dumps(said[1]), id=call_id))
        asked = [last | {"usage": usage}] * body.get("stream_options", {}).get("include_usage", False)
        return [head | {"object": "chat.completion.chunk"} | each for each in [*pieces, *asked]]
    whole = (
        completion(said) if is_text else completion(None, {"name": said[0], "arguments": json.dumps(said[1])})
    )
    for call in whole["choices"][0]["message"]["tool_calls"] or ():
        call["id"] = call_id
    return whole | head | {"object": "chat.completion", "usage": usage}
