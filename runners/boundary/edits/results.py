"""Edits of the tools' results that a model is shown. Their calls stay."""

from collections.abc import Callable, Sequence
from itertools import count

from ....schema.messages import ResultPart
from ....traces.errors import UserError
from ....traces.wire.rewriting import history_is_at_server, loads_tools
from ...messages import Request, changed
from ...prompts import notes
from . import Apply, Edit


def with_results(request: Request, edit: Callable[[str, int], str]) -> Request:
    """`edit` is given each result's text, and how many results come after it."""
    messages, n_later = list(request.messages), count()
    for index, message in reversed(list(enumerate(messages))):
        match message.parts:
            case [ResultPart() as result] if not (request.http and loads_tools(request.http.body, message)):
                text = edit(result.text, next(n_later))
                if text != result.text:
                    messages[index] = changed(message, parts=[changed(result, text=text)])
    return changed(request, messages=messages)


def hide_results(request: Request, n_shown: int) -> Request:
    return with_results(request, lambda text, n_later: text if n_later < n_shown else notes["withheld"])


def refuse_history_at_server(request: Request, component: str) -> None:
    if request.http and history_is_at_server(request.http.body):
        raise UserError(
            f"{component} cannot be honoured, as the agent leaves its history at the server. "
            "Have it send the whole conversation, with no previous_response_id."
        )


def _cut(request: Request, value: str, targets: Sequence[str]) -> Request:
    limit = int(value)

    def cut(text: str, n_later: int) -> str:
        if len(text) <= limit:
            return text
        return f"{text[:limit]}\n{notes['cut'].format(shown=limit, whole=len(text))}"

    return with_results(request, cut)


def _window(request: Request, value: str, targets: Sequence[str]) -> Request:
    refuse_history_at_server(request, "window")
    return hide_results(request, int(value))


def _all_or_count(name: str, given: str) -> str:
    value = given.strip().lower()
    if value == "all":
        return value
    if not (value.isdecimal() and int(value)):
        raise UserError(f"The component {name} cannot be {given!r}. It takes: all, N.")
    return str(int(value))


def _limit(name: str, apply: Apply, about: str) -> Edit:
    return Edit(name, "results", apply, about=about, values="all, N", neutral="all", spell=_all_or_count)


EDITS = [
    _limit("max_result", _cut, "how many characters of a result are shown"),
    _limit("window", _window, "how many results stay visible"),
]
