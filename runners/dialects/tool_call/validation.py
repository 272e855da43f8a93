"""Check a call against its tool's schema."""

from collections.abc import Sequence

from ...messages import Call, Fault, Tool


def fault_in(call: Call, tools: Sequence[Tool]) -> Fault | None:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    schema = next((tool.parameters for tool in tools if tool.name == call.name), None)
    if schema is None:
        names = ", ".join(tool.name for tool in tools) or "none"
        return Fault("unknown_tool", f"There is no tool {call.name[:80]!r}. The tools are: {names}.")
    # With an empty registry, a `$ref` to a URL is never fetched.
    validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    if error := next(validator.iter_errors(call.arguments), None):
        place = "".join(f"{part}: " for part in error.absolute_path)
        return Fault("bad_arguments", f"Bad arguments for {call.name}: {place}{error.message[:300]}.")
    return None
