"""Replies of the Messages and Responses APIs, each checked against the types of its maker's SDK."""

import json

from pydantic import TypeAdapter


def thinking(text, signature="signed"):
    return {"type": "thinking", "thinking": text, "signature": signature}


def text_block(text):
    return {"type": "text", "text": text}


def tool_use(name, id="toolu_1", **arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def message(*blocks, stop="end_turn", **usage):
    from anthropic.types import Message

    whole = {"type": "message", "id": "msg_1", "role": "assistant", "model": "served", "content": [*blocks]}
    whole |= {"stop_reason": stop, "usage": {"input_tokens": 10, "output_tokens": 5} | usage}
    Message.model_validate(whole)
    return whole


def message_events(*blocks, **options):
    from anthropic.types import RawMessageStreamEvent

    whole = message(*blocks, **options)
    begun = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": begun}]
    for index, block in enumerate(blocks):
        streamed = {key: block[key] for key in ("text", "thinking", "signature") if key in block}
        empty = block | dict.fromkeys(streamed, "")
        deltas = [{"type": f"{key}_delta", key: value} for key, value in streamed.items()]
        if block["type"] == "tool_use":
            written, empty = json.dumps(block["input"]) if block["input"] else "", block | {"input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": each} for each in (written[:4], written[4:])
            ]
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += [{"type": "content_block_delta", "index": index, "delta": each} for each in deltas]
        events.append({"type": "content_block_stop", "index": index})
    totals = {"input_tokens": None, "output_tokens": whole["usage"]["output_tokens"]}
    events.append({"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": totals})
    events.append({"type": "message_stop"})
    TypeAdapter(list[RawMessageStreamEvent]).validate_python(events)
    return events


def reasoning(summary):
    parts = [{"type": "summary_text", "text": summary}]
    return {"type": "reasoning", "id": "rs_1", "summary": parts, "encrypted_content": "sealed"}


def output_text(text):
    parts = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": parts}


def function_call(name, id="call_1", **arguments):
    call = {"call_id": id, "name": name, "arguments": json.dumps(arguments)}
    return {"type": "function_call", "id": f"fc_{id}", **call}


def response(*items, status="completed", cached=0, thought=0, **fields):
    from openai.types.responses import Response

    usage = {
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
        "output_tokens": 5 + thought,
        "output_tokens_details": {"reasoning_tokens": thought},
        "total_tokens": 105 + thought,
    }
    whole = {"id": "resp_1", "object": "response", "created_at": 0, "model": "served", "output": [*items]}
    whole |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    whole |= {"status": status, "usage": usage, **fields}
    Response.model_validate(whole)
    return whole


def response_events(*items, **options):
    from openai.types import responses

    whole = response(*items, **options)
    typed = [
        (responses.ResponseOutputItemDoneEvent, {"type": "response.output_item.done", "item": each})
        for each in items
    ]
    ending = getattr(responses, f"Response{whole['status'].title()}Event")
    typed.append((ending, {"type": f"response.{whole['status']}", "response": whole}))
    events = [event | {"sequence_number": n, "output_index": n} for n, (_, event) in enumerate(typed)]
    for (kind, _), event in zip(typed, events, strict=True):
        kind.model_validate(event)
    return events
