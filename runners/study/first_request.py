"""What an agent tells its model beside the task: a system prompt and tools."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...traces.errors import UserError, log
from ...traces.wire import rewriting
from ..agents.first_requests import first_requests
from ..boundary.edits import Edits
from ..boundary.edits.sections import every_section
from ..concurrency import complete
from ..envs.base import Problem
from ..models.base import Backend
from ..models.hosting import RawRequest
from .arms import PlannedArm
from .stored import FirstRequest


def of_our_loop(wholes: Sequence[PlannedArm], *, is_cut: bool) -> FirstRequest:
    harness = wholes[0].harness
    prompts = {
        arm.harness.edits.prompt(segment.prompt or harness.env.instructions, set(), segment.module_id)
        for arm in wholes
        for segment in arm.strategy.modules
    }
    if is_cut and len(prompts) > 1:
        raise UserError("--ablate system cuts one prompt, and this study has several. Run one at a time.")
    tools = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in harness.offered(harness.env.tools, set())
        if not tool.final  # It gives the answer, so it cannot be withheld.
    ]
    return FirstRequest(system=min(prompts), tools=tools)


def of_agent(whole: PlannedArm, backend: Backend, problems: Sequence[Problem]) -> FirstRequest:
    """Start it on two tasks, with no model. What only one of them has is the task's, and no part."""
    playable = [problem for problem in problems if problem.skip is None] or problems
    first, *others = (_heard(whole, backend, playable[at]) for at in sorted({0, len(playable) - 1}))
    other = others[0] if others else first
    if first.system != other.system:
        log.warning(f"The system prompt changes from task to task. Its text is that of {playable[0].id}.")
    names = {section.name for section in every_section(other.system)}
    offered = {tool["name"] for tool in other.tools}
    return FirstRequest(
        system=first.system,
        tools=[tool for tool in first.tools if tool["name"] in offered],
        passing=[section.name for section in every_section(first.system) if section.name not in names],
    )


def _heard(whole: PlannedArm, backend: Backend, problem: Problem) -> FirstRequest:
    agent, edits = whole.agent, Edits(whole.record.components)
    assert agent
    model = getattr(backend, "model", "") or backend.label
    requests = complete(first_requests(agent, whole.harness.env, problem, model, whole.values))
    # A side request, such as for a title, has no tools and a short prompt.
    main = max(requests, key=lambda request: (bool(request.body.get("tools")), len(_system(request))))
    return FirstRequest(system=edits.prompt(_system(main), set()), tools=[*_tools(main, edits)])


def _system(request: RawRequest) -> str:
    """Just the text that a switch would be given to edit."""
    seen: list[str] = []
    rewriting.with_system(request.body, request.format, lambda text: seen.append(text) or text)
    return "".join(seen)


def _tools(request: RawRequest, edits: Edits) -> Iterator[dict[str, Any]]:
    described: dict[str, str] = {}
    rewriting.with_tools(request.body, described.setdefault)
    schemas = request.wire.read_tools(request.body)
    for name in (name for name in described if name in schemas):
        text = edits.description(name, described[name], set())
        yield {"name": name, "description": text, "parameters": schemas[name]}
