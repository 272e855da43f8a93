"""Tell an outside agent's main conversation from its requests on the side, as for a title or by a sub-agent.

The main one is the first that offers tools or, if none does, the one with the longest system prompt. The
arm's model takes the place of the model that it names, and the arm's prompt that of its prompt.
"""

import re
from dataclasses import dataclass, field

from ...schema import Trajectory
from ...traces.wire.tools import read_tools
from ..messages import Request

MOST_STARTS = 4


class Restart(Exception):
    """A side request was changed as if it were the main one, so the episode has to begin again."""


@dataclass
class Habits:
    """What an agent's episodes have shown, by which a side request is known before the main one has come."""

    model: str | None = None
    prompt: str | None = None
    offers_tools: bool = False
    side_prompts: set[str] = field(default_factory=set)

    def recall(self, episode: Trajectory) -> None:
        """Learn from a stored episode, whose replay has to send the same requests from its start."""
        requests = (episode.request(number) for number in range(len(episode.steps)))
        if any(read_tools(request) for request in requests if request):
            self.model, self.offers_tools = episode.asked_model, True


@dataclass(frozen=True)
class _Conversation:
    model: str
    prompt: str
    """The system prompt has no digits here, since those of a date or a count change."""
    tools: frozenset[str]
    task: str | None

    @property
    def rank(self) -> tuple[bool, int]:
        return (True, 0) if self.tools else (False, len(self.prompt))


class MainRequests:
    """Sorts the requests of one episode as they come."""

    def __init__(self, arms_model: str, habits: Habits) -> None:
        """With an empty `arms_model`, the agent keeps each model that it names."""
        self.arms_model, self._habits = arms_model, habits
        self._main: _Conversation | None = None
        self._side_prompts: set[str] = set()
        self._sent_for: dict[str, str] = {}
        self._n_prompts = 0
        self.has_just_begun = False
        """The latest request was the first of the main conversation."""

    @property
    def asked_model(self) -> str | None:
        return self._main.model if self._main else self._habits.model

    @property
    def mistook_a_prompt(self) -> bool:
        """Whether a prompt that was taken for the main one has turned out not to be."""
        return self._n_prompts > 1

    @property
    def swapped_wrongly(self) -> bool:
        """Whether an earlier request went to another model than it would now."""
        return any(self.model_for(asked) != sent for asked, sent in self._sent_for.items())

    def model_for(self, asked: str) -> str:
        is_main = not asked or self.asked_model in (None, asked)
        return self.arms_model if is_main and self.arms_model else asked

    def see(self, request: Request) -> bool:
        """Take note of a request, and say whether it has the main prompt."""
        assert request.http
        conversation = _Conversation(
            str(request.http.body.get("model") or ""),
            re.sub(r"\d+", "", request.system).strip(),
            frozenset(tool.name for tool in request.tools),
            next((message.text for message in request.messages if message.role == "user"), None),
        )
        has_history = any(message.role == "assistant" for message in request.messages)
        is_main = self._sort(conversation, has_history)
        self.has_just_begun = self._main is conversation
        if not is_main:
            self._side_prompts.add(conversation.prompt)
        self._sent_for.setdefault(conversation.model, self.model_for(conversation.model))
        return is_main

    def _sort(self, new: _Conversation, has_history: bool) -> bool:
        main, habits = self._main, self._habits
        if main is None:
            is_known_side = habits.offers_tools or new.prompt in habits.side_prompts
            if is_known_side and not new.tools:
                return new.prompt == habits.prompt
        else:
            # An agent may keep its state in its prompt.
            goes_on = has_history and (new.task, new.tools) == (main.task, main.tools)
            has_prompt = new.prompt == main.prompt or (goes_on and new.prompt not in self._side_prompts)
            is_settled = not new.tools and (has_prompt or main.prompt == habits.prompt)
            if is_settled or new.rank <= main.rank:
                return has_prompt
            habits.model, habits.prompt = new.model, new.prompt
            habits.offers_tools |= bool(new.tools)
            if main.prompt != new.prompt:
                habits.side_prompts.add(main.prompt)
        if main is None or main.prompt != new.prompt:
            self._n_prompts += 1
        self._main = new
        return True
