"""How often an ablation finds the parts that matter, and what it then lets one cut.

The designs and rounds are those of `runners run`, NumPy draws the outcomes, and the product's SQL steers and
judges them. Each episode is an independent toss, so nothing is gained from the seeds that a real study's arms
share. A study's seed is its number.

With `--trials 200`, this benchmark simulates 200 studies for each row, with the product's SQL between the
rounds and after them. In the first table there are 15 parts and 100 tasks. Three parts are worth +0.10 and
one is worth -0.10. A false verdict is `helps` or `hurts` for any part that does nothing.

    Tasks                                     Design                 Each +0.10 is found  The -0.10  Any false
                                                                                          is found   verdict
    Some are easy, some hard (1,000 studies)  screen                 89.2%, 90.0%, 88.8%  89.9%      4.2%
    Some are easy, some hard                  leave-one-out          4.5%, 6.5%, 4.5%     5.0%       1.0%
    Two more parts are essential              screen                 78.0%, 79.5%, 80.5%  85.0%      3.0%
                                              screen with no rounds  9.5%, 8.5%, 6.0%     7.0%       1.0%

In the second there are 19 parts, and the whole set solves 74% of the tasks, or all in the last case. A set is
*bad* if it truly loses more than 0.05. Only a confirmed set is written, and the last column is the share of
the idle parts that such a set lacks.

    Truth                                Tasks:     Episodes       Bad        Confirmed  Confirmed  Idle parts
                                         screen +   (most)         proposal              and bad    cut
                                         held out
    Eight parts are worth 0.03 each      30 + 90    810 (810)      8.5%       5.5%       0.0%       25%
                                         100 + 110  2,320 (2,320)  8.0%       10.0%      0.0%       48%
                                         100 + 900  3,900 (3,900)  8.0%       61.0%      0.0%       50%
                                         330 + 300  7,530 (7,530)  1.0%       36.5%      0.0%       83%
                                         330 + 900  8,730 (8,730)  1.0%       80.0%      0.0%       81%
    Three are worth 0.11 each            30 + 90    810 (810)      0.0%       7.0%       0.0%       18%
                                         100 + 110  2,320 (2,320)  0.0%       14.5%      0.0%       41%
                                         100 + 900  3,900 (3,900)  0.0%       89.5%      0.0%       41%
    Three pairs stand in for each other  30 + 90    810 (810)      0.0%       7.0%       0.0%       24%
                                         100 + 110  2,320 (2,320)  0.0%       14.0%      0.0%       52%
                                         100 + 900  3,900 (3,900)  0.0%       91.0%      0.0%       51%
    Each task needs one of seven tools   30 + 90    810 (810)      6.0%       9.0%       0.0%       25%
                                         100 + 110  2,320 (2,320)  0.0%       14.5%      0.0%       53%
                                         100 + 900  3,900 (3,900)  0.0%       93.5%      0.0%       53%
    Any one of six is worth 0.051        30 + 90    810 (810)      92.0%      0.0%       0.0%       0%
                                         100 + 110  1,501 (2,320)  99.5%      0.5%       0.0%       100%
                                         100 + 900  3,081 (3,900)  99.5%      0.5%       0.0%       100%

With few tasks, little is let go and less is confirmed. The last case is one that no screen can see, so it
tests the confirmation alone.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from _simulated import ARM, Played, stored

from whyloop.runners.study.designs import CONFIRMATION, FEWEST_TASKS, LEAN, Factor, Factors, deal, most_rounds
from whyloop.schema.run import Design, DesignKind, Piece

MARGIN = 0.05
_EPISODES_IN_A_STORE = 300_000
_DRAWS = 1000


class World(NamedTuple):
    n_parts: int
    idle: slice
    """These parts do nothing, whatever else is in."""
    draw_tasks: Callable[[np.random.Generator, int], np.ndarray]
    """This draws what sets tasks apart, such as their chances with every part in."""
    chance: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """This gives each episode's chance, from its task and the parts that it has."""

    def loss(self, cut: np.ndarray) -> float:
        """Work out what the solve rate truly loses without these parts."""
        tasks = self.draw_tasks(np.random.default_rng(0), 20_000)
        has = np.tile(~cut, (len(tasks), 1))
        return float(np.mean(self.chance(tasks, np.ones_like(has)) - self.chance(tasks, has)))


def _steady(rng: np.random.Generator, n: int) -> np.ndarray:
    """Most tasks are nearly always solved or nearly never, and 74% of episodes succeed."""
    return rng.beta(0.48, 0.17, n)


def _mixed(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.uniform(0.1, 0.7, n)


def _has_its_tool(tasks: np.ndarray, has: np.ndarray) -> np.ndarray:
    """A task has its chance, and which of seven tools it needs."""
    chance, tool = tasks.T
    return chance * has[np.arange(len(tasks)), tool.astype(int)]


WORTH = np.array([0.1, 0.1, 0.1, -0.1] + [0] * 11)
MIXED = World(15, slice(4, None), _mixed, lambda tasks, has: tasks + has @ WORTH)
ESSENTIALS = World(
    15, slice(6, None), _mixed, lambda tasks, has: (tasks + has @ WORTH) * has[:, 4:6].all(axis=1)
)
EIGHT_SMALL = World(19, slice(8, None), _steady, lambda tasks, has: tasks * 0.96 ** (~has[:, :8]).sum(axis=1))
# No screen sees these, and together they are worth just over the margin. Only the confirmation guards them.
HIDDEN = World(
    19,
    slice(6, None),
    lambda rng, n: np.ones(n),
    lambda tasks, has: np.where(has[:, :6].any(axis=1), 1, 0.949),
)
TO_CUT_FROM = {
    "Eight parts are worth 0.03 each": EIGHT_SMALL,
    "Three are worth 0.11 each": World(
        19, slice(3, None), _steady, lambda tasks, has: tasks * 0.85 ** (~has[:, :3]).sum(axis=1)
    ),
    "Three pairs stand in for each other": World(
        19,
        slice(6, None),
        _steady,
        lambda tasks, has: tasks * 0.8 ** (~has[:, :3] & ~has[:, 3:6]).sum(axis=1),
    ),
    "Each task needs one of seven tools": World(
        19, slice(7, None), lambda rng, n: np.c_[_steady(rng, n), rng.integers(7, size=n)], _has_its_tool
    ),
    "Any one of six is worth 0.051": HIDDEN,
}


class Way(NamedTuple):
    kind: DesignKind = "screen"
    is_steered: bool = True


@cache
def _factors(n_parts: int) -> Factors:
    return Factors(Factor(f"section.{number}", ["off", "on"]) for number in range(n_parts))


@cache
def _blocks(way: Way, n_varied: int) -> list[np.ndarray]:
    """Draw the blocks among which tasks choose. Each has a row of sides, as letters, for each episode."""
    factors = _factors(n_varied)
    if way.kind == "screen":
        blocks = [factors.screen(str(draw)) for draw in range(_DRAWS)]
    else:
        blocks = [factors.leave_one_out()]
    return [np.array([list(sides) for sides in block.values()], dtype="S1") for block in blocks]


class Ablation:
    """One simulated study, which plays its screen a round at a time."""

    def __init__(self, number: int, world: World, way: Way, n_tasks: int) -> None:
        self._world, self._way = world, way
        self._rng = np.random.default_rng(number)
        self._tasks = world.draw_tasks(self._rng, n_tasks)
        factors = _factors(world.n_parts)
        self._names = np.array(factors.names)
        self._is_settled = np.zeros(world.n_parts, bool)
        self._rows_by_round: list[int] = []
        self._episodes: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._may_end = False
        self.has_ended = False
        self.cut = np.zeros(world.n_parts, bool)
        self.design = Design(
            design_id=str(number),
            env=str(number),
            arm_id=ARM.arm_id,
            kind=way.kind,
            contrasts=factors.contrasts,
            pieces=[Piece(source="system", name=name, text=name) for name in factors.names],
        )

    def play_round(self) -> None:
        n_tasks, n_parts = len(self._tasks), self._world.n_parts
        n_varied = n_parts - int(self._is_settled.sum())
        self._rows_by_round.append(_factors(n_varied).most_in_a_screen())
        turns = range(n_tasks)
        if self._way.is_steered:
            turns = deal(n_tasks, 1, self._rows_by_round[0], self._rows_by_round)[-1]
        pool = _blocks(self._way, n_varied)
        blocks = [pool[draw] for draw in self._rng.integers(len(pool), size=len(turns))]
        in_blocks = np.repeat(np.array(turns) % n_tasks, [len(block) for block in blocks])
        meet_whole = np.arange(turns.start, min(turns.stop, n_tasks))
        tasks = np.concatenate([in_blocks, meet_whole])
        sides = np.full((len(tasks), n_parts), b".")
        sides[: len(in_blocks), ~self._is_settled] = np.concatenate(blocks)
        solved = self._rng.random(len(tasks)) < self._world.chance(self._tasks[tasks], sides != b"-")
        self._episodes.append((tasks, sides, solved))
        self._may_end = turns.stop >= min(FEWEST_TASKS, n_tasks)
        self.has_ended = not self._way.is_steered or len(self._rows_by_round) == most_rounds(n_tasks)

    def follow(self, lean: list[str], needed: list[str], in_doubt: list[str]) -> None:
        """Act on a row of `_proposals`, as a run does."""
        self.cut = np.isin(self._names, lean)
        self._is_settled |= np.isin(self._names, needed)
        is_open = np.isin(self._names, in_doubt) & ~self._is_settled
        if self._is_settled.all() or (self._may_end and not is_open.any()):
            self.has_ended = True

    def screen(self) -> Played:
        tasks, sides, solved = (np.concatenate(column) for column in zip(*self._episodes, strict=True))
        joined = sides.view(f"S{self._world.n_parts}").ravel().astype(str)
        return Played(self.design, tasks, joined, solved)

    def confirmation(self, n_held_out: int) -> Played:
        tasks = np.arange(n_held_out).repeat(2)
        has = np.tile([np.ones_like(self.cut), ~self.cut], (n_held_out, 1))
        chance = self._world.chance(self._world.draw_tasks(self._rng, n_held_out)[tasks], has)
        changes = {
            "kind": "confirmation",
            "confirms": self.design.design_id,
            "contrasts": [CONFIRMATION],
            "cuts": {LEAN: self._names[self.cut].tolist()},
        }
        solved = self._rng.random(len(tasks)) < chance
        return Played(self.design.model_copy(update=changes), tasks, np.tile(["-", "+"], n_held_out), solved)


def screened(world: World, way: Way, n_tasks: int, studies: int) -> Iterator[list[Ablation]]:
    """Play screens to their ends, in batches that share a store and a query."""
    in_a_batch = max(1, _EPISODES_IN_A_STORE // (n_tasks * 20))
    for start in range(0, studies, in_a_batch):
        batch = [
            Ablation(number, world, way, n_tasks) for number in range(start, min(start + in_a_batch, studies))
        ]
        while going := {each.design.design_id: each for each in batch if not each.has_ended}:
            for each in going.values():
                each.play_round()
            with stored([each.screen() for each in going.values()]) as connection:
                rows = connection.sql("from _proposals('_stored_designs', 'solved')").fetchall()
            for design_id, *standing in rows:
                going[design_id].follow(*standing)
        yield batch


def findings(world: World, way: Way, studies: int) -> tuple[list[float], float]:
    """Count how often each of the first four parts gets its right verdict, and any idle one a verdict."""
    query = """
        select list(verdict order by details.effect_id)
        from _screen('_unsplit', '_latest_designs', 'solved', null) group by env
    """
    rows = []
    for batch in screened(world, way, 100, studies):
        with stored([each.screen() for each in batch]) as connection:
            rows += [verdicts for (verdicts,) in connection.sql(query).fetchall()]
    verdicts = np.array(rows)
    found = (verdicts[:, :4] == np.where(WORTH[:4] > 0, "helps", "hurts")).mean(axis=0)
    return found.tolist(), np.isin(verdicts[:, world.idle], ["helps", "hurts"]).any(axis=1).mean()


def _confirmed(batch: Sequence[Ablation], n_held_out: int) -> list[bool]:
    query = """
        with
            designs as (select *, 1 as n_tries from _stored_designs),
            judged as (from _screen('_unsplit', 'designs', 'solved', null))
        select design_id from _played_sets('judged') where set_verdict = 'not worse'
    """
    passed = set()
    if played := [each.confirmation(n_held_out) for each in batch if each.cut.any()]:
        with stored(played) as connection:
            passed = {design_id for (design_id,) in connection.sql(query).fetchall()}
    return [each.design.design_id in passed for each in batch]


class Cuts(NamedTuple):
    """What some studies came to. All but the episodes are shares."""

    mean_episodes: float
    most_episodes: int
    proposed_and_bad: float
    confirmed: float
    confirmed_and_bad: float
    idle_cut: float
    """The confirmed sets lack this share of the idle parts."""


def cuts(world: World, n_tasks: int, held_out: Sequence[int], studies: int) -> dict[int, Cuts]:
    """Screen on `n_tasks`, and confirm each proposal on each number of held-out tasks."""
    proposals, episodes = [], []
    confirmed: dict[int, list[bool]] = {size: [] for size in held_out}
    for batch in screened(world, Way(), n_tasks, studies):
        proposals += [each.cut for each in batch]
        episodes += [len(each.screen().tasks) for each in batch]
        for size in held_out:
            confirmed[size] += _confirmed(batch, size)
    cut = np.array(proposals)
    is_bad = np.array([world.loss(each) > MARGIN for each in cut])
    figures = {}
    for size in held_out:
        passed = np.array(confirmed[size])
        played = np.array(episodes) + 2 * size * cut.any(axis=1)
        idle_cut = cut[passed][:, world.idle].mean() if passed.any() else 0
        figures[size] = Cuts(
            played.mean(), played.max(), is_bad.mean(), passed.mean(), (passed & is_bad).mean(), idle_cut
        )
    return figures


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_findings(studies: int) -> None:
    print_row("Tasks", "Design", "Each +0.10 found", "The -0.10 found", "Any false verdict")
    print_row(*["---"] * 5)
    easy_and_hard, essential = "Some are easy, some hard", "Two more parts are essential"
    for name, world, label, way in [
        (easy_and_hard, MIXED, "screen", Way()),
        (easy_and_hard, MIXED, "leave-one-out", Way("leave-one-out", is_steered=False)),
        (essential, ESSENTIALS, "screen", Way()),
        (essential, ESSENTIALS, "screen with no rounds", Way(is_steered=False)),
    ]:
        found, false = findings(world, way, studies)
        helpers = ", ".join(f"{each:.1%}" for each in found[:3])
        print_row(name, label, helpers, f"{found[3]:.1%}", f"{false:.1%}")


def print_cuts(studies: int) -> None:
    print_row(
        "Truth",
        "Tasks",
        "Episodes (most)",
        "Bad proposal",
        "Confirmed",
        "Confirmed and bad",
        "Idle parts cut",
    )
    print_row(*["---"] * 7)
    for name, world in TO_CUT_FROM.items():
        sizes = {30: [90], 100: [110, 900]}
        if world is EIGHT_SMALL:
            sizes[330] = [300, 900]
        for n_tasks, held_out in sizes.items():
            for size, found in cuts(world, n_tasks, held_out, studies).items():
                print_row(
                    name,
                    f"{n_tasks} + {size}",
                    f"{found.mean_episodes:,.0f} ({found.most_episodes:,})",
                    f"{found.proposed_and_bad:.1%}",
                    f"{found.confirmed:.1%}",
                    f"{found.confirmed_and_bad:.1%}",
                    f"{found.idle_cut:.0%}",
                )


if __name__ == "__main__":
    tables = {"findings": print_findings, "cuts": print_cuts}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    chosen = parser.parse_args()
    for table in chosen.tables:
        tables[table](chosen.trials)
        print()
