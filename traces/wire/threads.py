"""Hold threads of Messages in the server's place, so that each request has its whole conversation."""

from .anthropic_messages import MessagesResponse
from .response import Json, event_in, object_in

# A thread is given these once.
_HELD = ("system", "tools")


class Threads:
    def __init__(self) -> None:
        self._held: dict[str, Json] = {}

    def unfolded(self, request: Json) -> Json | None:
        """The same request with no thread. None if it has none, or one that began elsewhere."""
        match request.get("thread"), request.get("messages"):
            case {"type": "create"}, list():
                earlier: Json = {"messages": []}
            case {"previous_message_id": str(previous)}, list() if previous in self._held:
                earlier = self._held[previous]
            case _:
                return None
        own = {name: value for name, value in request.items() if name != "thread"}
        return earlier | own | {"messages": [*earlier["messages"], *own["messages"]]}

    def hold(self, unfolded: Json, body: str) -> None:
        """`body` is the response that the agent gets, whole or as a stream."""
        response = MessagesResponse()
        for event in filter(None, [object_in(body), *map(event_in, body.split("\n"))]):
            response.receive(event)
        blocks = [
            each | {"input": object_in(each["input"]) or {}} if isinstance(each.get("input"), str) else each
            for each in response.blocks
        ]
        messages = [*unfolded["messages"], {"role": "assistant", "content": blocks}]
        self._held[response.id] = {name: unfolded[name] for name in _HELD if name in unfolded} | {
            "messages": messages
        }
