"""Turn a candidate into an arm, and one candidate into the next."""

import difflib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ...schema import Candidate
from ...traces.errors import unknown
from .. import prompts as texts
from ..agents.loop.agent import LoopAgent
from ..agents.loop.components import PROMPT_PREFIX
from ..agents.loop.strategies import Strategy
from ..agents.loop.workflow import Workflow
from ..study.arms import PlannedArm


class Candidates:
    """Candidates are versions of one arm, the seed."""

    def __init__(self, arm: PlannedArm) -> None:
        assert isinstance(arm.agent, LoopAgent)
        self._arm, self._strategy, self._harness = arm, arm.agent.strategy, arm.agent.harness
        self.seed = Candidate(workflow=self._strategy.nodes if isinstance(self._strategy, Workflow) else None)

    def strategy(self, candidate: Candidate) -> Strategy:
        if candidate.workflow is None or candidate.workflow == self.seed.workflow:
            return self._strategy
        return Workflow(candidate.workflow)

    def prompts(self, candidate: Candidate) -> dict[str, str]:
        return self._unedited(candidate) | candidate.prompts

    def components(self, candidate: Candidate) -> dict[str, str]:
        """Return the seed's values, with a `prompt.MODULE` for each module that reads something else."""
        edited = dict(candidate.prompts)
        if candidate.playbook:
            page = texts.template("playbook.jinja")
            edited = {
                module: _literal(page.render(instructions=text, playbook=candidate.playbook))
                for module, text in self.prompts(candidate).items()
            }
        used = {PROMPT_PREFIX + module for module in self.prompts(candidate)}
        dropped = {name for name in self._arm.values if name.startswith(PROMPT_PREFIX)} - used
        kept = {name: value for name, value in self._arm.values.items() if name not in dropped}
        return kept | {PROMPT_PREFIX + module: text for module, text in edited.items()}

    def child(
        self,
        parent: Candidate,
        prompts: Mapping[str, str],
        workflow: Iterable[Mapping[str, Any]] | None,
        playbook: Mapping[str, str | None],
        change: str | None,
    ) -> Candidate:
        nodes = parent.workflow if workflow is None else Workflow(workflow).nodes
        unedited = self._unedited(Candidate(workflow=nodes))
        for module in prompts:
            if module not in unedited:
                raise unknown("module", module, unedited)
        edited = {
            module: _literal(text)
            for module, text in {**parent.prompts, **prompts}.items()
            if module in unedited and _literal(text) != _literal(unedited[module])
        }
        bullets = {
            key: " ".join((text or "").split()) for key, text in {**parent.playbook, **playbook}.items()
        }
        child = Candidate(
            prompts=edited,
            workflow=nodes,
            playbook={key: text for key, text in bullets.items() if text},
            parent_id=parent.candidate_id,
        )
        return Candidate(**{**vars(child), "change": change or self._summary(parent, child)})

    def diff(self, parent: Candidate, child: Candidate) -> str:
        before, after = self._parts(parent), self._parts(child)
        return "\n".join(
            line
            for name in before | after
            for line in difflib.unified_diff(
                before.get(name, "").splitlines(), after.get(name, "").splitlines(), name, name, lineterm=""
            )
        )

    def _summary(self, parent: Candidate, child: Candidate) -> str:
        before, after = self._parts(parent), self._parts(child)
        changes = []
        for name in before | after:
            if name not in before:
                changes.append(f"added {name}")
            elif name not in after:
                changes.append(f"removed {name}")
            elif before[name] != after[name]:
                changes.append(f"edited {name}")
        return "; ".join(changes)

    def _parts(self, candidate: Candidate) -> dict[str, str]:
        wiring = [{k: v for k, v in node.items() if k != "prompt"} for node in candidate.workflow or []]
        return {
            "workflow": "\n".join(map(json.dumps, wiring)),
            **{PROMPT_PREFIX + module: text for module, text in self.prompts(candidate).items()},
            **{f"bullet {key}": text for key, text in candidate.playbook.items()},
        }

    def _unedited(self, candidate: Candidate) -> dict[str, str]:
        edits = self._harness.edits.replacements()
        return {
            each.module_id: self._harness.opening(each, (), edits, set()).system
            for each in self.strategy(candidate).modules
        }


def _literal(text: str) -> str:
    """A component that starts with `@` names a file, and a model must not be able to have one read."""
    return re.sub(r"^[\s@]+", "", text).rstrip()
