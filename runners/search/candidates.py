"""Turn a candidate into an arm, and one candidate into the next.

A text that a search may rewrite goes by its module's id or, if it is no module's, by its component's name.
"""

import difflib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ...schema import Candidate
from ...traces.errors import UserError, log, unknown
from .. import prompts as wording
from ..agents.loop.agent import LoopAgent
from ..agents.loop.components import PROMPT_PREFIX
from ..agents.loop.strategies import Strategy
from ..agents.loop.workflow import Workflow
from ..boundary.edits import UNCHANGED, edit_named
from ..boundary.edits.prompt import FILE
from ..boundary.edits.tools import DESCRIPTION
from ..envs.base import Problem
from ..study.file_parts import SYSTEM, TOOLS
from ..study.first_request import of_agent, of_our_loop
from ..study.parts import sources_of
from ..study.plan import Plan
from ..study.stored import FirstRequest

ADDITION = "system.add"


class Candidates:
    """Candidates are versions of one arm, the seed."""

    def __init__(self, plan: Plan, edit: Sequence[str], train: Sequence[Problem]) -> None:
        """`edit` names what may be rewritten. An outside agent is started on `train`, to hear its prompt."""
        self._plan, self._arm = plan, plan.every_arm[0]
        self._loop = self._arm.agent if isinstance(self._arm.agent, LoopAgent) else None
        self._edits_modules = False
        self._other_texts = self._texts_of(edit, train)
        strategy = self._loop and self._loop.strategy
        self.seed = Candidate(workflow=strategy.nodes if isinstance(strategy, Workflow) else None)

    def strategy(self, candidate: Candidate) -> Strategy | None:
        """An outside agent has no strategy."""
        if candidate.workflow is None or candidate.workflow == self.seed.workflow:
            return self._loop and self._loop.strategy
        return Workflow(candidate.workflow)

    def prompts(self, candidate: Candidate) -> dict[str, str]:
        return self._unedited(candidate) | candidate.prompts

    def instructions(self, candidate: Candidate) -> list[str]:
        """Name the texts that take a playbook or an example: each module's, or else the first that can."""
        others = [name for name in self._other_texts if edit_named(name) is not DESCRIPTION]
        return list(self._modules(candidate)) or others[:1]

    def component(self, name: str) -> str:
        return name if name in self._other_texts else PROMPT_PREFIX + name

    def texts(self, candidate: Candidate) -> dict[str, str]:
        """Return the value of each component that the candidate changes."""
        edited = dict(candidate.prompts)
        if candidate.playbook:
            page, prompts = wording.template("playbook.jinja"), self.prompts(candidate)
            for name in self.instructions(candidate):
                text = page.render(instructions=prompts[name], playbook=candidate.playbook)
                edited[name] = _literal(name, text)
        return {self.component(name): text for name, text in edited.items()}

    def components(self, candidate: Candidate) -> dict[str, str]:
        """Return the values that the study has chosen, with the candidate's texts over them."""
        strategy, arm = self.strategy(candidate), self._arm
        modules = {PROMPT_PREFIX + each.module_id for each in strategy.modules} if strategy else set()
        kept = {
            name: value
            for name, value in arm.values.items()
            if name in arm.chosen and (name in modules or not name.startswith(PROMPT_PREFIX))
        }
        # A scaffold has to have a value, and this one changes nothing.
        return {SYSTEM: UNCHANGED} | kept | self.texts(candidate)

    def child(
        self,
        parent: Candidate,
        prompts: Mapping[str, str],
        workflow: Iterable[Mapping[str, Any]] | None,
        playbook: Mapping[str, str | None],
        change: str | None,
    ) -> Candidate:
        if workflow is not None and not self._loop:
            raise UserError("A workflow is for whyloop's own loop, and this study has an agent.")
        nodes = parent.workflow if workflow is None else Workflow(workflow).nodes
        unedited = self._unedited(Candidate(workflow=nodes))
        for name in prompts:
            if name not in unedited:
                raise unknown("module", name, unedited)
        edited = {
            name: _literal(name, text)
            for name, text in {**parent.prompts, **prompts}.items()
            if name in unedited and _literal(name, text) != _literal(name, unedited[name])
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
        texts = {self.component(name): text for name, text in self.prompts(candidate).items()}
        return {
            "workflow": "\n".join(map(json.dumps, wiring)),
            **{name: text.removeprefix("\ufeff") for name, text in texts.items()},
            **{f"bullet {key}": text for key, text in candidate.playbook.items()},
        }

    def _unedited(self, candidate: Candidate) -> dict[str, str]:
        return self._modules(candidate) | self._other_texts

    def _modules(self, candidate: Candidate) -> dict[str, str]:
        strategy = self.strategy(candidate)
        if not (self._loop and strategy and self._edits_modules):
            return {}
        harness = self._loop.harness
        edits = harness.edits.replacements()
        return {each.module_id: harness.opening(each, (), edits, set()).system for each in strategy.modules}

    def _texts_of(self, edit: Sequence[str], train: Sequence[Problem]) -> dict[str, str]:
        """Find the present text of all that `edit` names, but for the modules of our loop."""
        texts: dict[str, str] = {}
        sources = [source for given in edit for source in self._sources(given)]
        has_requests = any(each in (SYSTEM, TOOLS) or edit_named(each) is DESCRIPTION for each in sources)
        heard = self._first_requests(train) if has_requests else []
        tools = {
            f"tool.{tool['name']}.description": tool["description"] or ""
            for request in heard
            for tool in request.tools
        }
        for source in sources:
            if source == SYSTEM and self._loop:
                self._edits_modules = True
            elif source == SYSTEM and heard[0].system == heard[-1].system:
                texts[SYSTEM] = heard[0].system
            elif source == SYSTEM:
                log.info("The system prompt differs from task to task, so it is kept and only added to.")
                added = self._arm.agent.values.get(ADDITION, UNCHANGED)
                texts[ADDITION] = "" if added == UNCHANGED else added
            elif source == TOOLS or edit_named(source) is DESCRIPTION:
                if not tools:
                    raise UserError("The agent offers its model no tool. Leave out --edit of tools.")
                if source != TOOLS and source not in tools:
                    raise unknown("text to edit", source, tools)
                texts |= tools if source == TOOLS else {source: tools[source]}
            else:
                name = f"file.{source}"
                given = self._arm.agent.values.get(name, UNCHANGED)
                texts[name] = self._plan.builder.files.text(source) if given == UNCHANGED else given
        return {name: _literal(name, text) for name, text in texts.items()}

    def _sources(self, given: str) -> list[str]:
        """Spell what `--edit` was given as `system`, `tools`, a tool's description or the paths of files."""
        if given.startswith("tool."):
            return [f"{given.removesuffix('.description')}.description"]
        refusal = UserError(
            f"--edit takes system, tools, tool.NAME, or a file in the folder of a cmd: agent or a coding "
            f"agent that is played in a copy. {given} is none of these."
        )
        if given.lower() in ("skills", "mcp"):
            raise refusal
        try:
            return sources_of(self._plan.study.updated(ablate=[given]), self._plan.builder.files)
        except UserError:
            raise refusal from None

    def _first_requests(self, train: Sequence[Problem]) -> list[FirstRequest]:
        if self._loop:
            return [of_our_loop([self._arm], is_cut=False)]
        if not train:
            raise UserError("A search needs training tasks. Give it some with --train N.")
        return [of_agent(self._arm, self._plan.backends[0], [problem]) for problem in train[:2]]


def _literal(name: str, text: str) -> str:
    """A component that starts with `@` names a file, and a model must not be able to have one read."""
    if edit_named(name) is FILE and text.lstrip().startswith("@"):
        return "\ufeff" + text.strip()  # In CLAUDE.md it includes another file, so it has to stay.
    return re.sub(r"^[\s@]+", "", text).rstrip()
