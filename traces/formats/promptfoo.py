"""The results that `promptfoo eval` writes, as JSON or JSON lines.

A prompt is a scaffold, and a test a task.
"""

from collections.abc import Iterator

from ...schema.base import cell, digest
from ...schema.messages import Message
from ..source import Episode, TraceFile, dig
from ..transcript import Transcript
from ..wire.response import Json
from .configuration import components_of

_ERROR = 2
_LONGEST_LABEL = 60


def recognise(source: TraceFile) -> bool:
    head = source.head
    return _is_result(head) or _is_result(dig(head, "results", "results", 0) or dig(head, "results", 0))


def read(source: TraceFile) -> Iterator[Episode]:
    for record in source.records():
        config = record.get("config") or {}
        results = [record] if _is_result(record) else dig(record, "results", "results") or record["results"]
        for result in results:
            yield _episode(result, _provider(result, record).get("config"), config.get("description"), source)


def _provider(result: Json, record: Json) -> Json:
    """Find a result's provider in the configuration, which has its settings."""
    providers, named = dig(record, "config", "providers") or [], result["provider"]
    same_id = [each for each in providers if isinstance(each, dict) and each.get("id") == named["id"]]
    fitting = [each for each in same_id if each.get("label", "") == (named.get("label") or "")] or same_id
    if len(fitting) > 1:  # Only their order tells them apart.
        n_prompts = len(dig(record, "results", "prompts") or []) // len(providers)
        in_order = dig(providers, result.get("promptIdx", 0) // max(1, n_prompts))
        if in_order in fitting:
            return in_order
    return fitting[0] if fitting else named


def _is_result(record: object) -> bool:
    return (
        isinstance(record, dict)
        and {"success", "provider", "prompt"} <= record.keys()
        and isinstance(record["provider"], dict)
    )


def _episode(result: Json, settings: Json | None, env: str | None, source: TraceFile) -> Episode:
    response, test, graded = (result.get(name) or {} for name in ("response", "testCase", "gradingResult"))
    variables, usage = test.get("vars") or result.get("vars") or {}, response.get("tokenUsage") or {}
    failed = result.get("failureReason") == _ERROR or bool(response.get("error")) or not response
    transcript = Transcript([Message.of("user", result["prompt"].get("raw"))])
    if not failed:
        tokens = {f"{side}_tokens": usage.get(side) for side in ("prompt", "completion")}
        transcript.add(
            Message.of("assistant", cell(response.get("output"))),
            **tokens,
            cost_usd=result.get("cost") or None,
        )
    else:
        source.tell(
            "{n} of promptfoo's results are errors, and have no score. "
            "Its own pass rate counts them as failures."
        )
    prompt = result["prompt"].get("label") or ""
    short = prompt if len(prompt) <= _LONGEST_LABEL else f"{prompt[:_LONGEST_LABEL]}… {digest(prompt)[:6]}"
    score = {"solved": result["success"], "score": result.get("score"), "feedback": graded.get("reason")}
    return {
        "env": env,
        "task_id": " ".join(
            filter(None, [test.get("description"), digest(variables, test.get("assert"))[:8]])
        ),
        "model": result["provider"].get("label") or result["provider"]["id"],
        "scaffold": " ".join(short.split()),
        "components": components_of(settings),
        "input": cell(variables),
        "steps": transcript.steps(),
        "scores": [{"scorer": "promptfoo", **score}],
        "end_reason": "error" if failed else "finished",
        "error": result.get("error") if failed else None,
        "duration_s": result["latencyMs"] / 1000 if result.get("latencyMs") else None,
        "metadata": {**variables, **(test.get("metadata") or {}), "uuid": result.get("id")},
        "defaults": {"env": "promptfoo"},
    }
