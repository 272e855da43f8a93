"""Tell an outside agent's main conversation from its requests on the side, as for a title or by a sub-agent.

An episode's main one is the first that lets the model choose among tools or, if none does, the one with the
longest system prompt. The arm's model takes the place of the model that it names, and the arm's prompt that
of its prompt.
"""

import re
import textwrap
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...schema import Trajectory
from ...traces.wire.tools import read_tools
from ..messages import Request

MOST_STARTS = 8

# Words stay whole, since a part of a secret would not be redacted.
_START = textwrap.TextWrapper(
    50, max_lines=1, placeholder="...", break_long_words=False, break_on_hyphens=False
)
_MOST_QUOTED = 3


class Restart(Exception):
    """A request was treated wrongly before the main one had come, so the episode has to begin again."""


@dataclass(frozen=True)
class _Conversation:
    model: str
    system: str = ""
    has_choice: bool = False
    tools: frozenset[str] = frozenset()
    task: str | None = None
    has_history: bool = False

    @property
    def prompt(self) -> str:
        """The system prompt has no digits here, since those of a date or a count change."""
        return re.sub(r"\d+", "", self.system).strip()

    @property
    def rank(self) -> tuple[bool, int]:
        return (True, 0) if self.has_choice else (False, len(self.prompt))

    def continues(self, earlier: "_Conversation") -> bool:
        """Say whether this is a later turn of a conversation whose agent keeps its state in its prompt."""
        if not self.has_history or (self.model, self.task) != (earlier.model, earlier.task):
            return False
        if self.has_choice and self.tools == earlier.tools:
            return True
        half = min(len(self.prompt), len(earlier.prompt)) // 2 + 1
        return self.prompt[:half] == earlier.prompt[:half]


@dataclass
class Habits:
    """What an agent's episodes have shown, by which a side request is known before the main one has come."""

    latest: _Conversation | None = None
    openers: set[tuple[str, str]] = field(default_factory=set)
    """The models and prompts of the side requests that have come before a main one."""
    restarted: dict[Hashable, _Conversation] = field(default_factory=dict)
    """For each episode that has had to begin again, this is the main conversation that it found."""
    replayed: _Conversation | None = None
    quoted: set[str] = field(default_factory=set)

    def recall(self, episode: Trajectory) -> None:
        """Learn from a stored episode, whose replay has to send the same requests from its start."""
        requests = (episode.request(number) for number in range(len(episode.steps)))
        has_choice = any(offers_choice(request) for request in requests if request)
        self.replayed = _Conversation(episode.asked_model or "", has_choice=True) if has_choice else None


def offers_choice(body: Mapping[str, Any]) -> bool:
    """Say whether a request lets the model choose among tools. A forced call only gives a reply its shape."""
    choice = body.get("tool_choice") or "auto"
    kind = choice.get("type") if isinstance(choice, dict) else choice
    n_tools = len(read_tools(dict(body)))
    if kind in ("required", "any"):
        return n_tools > 1
    return n_tools > 0 and kind in ("auto", "allowed_tools")


class MainRequests:
    """Sorts the requests of one episode as they come."""

    def __init__(self, arms_model: str, habits: Habits, episode: Hashable = None) -> None:
        """With an empty `arms_model`, the agent keeps each model that it names.

        `episode` is the same at each start of one episode.
        """
        self.arms_model, self._habits, self._episode = arms_model, habits, episode
        self._awaited = habits.restarted.get(episode) or habits.replayed
        self._guess = self._awaited or habits.latest
        self._main: _Conversation | None = None
        self._side_prompts: set[str] = set()
        self._sent_for: dict[str, str] = {}
        self.has_just_begun = False
        """The latest request was the first of the main conversation."""
        self.mistook_a_prompt = False
        """The latest request showed that an earlier one's prompt was sorted wrongly."""

    @property
    def asked_model(self) -> str | None:
        main = self._main or self._guess
        return main.model if main else None

    @property
    def system(self) -> str:
        """The main prompt is given as the agent first wrote it, or as it is expected to."""
        main = self._main or self._guess
        return main.system if main else ""

    @property
    def has_several_models(self) -> bool:
        return len(self._sent_for) > 1

    @property
    def swapped_wrongly(self) -> bool:
        """Whether an earlier request went to another model than it would now."""
        return any(self.model_for(asked) != sent for asked, sent in self._sent_for.items())

    def described(self) -> str:
        """Name the main conversation, so that a reader can tell whether it was the right one."""
        if self._main is None:
            return "some episodes had only side requests"
        start = _START.fill(" ".join(self._main.system.split(maxsplit=30)[:30]))
        told = f'taken as main: {self._main.model or "no model"}, with the prompt "{start}"'
        # A prompt may start with its task, and a note must not list them all.
        if len(self._habits.quoted) < _MOST_QUOTED:
            self._habits.quoted.add(told)
        return told if told in self._habits.quoted else "taken as main: further prompts"

    def model_for(self, asked: str) -> str:
        is_main = not asked or self.asked_model in (None, asked)
        return self.arms_model if is_main and self.arms_model else asked

    def restart(self) -> Restart:
        """Keep what this start has found for the next one, and return the error that ends it."""
        if self._main:
            self._habits.restarted[self._episode] = self._main
        return Restart("A request on the side was taken for the agent's main one.")

    def see(self, request: Request) -> bool:
        """Take note of a request, and say whether it has the main prompt."""
        assert request.http
        conversation = _Conversation(
            str(request.http.body.get("model") or ""),
            request.system,
            offers_choice(request.http.body),
            frozenset(tool.name for tool in request.tools),
            next((message.text for message in request.messages if message.role == "user"), None),
            any(message.role == "assistant" for message in request.messages),
        )
        self.mistook_a_prompt = False
        is_main = self._sort(conversation)
        self.has_just_begun = self._main is conversation
        if not is_main:
            self._side_prompts.add(conversation.prompt)
        self._sent_for.setdefault(conversation.model, self.model_for(conversation.model))
        return is_main

    def _sort(self, new: _Conversation) -> bool:
        main, prompt = self._main, new.prompt
        is_opener = not new.has_choice and (new.model, prompt) in self._habits.openers
        if main is None:
            awaited = self._awaited
            if is_opener or (awaited and awaited.has_choice and not new.has_choice):
                return bool(awaited and prompt and prompt == awaited.prompt)
            self.mistook_a_prompt = prompt in self._side_prompts and bool(prompt)
        else:
            has_prompt = prompt == main.prompt or (new.continues(main) and prompt not in self._side_prompts)
            if new.rank <= main.rank or (not new.has_choice and (has_prompt or is_opener)):
                return has_prompt
            if not has_prompt:
                self._habits.openers.add((main.model, main.prompt))
                self.mistook_a_prompt = True
        self._main = self._habits.latest = new
        return True
