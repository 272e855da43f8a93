"""Record the episodes of a loop that whyloop does not drive."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, get_args

from ...schema import Attempt, EndReason, ModuleId, Score, Step, Task, ToolCall, Trajectory
from ...schema.base import digest, new_id, now
from ...schema.run import Run
from ..errors import unknown
from ..labels import as_settings, labelled_arm
from ..store import StoreLike, as_store
from ..store.batches import commit_marks
from ..store.writer import Writer
from ..transcript import UNSCORED, first_input, last_answer
from .chat_log import ChatLog
from .openai_tap import Client, tap

_COMPACT_EVERY_EPISODES = 50


class Recording:
    """The episode that `record` is watching."""

    def __init__(self) -> None:
        self.trajectory_id = new_id()
        self._chat = ChatLog()
        self._by_hand: list[Step] = []
        self._ending: dict[str, Any] = {"end_reason": "finished"}

    def wrap(self, client: Client) -> Client:
        """A copy of an `openai.OpenAI` or `AsyncOpenAI` whose generations become steps."""
        return tap(client, self._chat)

    def step(
        self,
        action: str | None = None,
        observation: str | None = None,
        *,
        thought: str | None = None,
        tool: str | None = None,
        arguments: Any = None,
        prompt_tokens: int | None = None,
        completion_tokens: int | None = None,
        module_id: str = "agent",
    ) -> None:
        """Add a turn of a model that is not behind a wrapped client."""
        thought, action, observation = (
            None if text is None else str(text) for text in (thought, action, observation)
        )
        reply = "\n".join(filter(None, [thought, action]))
        arguments = json.loads(json.dumps(arguments or {}, default=str))
        calls = [ToolCall(name=tool, arguments=arguments, result=observation)] if tool else []
        attempt = Attempt(reply=reply, prompt_tokens=prompt_tokens, completion_tokens=completion_tokens)
        self._by_hand.append(
            Step(
                module_id=ModuleId(module_id),
                thought=thought,
                action=action,
                observation=observation,
                shown=observation,
                tool_calls=calls,
                attempts=[attempt],
            )
        )

    def finish(
        self,
        answer: object = None,
        *,
        solved: bool | None = None,
        score: float | None = None,
        feedback: str | None = None,
        end_reason: EndReason = "finished",
        cost_usd: float | None = None,
    ) -> None:
        """Say how it ended. Without this the episode is unscored, and its answer is the last reply."""
        if end_reason not in get_args(EndReason):
            raise unknown("end_reason", end_reason, get_args(EndReason))
        self._ending = {"end_reason": end_reason, "cost_usd": cost_usd}
        if answer is not None:
            self._ending["answer"] = str(answer)
        if (solved is not None or score is not None) and end_reason not in UNSCORED:
            solved = None if solved is None else bool(solved)
            score = float(bool(solved)) if score is None else score
            self._ending["scores"] = [Score(scorer="recorded", solved=solved, score=score, feedback=feedback)]


def chat_of(recording: Recording) -> ChatLog:
    return recording._chat


def fail(recording: Recording, end_reason: EndReason, error: str) -> None:
    recording._ending = {"end_reason": end_reason, "error": error}


@contextmanager
def record(
    task_id: object,
    *,
    env: str = "recorded",
    model: str | None = None,
    scaffold: str | None = None,
    components: Mapping[str, object] | None = None,
    tags: Mapping[str, object] | None = None,
    sample: int | None = None,
    input: object = None,
    gold: object = None,
    study: str | None = None,
    store: StoreLike | None = None,
) -> Iterator[Recording]:
    """Write one episode when the block ends. An exception is raised again.

    It ends the episode as `crashed`, which is a failure, or as an `error` if a server was at fault.
    Recording the same arm, task and `sample` again supersedes the earlier episode. With no `sample`,
    every episode counts.
    """
    store = as_store(store or os.environ.get("WHYLOOP_STORE") or "trace-store")
    input, gold = (None if each is None else str(each) for each in (input, gold))
    task = Task(env=env, task_id=str(task_id), input=input, gold=gold)
    settings = {"scaffold": scaffold, "components": as_settings(components), "tags": as_settings(tags)}
    recording, started_at = Recording(), now()
    chat = recording._chat
    try:
        yield recording
    except BaseException as error:
        reason = "aborted" if not isinstance(error, Exception) else "error" if is_outage(error) else "crashed"
        fail(recording, reason, f"{type(error).__name__}: {error}")
        raise
    finally:
        steps = chat.steps()
        own = {"segment": steps[-1].segment + 1 if steps else 0}
        steps += [step.model_copy(update=own) for step in recording._by_hand]
        arm = labelled_arm(model=model or chat.model, **settings)
        which = recording.trajectory_id if sample is None else sample
        trajectory = Trajectory(
            trajectory_id=recording.trajectory_id,
            episode_key=digest(arm.arm_id, task.env, task.task_id, which),
            arm=arm,
            task=task.model_copy(update={"input": task.input or first_input(steps)}),
            sample=sample or 0,
            steps=steps,
            started_at=started_at,
            **{"answer": last_answer(steps), **recording._ending},
        )
        # Not `with`: a writer that closes compacts the store, which is too much work for every episode.
        writer = Writer(store, Run(study=study, command="record", started_at=started_at))
        writer.write(trajectory)
        writer.flush()
        if len(commit_marks(store.path)) % _COMPACT_EVERY_EPISODES == 0:
            writer.compact()


# By name, so that no client has to be imported. The SDKs of OpenAI, Anthropic and Google, and LiteLLM, raise
# an APIError. The others are what httpx, requests, urllib and a socket raise when a server fails.
_SERVER_FAULTS = {"APIError", "HTTPError", "URLError", "ConnectionError", "Timeout"}


def is_outage(error: BaseException) -> bool:
    """An agent may wrap a server's error in its own, so the errors behind this one count too."""
    seen: list[BaseException] = []
    waiting: list[BaseException | None] = [error]
    while waiting:
        if (each := waiting.pop()) is not None and not any(each is other for other in seen):
            seen.append(each)
            waiting += [each.__cause__, each.__context__]
            waiting += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
    return any(kind.__name__ in _SERVER_FAULTS for each in seen for kind in type(each).__mro__)
