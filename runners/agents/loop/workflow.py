"""A strategy described as data, so that a search can edit it and no model-written code has to run."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ....schema.base import Text, digest
from ....traces.errors import UserError, unknown
from ... import prompts
from ...envs.base import Environment, Outcome
from .strategies import DRAWS, Program, Segment, Strategy, harness_step, vote

MAX_NODES = 16


class Node(BaseModel):
    """A node is one module of a workflow. Its fields mean what those of a `Segment` do."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    id: str = Field(pattern=r"^[\w-]{1,40}$")
    prompt: Text | None = None
    tools: bool = True
    thinks: bool = True
    temperature: float | None = Field(None, ge=0)
    draws: int = Field(1, ge=1, le=100)
    """Several draws are played at once, and vote."""
    reads: list[str] = []
    """The node is shown the findings and answers of these earlier nodes."""
    fallback: bool = False
    """A fallback is played only if no earlier node has answered."""

    @property
    def segment(self) -> Segment:
        # Greedy draws would all be the same.
        sampled = self.draws > 1 and self.temperature is None
        temperature = DRAWS[0].temperature if sampled else self.temperature
        return Segment(
            self.id, tools=self.tools, thinks=self.thinks, temperature=temperature, prompt=self.prompt
        )


class Workflow(Strategy):
    """A workflow plays its nodes in order. The last answer given is the episode's.

    Workflow([{"id": "research"}, {"id": "answer", "tools": False, "reads": ["research"], "draws": 3}])
    """

    def __init__(self, nodes: Iterable[Mapping[str, Any]]) -> None:
        self._nodes = _validated_nodes(list(nodes))
        self.nodes = [node.model_dump(exclude_defaults=True) for node in self._nodes]
        # Attribution tells strategies apart by name.
        self.name = f"workflow-{digest(self.nodes)[:8]}"
        self.modules = [node.segment for node in self._nodes]
        self.settings = {"nodes": self.nodes, "handoff": prompts.text("handoff.jinja")}
        if len(self._nodes) > 1:
            self.judged = [node.id for node in self._nodes if node.tools and node.draws == 1]

    def play(self, env: Environment) -> Program:
        played: dict[str, Outcome] = {}
        result = Outcome()
        for node in self._nodes:
            if node.fallback and result.answer is not None:
                continue
            segment = node.segment
            if read := [name for name in node.reads if name in played]:
                context = "\n".join(_findings(name, played[name]) for name in read)
                yield harness_step("handoff", f"handoff[{node.id}]", context)
                segment = replace(segment, context=context)
            if node.draws == 1:
                [outcome] = yield [segment]
            else:
                outcome, _ = yield from vote(env, [replace(segment, draw=n) for n in range(node.draws)])
            played[node.id] = outcome
            if outcome.answer is not None or result.answer is None:
                result = outcome
        return result


def _findings(node: str, outcome: Outcome) -> str:
    notes = [text for step in outcome.steps for text in (step.thought, step.shown) if text]
    return prompts.template("handoff.jinja").render(node=node, notes=notes, answer=outcome.answer).strip()


def _validated_nodes(given: list[Mapping[str, Any]]) -> list[Node]:
    if not 1 <= len(given) <= MAX_NODES:
        raise UserError(f"A workflow has 1 to {MAX_NODES} nodes, and this one has {len(given)}.")
    nodes: dict[str, Node] = {}
    for number, fields in enumerate(given, 1):
        try:
            node = Node.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            if first["type"] == "extra_forbidden":
                raise unknown(f"key of node {number}", first["loc"][0], Node.model_fields) from None
            place = " ".join(map(str, [f"Node {number}", *first["loc"]]))
            raise UserError(f"{place}: {first['msg']}.") from None
        if node.id in [*nodes, "handoff", "vote"]:
            raise UserError(f"The id {node.id!r} of node {number} is taken. Give it another.")
        for name in node.reads:
            if name not in nodes:
                raise unknown(f"earlier node for {node.id} to read", name, nodes)
        nodes[node.id] = node
    return list(nodes.values())
