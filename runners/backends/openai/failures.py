"""What each of a server's failures means for the episode, and for the run."""

import re

import openai

from ....traces.errors import UserError
from ...messages import ContextOverflow

# OpenAI's code, vLLM's words and llama-server's type. Its "Context size has been exceeded" is about a
# cache that its slots share, so it is an error and not the episode's doing.
_OVERFLOW = re.compile("context_length_exceeded|maximum context length|exceed_context_size_error")


class ServerError(Exception):
    """The episode ends as an `error`, and the next run tries it again."""


def meaning(error: openai.APIError, url: str, key_variable: str, reached: bool) -> Exception:
    """`reached` says that the server has answered before, so that its address is not the mistake."""
    said = f"{error.message} {error.code or ''} {error.type or ''}"
    if _OVERFLOW.search(said):
        return ContextOverflow()
    if "insufficient_quota" in said:
        return UserError(f"{url} says insufficient_quota. Add credit, and run the same command again.")
    if isinstance(error, openai.AuthenticationError | openai.PermissionDeniedError):
        return UserError(
            f"{url} refused the API key ({error.status_code}). Put a valid one in {key_variable}."
        )
    if isinstance(error, openai.NotFoundError):
        return UserError(
            f"{url} answered 404: {error.message[:200]}. "
            "Check the model's name, and the URL, which usually ends in /v1."
        )
    if (
        type(error) is openai.APIConnectionError
        and not reached
        and "Connect" in type(error.__cause__).__name__
    ):
        return UserError(f"Cannot connect to {url}. Start the server, or check its URL.")
    return ServerError(f"{url}: {error.message[:500]}")
