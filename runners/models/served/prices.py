"""What a hosted model's reply costs, by the table of genai-prices."""

import re
from collections.abc import Callable
from importlib.util import find_spec
from urllib.parse import urlsplit

from ...messages import Reply

# Only their makers run these, so any other server of them is a gateway. Open weights may well be free.
_CLOSED_WEIGHTS = re.compile(r"gpt-\d|o\d(-|$)|claude-|gemini-|grok-", re.I)


def list_price(model: str, url: str) -> Callable[[Reply], float] | None:
    places = [url] * (urlsplit(url).scheme == "https") + [None] * bool(_CLOSED_WEIGHTS.match(model))
    if not (places and find_spec("genai_prices")):
        return None
    from genai_prices import Usage, calc_price

    def cost(reply: Reply, place: str | None) -> float:
        usage = Usage(
            input_tokens=reply.prompt_tokens or 0,
            cache_read_tokens=reply.reused_tokens or 0,
            cache_write_tokens=reply.cache_write_tokens or 0,
            output_tokens=reply.completion_tokens or 0,
        )
        return float(calc_price(usage, model, provider_api_url=place).total_price)

    for place in places:
        try:
            cost(Reply(), place)
        except LookupError:
            continue
        return lambda reply, place=place: cost(reply, place)
    return None
