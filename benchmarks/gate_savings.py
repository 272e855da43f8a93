"""The calls that a gate takes when its base is recorded, against two whole arms at equal error rates.

NumPy draws the gates, and the product's own SQL judges them. The smallest gate is then played
through the commands.

With `--trials 4000`, this benchmark finds the fewest pairs at which four harmless changes in five pass, from
4,000 gates at each size, and draws 4,000 new gates for the two rates. An episode takes 20 calls, the base is
recorded, and a change touches it halfway through. The last column is a gate of that size through the
commands, on a server that counts its calls. There the change touches a whole number of tasks, which is
slightly more than its share.

    Agent   Touched         Pairs  Harmless passes  A loss of 0.05        Calls   Saving  Calls by the
                                                    passes                                commands
    noisy   two whole arms  894    78.2%            2.8%                  35,760  1x
    noisy   30%             310    80.5%            1.9%                  1,861   19x
    noisy   10%             155    84.5%            1.7%                  311     115x
    steady  two whole arms  496    80.4%            2.9%                  19,840  1x
    steady  30%             194    80.8%            1.8%                  1,165   17x
    steady  10%             111    83.4%            2.1%                  223     89x     241

The noisy agent cannot lose 0.05 on a random tenth of its episodes, so there the loss falls on tasks that it
always solves.
"""

import numpy as np
from _growing import at_each_look, changed, difficulties, played
from _repository import Model, repository
from _simulated import trials

MARGIN = 0.05
POWER = 0.8
STEPS = 20
"""An episode takes this many calls, and a change first touches it halfway through."""


def passes(agent: str, tasks: int, touched: float, loss: float, seed: int, runs: int) -> float:
    """Return the share of gates that pass. Past its fork, a touched pair is two independent episodes."""
    rng = np.random.default_rng(seed)
    old = difficulties(rng, agent, runs, tasks)
    is_touched = rng.random(old.shape) < touched
    if loss > touched * old.mean():
        # Few tasks can lose that much only if they are easy ones.
        old = np.where(is_touched, 1, old)
    new = changed(old, -loss / touched, old[is_touched].mean())
    solved = played(rng, old, new)
    solved[:, 1] = np.where(is_touched[..., None], solved[:, 1], solved[:, 0])
    standings, _ = at_each_look(solved, [1], is_gate=True)
    return float(np.mean(standings == "passes"))


def fewest_tasks(agent: str, touched: float, seed: int, runs: int) -> int:
    """Find the size at which four harmless changes in five pass, to within 2%."""
    low, high = 70, 70 + round(1200 * touched)
    while high > 1.02 * low:
        middle = round((low * high) ** 0.5)
        low, high = (
            (low, middle) if passes(agent, middle, touched, 0, seed, runs) >= POWER else (middle, high)
        )
    return high


def calls_by_command(agent: str, tasks: int, touched: float, seed: int) -> int:
    model = Model(difficulties(np.random.default_rng(seed), agent, 1, tasks)[0].tolist(), STEPS, seed)
    with repository(model, tasks, STEPS, touched) as repo:
        repo.record()
        model.calls = 0
        row = repo.gate("Found it.", "worse")
    assert (row["basis"], row["n_pairs"]) == ("controlled", tasks), row
    return model.calls


def main(runs: int) -> None:
    print(
        "| Agent | Touched | Pairs | Harmless passes | A loss of 0.05 passes | Calls | Saving "
        "| Calls by the commands |\n" + "|---" * 8 + "|"
    )
    for agent in ("noisy", "steady"):
        whole = 0
        for touched in (1, 0.3, 0.1):
            tasks = fewest_tasks(agent, touched, seed=0, runs=runs)
            harmless, harmful = (
                passes(agent, tasks, touched, loss, seed=1, runs=runs) for loss in (0, MARGIN)
            )
            if touched == 1:
                whole = calls = 2 * STEPS * tasks
                name, counted = "two whole arms", ""
            else:
                # Two tails of half an episode, and one call to see that the model is the same.
                calls = round(touched * tasks * STEPS) + 1
                name, counted = f"{touched:.0%}", ""
                if (agent, touched) == ("steady", 0.1):  # A larger gate takes minutes.
                    counted = f"{calls_by_command(agent, tasks, touched, seed=0):,}"
            print(
                f"| {agent} | {name} | {tasks} | {harmless:.1%} | {harmful:.1%} | {calls:,} "
                f"| {whole / calls:.0f}x | {counted} |",
                flush=True,
            )


if __name__ == "__main__":
    main(trials(__doc__, default=400))
