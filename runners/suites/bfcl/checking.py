"""Check whether calls are among the allowed ones, by the rules of BFCL's own checker.

An answer lists the allowed values of each argument, where "" lets it be left out. Rates are only comparable
with the leaderboard's if the rules are the same, so their oddities are kept.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ....schema.base import to_json
from ...messages import Call

Allowed = Mapping[str, Sequence[Any]]

_OMITTED = ""
_TYPES = {
    "string": str,
    "any": str,
    "integer": int,
    "float": float,
    "boolean": bool,
    "array": list,
    "tuple": list,
    "dict": dict,
}
_IGNORED = str.maketrans("'", '"', " ,./-_*^")


def fault_in(calls: Sequence[Call], task: Mapping[str, Any]) -> str | None:
    """Calls may come in any order. Each expected one takes the first that fits it."""
    if len(calls) != len(task["expected"]):
        return f"It made {len(calls)} calls, and {len(task['expected'])} are expected."
    left = list(calls)
    for function, allowed in _expected(task):
        faults = {
            at: next(_faults(call.arguments, function["parameters"], allowed), None)
            for at, call in enumerate(left)
            if call.name == function["name"]
        }
        if (fitting := next((at for at, fault in faults.items() if fault is None), None)) is None:
            return f"{function['name']}: {next(iter(faults.values()), 'a call is missing')}."
        del left[fitting]
    return None


def right_calls(task: Mapping[str, Any]) -> list[Call]:
    """Make each expected call, with the first allowed value of every argument that it needs."""
    return [
        Call(function["name"], _first(allowed, function["parameters"].get("required", ())))
        for function, allowed in _expected(task)
    ]


def _expected(task: Mapping[str, Any]) -> Iterator[tuple[Mapping[str, Any], Allowed]]:
    functions = task["functions"]
    for call in task["expected"]:
        for name, allowed in call.items():
            # An answer may spell the name of a task's only function otherwise.
            yield next((each for each in functions if each["name"] == name), functions[0]), allowed


def _faults(arguments: Mapping[str, Any], schema: Mapping[str, Any], allowed: Allowed) -> Iterator[str]:
    needed = [*schema.get("required", ()), *(name for name, each in allowed.items() if _OMITTED not in each)]
    yield from (f"{name} is missing" for name in needed if name not in arguments)
    for name, value in arguments.items():
        if name not in schema["properties"] or name not in allowed:
            yield f"{name} is not expected"
        elif not _is_allowed(value, schema["properties"][name], allowed[name]):
            yield f"{name} is {to_json(value)}, and should be one of {to_json(allowed[name])}"


def _is_allowed(value: Any, schema: Mapping[str, Any], options: Sequence[Any]) -> bool:
    declared = _TYPES[schema["type"]]
    if declared is float and type(value) is int:
        value = float(value)
    items = _TYPES[schema["items"]["type"]] if declared is list else None
    if type(value) not in (declared, _type_of(options)):
        return False
    if items and isinstance(value, list) and not _items_fit(value, items, options):
        return False
    if _type_of(options) not in (None, declared):
        return value in options  # An answer of another type than its parameter stands for a variable.
    if declared is dict:
        return any(_object_fits(value, each) for each in options)
    if items is dict:
        return any(len(value) == len(each) and all(map(_object_fits, value, each)) for each in options)
    if items:
        given = [_plain(item) for item in value]
        return any(given == [_plain(item) for item in each] for each in options)
    return _plain(value) in map(_plain, options)


def _items_fit(values: Sequence[Any], declared: type, options: Sequence[Any]) -> bool:
    return any(
        not isinstance(each, list) or all(type(value) in (declared, _type_of(each)) for value in values)
        for each in options
    )


def _object_fits(value: Any, allowed: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(allowed, dict)
        and all(_plain(item) in map(_plain, allowed.get(key, ())) for key, item in value.items())
        and all(key in value or _OMITTED in options for key, options in allowed.items())
    )


def _type_of(options: Sequence[Any]) -> type | None:
    return next((type(each) for each in options if each != _OMITTED), None)


def _plain(value: Any) -> Any:
    """Text is compared without its case, spaces and some punctuation."""
    return value.translate(_IGNORED).lower() if isinstance(value, str) else value


def _first(allowed: Allowed, required: Sequence[str] = ()) -> dict[str, Any]:
    def spelled_out(value: Any) -> Any:
        if isinstance(value, list):
            return [spelled_out(item) for item in value]
        return _first(value) if isinstance(value, dict) else value

    needed = {name: each for name, each in allowed.items() if name in required or _OMITTED not in each}
    return {
        name: spelled_out(next((each for each in options if each != _OMITTED), _OMITTED))
        for name, options in needed.items()
    }
