"""Check a call against its tool's schema."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ....messages import Call, Fault, Tool


def fault_in(call: Call, tools: Sequence[Tool]) -> Fault | None:
    schema = next((tool.parameters for tool in tools if tool.name == call.name), None)
    if schema is None:
        names = ", ".join(tool.name for tool in tools) or "none"
        return Fault("unknown_tool", f"There is no tool {call.name[:80]!r}. The tools are: {names}.")
    if error := next(_validator(json.dumps(schema)).iter_errors(call.arguments), None):
        place = "".join(f"{part}: " for part in error.absolute_path)
        return Fault("bad_arguments", f"Bad arguments for {call.name}: {place}{error.message[:300]}.")
    return None


@lru_cache(maxsize=1024)
def _validator(schema_json: str) -> Any:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    schema = json.loads(schema_json)
    # With an empty registry, a `$ref` to a URL is never fetched.
    return validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
