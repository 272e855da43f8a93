"""Small chat templates, one for each way in which model families write calls."""

from whyloop.runners.syntax.chat_template import ChatTemplate

_NAME, _ARGUMENTS = "{{ call.function.name }}", "{{ call.function.arguments | tojson }}"
_VALUE = "{{ value if value is string else value | tojson }}"
_QUOTED = """{% macro quoted(v) %}{% if v is string %}<|"|>{{ v }}<|"|>{% elif v is mapping %}{{ '{' }}\
{% for k, x in v | dictsort %}{{ k }}:{{ quoted(x) }}{{ '' if loop.last else ',' }}{% endfor %}}\
{% elif v is sequence %}[{% for x in v %}{{ quoted(x) }}{{ '' if loop.last else ',' }}{% endfor %}]\
{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"""


def _each(argument):
    return f"{{% for key, value in call.function.arguments.items() %}}{argument}{{% endfor %}}"


def _object(arguments_key="arguments"):
    return f'{{"name": "{_NAME}", "{arguments_key}": {_ARGUMENTS}}}'


def template(call, before="", joint="\n", after="", *, head="", opening="", answer="", single=False):
    source = "".join([
        head, "{{ tools | tojson if tools }}{% for m in messages %}<turn>{{ m.role }}\n{% if m.tool_calls %}",
        before, "{% for call in m.tool_calls", "[:1]" * single, " %}", call,
        "{% if not loop.last %}", joint, "{% endif %}{% endfor %}", after,
        "{% else %}{% if m.role == 'assistant' %}", answer, "{% endif %}{{ m.content }}{% endif %}<end>",
        "{% endfor %}{% if add_generation_prompt %}<turn>assistant\n", opening, "{% endif %}",
    ])  # fmt: skip
    return ChatTemplate(source.replace("\n", "{{ '\\n' }}"))


_PARAMETERS = _each(f"<parameter={{{{ key }}}}>\n{_VALUE}\n</parameter>\n")
_PAIRS = _each(f"<arg_key>{{{{ key }}}}</arg_key><arg_value>{_VALUE}</arg_value>")
_NAMED = _each(f'<parameter name="{{{{ key }}}}">{_VALUE}</parameter>\n')
_KEYWORDS = _each(
    "{{ key }}={{ \"'\" + value + \"'\" if value is string else value }}{{ '' if loop.last else ', ' }}"
)

# Each has a reply of such a model that calls write(text="7").
FAMILIES = {
    "hermes": (
        template(f"<tool_call>\n{_object()}\n</tool_call>"),
        'I will.\n<tool_call>{"arguments": {"text": "7"}, "name": "write"}</tool_call>',
    ),
    "qwen3.5": (
        template(
            f"<tool_call>\n<function={_NAME}>\n{_PARAMETERS}</function>\n</tool_call>", opening="<think>\n"
        ),
        "Hm.\n</think>\n\n<tool_call>\n<function=write>\n"
        "<parameter=text>\n7\n</parameter>\n</function>\n</tool_call>",
    ),
    "glm": (
        template(f"<tool_call>{_NAME}{_PAIRS}</tool_call>", joint=""),
        "<tool_call>write\n<arg_key>text</arg_key>\n<arg_value>7</arg_value>\n</tool_call>",
    ),
    "minimax": (
        template(f'<invoke name="{_NAME}">\n{_NAMED}</invoke>', "<m:tool_call>\n", after="\n</m:tool_call>"),
        '<m:tool_call><invoke name="write"><parameter name="text">7</parameter></invoke></m:tool_call>',
    ),
    "llama": (
        template(_object("parameters"), single=True),
        '<|python_tag|>{"type": "function", "name": "write", "parameters": {"text": "7"}}',
    ),
    "nemo": (
        template(_object(), "[TOOL_CALLS][", ", ", "]"),
        '[TOOL_CALLS][{"name": "write", "arguments": {"text": "7"}}]',
    ),
    "ministral": (
        template(f"[TOOL_CALLS]{_NAME}[ARGS]{_ARGUMENTS}", joint="", head="Think in [THINK]."),
        '[THINK]Or [TOOL_CALLS]jam[ARGS]{}?[/THINK][TOOL_CALLS]write[ARGS]{"text": "7"}',
    ),
    "kimi": (
        template(f"<|call|>functions.{_NAME}:{{{{ loop.index0 }}}}<|args|>{_ARGUMENTS}<|done|>", joint=""),
        '<|call|>functions.write:12<|args|>{"text": "7"}<|done|>',
    ),
    "harmony": (
        template(
            f" to=functions.{_NAME}<|channel|>commentary json<|message|>{_ARGUMENTS}",
            head="{# <|channel|>analysis<|message|> #}",
            answer="<|channel|>final<|message|>",
            single=True,
        ),
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
        '<|channel|>commentary to=functions.write <|constrain|>json<|message|>{"text":"7"}',
    ),
    "gemma4": (
        template(
            f"<|tool_call>call:{_NAME}{{{{ quoted(call.function.arguments) }}}}<tool_call|>",
            joint="",
            head=_QUOTED,
        ),
        '<|tool_call>call:write{text:<|"|>7<|"|>}<tool_call|>',
    ),
    "lfm": (
        template(f"{_NAME}({_KEYWORDS})", "<|start|>[", ", ", "]<|stop|>"),
        '<|start|>[write(text="7")]<|stop|>',
    ),
}
