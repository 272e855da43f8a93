"""What each of a server's failures means for the episode, and for the run."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ....traces.errors import UserError
from ...messages import ContextOverflow

# llama-server's "Context size has been exceeded" is about a cache that its slots share, so it is an error
# and not the episode's doing.
_OVERFLOW = re.compile(
    r"context[_ ](length|window)[_ ]exceed|exceed_context_size_error"
    r"|maximum (context|prompt|model) length"
    r"|(prompt|input) (is too long|exceeds max)"
    r"|(exceed\w*|(longer|greater|larger) than) [^.]{0,40}context (length|window|size|limit)"
    r"|input token count.{0,40}exceeds|exceeded model token limit|range of input length"
    r"|reduce the length of the (messages|prompt)"
    r"|max_tokens must be at least 1, got -?\d|`inputs` (tokens \+|must have less than)",
    re.I,
)
_REJECTED_CALL = re.compile(
    r"tool_use_failed|output_parse_failed|json_validate_failed|error parsing tool call"
    r"|failed to parse (tool call|input at pos)",
    re.I,
)
_NO_CREDIT = re.compile(r"insufficient[_ ](quota|credits?|balance)|credit balance is too low", re.I)
_NO_TOOLS = re.compile(
    r"--enable-auto-tool-choice|--jinja|does not support tools|support tool use|tools? .{0,20}not supported",
    re.I,
)
_MODERATED = re.compile(r"moderat|flagged|guardrail", re.I)


def said_in(body: Any, otherwise: str) -> str:
    """What the JSON of an error says."""
    told = body.get("error", body) if isinstance(body, dict) else None
    details = told if isinstance(told, dict) else {}
    said = details["message"] if isinstance(details.get("message"), str) else otherwise
    more = [f"{key}: {details[key]}" for key in ("code", "type", "param", "metadata") if details.get(key)]
    return f"{said} ({', '.join(more)})" if more else said


class ServerError(Exception):
    """The episode ends as an `error`, and the next run tries it again."""


class RejectedCall(Exception):
    """The server could not take a call that the model wrote, which is the model's fault."""


@dataclass(eq=False)
class Failure(Exception):
    """A request that gave no reply, before it is known what that means."""

    said: str
    status: int | None = None
    """None if the server did not answer, or failed in the middle of a stream."""
    unreachable: bool = False
    """The server has never answered, so its address may be the mistake."""

    @property
    def is_refusal(self) -> bool:
        """The server objects to the request itself."""
        return self.status in (400, 413, 422) and not self.is_rejected_call

    @property
    def is_overflow(self) -> bool:
        return self.status != 429 and bool(_OVERFLOW.search(self.said))

    @property
    def is_rejected_call(self) -> bool:
        return bool(_REJECTED_CALL.search(self.said))

    @property
    def quoted(self) -> str:
        return f"{self.said[:300].strip().rstrip('.')}."

    def names(self, fields: Iterable[str]) -> list[str]:
        """Pick the fields that the server names, in its order. `thinking` names `thinking.type` too."""
        found = {name: re.search(rf"\b{re.escape(name.split('.')[0])}\b", self.said, re.I) for name in fields}
        return [name for _, name in sorted((match.start(), name) for name, match in found.items() if match)]

    def meaning(self, url: str, key_variable: str) -> Exception:
        quoted = self.quoted
        if self.is_rejected_call:  # First, as it may quote whatever the model wrote.
            return RejectedCall(self.said)
        if self.is_overflow:
            return ContextOverflow()
        if self.status == 402 or _NO_CREDIT.search(self.said):
            return UserError(f"{url} says: {quoted} Add credit, and run the same command again.")
        if self.status == 401 or (self.status == 403 and not _MODERATED.search(self.said)):
            if not key_variable:
                return UserError(
                    f"{url} wants an API key ({self.status}), and a provider's key goes to no other server "
                    "unasked. Name the variable that holds this one's with --set api_key_env=NAME."
                )
            return UserError(f"{url} refused the API key ({self.status}). Put a valid one in {key_variable}.")
        if _NO_TOOLS.search(self.said):
            return UserError(
                f"{url} takes no tools. It says: {quoted} "
                "Serve the model with tool calling, or list tools in the prompt with --set native_tools=off."
            )
        if self.status == 404:
            return UserError(
                f"{url} answered 404: {quoted} "
                "Check the model's name, and the URL, which usually ends in /v1."
            )
        if self.unreachable:
            return UserError(f"Cannot connect to {url}. Start the server, or check its URL.")
        return ServerError(f"{url}: {self.said[:500]}")
