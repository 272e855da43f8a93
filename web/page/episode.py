"""Step whyloop's loop for JavaScript. It runs in the worker, and all that crosses over is JSON."""

# pyright cannot follow an editable install's mapping of folders.
# pyright: reportMissingImports=false

import json
import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from whyloop.runners.agents.loop.components import Components, default_values, spell
from whyloop.runners.agents.loop.dialects.tool_call import ToolCalling
from whyloop.runners.agents.loop.harness import Harness, SegmentSetup
from whyloop.runners.agents.loop.loop import CallTools, Generate, play
from whyloop.runners.agents.loop.strategies import Segment
from whyloop.runners.boundary.edits import Edits, spell_edit
from whyloop.runners.envs.base import Outcome, Problem, Session
from whyloop.runners.envs.tools import HELPDESK
from whyloop.runners.envs.tools.env import Tools
from whyloop.runners.envs.tools.toolbox import Declared, Mock, Toolbox, returned
from whyloop.runners.messages import Action, Call, ContextOverflow, Result
from whyloop.runners.models.abilities import Abilities
from whyloop.runners.syntax.chat_template import CHATML, ChatTemplate
from whyloop.schema import Step, Task, Trajectory
from whyloop.schema.base import digest, new_id, now
from whyloop.schema.messages import Reply
from whyloop.traces.errors import UserError, unknown
from whyloop.traces.labels import labelled_arm

Json = dict[str, Any]

_TAG = re.compile(r"<[^<>\s]+>|\[[A-Z_/]+\]")


class _Callers(Toolbox):
    """Tools that the page runs."""

    def __init__(self, tools: list[Json]) -> None:
        self.tools = [Declared.model_validate(each).tool() for each in tools]

    async def open(self, timeout: float) -> Session:
        raise NotImplementedError


class Episode:
    """Each method returns what the loop needs next, and the steps that have ended since."""

    def __init__(
        self,
        tools: list[Json],
        request: str,
        model: Json,
        components: Mapping[str, Any],
        instructions: str | None = None,
    ) -> None:
        values = default_values({})
        if unknown_names := components.keys() - values.keys():
            raise unknown("component", min(unknown_names), values)
        given = {name: spell_edit(name, spell(value)) for name, value in components.items()}
        chosen = Components.parse(given)
        values |= given | chosen.spelled()
        problem = Problem(digest(request)[:12], request)
        env = Tools(
            _Callers(tools),
            [{"id": problem.id, "utterance": request}],
            instructions=instructions,
            scorer=lambda *_: False,
        )
        self._dialect = ToolCalling(
            env, chosen, Abilities(template=lambda: _template(model), constraints=("json_schema",))
        )
        harness = Harness(env, self._dialect, chosen, edits=Edits(values), chosen=components.keys())
        self._setup = SegmentSetup(harness, problem, Segment("react"), seed=f"0/{env.name}/0/{problem.id}/0")
        self._arm = labelled_arm(model=model["name"], backend="browser", strategy="react", components=values)
        self._steps: list[Step] = []
        self._loop, self._n_told, self._started_at = play(self._setup, self._steps), 0, now()

    def start(self) -> Json:
        return self._advance(self._loop.send, None)

    def reply(self, **fields: Any) -> Json:
        return self._advance(self._loop.send, Reply(**fields))

    def overflow(self) -> Json:
        return self._advance(self._loop.throw, ContextOverflow())

    def results(self, results: list[Json]) -> Json:
        given = [
            Result(each["error"], is_error=True) if "error" in each else returned(each.get("value"))
            for each in results
        ]
        return self._advance(self._loop.send, given)

    def stop(self, error: str | None = None) -> Json:
        """A reply that was already made is kept."""
        self._loop.close()
        return self._ended(Outcome("error" if error else "aborted"), error)

    def _advance(self, resume: Any, given: object) -> Json:
        try:
            need = resume(given)
        except StopIteration as stop:
            return self._ended(stop.value)
        if isinstance(need, CallTools):
            return self._with_steps(
                calls=[{"name": each.name, "arguments": each.arguments} for each in need.calls]
            )
        assert isinstance(need, Generate)
        return self._with_steps(request=need.request.as_json(), tags=self._tags(need))

    def _tags(self, need: Generate) -> list[str]:
        """List the tags of calls and thoughts, since an engine hides special tokens unless told not to."""
        example = need.say(Action([Call("name", {"key": "value"})])).text
        return _TAG.findall(f"{example} {self._dialect.template and self._dialect.template.think_tags}")

    def _ended(self, outcome: Outcome, error: str | None = None) -> Json:
        problem = self._setup.problem
        trajectory = Trajectory(
            episode_key=digest(new_id()),
            arm=self._arm,
            task=Task(env="browser", task_id=problem.id, input=problem.input),
            steps=self._steps,
            end_reason=outcome.end_reason,
            answer=outcome.answer,
            error=error,
            started_at=self._started_at,
            acted=self._setup.harness.acted([self._setup.segment], self._setup.acted),
        )
        return self._with_steps(trajectory=trajectory.model_dump(mode="json"))

    def _with_steps(self, **need: Any) -> Json:
        fresh, self._n_told = self._steps[self._n_told :], len(self._steps)
        return {**need, "steps": [step.model_dump(mode="json") for step in fresh]}


def _template(model: Json) -> ChatTemplate:
    """The engine puts the start token before a prompt by itself."""
    if not (source := model.get("template")):
        return CHATML
    if "eos_token" in source and not model.get("endToken"):
        raise UserError("This model's chat template needs its end token, such as </s>. Give it as endToken.")
    return ChatTemplate(source, "", model.get("endToken") or "")


def _helpdesk() -> list[Json]:
    return json.loads((HELPDESK / "tools.json").read_text(encoding="utf-8"))


_episodes: dict[int, Episode] = {}


def handle(message: str) -> str:
    """One message from the page."""
    match json.loads(message):
        case {"method": "helpdesk"}:
            answer = _helpdesk()
        case {"method": "helpdeskResult", "given": call}:
            mock = Mock(_Callers(_helpdesk()).tools, HELPDESK)
            answer = asdict(mock.rehearse(Call(**call)))
        case {"method": "start", "episode": number, "given": given}:
            answer = _episodes.setdefault(number, Episode(**given)).start()
        case {
            "method": "reply" | "overflow" | "results" | "stop" as method,
            "episode": number,
            "given": given,
        }:
            answer = getattr(_episodes[number], method)(**given)
            if "trajectory" in answer:
                del _episodes[number]
        case other:
            raise ValueError(f"No such message: {other}")
    return json.dumps(answer)
