"""Fit a request that was read from another format to the one that its model takes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, takewhile

from ....schema.messages import CallPart, MediaPart, Message, OpaquePart, Part, ReasoningPart, TextPart
from ....traces.capture.exchange import Exchange
from ....traces.wire.formats import CHAT, MESSAGES, RESPONSES, Wire
from ....traces.wire.response import Json, object_in
from ....traces.wire.rewriting import OMIT
from .reading import Reading, Untranslatable


def _unchanged(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


_OPENAI = "temperature top_p parallel_tool_calls service_tier prompt_cache_key chat_template_kwargs"

# The settings that each format has, with the field that holds each.
FIELDS = {
    CHAT: _unchanged(
        f"{_OPENAI} top_k min_p seed stop frequency_penalty presence_penalty logit_bias "
        "tool_choice reasoning_effort verbosity response_format"
    ),
    RESPONSES: _unchanged(f"{_OPENAI} tool_choice")
    | {
        "reasoning_effort": "reasoning.effort",
        "verbosity": "text.verbosity",
        "response_format": "text.format",
    },
    MESSAGES: _unchanged("temperature top_p top_k tool_choice chat_template_kwargs")
    | {
        "stop": "stop_sequences",
        "reasoning_effort": "output_config.effort",
        "parallel_tool_calls": "tool_choice.disable_parallel_tool_use",
    },
}

# The Messages API enforces these keywords of a schema, or has no need to. Its SDK describes the others.
_ENFORCED = {"type", "properties", "additionalProperties", "required", "items", "enum", "const"}
_ENFORCED |= {"anyOf", "allOf", "$ref", "$defs", "$schema", "title", "description", "default"}
_TYPING = {"type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"}


def schema_for(wire: Wire, wanted: Json, changes: dict[str, str]) -> Json:
    """Return the schema of a response format, with the format's description in it."""
    schema = wanted["schema"]
    if about := wanted.get("description"):
        schema = schema | {"description": "\n\n".join(filter(None, [about, schema.get("description")]))}
    if wire is not MESSAGES:
        return schema
    for place, part in _parts_of(schema, "the reply"):
        if _is_open(part):
            raise Untranslatable(
                f"its response schema, in which {place!r} may hold any keys or values, "
                "while the Messages API takes only types with named properties"
            )
        if "properties" in part and "additionalProperties" not in part:
            changes["unnamed keys of the schema"] = OMIT
        changes |= {f"{keyword} of the schema": "loosened" for keyword in sorted(part.keys() - _ENFORCED)}
    return schema


def _parts_of(schema: object, place: str) -> Iterator[tuple[str, Json]]:
    schema = schema if isinstance(schema, dict) else {}
    yield place, schema
    for keyword in ("properties", "$defs", "definitions"):
        for name, part in schema.get(keyword, {}).items():
            yield from _parts_of(part, name)
    for keyword in ("anyOf", "oneOf", "allOf"):
        for part in schema.get(keyword, ()):
            yield from _parts_of(part, place)
    if "items" in schema:
        yield from _parts_of(schema["items"], place)


def _is_open(schema: Json) -> bool:
    if not schema.keys() & _TYPING or "patternProperties" in schema:
        return True
    is_object = "object" in schema.get("type", ())
    return is_object and schema.get("additionalProperties", "properties" not in schema) is not False


def has_broken_arguments(call: CallPart) -> bool:
    """Tell whether a call's arguments are no JSON object, which is all that Messages have a place for."""
    return (
        isinstance(call.arguments, str) and call.arguments.strip() != "" and object_in(call.arguments) is None
    )


def fields_for(wire: Wire, options: Mapping[str, object]) -> Json:
    """Write the settings that a format has, as fields with dots in their names."""
    values: Json = {name: value for name, value in options.items() if name in FIELDS[wire]}
    choice = values.pop("tool_choice", None)
    name = choice["function"]["name"] if isinstance(choice, dict) else None
    fields: Json = {}
    if wire is MESSAGES:
        if choice == "none":
            values.pop("parallel_tool_calls", None)
        if "parallel_tool_calls" in values:
            values["parallel_tool_calls"], choice = True, choice or "auto"
        if choice:
            kind = "any" if choice == "required" else choice
            fields["tool_choice"] = {"type": "tool", "name": name} if name else {"type": kind}
        effort = values.pop("reasoning_effort", None)
        if effort:
            fields["thinking"] = {"type": "disabled" if effort == "none" else "adaptive"}
        if effort and effort != "none":
            values["reasoning_effort"] = "low" if effort == "minimal" else effort
    elif choice:
        fields["tool_choice"] = {"type": "function", "name": name} if name and wire is RESPONSES else choice
    return fields | {FIELDS[wire][option]: value for option, value in values.items()}


def messages_for(wire: Wire | None, reading: Reading, earlier: Sequence[Exchange]) -> list[Message]:
    """With no `wire`, the messages are for a chat template."""
    refuse_media(wire, reading.messages)
    opening = list(takewhile(lambda message: message.role == "system", reading.messages))
    # Many a template takes only one system message.
    system = "\n\n".join(part.text for each in opening for part in each.parts if isinstance(part, TextPart))
    messages = [Message.of("system", system)] if system else []
    replies = [each.reply for each in earlier if each.reply]
    thoughtful = [reply.message for reply in replies if reply.reasoning or reply.opaque]
    given = {_mark(message): message for message in thoughtful}
    for message in reading.messages[len(opening) :]:
        if message.role == "assistant":
            message = _with_own_thinking(message, given.get(_mark(message)), wire, reading.changes)
            if wire is MESSAGES and any(has_broken_arguments(call) for call in message.calls):
                reading.changes["broken arguments of earlier calls"] = OMIT
        elif message.role == "system" and wire is MESSAGES:
            message = Message("user", message.parts)
            reading.changes["late_system"] = "user"
        elif message.role == "tool" and wire is not MESSAGES and message.results[0].is_error:
            message = Message("tool", [replace(message.results[0], text=f"Error: {message.text}")])
        messages.append(message)
    return _with_media_after_results(messages) if wire is CHAT else messages


def refuse_media(wire: Wire | None, messages: Collection[Message]) -> None:
    for message in messages:
        for part in message.results[0].media if message.role == "tool" else message.parts:
            if not isinstance(part, MediaPart):
                continue
            is_linked_file = not part.is_image and not (part.url or "").startswith("data:")
            if not (wire and part.url) or message.role == "system" or (wire is CHAT and is_linked_file):
                raise Untranslatable(f"its content of the type {part.text.strip('[]')}")


def _mark(message: Message) -> object:
    """Tell a reply again when the agent sends it back."""
    return tuple(call.call_id for call in message.calls) or (message.text or "").strip()


def _with_own_thinking(
    echo: Message, given: Message | None, wire: Wire | None, changes: dict[str, str]
) -> Message:
    """Give a server back its thinking as it sealed it, which the agent's format had no place for."""
    parts: list[Part] = [part for part in echo.parts if not isinstance(part, ReasoningPart | OpaquePart)]
    if wire is None:  # A template reads the thinking itself.
        return Message.of("assistant", None, parts, reasoning=(given or echo).reasoning)
    if given:
        parts += [part for part in given.opaque if part.format == wire.format]
    elif echo.reasoning or echo.opaque:
        changes["thinking from elsewhere"] = OMIT
    return Message("assistant", parts or [TextPart("")])


def _with_media_after_results(messages: Sequence[Message]) -> list[Message]:
    """A result of chat completions is text alone, so the user shows its images after a turn's results."""
    written: list[Message] = []
    for _, group in groupby(messages, lambda message: message.role):
        run = list(group)
        written += run
        if media := [part for message in run for result in message.results for part in result.media]:
            written.append(Message("user", [TextPart("The results above name these:"), *media]))
    return written
