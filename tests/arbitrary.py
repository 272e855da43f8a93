"""Hypothesis strategies for records."""

from datetime import UTC, datetime
from typing import get_args

from hypothesis import strategies as st

from whyloop import schema

text = st.text(st.characters() | st.sampled_from("\0\x01'\"\\\ud800\udfff😀"), max_size=12)
count = st.integers(0, 2**40)
number = st.floats(-1e12, 1e12)
time = st.datetimes(datetime(1971, 1, 1), datetime(2200, 1, 1), timezones=st.just(UTC))
mapping = st.dictionaries(text, text, max_size=3)
json_value = st.recursive(
    st.none() | st.booleans() | st.integers() | number | text,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(text, inner, max_size=2),
    max_leaves=4,
)


def record(kind, required, /, **optional):
    return st.fixed_dictionaries(required, optional=optional).map(lambda fields: kind(**fields))


def few(item):
    return st.lists(item, max_size=3)


def one_of(literal):
    return st.sampled_from(get_args(literal))


attempts = record(
    schema.Attempt,
    {"reply": text},
    verdict=one_of(schema.Verdict),
    prompt_tokens=count,
    completion_tokens=count,
    reused_tokens=count,
    shared=st.booleans(),
    cost_usd=number,
    served_by=text,
    request_edit=text,
)
tool_calls = record(
    schema.ToolCall,
    {"name": text},
    arguments=json_value,
    result=text,
    is_error=st.booleans(),
    call_id=text,
    invented_id=st.booleans(),
)


@st.composite
def steps(draw):
    calls = draw(few(tool_calls))
    observation = draw(st.none() | text | st.just("é\n".join(call.result or "" for call in calls)))
    given = {"tool_calls": st.just(calls), "observation": st.just(observation), "attempts": few(attempts)}
    return draw(
        record(
            schema.Step,
            given,
            source=one_of(schema.Source),
            segment=st.integers(0, 21),
            module_id=text,
            thought=text,
            action=text,
            shown=text | st.just(observation),
            timing=record(schema.Timing, {}, started_at=time, model_s=number, tool_s=number),
        )
    )


ids = st.uuids().map(lambda value: value.hex)
modules = record(schema.Module, {"module_id": text}, prompt=text, model=text, temperature=number)
arms = record(
    schema.Arm,
    {"arm_id": ids, "modules": few(modules)},
    **dict.fromkeys(["model", "scaffold", "backend", "strategy"], text),
    **dict.fromkeys(["components", "tags", "fingerprints"], mapping),
)
tasks = record(
    schema.Task,
    {"env": text, "task_id": text},
    replicate=count,
    **dict.fromkeys(["split", "kind", "input", "gold", "task_hash"], text),
)
scores = record(
    schema.Score,
    {"scorer": text},
    **dict.fromkeys(["version", "module_id", "feedback"], text),
    solved=st.booleans(),
    score=number,
    uses_gold=st.booleans(),
)
trajectories = record(
    schema.Trajectory,
    {
        "trajectory_id": ids,
        "episode_key": ids,
        "arm": arms,
        "task": tasks,
        "steps": few(steps()),
        "scores": few(scores),
    },
    **dict.fromkeys(["sample", "seed", "n_steps", "prompt_tokens", "completion_tokens"], count),
    **dict.fromkeys(["weights", "answer", "error"], text),
    end_reason=one_of(schema.EndReason),
    started_at=time,
    metadata=mapping,
    cost_usd=number,
    duration_s=number,
)
