"""How often `blame` names the right step: of drawn replays with noise, and of graph episodes made to fail.

Each graph episode has one action overridden, at a random step, by a random other action that names a node
which the model has been given. An override that the policy recovers from is drawn again.

This benchmark draws 1,000 episodes of six steps with a cause at a random step, after which 10% of replays
flip anyway. This is how often it names that step. In the last row there is no cause.

    Flips up to the cause  12 replays  50          200
    100%                   100.0%      100.0%      100.0%
    70%                    95.9%       98.9%       99.8%
    50%                    76.2%       98.9%       99.7%
    10%                    2.9% named  4.0% named  4.1% named

With `--trials 100`, it also makes 100 graph episodes fail by overriding one action at a random step, and
names that step in all 100.
"""

import random
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from _simulated import trials

from whyloop.analysis import connect
from whyloop.runners import Study, blame, replay, run
from whyloop.schema import Trajectory
from whyloop.traces import Store

NOISE = 0.1


class Blamed(NamedTuple):
    right: float
    named: float


def with_noise(folder: Path, replays: int, flip_rate: float, episodes: int = 1000, steps: int = 6) -> Blamed:
    """Replays flip at `flip_rate` up to a random step, and at `NOISE` after it."""
    rng = np.random.default_rng(replays)
    causes = rng.integers(steps, size=episodes)
    episode, step, _ = (each.ravel() for each in np.indices((episodes, steps, replays)))
    flips = rng.random(len(step)) < np.where(step <= causes[episode], flip_rate, NOISE)
    connection = connect(Store(folder))
    connection.register("drawn", pa.table({"episode": episode, "step": step, "solved": flips}))
    # These stand in for the store's views, under the product's own `blame`.
    connection.execute("""
        create or replace view _file_trajectories as
        select distinct episode::varchar as trajectory_id, false as solved from drawn;
        create or replace view replays as
        select * exclude (step), 'finished' as end_reason,
            score: 0, prompt_tokens: 0, completion_tokens: 0, n_steps: 0, duration_s: 0, cost_usd: 0,
            map {'blame_id': '', 'replay_of': episode::varchar, 'replay_step': step::varchar} as metadata
        from drawn;
    """)
    named = connection.sql("select trajectory_id::int, step from blame where decisive").fetchall()
    return Blamed(sum(causes[episode] == step for episode, step in named) / episodes, len(named) / episodes)


def broken(store: Store, episode: Trajectory, draw: random.Random) -> tuple[int, Trajectory]:
    while True:
        step = draw.randrange(len(episode.steps))
        legal = (episode.request(step) or {})["constraint"][1]
        action = draw.choice([each for each in legal if each != episode.steps[step].action])
        if not (again := replay(store, episode.trajectory_id, step=step, action=action)).solved:
            return step, again


def on_drawn_replays() -> None:
    print("| Flips up to the cause | 12 replays | 50 | 200 |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as empty:
        for rate in (1, 0.7, 0.5, NOISE):
            found = [with_noise(Path(empty), replays, rate) for replays in (12, 50, 200)]
            cells = [f"{each.right:.1%}" if rate > NOISE else f"{each.named:.1%} named" for each in found]
            print(f"| {rate:.0%} | {' | '.join(cells)} |", flush=True)


def on_graph_episodes(episodes: int) -> None:
    draw, named = random.Random(0), 0
    for number in range(episodes):
        with tempfile.TemporaryDirectory() as folder:
            one = {"models": f"tiny:{number % 3}", "only": f"g{number // 3:02}", "scaffolds": ["react"]}
            run(Study.load("graph", share=False, **one), store := Store(folder))
            step, failed = broken(store, store.read()[0], draw)
            blame(store, failed.trajectory_id)
            found = [
                step for (step,) in connect(store).sql("select step from blame where decisive").fetchall()
            ]
            named += found == [step]
            if found != [step]:
                print(
                    f"overridden at {step}, blamed {found}: {[each.action for each in failed.steps]}",
                    flush=True,
                )
    print(f"blame named the overridden step in {named} of {episodes} episodes")


if __name__ == "__main__":
    on_drawn_replays()
    on_graph_episodes(trials(__doc__, default=6))
