"""Tell a fault of the model's server from a fault of the agent that called it."""

# By name, so that no client has to be imported. The SDKs of OpenAI, Anthropic and Google, and LiteLLM, raise
# an APIError. The others are what httpx, requests, urllib and a socket raise when a server fails.
_SERVER_FAULTS = {"APIError", "HTTPError", "URLError", "ConnectionError", "Timeout"}


def is_outage(error: BaseException) -> bool:
    """An agent may wrap a server's error in its own, so the errors behind this one count too."""
    seen: list[BaseException] = []
    waiting: list[BaseException | None] = [error]
    while waiting:
        if (each := waiting.pop()) is not None and not any(each is other for other in seen):
            seen.append(each)
            waiting += [each.__cause__, each.__context__]
            waiting += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
    return any(kind.__name__ in _SERVER_FAULTS for each in seen for kind in type(each).__mro__)
