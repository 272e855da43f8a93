"""ACE (Zhang et al. 2025) grows a playbook by small deltas. Code merges them, so no rewrite loses a tip."""

from typing import Annotated

from pydantic import BaseModel, Field

from ....schema.arm import BulletTag
from ... import prompts
from ..trials import Trials

_HARM_LIMIT = 2


class Tag(BaseModel, extra="forbid"):
    id: Annotated[str, Field(pattern="^b[0-9]{1,4}$")]
    tag: BulletTag


class Delta(BaseModel, extra="forbid"):
    add: Annotated[list[Annotated[str, Field(max_length=300)]], Field(max_length=2)]
    tags: Annotated[list[Tag], Field(max_length=4)]


def run(trials: Trials, rounds: int, proposals: int) -> None:
    search, template = trials.search, prompts.template("ace.jinja")
    current = search.seed
    harm: dict[str, int] = {}  # For every bullet so far, its harmful tags less its helpful ones.
    for _ in trials.rounds(rounds):
        tasks = trials.telling_tasks(current, proposals)
        questions = [
            template.render(
                playbook=current.playbook, briefing=trials.briefing(current, [task]), cost=trials.aims_at_cost
            )
            for task in tasks
        ]
        children, written = [], set(current.playbook.values())
        for episode, delta in zip(
            trials.shown(current, tasks), search.ask_all_for(Delta, questions), strict=True
        ):
            if delta is None:
                continue
            tags: dict[str, BulletTag] = {
                each.id: each.tag for each in delta.tags if each.id in current.playbook
            }
            search.tag_bullets(episode.trajectory_id, tags)
            for key, tag in tags.items():
                harm[key] += (tag == "harmful") - (tag == "helpful")
            changes: dict[str, str | None] = {key: None for key in tags if harm[key] >= _HARM_LIMIT}
            for text in (" ".join(each.split()) for each in delta.add):
                if text not in written:
                    key = f"b{len(harm) + 1}"
                    changes[key], harm[key] = text, 0
                    written.add(text)
            children.append(search.derive(current, playbook=changes))
        merged: dict[str, str | None] = {}
        for child in trials.race(children):
            merged |= dict.fromkeys(current.playbook.keys() - child.playbook.keys())
            merged |= {key: text for key, text in child.playbook.items() if key not in current.playbook}
        current = search.derive(current, playbook=merged)
        # Deltas that each do no harm may do some together.
        if current not in children and not trials.race([current]):
            current = trials.leader
