"""The steps of an Inspect sample: its messages, and the other model calls among its events."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from typing import Any

from ...schema import Step
from ...schema.messages import CallPart, Message, ResultPart
from ..source import TraceFile, dig
from ..tables.columns import time_of
from ..transcript import DraftStep
from ..wire.chat_completions import text_of
from ..wire.response import Json
from .conversations import Threads

_AGENTS = ("agent", "handoff", "tool", "subtask")


def steps_of(sample: Json, source: TraceFile) -> list[Step]:
    """A sub-agent's turns are a segment of their own, and stand where they ran."""
    messages, attachments, threads = sample.get("messages") or [], sample.get("attachments") or {}, Threads()
    events = list(_flat(sample.get("events") or []))
    calls = list(_model_calls(events, source))
    results = {event["id"]: event for event in events if event.get("event") == "tool"}
    handed_back = tuple({f"[{agent['name']}]" for _, agent in calls if agent.get("name")})
    made_by = _makers(messages, calls, attachments, handed_back)
    others = deque(sorted(set(range(len(calls))) - set(made_by)))

    def add_others(before: float) -> None:
        while others and others[0] < before:
            event, agent = calls[others.popleft()]
            thread = agent.get("id", "unnamed"), agent.get("name"), agent.get("caller")
            turn = _add(threads, _message(_reply(event), attachments), event, *thread)
            for ran in (results[call["call_id"]] for call in turn.calls if call["call_id"] in results):
                said = {
                    "role": "tool",
                    "tool_call_id": ran["id"],
                    "error": ran.get("error"),
                    "content": _content(ran.get("result")),
                }
                threads.add(_message(said, attachments), *thread)

    for place, (message, number) in enumerate(zip(messages, made_by, strict=True)):
        said = _message(message, attachments)
        if number is None and said.role == "assistant" and (said.text or "").startswith(handed_back):
            # After a handoff, the agent is attempt what the sub-agent said. That is no turn of its own.
            add_others(next((each for each in made_by[place:] if each is not None), len(calls)))
            said = Message.of("system", said.text)
        add_others(-1 if number is None else number)
        _add(threads, said, {} if number is None else calls[number][0])
    add_others(len(calls))
    return threads.steps()


def _makers(
    messages: list[Json],
    calls: list[tuple[Json, Json]],
    attachments: dict[str, str],
    handed_back: tuple[str, ...],
) -> list[int | None]:
    """Return, for each message, the number of the model call that made it."""
    waiting: dict[Hashable, deque[int]] = defaultdict(deque)
    for number, (event, _) in enumerate(calls):
        waiting[_identity(_reply(event), attachments)].append(number)
    marks = (_identity(each, attachments) if each["role"] == "assistant" else None for each in messages)
    made_by = [waiting[mark].popleft() if waiting[mark] else None for mark in marks]
    # Inspect's agent rewrites the message that submits its answer: it gets a new id, and loses the call.
    own = [number for number, (_, agent) in enumerate(calls) if agent == calls[0][1]]
    taken, following = set(made_by), 0
    for place, message in enumerate(messages):
        if (number := made_by[place]) is not None:
            following = bisect_right(own, number)
        elif message["role"] == "assistant" and following < len(own) and own[following] not in taken:
            said, reply = (
                _message(each, attachments) for each in (message, _reply(calls[own[following]][0]))
            )
            text = said.text or ""
            is_rewritten = len(said.calls) < len(reply.calls) and text.startswith(reply.text or "")
            if is_rewritten and said.role == "assistant" and not text.startswith(handed_back):
                made_by[place], following = own[following], following + 1
    return made_by


def _flat(events: list[Json]) -> Iterator[Json]:
    """Older logs nest a tool's events in its own."""
    for event in events:
        yield event
        yield from _flat(event.get("events") or [])


def _model_calls(events: list[Json], source: TraceFile) -> Iterator[tuple[Json, Json]]:
    """Yield the agent's model calls that got a reply, each with the span of the sub-agent that made it."""
    agents: dict[str | None, Json] = {}
    is_scoring, speaking = False, set()
    for event in events:
        kind = event.get("event")
        if kind == "span_begin":
            outer = agents.get(event.get("parent_id"), {})
            # One sub-agent may stand in several spans, of which only the innermost has its turns.
            caller = outer.get("id") if outer.get("id") in speaking else outer.get("caller")
            agents[event["id"]] = event | {"caller": caller} if event.get("type") in _AGENTS else outer
        if kind in ("span_begin", "step") and event.get("type") in ("scorer", "scorers"):
            is_scoring = True
        elif kind == "model" and is_scoring:
            source.tell(
                "{n} of Inspect's model calls are a scorer's. They are no turns, "
                "but its totals of tokens hold them."
            )
        elif kind == "model" and _reply(event) and not event.get("error"):
            agent = agents.get(event.get("span_id"), {})
            speaking.add(agent.get("id"))
            yield event, agent
        elif kind == "model":
            source.tell("Passed over {n} of Inspect's model calls that got no reply.")


def _reply(event: Json) -> Json:
    return dig(event, "output", "choices", 0, "message") or {}


def _identity(message: Json, attachments: dict[str, str]) -> Hashable:
    """Older logs give messages no ids."""
    if message.get("id"):
        return message["id"]
    said = _message(message, attachments)
    return tuple(call.call_id for call in said.calls) or (said.text or "").strip()


def _content(result: Any) -> Any:
    if isinstance(result, dict):
        return [result]
    return result if isinstance(result, list | None) else str(result)


def _add(threads: Threads, message: Message, event: Json, *thread: str | None) -> DraftStep:
    output = event.get("output") or {}
    cut = dig(output, "choices", 0, "stop_reason") == "max_tokens"
    attempt = {"verdict": "truncated" if cut else "accepted", "served_by": output.get("model")}
    turn = threads.add(message, *thread, **usage_of(output.get("usage") or {}), **attempt)
    if event:
        turn.timing = {"started_at": time_of(event["timestamp"]), "model_s": output.get("time")}
    return turn


def _message(message: Json, attachments: dict[str, str]) -> Message:
    def resolved(text: str) -> str:
        return attachments.get(text.removeprefix("attachment://"), text)

    content = message.get("content") or ""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    said = [{**part, "text": resolved(part["text"])} if "text" in part else part for part in parts]
    is_exemplar = message["role"] == "assistant" and message.get("source") == "input"
    text = text_of([part for part in said if part["type"] != "reasoning"]) or dig(message, "error", "message")
    if message["role"] == "tool":
        result = ResultPart(text or "", message.get("tool_call_id"), is_error=bool(message.get("error")))
        return Message("tool", [result])
    reasoning = "\n".join(
        resolved((part.get("summary") if part.get("redacted") else part["reasoning"]) or "")
        for part in parts
        if part["type"] == "reasoning"
    )
    calls = [
        CallPart(call["function"], call.get("arguments"), call["id"])
        for call in message.get("tool_calls") or []
    ]
    return Message.of("system" if is_exemplar else message["role"], text_of(text), calls, reasoning=reasoning)


def usage_of(usage: Json) -> Json:
    prompt, completion = usage.get("input_tokens"), usage.get("output_tokens")
    cached = (usage.get("input_tokens_cache_read") or 0) + (usage.get("input_tokens_cache_write") or 0)
    # Inspect now counts cached tokens apart from the input. Older logs had them inside it.
    if prompt is not None and prompt + cached + (completion or 0) <= usage.get("total_tokens", 0):
        prompt += cached
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "reused_tokens": usage.get("input_tokens_cache_read"),
        "cost_usd": usage.get("total_cost"),
    }
