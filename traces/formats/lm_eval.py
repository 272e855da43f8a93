"""The samples that lm-evaluation-harness logs, with the settings in the results file beside them."""

import re
from collections.abc import Iterator
from typing import Any

from ...schema.base import cell
from ...schema.messages import Message
from ..source import Episode, TraceFile, dig
from ..transcript import Transcript
from ..wire.response import Json
from .configuration import components_of

_NAME = re.compile(r"samples_(?P<task>.+)_(?P<time>\d{4}-\d\d-\d\dT[\d.-]+)")
_NO_SETTINGS = (
    "model",
    "model_args",
    "device",
    "limit",
    "bootstrap_iters",
    "gen_kwargs",
    "model_num_parameters",
)
_TASK_SETTINGS = (
    "doc_to_text",
    "doc_to_choice",
    "description",
    "num_fewshot",
    "repeats",
    "generation_kwargs",
)
_CHAT_SETTINGS = ("system_instruction", "chat_template_sha", "fewshot_as_multiturn")
_NO_METRICS = ("doc_id", "target")


def recognise(source: TraceFile) -> bool:
    return "doc_id" in source.head and bool({"filter", "filtered_resps"} & source.head.keys())


def read(source: TraceFile) -> Iterator[Episode]:
    """Each filter makes an arm, since the harness reports a rate for each."""
    named, results = _NAME.fullmatch(source.path.stem), {}
    if named and (beside := source.path.with_name(f"results_{named['time']}.json")).exists():
        results = TraceFile(beside).head
    else:
        source.tell("{n} files of samples have no results file beside them, so their settings are unknown.")
    task, config = named and named["task"], results.get("config") or {}
    arguments = config.get("model_args") or {}
    if isinstance(arguments, str):
        arguments = {name: value for name, _, value in (each.partition("=") for each in arguments.split(","))}
    components = components_of(config, without=_NO_SETTINGS) | components_of(
        arguments, without=("model", "pretrained", "max_retries", "timeout", "device")
    )
    components |= components_of({name: dig(results, "configs", task or "", name) for name in _TASK_SETTINGS})
    components |= components_of({name: results.get(name) for name in _CHAT_SETTINGS})
    for sample in source.records():
        scores = list(_scores(sample, source))
        prompt = dig(sample, "arguments", "gen_args_0", "arg_0") or dig(sample, "arguments", 0, 0)
        reply, kept = dig(sample, "resps", 0, 0), sample.get("filtered_resps")
        messages = []
        if isinstance(reply, str):
            messages = [Message.of("user", cell(prompt)), Message.of("assistant", reply)]
        yield {
            "env": task,
            "task_id": sample["doc_id"],
            "task_hash": sample.get("doc_hash"),
            "model": results.get("model_name"),
            "scaffold": "lm-eval",
            "components": components | {"filter": sample.get("filter")},
            "input": cell(sample.get("doc")),
            "gold": sample.get("target"),
            "answer": kept[0] if isinstance(kept, list) and len(kept) == 1 else kept,
            "steps": Transcript(messages).steps(),
            "scores": scores[::-1],
            "solved_at_one": True,
            "end_reason": "finished",
            "defaults": {"model": named and source.path.parent.name.replace("__", "/")},
        }


def _scores(sample: Json, source: TraceFile) -> Iterator[dict[str, Any]]:
    """A sample's first metric is its outcome."""
    metrics = sample.get("metrics") or [
        name for name in sample if isinstance(sample[name], int | float) and name not in _NO_METRICS
    ]
    for name in metrics:
        if isinstance(value := sample.get(name), int | float):
            yield {"scorer": name, "score": float(value), "solved": value >= 1}
        else:
            source.tell(f"Passed over the metric {name} of {{n}} samples, as it is no number for one sample.")
