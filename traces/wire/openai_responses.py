"""OpenAI's Responses API, with the whole conversation in each request."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...schema.base import to_json
from ...schema.messages import CallPart, Message, OpaquePart
from .response import Delta, Ending, Json, unless_cut

FORMAT = "openai-responses"

_ENDINGS: dict[str | None, Ending] = {
    "completed": "finished",
    "content_filter": "finished",
    "max_output_tokens": "cut",
}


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
    ]
    is_plain = all(
        each["type"] in ("message", "function_call") and not each.get("namespace") for each in items
    )
    opaque = [] if is_plain else [OpaquePart(FORMAT, {"output": [*items]})]
    return Message.of("assistant", text or None, [*calls, *opaque], reasoning="\n".join(told))


def write_items(message: Message) -> Iterator[Json]:
    if message.results:
        for result in message.results:
            yield {"type": "function_call_output", "call_id": result.call_id, "output": result.text}
        return
    calls = [*map(call_item, message.calls)]
    if output := next((each.data["output"] for each in message.opaque if each.format == FORMAT), None):
        yield from [each | calls.pop(0) if each["type"] == "function_call" else each for each in output]
    elif message.text or not calls:
        yield {"type": "message", "role": message.role, "content": message.text or ""}
    yield from calls


def write_tool(name: str, description: str, parameters: Mapping[str, Any]) -> Json:
    """Left unsaid, `strict` would constrain calls, and make every parameter a required one."""
    spec = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", **spec, "strict": False}


def call_item(call: CallPart) -> Json:
    arguments = call.arguments if isinstance(call.arguments, str) else to_json(call.arguments)
    return {"type": "function_call", "call_id": call.call_id, "name": call.name, "arguments": arguments}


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

    def _end(self, response: Json) -> None:
        self._last = response
        if error := response.get("error"):
            self.finish_reason = f"{error.get('code')}: {error.get('message')}"
        else:
            self.finish_reason = (response.get("incomplete_details") or {}).get("reason") or response.get(
                "status"
            )
