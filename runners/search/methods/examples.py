"""Add the agent's own solved episodes to its instructions, one a round. It needs no reflector."""

import re
from collections import Counter
from collections.abc import Iterable

from ....schema import Trajectory
from ....traces.errors import log
from ... import prompts
from ..trials import Trials

# While fewer episodes are solved than a round has proposals, the seed samples this often on each task.
_MOST_DRAWS = 3


def run(trials: Trials, rounds: int, proposals: int) -> None:
    search = trials.search
    tried: set[str] = set()
    shown: Counter[tuple[str, ...]] = Counter()
    for number in trials.rounds(rounds):
        parent = trials.leader
        trials.episodes([parent], trials.train)
        solved, draws = trials.solved(), 0
        while number == 1 and len(solved) < proposals and draws < _MOST_DRAWS:
            draws += 1
            trials.explore(draws)
            solved = trials.solved()
        picks = _varied((each for each in solved if each.task.task_id not in tried), shown)[:proposals]
        if not picks:
            log.info("No solved episode of a training task is left to try.")
            return
        texts, children = search.prompts(parent), []
        for episode in picks:
            tried.add(episode.task.task_id)
            shown[_route(episode)] += 1
            added = {
                name: f"{texts[name]}\n\n{demonstration(episode)}"
                for name in search.candidates.instructions(parent)
            }
            children.append(search.derive(parent, prompts=added, change=f"showed {episode.task.task_id}"))
        trials.race(children)


def demonstration(episode: Trajectory) -> str:
    """Write an episode as one paragraph, since that is what counts as one edit."""
    text = prompts.template("demonstration.jinja").render(episode=episode)
    return re.sub(r"\n\s*\n", "\n", text).strip()


def _route(episode: Trajectory) -> tuple[str, ...]:
    return tuple(call.name for step in episode.steps for call in step.tool_calls)


def _varied(episodes: Iterable[Trajectory], shown: Counter[tuple[str, ...]]) -> list[Trajectory]:
    """Order one episode of each task: the clean ones first, and each sequence of tools before any repeats."""

    def stumbles(episode: Trajectory) -> int:
        return sum(bool(call.is_error) for step in episode.steps for call in step.tool_calls)

    counts, ranked = shown.copy(), {}
    # The store's order depends on which episode ended first, and a resumed search must pick the same.
    for episode in sorted(
        episodes, key=lambda each: (stumbles(each), len(demonstration(each)), each.episode_key)
    ):
        if episode.task.task_id not in ranked:
            ranked[episode.task.task_id] = ((stumbles(episode), counts[_route(episode)]), episode)
            counts[_route(episode)] += 1
    return [episode for _, episode in sorted(ranked.values(), key=lambda pair: pair[0])]
