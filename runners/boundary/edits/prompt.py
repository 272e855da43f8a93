"""Edits of the system prompt."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ....schema.messages import Message, TextPart
from ....traces.wire.rewriting import history_is_at_server
from ...messages import BETWEEN_BLOCKS, Request
from . import Edit, Edits, switch
from .sections import every_section, without

# A shorter passage, such as "Answer:", may be in a user's message by chance.
_FEWEST_QUOTED_WORDS = 5


def without_copies(request: Request, edits: Edits, prompt: str, acted: set[str]) -> Request:
    """Cut the text of each section that `edits` take out of `prompt`, wherever else a request has it."""
    if "system" in edits.values:  # The sections are then those of the arm's own text.
        return request
    cuts = {heading: name for name in edits.values if (heading := SECTION.target_in(name))}
    if not cuts:
        return request
    for section in every_section(prompt):
        if section.name in cuts:
            cut = _without_passage(request, prompt[section.start : section.end])
            if cut != request:
                acted.add(cuts[section.name])
            request = cut
    return request


def _without_passage(request: Request, passage: str) -> Request:
    words = passage.split()
    # A copy may be indented or wrapped otherwise, and have another date or count.
    pattern = r"\s+".join(r"\d+".join(map(re.escape, re.split(r"\d+", word))) for word in words)
    if len(words) >= _FEWEST_QUOTED_WORDS:
        roles, copy = ("system", "user"), re.compile(rf"{pattern}\s*")
    else:
        roles, copy = ("system",), re.compile(rf"^[ \t]*{pattern}[ \t\r]*$\n*", re.M)
    messages = list(request.messages)
    for index, message in enumerate(messages):
        if message.role in roles:
            parts = [
                TextPart(copy.sub("", part.text)) if isinstance(part, TextPart) else part
                for part in message.parts
            ]
            if parts != list(message.parts):
                messages[index] = replace(message, parts=parts)
    return replace(request, messages=messages)


def _with_blocks(request: Request, texts: Sequence[str]) -> Request:
    """Give each block its new text. One that is emptied keeps its place, so that the others keep theirs."""
    messages = list(request.messages)
    for (index, number), text in zip(request.system_blocks, texts, strict=True):
        parts = list(messages[index].parts)
        parts[number] = TextPart(text)
        messages[index] = replace(messages[index], parts=parts)
    return replace(request, messages=messages)


def _replace(request: Request, text: str, targets: Sequence[str] = ()) -> Request:
    # Space at the ends is no change, since a file's is not read.
    if text.strip() == request.system.strip():
        return request
    if blocks := request.system_blocks:
        return _with_blocks(request, [text] + [""] * (len(blocks) - 1))
    if request.http and history_is_at_server(request.http.body):
        return request  # The first request had the prompt, and it was edited there.
    return replace(request, messages=[Message.of("system", text), *request.messages])


def _cut_sections(request: Request, value: str, headings: Sequence[str]) -> Request:
    prompt, texts, start = request.system, [], 0
    for block in request.system_blocks.values():
        kept = without(prompt, headings, start, start + len(block))
        texts.append(block if kept == block else kept.rstrip())
        if block:
            start += len(block) + len(BETWEEN_BLOCKS)
    return _with_blocks(request, texts)


def _add(request: Request, text: str, targets: Sequence[str]) -> Request:
    if not request.system.strip():
        return _replace(request, text)
    texts = list(request.system_blocks.values())
    last = max(number for number, block in enumerate(texts) if block)
    texts[last] = f"{texts[last].rstrip()}\n\n{text}"
    return _with_blocks(request, texts)


MODULE_PROMPT = Edit(
    "prompt.MODULE",
    "system",
    None,
    about="a module's instructions",
    values="TEXT",
    neutral=None,
    replaces=True,
)
SECTION = switch(
    "section.HEADING", "system", _cut_sections, about="off: the system prompt lacks this section"
)
FILE_SECTION = switch("file.PATH#HEADING", "system", None, about="off: a command's file lacks this section")
FILE = Edit("file.PATH", "system", None, about="the text of a command's file")
SKILL = switch("skill.NAME", "system", None, about="off: a command's folder lacks this skill")
MCP_SERVER = switch("mcp.NAME", "system", None, about="off: a command's settings lack this MCP server")
IN_FILES = (FILE_SECTION, FILE, SKILL, MCP_SERVER)
"""The edits that change a command's files, and no request."""
EDITS = [
    Edit("system", "system", _replace, about="the system prompt", replaces=True),
    SECTION,
    Edit("system.add", "system", _add, about="a paragraph at the end of the system prompt"),
    *IN_FILES,
    MODULE_PROMPT,
]
