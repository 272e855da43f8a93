"""How often twenty harmless gates in a row say `hurts`, when the model drifts and does not say so.

NumPy draws the episodes, which are stored as runs store them, each team as an environment. One team then
plays its gates through the commands.

With `--trials 500`, this benchmark gives each of 500 teams a recorded base and twenty harmless changes in a
row, each of which touches all of 150 noisy tasks. The model's solve rate falls by 0.05 before the first gate,
recovers before the second, and so on.

    The base's tails are              False `hurts`  After a fall  Right after a false one
    played again beside the change's  1.7%           1.7%          0.6% of 162
    taken from a cache                8.6%           15.7%         9.8% of 859

The first row is how whyloop plays a gate. Twenty such gates of 20 tasks, played through the commands, gave no
`hurts`. A cache compares old replies with new ones, and so takes the fall for an effect.
"""

import tempfile

import duckdb
import numpy as np
import pyarrow as pa
from _growing import at_each_look, changed, difficulties, mean_of, played
from _repository import Model, repository
from _simulated import as_table, trials

from whyloop.analysis import connect
from whyloop.analysis.attribution import Question, estimate
from whyloop.schema import Arm
from whyloop.schema.run import Run
from whyloop.traces import Store
from whyloop.traces.store.writer import Writer

GATES, TASKS = 20, 150
DRIFT = 0.05
_TEAMS_IN_A_STORE = 250

_EPISODES = """
    select env::varchar as env, task_id::varchar as task_id, solved, $commits[side + 1] as arm_id,
        concat_ws('/', env, task_id, arm_id) as episode_key, $run || episode_key as trajectory_id,
        trajectory_id as reply_ids, arm_id as asked_hash, 'record' as record_id, $comparison as comparison,
        'study' as role, 0 as replicate, 0 as sample, 'finished' as end_reason, 's' as scorer,
        $run as run_id, $run as plan_id
    from drawn
"""


def drift_at(gate: int) -> float:
    """The model falls from where the base was recorded, recovers, and so on."""
    return 0 if gate % 2 else DRIFT


def write_run(store: Store, commits: list[str], solved: np.ndarray) -> None:
    """Store outcomes of shape (teams, commits, tasks). Every change touches all of the tasks."""
    run = Run(command="run", levels={"commit": commits})
    run = run.model_copy(update={"plan_id": run.run_id})
    places = dict(zip(("env", "side", "task_id"), np.indices(solved.shape).reshape(3, -1), strict=True))
    given = {"run": run.run_id, "commits": commits, "comparison": commits[-1] if len(commits) > 1 else None}
    with duckdb.connect() as scratch:
        scratch.register("drawn", pa.table(places | {"solved": solved.ravel()}))
        rows = scratch.sql(_EPISODES, params=given).to_arrow_table()
    with Writer(store, run) as writer:
        writer.plan([Arm(arm_id=each, model="m", components={"commit": each}) for each in commits], [], [])
        writer.flush({table: [as_table(rows, table)] for table in ("plans", "trajectories")})


def alarms(rng: np.random.Generator, teams: int, gates: int = GATES) -> dict[str, np.ndarray]:
    """Say whether each gate of each team says `hurts`, as whyloop plays it and against a cached base."""
    chances = difficulties(rng, "noisy", teams, TASKS)
    recorded = played(rng, chances, chances)[:, :1]
    fresh, cached = [], []
    with tempfile.TemporaryDirectory() as folder:
        write_run(store := Store(folder), ["main"], recorded[..., 0])
        for gate in range(gates):
            today = changed(chances, -drift_at(gate), mean_of("noisy"))
            solved = played(rng, today, today)
            write_run(store, ["main", f"change {gate}"], solved[..., 0])
            with connect(store) as connection:
                connection.execute("set enable_progress_bar = false")
                connection.execute("create or replace macro _family(env) as env")
                estimate(connection, Question(is_gate=True))
                rows = connection.execute(
                    "select verdict, basis from _attributed order by env::int"
                ).fetchnumpy()
            assert set(rows["basis"]) == {"controlled"}
            fresh.append(rows["verdict"] == "hurts")
            against_cache = np.concatenate([recorded, solved[:, 1:]], axis=1)
            cached.append(at_each_look(against_cache, [TASKS])[0] == "hurts")
    return {"played again beside the change's": np.array(fresh), "taken from a cache": np.array(cached)}


def alarms_by_command(seed: int, gates: int, tasks: int = 20) -> int:
    model = Model(difficulties(np.random.default_rng(seed), "noisy", 1, tasks)[0].tolist(), 2, seed)
    verdicts = []
    with repository(model, tasks, steps=2, touched=1) as repo:
        repo.record()
        for gate in range(gates):
            model.drift, model.calls = drift_at(gate), 0
            row = repo.gate(f"Found, in wording {gate}.", "hurts")
            assert row["basis"] == "controlled" and model.calls >= 2 * tasks, (row, model.calls)
            verdicts.append(row["verdict"])
    return verdicts.count("hurts")


def main(teams: int) -> None:
    sizes = [min(_TEAMS_IN_A_STORE, teams - start) for start in range(0, teams, _TEAMS_IN_A_STORE)]
    stores = [alarms(np.random.default_rng(seed), size) for seed, size in enumerate(sizes)]
    print(
        "| The base's tails are | False `hurts` | After a fall | Right after a false one |\n|---|---|---|---|"
    )
    for way in stores[0]:
        found = np.hstack([each[way] for each in stores])
        after = found[1:][found[:-1]]
        print(
            f"| {way} | {found.mean():.1%} | {found[::2].mean():.1%} | {after.mean():.1%} of {after.size:,} |"
        )
    gates = min(GATES, max(2, teams // 10))  # Each takes seconds.
    print(
        f"\nThrough the commands, {alarms_by_command(seed=0, gates=gates)} of {gates} gates said `hurts`.",
        flush=True,
    )


if __name__ == "__main__":
    main(trials(__doc__, default=20))
