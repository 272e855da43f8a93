"""A model behind the Responses API."""

from ....traces.wire.chat_completions import read_message, read_tool
from ....traces.wire.openai_responses import ResponsesResponse, write_items, write_tool
from ....traces.wire.response import Json, Response
from ...messages import Request
from ..served.switches import TEMPLATE_SWITCH
from .completions import ServedByOpenAI


class ServedResponses(ServedByOpenAI):
    path = "/responses"
    dispensable = ("temperature", "include", "store")

    def _response(self) -> Response:
        return ResponsesResponse()

    def _write(self, request: Request) -> Json:
        wanted = {"type": "json_schema", "name": "reply", "strict": True}
        return {
            "tools": request.tools and [write_tool(*read_tool(each)) for each in request.tools],
            "input": [item for each in request.messages or () for item in write_items(read_message(each))],
            "max_output_tokens": request.max_tokens,
            "temperature": request.temperature,
            "text": request.constraint and {"format": wanted | {"schema": request.constraint[1]}},
            # The history is ours to cut and to replay, so the server keeps none, and gives us its reasoning.
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }

    def _switches(self, request: Request) -> dict[str, Json]:
        if self._server.llama_server:
            return {TEMPLATE_SWITCH: {TEMPLATE_SWITCH: request.thinking}}
        return {"reasoning.effort": {"reasoning.effort": "medium" if request.thinking else "none"}}
