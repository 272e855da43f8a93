"""SWE-bench's reports, of one instance or of a run. They hold the outcomes of episodes that lie elsewhere."""

from collections.abc import Iterator

from ..source import TraceFile, Verdict, Verdicts
from ..wire.response import Json

_UNRESOLVED = (
    "unresolved_ids",
    "empty_patch_ids",
    "error_ids",
    "submitted_ids",
    "no_generation",
    "no_logs",
    "generated",
)


def recognise(source: TraceFile) -> bool:
    head = source.head
    is_leaderboards = isinstance(head.get("resolved"), list) and bool(head.keys() & _UNRESOLVED)
    return "resolved_ids" in head or is_leaderboards or bool(head and all(map(_is_report, head.values())))


def read(source: TraceFile) -> Iterator[Verdicts]:
    for report in source.records():
        if all(map(_is_report, report.values())):
            outcomes = {instance: each["resolved"] for instance, each in report.items()}
        else:
            outcomes = {instance: False for name in _UNRESOLVED for instance in report.get(name) or []}
            outcomes |= dict.fromkeys(report.get("resolved_ids") or report.get("resolved") or [], True)
        if report.get("error_ids"):
            source.tell(
                "SWE-bench could not test {n} patches. They count as failures, as in its own rate.",
                len(report["error_ids"]),
            )
        if report.get("incomplete_ids"):
            source.tell(
                "{n} of SWE-bench's instances were not submitted, and are left out.",
                len(report["incomplete_ids"]),
            )
        # The leaderboard's files name only what was resolved.
        is_partial = isinstance(report.get("resolved"), list) and "generated" not in report
        yield Verdicts(
            [Verdict(instance, _score(solved)) for instance, solved in outcomes.items()],
            otherwise=_score(False) if is_partial else None,
            env=None if is_partial else "swe-bench",
        )


def _is_report(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("resolved"), bool)


def _score(solved: bool) -> Json:
    return {"scorer": "swe-bench", "solved": solved, "score": float(solved)}
