"""The inputs that would make a careless parser quadratic, at any size. benchmarks/parsers.py times them."""

import json
from contextlib import suppress

from desk import Desk, call

from whyloop.runners import Abilities, Problem, Reply, Segment
from whyloop.runners.agents.loop.components import Components
from whyloop.runners.agents.loop.dialects.compact import Compact
from whyloop.runners.agents.loop.dialects.react_text import ReactText
from whyloop.runners.agents.loop.dialects.tool_call import ToolCalling
from whyloop.runners.agents.loop.harness import Harness, SegmentSetup
from whyloop.traces import UserError, formats
from whyloop.traces.source import TraceFile
from whyloop.traces.tables.columns import PARSERS


def reading(kind, abilities=None, **components):
    """A dialect at the desk, and its view of a first step."""
    env, components = Desk(), Components(**components)
    if kind is Compact:
        env.tools = env.tools[:1]
    dialect = kind(env, components, abilities or Abilities())
    setup = SegmentSetup(Harness(env, dialect, components), Problem("t", "Task"), Segment("m"))
    return dialect, setup.view([], 0, env.tools)


DIALECTS = {
    "tags": reading(ToolCalling),
    "rescue": reading(ToolCalling, rescue=True),
    "json": reading(ToolCalling, Abilities(text=False, constraints=("json_schema",)), constrain=True),
    "react-text": reading(ReactText),
    "compact": reading(Compact),
}


def parse_reply(text):
    return [dialect.parse(Reply(text), view) for dialect, view in DIALECTS.values()]


def parse_cell(text):
    values = []
    for parse in set(PARSERS.values()):
        with suppress(ValueError):
            values.append(parse(text))
    return values


def read_file(path):
    """How many episodes or stretches of rows it holds, or why it is refused."""
    source = TraceFile(path)
    try:
        return sum(1 for _ in formats.reader(formats.recognise(source))(source))
    except UserError as error:
        return str(error)


def _span(number, parent, attributes):
    return {
        "context": {"trace_id": "t", "span_id": f"s{number}"},
        "parent_id": parent,
        "attributes": attributes,
    }


def _chat(number, **attributes):
    return _span(number, None, {"gen_ai.operation.name": "chat", **attributes})


def _lines(records):
    return "\n".join(map(json.dumps, records))


def _calls(n):
    return [{"id": str(number), "name": "f"} for number in range(n)]


def answered_backwards(n):
    results = [{"role": "tool", "content": "", "tool_call_id": str(n - number - 1)} for number in range(n)]
    return _lines([{"history": [{"role": "assistant", "tool_calls": _calls(n)}, *results]}])


def tool_spans(n):
    reply = _chat(-1, **{"gen_ai.output.messages": [{"role": "assistant", "tool_calls": _calls(n)}]})
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "f"}
    return _lines([reply, *(_span(number, None, tool) for number in range(n))])


def ring_of_spans(n):
    ring = [_span(number, f"s{(number + 1) % n}", {}) for number in range(n)]
    return _lines([*ring, *({**_chat(n + number), "parent_id": "s0"} for number in range(n))])


def rewritten_history(n):
    sent = ([f"{turn} {number}" for number in range(n)] for turn in range(2))
    return _lines(_chat(turn, **{"gen_ai.input.messages": each}) for turn, each in enumerate(sent))


def new_keys(n):
    return _lines({"solved": 1, **{f"{row}.{key}": 1 for key in range(10)}} for row in range(n))


def wide_with_empty_lines(n):
    return ",".join(["task_id", "solved", *(f"c{number}" for number in range(n // 1000))]) + "\n" * n


# Each is (the text of size n, the n to test at).
REPLIES = {
    "spaces before no tag": (lambda n: "<tool_call>x" + " " * n + "x", 2_000_000),
    "many calls": (lambda n: call("read") * n, 5_000),
    "calls that never close": (lambda n: '{"name": "' * n, 200_000),
    "thinking that never closes": (lambda n: "<think></think" * n, 200_000),
    "labels with no colon": (lambda n: "So.\n" + "*" * n + "Action" + "1" * n, 1_000_000),
    "brackets that never close": (lambda n: "So.\nAction: write" + "[" * n + "]", 300_000),
}
CELLS = {
    "accents out of order": (lambda n: "a" + "\u0315\u0300" * n, 300_000),
    "groups of digits": (lambda n: "1" + ",000" * n + "x", 300_000),
}
FILES = {
    "calls answered backwards": (answered_backwards, 25_000),
    "a span for each call": (tool_spans, 15_000),
    "spans under a ring": (ring_of_spans, 8_000),
    "a history rewritten": (rewritten_history, 15_000),
    "an outcome never closed": (lambda n: "Question: q\nAction: a\n{" + "'em':" * n, 1_000_000),
    "one long string": (lambda n: _lines([{"messages": [], "input": "x" * n}]), 8_000_000),
    "a wide table of empty lines": (wide_with_empty_lines, 400_000),
    "new keys in each row": (new_keys, 20_000),
}
