"""A model behind the Messages API."""

import anthropic

from ....traces.wire.anthropic_messages import MessagesResponse, write_messages, write_tool
from ....traces.wire.formats import MESSAGES
from ....traces.wire.response import Json, Response
from ...messages import Request
from .adjustments import SMALLEST_BUDGET, Adjustments
from .backend import Served
from .checks import TEMPLATE_SWITCH


class ServedMessages(Served):
    sdk = anthropic
    client = anthropic.AsyncAnthropic
    path = "/v1/messages"
    wire = MESSAGES
    usual_key_variable = "ANTHROPIC_API_KEY"
    dispensable = ("temperature", "cache_control")

    def _response(self) -> Response:
        return MessagesResponse()

    def _write(self, request: Request) -> Json:
        system, messages = write_messages(request.messages)
        schema = request.constraint and anthropic.transform_schema(request.constraint[1])
        return {
            "system": system or None,
            "tools": [write_tool(tool) for tool in request.tools] or None,
            "messages": messages,
            "max_tokens": request.max_tokens,
            "temperature": request.temperature,
            "output_config": schema and {"format": {"type": "json_schema", "schema": schema}},
            "cache_control": {"type": "ephemeral"},
        }

    def _body(self, request: Request, adjustments: Adjustments) -> Json:
        """`cache_control` keeps an episode for its next step. A second mark keeps what all tasks share."""
        body = super()._body(request, adjustments)
        if "cache_control" in body and "system" in body:
            body["system"][-1]["cache_control"] = body["cache_control"]
        return body

    def _switches(self, request: Request) -> dict[str, Json]:
        """Each generation of models takes only some of them."""
        budget = max(SMALLEST_BUDGET, request.max_tokens // 2)
        types = ("adaptive", "enabled") if request.thinking else ("disabled", "between_tools")
        switches: dict[str, Json] = {each: {"thinking.type": each} for each in types}
        switches.get("enabled", {})["thinking.budget_tokens"] = budget
        return (
            {TEMPLATE_SWITCH: {TEMPLATE_SWITCH: request.thinking}} if self._server.llama_server else switches
        )
