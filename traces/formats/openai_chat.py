"""Logged conversations, as chat completions, Responses or Anthropic's Messages spell them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import reduce
from itertools import chain, groupby, islice, product, takewhile
from pathlib import Path
from typing import Any

from msgspec import Struct, convert

from ...schema import Step, Trajectory
from ...schema.messages import CallPart, Message, ResultPart
from ...schema.request_log import RequestLog
from ..source import FAULTS, Episode, TraceFile, dig
from ..tables.columns import parse_time
from ..transcript import DraftStep, Transcript, parse_arguments
from ..wire.chat_completions import as_chat_tool, sendable, text_of, write_message
from ..wire.response import Json
from .chat_records import Said, Usage, checked_response, keep_tools
from .configuration import components_of
from .conversations import as_object, is_item, messages_in, reply_in, usage_in
from .request_lines import Outline, conversations_among

CONVERSATION_IDS = ("conversation_id", "session_id", "thread_id")
_TIMES = ("started_at", "timestamp", "time", "ts", "created_at", "created")
_AMOUNT = re.compile(r"(?i)^(?!max|budget).*(cost|spend|usd|tokens|duration|latency)")
_KEPT_IN_REQUESTS = ("temperature", "top_p", "max_tokens", "max_completion_tokens", "response_format")
_NOT_LABELS = ("tools", "functions", "choices", "response", "usage", "steps", "scores", "request", "output")
_SETTINGS = (
    "temperature",
    "top_p",
    "top_k",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "tool_choice",
    "parallel_tool_calls",
    "reasoning_effort",
    "reasoning",
    "thinking",
    "frequency_penalty",
    "presence_penalty",
)


class _Conversation(Struct):
    """A logged conversation, whose other fields are labels, settings or a response."""

    messages: list[Said]
    tools: list[Any] | str | None = None
    functions: list[Any] | str | None = None
    usage: Usage | None = None


def recognise(source: TraceFile) -> bool:
    bare_arrays = source.opening.startswith(b"[[{") and b'"role":' in source.opening
    return bare_arrays or _is_message(source.head) or _field_of(_flattened(source.head)[0]) is not None


def parts(path: Path) -> list[Path]:
    """Requests are joined only within one file."""
    return []


def read(source: TraceFile) -> Iterator[Episode]:
    conversations = conversations_among(_outlines(TraceFile(source.path)))
    conversation_of = {number: each for each in conversations for number in each}
    waiting: dict[int, dict[int, _Line]] = defaultdict(dict)
    for number, value in enumerate(_conversations(source)):
        record, field = _flattened(value)
        shaped = record if field == "messages" else record | {"messages": record[field]}
        if not (checked := source.take(shaped, _Conversation)):
            continue
        source.account.use(checked)
        line = _Line(record, field)
        if number not in conversation_of:
            yield line.episode()
            continue
        conversation = conversation_of[number]
        lines = waiting[id(conversation)]
        lines[number] = line
        if len(lines) == len(conversation):
            del waiting[id(conversation)]
            source.tell(
                "{n} lines are single requests, and were joined into their conversations.", len(lines)
            )
            yield _joined([(lines[each], is_retry) for each, is_retry in conversation.items()])


def _flattened(value: Any) -> tuple[Any, str]:
    """Return a record with its request's fields at the top, and the name of the field with its messages."""
    record: Any = {"messages": value} if isinstance(value, list) else value
    if isinstance(dig(record, "request"), dict):
        record = record | record["request"]
    if isinstance(dig(record, "input"), str) and dig(record, "response", "output", 0, "type"):
        record = record | {"input": [{"role": "user", "content": record["input"]}]}
    return record, _field_of(record) or "messages"


class _Line:
    """One record of a log, which is a whole conversation or one request of it."""

    def __init__(self, record: Json, field: str) -> None:
        self._record, self._logged = record, record[field]
        self._response = _response_in(record, self._logged)
        convert(self._response.get("usage"), Usage | None)
        self._usage = usage_in(record.get("usage") or self._response.get("usage"))
        prompt = "instructions" if field != "messages" else "system"
        system = text_of(record.get(prompt))
        self.labels = {
            key: value for key, value in record.items() if key not in (*_NOT_LABELS, field, prompt)
        }
        self.tools = parse_arguments(record.get("tools") or record.get("functions"))
        self.sent = ([Message.of("system", system)] if system else []) + messages_in(self._logged)
        self.follows: str | None = record.get("previous_response_id")
        """The response that the request goes on from, whose history the server has kept."""
        self.reply: Message | None = None
        self.attempt: Json = {}
        if _has_reply(self._response):
            kept = ("choices", "output", "content", "status", "incomplete_details", "stop_reason")
            response = {name: self._response[name] for name in kept if name in self._response}
            self.reply, self.attempt = reply_in(checked_response(response))
            self.attempt |= self._usage

    def episode(self) -> Episode:
        transcript = self.history()
        replies = [turn for turn in transcript.turns if turn.attempts]
        if self.reply:
            replies.append(transcript.add(self.reply, **self.attempt))
        elif replies:
            last = replies[-1].attempts[0]
            if all(turn.attempts[0].get("prompt_tokens") is None for turn in replies):
                last |= self._usage
            if _is_cut(self._response):
                last["verdict"] = "truncated"
        if replies:
            self.keep_tools(replies[0])
        # A response's usage is that of one reply, and a record's that of all.
        totals = {} if self.reply else self._usage
        tokens = {name: totals.get(name) for name in ("prompt_tokens", "completion_tokens")}
        return tokens | self.columns() | {"steps": transcript.steps()}

    def columns(self) -> Episode:
        record = self._record
        settings = {
            name: record.get(name)
            for name in _SETTINGS
            if name != "reasoning" or isinstance(record.get(name), dict)
        }
        for name in ("config", "settings", "params"):
            if isinstance(record.get(name), dict):
                settings |= record[name]
                break
        columns = self.labels | {"defaults": {"task_id": record.get("id")}}
        if error := self._response.get("error"):
            columns["error"] = error
        if components := components_of(settings):
            columns.setdefault("components", components)
        return columns

    def history(self) -> Transcript:
        attempts = [_attempt(each) for each in self._logged if each.get("role") == "assistant"]
        if len(attempts) != sum(message.role == "assistant" for message in self.sent):
            attempts = []  # Several items of the Responses API make one reply.
        transcript, remaining = Transcript(), iter(attempts)
        for message in self.sent:
            transcript.add(message, **(next(remaining, {}) if message.role == "assistant" else {}))
        return transcript

    def keep_tools(self, first_reply: DraftStep) -> None:
        if isinstance(self.tools, list):
            opening = list(takewhile(lambda each: each.role != "assistant", self.sent))
            keep_tools(first_reply, self.tools, opening)

    def as_one_request(self) -> None:
        """Take a last message of the model's for the reply, and the record's usage for that reply's."""
        if self.reply:
            return
        self.attempt = self._usage | {"verdict": "truncated" if _is_cut(self._response) else "accepted"}
        if self.sent and self.sent[-1].role == "assistant":
            self.reply = self.sent.pop()
            own = _attempt(self._logged[-1])
            self.attempt = own | self.attempt if own["verdict"] == "accepted" else self.attempt | own

    def outline(self) -> Outline:
        labels = self.labels | (
            self.labels["metadata"] if isinstance(self.labels.get("metadata"), dict) else {}
        )
        ids = [labels.get(name) for name in CONVERSATION_IDS]
        has_response = bool(self.reply)
        self.as_one_request()
        is_one_request = has_response or not self.reply or bool(self.reply.calls) or any(ids)
        names = str([*ids, *map(labels.get, ("task_id", "sample", "scaffold"))])
        outline = Outline.of(self.sent, self.reply, names, is_one_request=is_one_request)
        # A line that has an outcome is the last of its episode.
        has_outcome = any(labels.get(name) is not None for name in ("solved", "score"))
        return outline._replace(
            is_last=has_outcome, response_id=str(self._response.get("id")), follows=self.follows
        )

    def request(self) -> Json:
        """Spell the request as chat completions do, with what changes least first."""
        listed = self.tools if isinstance(self.tools, list) else []
        defined = [as_chat_tool(tool) for tool in listed if isinstance(tool, dict)]
        tools = {"tools": defined} if defined else {}
        settings = {
            name: self._record[name] for name in _KEPT_IN_REQUESTS if self._record.get(name) is not None
        }
        messages = sendable([write_message(message) for message in self.sent])
        for message in messages:
            message.pop("reasoning_content", None)  # Most servers refuse it.
        return tools | {"messages": messages, "model": self._record.get("model")} | settings

    def started_at(self) -> datetime | None:
        for record, name in product((self._record, self._response), _TIMES):
            with suppress(ValueError):
                if time := parse_time(str(record.get(name))):
                    return time
        return None


def _outlines(source: TraceFile) -> Iterator[Outline | None]:
    """Outline the lines up to a bad one, which the reading proper will name."""
    with suppress(*FAULTS):
        values = iter(_conversations(source))
        opening = list(islice(values, 2))
        if len(opening) < 2:
            return
        for value in chain(opening, values):
            record, field = _flattened(value)
            yield _Line(record, field).outline() if isinstance(dig(record, field), list) else None


def _joined(lines: list[tuple[_Line, bool]]) -> Episode:
    """Make one episode of a conversation's lines, each with whether it asks the one before it again."""
    for line, _ in lines:
        line.as_one_request()
    first, requests = lines[0][0], RequestLog()
    transcript, unanswered = first.history(), None
    rejected: list[Json] = []
    if earlier := [turn for turn in transcript.turns if turn.attempts]:
        first.keep_tools(earlier[0])

    def answer(line: _Line, reply: Message) -> None:
        edit = None if line.follows else requests.edit(line.request())
        told = {"request_edit": edit, "served_by": text_of(line.labels.get("model"))}
        turn = transcript.add(reply, **line.attempt | told)
        turn.attempts[:0], turn.timing = rejected, {"started_at": line.started_at()}
        rejected.clear()

    for line, is_retry in lines:
        if is_retry and not unanswered:
            rejected += transcript.retract().attempts
        if not is_retry and line is not first:
            roles = [message.role for message in line.sent]
            if line.follows:
                last = 0 if roles[:1] == ["system"] else -1
            else:
                last = max(at for at, role in enumerate(roles) if role == "assistant")
            if unanswered and not line.follows:
                answer(unanswered, line.sent[last])
            for message in line.sent[last + 1 :]:
                transcript.add(message)
        if line.reply:
            answer(line, line.reply)
        unanswered = None if line.reply else line
    if unanswered and (rejected or unanswered.attempt.get("prompt_tokens")):  # Their tokens were paid for.
        answer(unanswered, Message("assistant"))
    columns = reduce(_merged, (line.columns() for line, _ in lines))
    return columns | {"steps": transcript.steps()}


def _merged(first: Json, later: Json) -> Json:
    """The first line names a conversation, so that it stays the same as the log grows. Amounts add up."""
    merged = later | {name: value for name, value in first.items() if value is not None}
    for name in first.keys() & later.keys():
        one, other = first[name], later[name]
        if isinstance(one, dict) and isinstance(other, dict):
            merged[name] = _merged(one, other)
        elif _AMOUNT.search(name) and isinstance(one, int | float) and isinstance(other, int | float):
            merged[name] = one + other
    return merged


def _response_in(record: Json, logged: list[Json]) -> Json:
    """A log may keep a whole response, as an object or as JSON, or only its message or its text."""
    response = record.get("response")
    if isinstance(response, str) and _has_reply(parsed := parse_arguments(response)):
        return parsed
    if isinstance(response, str) and response and dig(logged[-1:], 0, "role") != "assistant":
        response = {"role": "assistant", "content": response}
    if not isinstance(response, dict):
        return record
    if response.get("role") == "assistant" and not _has_reply(response):
        choice = {"message": response, "finish_reason": (record | response).get("finish_reason")}
        return {"choices": [choice], "usage": response.get("usage")}
    return response


def _has_reply(response: Json) -> bool:
    first = (
        dig(response, "choices", 0, "message") or dig(response, "output", 0) or dig(response, "content", 0)
    )
    return isinstance(first, dict)


def _is_cut(reply: Json) -> bool:
    return reply.get("finish_reason") == "length" or reply.get("stop_reason") == "max_tokens"


def _attempt(reply: Json) -> Json:
    usage = usage_in(reply["usage"]) if reply.get("usage") else {}
    return usage | {"verdict": "truncated" if _is_cut(reply) else "accepted"}


def _field_of(record: Any) -> str | None:
    """Name the field of a record that holds the conversation."""
    if (
        dig(record, "messages") == []
        or dig(record, "messages", 0, "role")
        or is_item(dig(record, "messages", 0))
    ):
        return "messages"
    return next((name for name in ("input", "items") if _is_message(dig(record, name, 0) or {})), None)


def _conversations(source: TraceFile) -> Iterable[Any]:
    if not _is_message(source.head):
        return source.records()
    if source.opening.startswith(b"["):
        return source.documents()
    messages = []
    for record in source.records():
        if _is_message(record):
            messages.append(record)
        else:
            source.account.report("that are no messages", source.where)
    return [messages]


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and (
        ("role" in value and ("content" in value or "tool_calls" in value)) or is_item(value)
    )


def write(trajectories: Iterable[Trajectory]) -> Iterator[str]:
    """Write a line for each segment, ending on the model's last turn, as fine-tuning asks."""
    for trajectory in trajectories:
        prompts = {module.module_id: module.prompt for module in trajectory.arm.modules}
        numbered = sorted(enumerate(trajectory.steps), key=lambda pair: pair[1].segment)
        for _, group in groupby(numbered, key=lambda pair: pair[1].segment):
            steps = dict(group)
            first = next((number for number, step in steps.items() if step.source == "model"), None)
            if first is None:
                continue
            messages = [message for number, step in steps.items() for message in messages_of(step, number)]
            while messages[-1].role != "assistant":
                messages.pop()
            if all(step.source != "user" for step in steps.values()) and trajectory.task.input:
                after_system = 1 if messages[0].role == "system" else 0
                messages.insert(after_system, Message.of("user", trajectory.task.input))
            module_id = steps[first].module_id
            if messages[0].role != "system" and module_id and prompts.get(module_id):
                messages.insert(0, Message.of("system", prompts[module_id]))
            line = {"messages": [write_message(message) for message in messages]}
            if tools := dig(trajectory.request(first), "tools"):
                line["tools"] = [as_chat_tool(tool) for tool in tools]
            yield json.dumps(line) + "\n"


def messages_of(step: Step, number: int) -> Iterator[Message]:
    seen = step.observation if step.shown is None else step.shown
    if step.source != "model":
        if seen:
            yield Message.of("user" if step.source == "user" else "system", seen)
    elif not step.tool_calls:
        yield Message.of("assistant", "\n".join(filter(None, [step.thought, step.action])))
        if seen:
            yield Message.of("user", seen)
    else:
        calls = {f"call_{number}_{index}": call for index, call in enumerate(step.tool_calls)}
        made = [CallPart(call.name, as_object(call.arguments), call_id) for call_id, call in calls.items()]
        yield Message.of("assistant", step.thought, made)
        for call_id, call in calls.items():
            result = seen if len(calls) == 1 and seen is not None else call.result
            yield Message("tool", [ResultPart(result or "", call_id)])
