"""How many of llama.cpp's chat templates have their calls read back whole, and held to a grammar.

Usage: python benchmarks/templates.py [FOLDER]. With no folder, it downloads llama-cpp-python's source.

Of the 72 templates with tools that llama-cpp-python 0.3.38 carries, it reads the calls of 60 back whole, and
58 of those can be constrained. The other 12 get a warning. One of them, FireFunction's, cannot be rendered at
all, and needs `chat_template`.
"""

import re
import runpy
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import llguidance

from whyloop.runners import Call, Tool
from whyloop.runners.models.local.gguf_native import Weights
from whyloop.runners.syntax.calls import Syntax
from whyloop.runners.syntax.chat_template import ChatTemplate
from whyloop.runners.syntax.grammar import can_constrain, lark_grammar
from whyloop.runners.syntax.learning import learn
from whyloop.schema.base import to_json
from whyloop.traces.wire.chat_completions import write_tool

ROOT = Path(__file__).parent.parent
# Unlike the probe from which a syntax is learned.
TYPES = {"city": "string", "days": "integer", "metric": "boolean", "zip": "string"}
PROPERTIES = {name: {"type": kind, "description": name} for name, kind in TYPES.items()}
TOOL = Tool("get_weather", "Weather.", {"type": "object", "properties": PROPERTIES, "required": ["city"]})
CALL = Call("get_weather", {"city": "São Paulo, (SP)", "days": 3, "metric": False, "zip": "01310"})


def is_read_back(template: ChatTemplate) -> bool:
    """From all that follows the question in the rendered conversation."""
    learned = learn(template)
    arguments = to_json(CALL.arguments) if learned.arguments_as_text else CALL.arguments
    made = {"id": "abcdefghi", "type": "function", "function": {"name": CALL.name, "arguments": arguments}}
    asked = [{"role": "user", "content": "Well?"}]
    prompt, rendered = (
        template.render(messages, messages is asked, tools=[write_tool(TOOL)]).partition("Well?")[2]
        for messages in (asked, [*asked, {"role": "assistant", "content": "", "tool_calls": [made]}])
    )
    calls = learned.syntax.read(rendered.removeprefix(prompt), [TOOL]).calls
    return [(call.name, call.arguments) for call in calls] == [(CALL.name, CALL.arguments)]


def is_constrained(syntax: Syntax, scratch: Path) -> bool:
    """On a vocabulary in which every tag is a special token."""
    tags = sorted(set(re.findall(r"<[^<>\s=]+>|\[[A-Z_]+\]", repr(syntax))))
    build = runpy.run_path(str(ROOT / "tests" / "random_models.py"))["random_model"]
    with closing(Weights(build(scratch / "random.gguf", special_tokens=tags))) as weights:
        grammar = llguidance.grammar_from(
            "lark", lark_grammar(syntax, [TOOL], [TOOL], weights.special_tokens())
        )

        def admits(text: str) -> bool:
            matcher = llguidance.LLMatcher(weights.guidance, grammar, log_level=0)
            return matcher.consume_tokens(weights.tokenize(text)) and matcher.is_accepting()

        replies = [syntax.write([CALL]), syntax.answer[0] + "Sunny.", syntax.write([Call(CALL.name, {})])]
        return can_constrain(syntax, tags) and [*map(admits, replies)] == [True, True, False]


def outcome(template: ChatTemplate, scratch: Path) -> str:
    if not (learned := learn(template)).renders_calls:
        return "listed by the template, in our tags" if learned.lists_tools else "fallback"
    if not is_read_back(template):
        return "MISREAD"
    return "read and constrained" if is_constrained(learned.syntax, scratch) else "read"


with tempfile.TemporaryDirectory() as folder:
    scratch, counts = Path(folder), Counter[str]()
    converter = runpy.run_path(str(ROOT / "scripts" / "get_models.py"))["converter"]
    templates = Path(sys.argv[1]) if sys.argv[1:] else converter(scratch).parent / "models" / "templates"
    for path in sorted(templates.glob("*.jinja")):
        if re.search(r"\btools\b|tool_calls", source := path.read_text(encoding="utf-8")):
            counts[found := outcome(ChatTemplate(source, "<s>", "</s>"), scratch)] += 1
            print(f"{path.stem}: {found}")
    print(
        f"\nOf {counts.total()} templates with tools:", ", ".join(f"{n} {each}" for each, n in counts.items())
    )
