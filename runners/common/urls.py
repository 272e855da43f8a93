"""A study is stored with its traces, so its URLs must hold no secret."""

from urllib.parse import urlsplit

from ...traces.errors import UserError


def refuse_credentials(url: str, owner: str, variable: str) -> None:
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 (reading it checks it)
    except ValueError as error:
        raise UserError(f"The URL of {owner} is not valid: {error}. Check its host and port.") from None
    if parts.username or parts.password or parts.query:
        raise UserError(
            f"The URL of {owner} holds credentials or a query, and would be stored with the traces. "
            f"Put the key in the variable {variable}."
        )
