"""How often a design finds the parts that matter, and what a confirmation then lets one cut.

The designs are those of `runners run`, NumPy draws the outcomes, and the product's SQL judges them. Each
episode is an independent toss, so nothing is gained from the seeds that a real study's arms share.
docs/statistics.md has the tables.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from _simulated import ARM, Played, judged

from whyloop.runners.study.designs import Factor, Factors, confirming, sets_to_confirm
from whyloop.schema.run import Design, Piece

STUDIES, FEWER_STUDIES, TASKS = 1000, 300, 100
HELD_OUT = (100, 500, 1000, 2000)
_IN_A_STORE = 100

PARTS = [f"section.{number}" for number in range(15)]
PIECES = [Piece(source="system", name=name, text=name) for name in PARTS]
FACTORS = Factors(Factor(name, ["off", "on"]) for name in PARTS)
WORTH = np.array([0.1, 0.1, 0.1, -0.1] + [0] * 11)
PAIR = PARTS[4:6]


class World(NamedTuple):
    """With every part out, a task's chance is uniform from `least` to `most`. Four parts add their worth."""

    least: float
    most: float
    with_pair: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """The chance, from what it would be and from whether each of the next two parts is in."""

    @property
    def nulls(self) -> list[str]:
        return PARTS[6 if self.with_pair else 4 :]

    def play(self, rng: np.random.Generator, tasks: np.ndarray, has: np.ndarray) -> np.ndarray:
        chance = rng.uniform(self.least, self.most, tasks.max() + 1)[tasks] + has @ WORTH
        return rng.random(len(tasks)) < (self.with_pair(chance, has[:, 4:6]) if self.with_pair else chance)


MIXED = World(0.1, 0.7)
EVEN = World(0.4, 0.4)
STAND_INS = World(0.1, 0.6, lambda chance, pair: chance + 0.1 * pair.any(axis=1))
ESSENTIALS = World(0.1, 0.7, lambda chance, pair: chance * pair.all(axis=1))


class Way(NamedTuple):
    kind: str = "screen"
    at_once: int | None = None
    draws: int = TASKS


@cache
def _block(way: Way, study: int, draw: int) -> tuple[np.ndarray, list[str]]:
    is_mirror = way.draws < TASKS and draw % 2 == 1
    if way.kind == "screen":
        block = FACTORS.screen(f"{study}/{draw - is_mirror}", way.at_once, mirrored=is_mirror)
    else:
        block = FACTORS.leave_one_out()
    return np.array([*block]) == "on", [*block.values()]


def screen(world: World, way: Way, study: int) -> Played:
    blocks = [
        _block(way, study, task % way.draws) if way.kind == "screen" else _block(way, 0, 0)
        for task in range(TASKS)
    ]
    tasks = np.repeat(range(TASKS), [len(sides) for _, sides in blocks])
    solved = world.play(np.random.default_rng([study, 0]), tasks, np.concatenate([has for has, _ in blocks]))
    name = str(study)
    design = Design(
        design_id=name, env=name, arm_id=ARM.arm_id, kind=way.kind, contrasts=FACTORS.contrasts, pieces=PIECES
    )
    return Played(design, tasks, [each for _, sides in blocks for each in sides], solved)


def confirmation(world: World, screened: Design, cuts: dict[str, list[str]], held_out: int) -> Played:
    contrasts, sides = confirming(cuts)
    has = np.array([FACTORS.without(cuts.get(name, ())) for name in sides]) == "on"
    tasks = np.arange(held_out).repeat(len(sides))
    solved = world.play(
        np.random.default_rng([int(screened.env), held_out]), tasks, np.tile(has, (held_out, 1))
    )
    changes = {"design_id": f"{screened.env}c", "kind": "confirmation", "confirms": screened.design_id}
    design = screened.model_copy(update=changes | {"contrasts": contrasts, "cuts": cuts})
    return Played(design, tasks + TASKS, [*sides.values()] * held_out, solved)


def _screens(world: World, way: Way, studies: int) -> Iterator[list[Played]]:
    numbers = iter(range(studies))
    while batch := [screen(world, way, study) for study in islice(numbers, _IN_A_STORE)]:
        yield batch


def findings(world: World, way: Way, studies: int = STUDIES) -> tuple[list[float], float]:
    """How often each of the four gets its right verdict, and how often any idle part gets one."""
    verdicts: dict[str, list[str]] = {}
    for batch in _screens(world, way, studies):
        with judged(batch) as connection:
            for part, each in connection.sql(
                "select factor, list(verdict order by env) from screened group by 1"
            ).fetchall():
                verdicts.setdefault(part, []).extend(each)
    found = [
        verdicts[part].count("helps" if worth > 0 else "hurts") / studies
        for part, worth in zip(PARTS[:4], WORTH, strict=False)
    ]
    return found, np.isin([verdicts[part] for part in world.nulls], ["helps", "hurts"]).any(axis=0).mean()


def confirmed_cuts(
    world: World, sizes: Sequence[int], studies: int = FEWER_STUDIES
) -> dict[int, list[set[str]]]:
    """For each number of held-out tasks, what each study cuts: nothing if no set is confirmed."""
    cuts: dict[int, list[set[str]]] = {size: [] for size in sizes}
    for batch in _screens(world, Way(), studies):
        with judged(batch) as connection:
            rows = connection.sql("select design_id, lean, fallback from _proposals('screened')").fetchall()
        sets = {design_id: sets_to_confirm(lean, fallback) for design_id, lean, fallback in rows}
        for size in sizes:
            checks = [confirmation(world, each.design, sets[each.design.design_id], size) for each in batch]
            with judged([*batch, *checks]) as connection:
                confirmed = connection.sql("select cut from _sets('screened') where is_confirmed").fetchall()
            cuts[size] += [set(cut) for (cut,) in confirmed] + [set()] * (len(batch) - len(confirmed))
    return cuts


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_findings() -> None:
    print_row("Tasks", "Design", "Each +0.10 found", "The -0.10 found", "Any false verdict")
    print_row(*["---"] * 5)
    ways = {
        "screen": Way(),
        "leave-one-out": Way("leave-one-out"),
        "screen, `--at-once 3`": Way(at_once=3),
        "screen, `--draws 2`": Way(draws=2),
    }
    for name, world, n_ways in [
        ("Mixed", MIXED, 2),
        ("Even", EVEN, 2),
        ("Two essential parts", ESSENTIALS, 4),
    ]:
        for label, way in islice(ways.items(), n_ways):
            found, false = findings(world, way, FEWER_STUDIES if world is ESSENTIALS else STUDIES)
            print_row(
                name, label, ", ".join(f"{each:.1%}" for each in found[:3]), f"{found[3]:.1%}", f"{false:.1%}"
            )


def print_confirmations() -> None:
    print_row(
        "Held-out tasks", "A set is confirmed", "Of the eleven, cut", "A +0.10 is cut", "A stand-in is kept"
    )
    print_row(*["---"] * 5)
    plain, paired = (confirmed_cuts(world, HELD_OUT) for world in (MIXED, STAND_INS))
    for size in HELD_OUT:
        print_row(
            f"{size:,}",
            f"{np.mean([bool(cut) for cut in plain[size]]):.1%}",
            f"{np.mean([len(cut.intersection(MIXED.nulls)) for cut in plain[size]]):.1f}",
            f"{np.mean([not cut.isdisjoint(PARTS[:3]) for cut in plain[size]]):.1%}",
            f"{np.mean([not cut.issuperset(PAIR) for cut in paired[size]]):.1%}",
        )


if __name__ == "__main__":
    print_findings()
    print()
    print_confirmations()
