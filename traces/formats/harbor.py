"""A trial of a Harbor job: its result.json, with the ATIF files that its agent left beside it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...schema.base import known_sum
from ..errors import UserError
from ..source import Episode, TraceFile, dig
from ..tables.columns import time_of
from . import atif
from .configuration import components_of

OUR_AGENT = "whyloop"

_FOLDER = "read from"
_RESULT_NAMES = ("result.json", "results.json")

# The exceptions after which Harbor lets a reward stand, and the one that cancels a trial.
_END_REASONS = {
    "AgentTimeoutError": "budget",
    "OutputTokenExceededError": "budget",
    "OutputLengthExceededError": "budget",
    "ContextWindowExceededError": "context_overflow",
    "ContextLengthExceededError": "context_overflow",
    "NonZeroAgentExitCodeError": "unknown",
    "AgentSafetyRefusalError": "finished",
    "ContentPolicyViolationError": "finished",
    "CancelledError": "aborted",
}
_PARTS = ("environment", "verifier", "user_agent")
_NO_SETTINGS = (
    "agent",
    *_PARTS,
    "task",
    "trial_name",
    "schema_version",
    "source_trial",
    "artifacts",
    "force_build",
    "delete",
    "stream",
    "mounts",
    "model_api_key_name",
)
_DEFAULTS = {"timeout_multiplier": 1, "cpu_enforcement_policy": "auto", "memory_enforcement_policy": "auto"}
_TOTALS = {"prompt_tokens": "n_input_tokens", "completion_tokens": "n_output_tokens", "cost_usd": "cost_usd"}


def recognise(source: TraceFile) -> bool:
    return {"trial_name", "task_name", "agent_info"} <= source.head.keys()


def owner(path: Path) -> Path | None:
    """A trial's reward is not in its trajectory."""
    return trial_result(path.parent.parent) if path.parent.name == "agent" else None


def trial_result(folder: Path) -> Path | None:
    """Return the one file to import from a trial's folder, or None if the folder is not a trial's."""
    for path in (folder / name for name in _RESULT_NAMES):
        with suppress(OSError, ValueError, RecursionError, UserError):
            if path.is_file() and ((folder / "trial.log").exists() or recognise(TraceFile(path))):
                return path
    return None


def is_job(folder: Path) -> bool:
    with suppress(OSError):
        return b'"n_total_trials"' in TraceFile(folder / _RESULT_NAMES[0]).start
    return False


def read(source: TraceFile) -> Iterator[Episode]:
    for trial in source.records():
        parts = [trial, *(trial.get("step_results") or [])]
        homes = [Path(), *(Path("steps", part["step_name"]) for part in parts[1:])]
        files = _TrialFiles(source.path.parent)
        starts = (files.root / home / "agent" / "trajectory.json" for home in homes)
        steps = atif.steps_of((each for file in starts for each in files.read(file)), files.beside)
        agent, options = trial["agent_info"], dict(dig(trial, "config", "agent", "kwargs") or {})
        scaffold = options.pop("scaffold", None) if agent["name"] == OUR_AGENT else None
        ending = _ending(trial, next(filter(None, (part.get("exception_info") for part in parts)), None))
        if ending["end_reason"] in ("error", "aborted"):
            source.tell(
                "{n} of Harbor's trials ended in an error, and have no score. "
                "Its own mean may count them as 0."
            )
        yield {
            "env": trial.get("source"),
            "task_id": trial["task_name"],
            "task_hash": trial.get("task_checksum"),
            "model": dig(agent, "model_info", "name"),
            "scaffold": scaffold or agent["name"],
            "components": {
                **_settings(trial.get("config") or {}),
                **components_of(options),
                "version": agent.get("version"),
            },
            "steps": steps,
            "answer": atif.answer_of(steps),
            "started_at": trial.get("started_at"),
            "duration_s": known_sum(_seconds(part.get("agent_execution")) for part in parts),
            **{
                ours: known_sum(dig(p, "agent_result", theirs) for p in parts)
                for ours, theirs in _TOTALS.items()
            },
            **ending,
            "solved_at_one": True,
            "metadata": {"trial_name": trial["trial_name"], "trial_id": trial.get("id")},
            "defaults": {"env": "harbor"},
        }


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    """Harbor writes every setting, so those at their defaults are left out."""
    found = {}
    parts = [("", config), ("", config.get("agent"))] + [(f"{name}.", config.get(name)) for name in _PARTS]
    for prefix, part in parts:
        chosen = {
            name: value
            for name, value in (part or {}).items()
            if value != _DEFAULTS.get(name, False) or (value == 0 and value is not False)
        }
        without = _NO_SETTINGS if prefix else (*_NO_SETTINGS, "name", "model_name", "kwargs")
        found |= components_of(chosen, prefix, without=without)
    return found


class _TrialFiles:
    """Reads each of a trial's trajectories once, and only if it lies within the trial's folder."""

    def __init__(self, folder: Path) -> None:
        self.root = folder.resolve()
        self._seen: set[Path] = set()

    def read(self, file: Path) -> list[atif.Document]:
        file = file.resolve()
        if file in self._seen or not file.is_relative_to(self.root) or not file.is_file():
            return []
        self._seen.add(file)
        try:
            return [each | {_FOLDER: file.parent} for each in TraceFile(file).records()]
        except UserError as error:
            raise UserError(f"{file.relative_to(self.root)}: {error}") from error

    def beside(self, document: atif.Document, path: str | None) -> list[atif.Document]:
        return self.read(document[_FOLDER] / path) if path and _FOLDER in document else []


def scores_of(rewards: Mapping[str, float]) -> list[dict[str, Any]]:
    """The outcome comes last: the one named `reward`, or else the first."""
    main = "reward" if "reward" in rewards else next(iter(rewards), None)
    return [
        {"scorer": name, "score": rewards[name], "solved": rewards[name] >= 1}
        for name in sorted(rewards, key=lambda name: name == main)
    ]


def _ending(trial: dict[str, Any], failure: dict[str, Any] | None) -> Episode:
    rewards = dig(trial, "verifier_result", "rewards") or {}
    scores = scores_of(rewards)
    if not failure:
        is_ours = trial["agent_info"]["name"] == OUR_AGENT
        reason = dig(trial, "agent_result", "metadata", "end_reason") if is_ours else None
        return {"scores": scores, "end_reason": reason or "finished"}
    kind, valid = failure["exception_type"], trial.get("reward_valid")
    reason = _END_REASONS.get(kind, "unknown" if valid else "error")
    if valid is False and rewards and reason != "aborted":
        reason = "error"
    return {"scores": scores, "end_reason": reason, "error": f"{kind}: {failure.get('exception_message')}"}


def _seconds(timing: dict[str, Any] | None) -> float | None:
    start, end = (time_of(dig(timing, key)) for key in ("started_at", "finished_at"))
    return (end - start).total_seconds() if start and end else None
