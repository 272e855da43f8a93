"""Edits of the system prompt."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from ....schema.messages import Message, TextPart
from ....traces.wire.rewriting import history_is_at_server
from ...messages import Request
from . import Edit, switch
from .sections import without


def _replace(request: Request, text: str, targets: Sequence[str] = ()) -> Request:
    # Space at the ends is no change, since a file's is not read.
    if text.strip() == request.system.strip():
        return request
    opening = _opening(request)
    if not opening:
        if request.http and history_is_at_server(request.http.body):
            return request  # The first request had the prompt, and it was edited there.
        return replace(request, messages=[Message.of("system", text), *request.messages])
    messages = list(request.messages)
    for index in opening:
        messages[index] = replace(messages[index], parts=[TextPart(text)] if index == opening[0] else [])
    return replace(request, messages=messages)


def _cut_sections(request: Request, value: str, headings: Sequence[str]) -> Request:
    text = without(request.system, headings)
    return request if text == request.system else _replace(request, text.rstrip())


def _add(request: Request, text: str, targets: Sequence[str]) -> Request:
    if not request.system.strip():
        return _replace(request, text)
    messages, last = list(request.messages), _opening(request)[-1]
    *before, ending = messages[last].parts
    assert isinstance(ending, TextPart)
    messages[last] = replace(messages[last], parts=[*before, TextPart(f"{ending.text.rstrip()}\n\n{text}")])
    return replace(request, messages=messages)


def _opening(request: Request) -> list[int]:
    """Find the messages that hold the system prompt."""
    opening = takewhile(lambda message: message.role == "system", request.messages)
    return [index for index, message in enumerate(opening) if message.parts]


MODULE_PROMPT = Edit(
    "prompt.MODULE",
    "system",
    None,
    about="a module's instructions",
    values="TEXT",
    neutral=None,
    replaces=True,
)
FILE_SECTION = switch("file.PATH#HEADING", "system", None, about="off: a command's file lacks this section")
EDITS = [
    Edit("system", "system", _replace, about="the system prompt", replaces=True),
    switch(
        "section.HEADING",
        "system",
        _cut_sections,
        about="off: the system prompt lacks this section",
    ),
    Edit("system.add", "system", _add, about="a paragraph at the end of the system prompt"),
    FILE_SECTION,
    MODULE_PROMPT,
]
