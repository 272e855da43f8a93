"""OpenAI's Responses API, with the whole conversation in each request."""

import time
from collections.abc import Iterator, Sequence
from itertools import groupby

from ...schema.base import to_json
from ...schema.messages import (
    Bill,
    CallPart,
    MediaPart,
    Message,
    OpaquePart,
    Part,
    Reply,
    ResultPart,
    TextPart,
    Tool,
)
from .chat_completions import as_blocks, has_media, media_in, read_content, text_of, turns_in
from .response import Delta, Ending, Json, is_hollow, unless_cut

FORMAT = "openai-responses"

_ENDINGS: dict[str | None, Ending] = {
    "completed": "finished",
    "content_filter": "finished",
    "max_output_tokens": "cut",
}


def read_request(body: Json) -> list[Message]:
    """The items that a model wrote in a row are one message."""
    messages = []
    if instructions := body.get("instructions"):
        messages.append(read_content("system", instructions, ("instructions",)))
    for by_model, items in groupby(enumerate(turns_in(body, "input")), lambda pair: is_by_model(pair[1])):
        if by_model:
            written = dict(items)
            message = read_reply([_as_output(item) for item in written.values()])
            message.path = ("input", max(written))
            messages.append(message)
        else:
            messages += [_read_input(item, index) for index, item in items]
    return messages


def _is_result(item: Json) -> bool:
    return (item.get("type") or "").endswith("_output")


def is_by_model(item: Json) -> bool:
    return not _is_result(item) and item.get("role", "assistant") == "assistant"


def _as_output(item: Json) -> Json:
    return item | {"type": item.get("type") or "message", "content": as_blocks(item.get("content"))}


def _read_input(item: Json, index: int) -> Message:
    if _is_result(item):
        result = ResultPart(text_of(item.get("output")) or "", item.get("call_id"))
        result.media = media_in(item.get("output"))
        return Message("tool", [result], ("input", index, "output"))
    return read_content(item["role"], item.get("content"), ("input", index, "content"))


def read_reply(items: Sequence[Json]) -> Message:
    """A reasoning item goes back with the items that followed it, so all are kept, as unusual ones are."""
    said = [part for each in items if each["type"] == "message" for part in each.get("content") or ()]
    text = "".join(part.get("text") or part.get("refusal") or "" for part in said)
    thoughts = [each for each in items if each["type"] == "reasoning"]
    told = [part["text"] for each in thoughts for part in each.get("content") or each.get("summary") or ()]
    calls = [
        CallPart(
            each.get("name", each["type"].removesuffix("_call")),
            each.get("arguments", each.get("input", each.get("action"))),
            each.get("call_id"),
        )
        for each in items
        if each["type"] in ("function_call", "custom_tool_call", "local_shell_call")
        or (each["type"], each.get("execution")) == ("tool_search_call", "client")
    ]
    is_plain = all(
        each["type"] in ("message", "function_call") and not each.get("namespace") for each in items
    )
    opaque = [] if is_plain else [OpaquePart(FORMAT, {"output": list(items)})]
    return Message.of("assistant", text or None, [*calls, *opaque], reasoning="\n".join(told))


def write_items(message: Message) -> Iterator[Json]:
    if message.results:
        for result in message.results:
            output = _write_blocks([TextPart(result.text), *result.media]) if result.media else result.text
            yield {"type": "function_call_output", "call_id": result.call_id, "output": output}
        return
    if has_media(message):
        yield {"type": "message", "role": message.role, "content": _write_blocks(message.parts)}
        return
    calls = [call_item(call) for call in message.calls]
    if kept := _kept(message):
        yield from [each | calls.pop(0) if each["type"] == "function_call" else each for each in kept]
    elif message.text or not calls:
        yield {"type": "message", "role": message.role, "content": message.text or ""}
    yield from calls


def _write_blocks(parts: Sequence[Part]) -> list[Json]:
    blocks = []
    for part in parts:
        match part:
            case MediaPart(is_image=True):
                blocks.append({"type": "input_image", "image_url": part.url, "detail": "auto"})
            case MediaPart(url=str(url)) if url.startswith("data:"):
                name = part.filename or "document.pdf"
                blocks.append({"type": "input_file", "filename": name, "file_data": url})
            case MediaPart():
                blocks.append({"type": "input_file", "file_url": part.url})
            case TextPart():
                blocks.append({"type": "input_text", "text": part.text})
    return blocks


def write_tool(tool: Tool) -> Json:
    """Left unsaid, `strict` would constrain calls, and make every parameter a required one."""
    spec = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", **spec, "strict": False}


def call_item(call: CallPart) -> Json:
    arguments = call.arguments if isinstance(call.arguments, str) else to_json(call.arguments)
    return {"type": "function_call", "call_id": call.call_id, "name": call.name, "arguments": arguments}


def write_response(reply: Reply, request: Json, serial: str) -> Json:
    return {
        "id": f"resp_{serial}",
        "object": "response",
        "created_at": int(time.time()),
        "model": str(request.get("model")),
        "status": "incomplete" if reply.truncated else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if reply.truncated else None,
        "output": output_items(reply.message, serial),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": reply.prompt_tokens or 0,
            "input_tokens_details": {
                "cached_tokens": reply.reused_tokens or 0,
                "cache_write_tokens": reply.cache_write_tokens or 0,
            },
            "output_tokens": reply.completion_tokens or 0,
            "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens or 0},
            "total_tokens": (reply.prompt_tokens or 0) + (reply.completion_tokens or 0),
        },
    }


def write_events(response: Json) -> Iterator[Json]:
    begun = response | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    events: list[tuple[str, Json]] = [("created", {"response": begun})]
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item.get("id")}
        events += [(kind, place | fields) for kind, fields in _item_events(item)]
    for kind, fields in [*events, (response["status"], {"response": response})]:
        yield {"type": f"response.{kind}", "sequence_number": None, **fields}


def output_items(message: Message, serial: str) -> list[Json]:
    """Write the items that the server gave. Of a reply that was changed, those that still hold are kept."""
    kept = _kept(message)
    original = read_reply(kept)
    said = (message.text or None, message.reasoning, message.calls)
    if kept and (original.text, original.reasoning, original.calls) == said:
        return kept
    items = [each for each in kept if each["type"] == "reasoning"]
    if message.reasoning and not items:
        summary = [{"type": "summary_text", "text": message.reasoning}]
        items.append({"type": "reasoning", "id": f"rs_{serial}", "summary": summary})
    if message.text:
        content = [{"type": "output_text", "text": message.text, "annotations": []}]
        text = {"type": "message", "role": "assistant", "content": content}
        items.append(text | {"id": f"msg_{serial}", "status": "completed"})
    for number, call in enumerate(message.calls):
        item = next((each for each in kept if read_reply([each]).calls == [call]), None) or call_item(call)
        items.append({"id": f"fc_{serial}_{number}", "status": "completed"} | item)
    return items


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    empty: dict[str, Json] = {
        "message": {"content": []},
        "function_call": {"arguments": ""},
        "reasoning": {"summary": []},
    }
    yield "output_item.added", {"item": item | empty.get(item["type"], {})}
    for index, part in enumerate(item.get("summary") or ()):
        place: Json = {"summary_index": index}
        yield "reasoning_summary_part.added", place | {"part": part | {"text": ""}}
        yield "reasoning_summary_text.delta", place | {"delta": part["text"]}
        yield "reasoning_summary_text.done", place | {"text": part["text"]}
        yield "reasoning_summary_part.done", place | {"part": part}
    if item["type"] == "function_call":
        yield "function_call_arguments.delta", {"delta": item["arguments"]}
        yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}
    parts = item["content"] if item["type"] == "message" else []
    for index, part in enumerate(parts):
        at: Json = {"content_index": index}
        yield "content_part.added", at | {"part": part | {"text": ""}}
        if part["type"] == "output_text":
            yield "output_text.delta", at | {"delta": part["text"], "logprobs": []}
            yield "output_text.done", at | {"text": part["text"], "logprobs": []}
        yield "content_part.done", at | {"part": part}
    yield "output_item.done", {"item": item}


def _kept(message: Message) -> list[Json]:
    return next((each.data["output"] for each in message.opaque if each.format == FORMAT), [])


class ResponsesResponse:
    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self._last: Json = {}
        self._done: list[Json] = []

    @property
    def answered(self) -> bool:
        return bool(self._done or self._last.get("status") or self._last.get("output"))

    def receive(self, body: Json) -> Delta:
        match body.get("type"):
            case "response.output_text.delta":
                return Delta(text=body["delta"])
            case "response.reasoning_text.delta" | "response.reasoning_summary_text.delta":
                return Delta(reasoning=body["delta"])
            case "response.output_item.done":
                self._done.append(body["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end(body["response"])
            case "error":
                self._end({"error": body})
            case None:
                self._end(body)
                return Delta(self.message.text or "", self.message.reasoning or "")
        return Delta()

    def ending(self, limit: int | None) -> Ending:
        ending, tokens = _ENDINGS.get(self.finish_reason, "aborted"), self.usage["completion_tokens"]
        if ending == "finished" and is_hollow(self):
            return "hollow"
        return unless_cut(ending, bool(self.message.calls), tokens, limit)

    @property
    def message(self) -> Message:
        return read_reply(self._last.get("output") or self._done)

    @property
    def usage(self) -> Json:
        usage = self._last.get("usage") or {}
        read, written = (usage.get(f"{kind}_tokens_details") or {} for kind in ("input", "output"))
        return {
            "prompt_tokens": usage.get("input_tokens"),
            "completion_tokens": usage.get("output_tokens"),
            "reused_tokens": read.get("cached_tokens"),
            "cache_write_tokens": read.get("cache_write_tokens"),
            "reasoning_tokens": written.get("reasoning_tokens"),
            "served_by": self._last.get("model"),
        }

    @property
    def bills(self) -> list[Bill]:
        items = self._last.get("output") or self._done
        # To open a page, or to look for a word in it, is free.
        actions = [each.get("action") or {} for each in items if each["type"] == "web_search_call"]
        searches = {
            "web_searches": sum(each.get("type", "search") == "search" for each in actions),
            "storage_searches": sum(each["type"] == "file_search_call" for each in items),
        }
        usage, tier = self._last.get("usage") or {}, self._last.get("service_tier")
        return [Bill(format=FORMAT, usage=usage, tokens=self.usage, service_tier=tier, searches=searches)]

    def _end(self, response: Json) -> None:
        self._last = response
        if error := response.get("error"):
            self.finish_reason = f"{error.get('code')}: {error.get('message')}"
        else:
            details = response.get("incomplete_details") or {}
            self.finish_reason = details.get("reason") or response.get("status")
