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
_OF_THE_RUN = (
    "model",
    "model_args",
    "device",
    "limit",
    "bootstrap_iters",
    "gen_kwargs",
    "model_num_parameters",
)
_OF_THE_TASK = ("doc_to_text", "doc_to_choice", "description", "num_fewshot", "repeats", "generation_kwargs")
_OF_THE_CHAT = ("system_instruction", "chat_template_sha", "fewshot_as_multiturn")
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
    components = components_of(config, without=_OF_THE_RUN) | components_of(
        arguments, without=("model", "pretrained", "max_retries", "timeout", "device")
    )
    components |= components_of({name: dig(results, "configs", task or "", name) for name in _OF_THE_TASK})
    components |= components_of({name: results.get(name) for name in _OF_THE_CHAT})
    for sample in source.records():
        scores = [*_scores(sample, source)]
        asked = dig(sample, "arguments", "gen_args_0", "arg_0") or dig(sample, "arguments", 0, 0)
        reply, kept = dig(sample, "resps", 0, 0), sample.get("filtered_resps")
        said = (
            [Message.of("user", cell(asked)), Message.of("assistant", reply)]
            if isinstance(reply, str)
            else []
        )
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
            "steps": Transcript(said).steps(),
            "scores": scores[::-1],
            "solved_at_one": True,
            "end_reason": "finished",
            "defaults": {"model": named and source.path.parent.name.replace("__", "/")},
        }


def _scores(sample: Json, source: TraceFile) -> Iterator[dict[str, Any]]:
    """The first is the outcome."""
    for name in sample.get("metrics") or [
        name for name in sample if isinstance(sample[name], int | float) and name not in _NO_METRICS
    ]:
        if isinstance(value := sample.get(name), int | float):
            yield {"scorer": name, "score": float(value), "solved": value >= 1}
        else:
            source.tell(f"Passed over the metric {name} of {{n}} samples, as it is no number for one sample.")
