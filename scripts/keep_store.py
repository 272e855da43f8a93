"""Write a small store that uses every table, and what it holds, to tests/release/stores/.

Run it once for each format version. Every later release has to read the same from it.
"""

# pyright cannot follow an editable install's mapping of folders.
# pyright: reportMissingImports=false

import contextlib
import json
import runpy
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from whyloop.analysis import connect
from whyloop.runners import Reply, Request, Scripted, Search, Study, Tools, replay, rescore, run
from whyloop.schema import Arm, Step, Task, Trajectory
from whyloop.traces import Store, import_labels, import_traces
from whyloop.traces import record as recording
from whyloop.traces.store.tables import FORMAT_VERSION

KEPT = Path(__file__).parent.parent.absolute() / "tests" / "release" / "stores" / f"v{FORMAT_VERSION}"
VIEWS = [
    "runs",
    "plans",
    "trajectories",
    "controls",
    "replays",
    "repeats",
    "superseded",
    "steps",
    "tool_calls",
    "attempts",
    "scores",
    "labels",
    "modules",
    "lineage",
]


def get_note(number: int) -> str:
    """Read a note."""
    return f"Note {number} says żółw\0."


def reader(request: Request) -> Reply:
    history = (request.prompt or "").rpartition("What does note ")[2]
    call = json.dumps({"name": "get_note", "arguments": {"number": int(history[0])}})
    if "<tool_response>" in history:
        text = "żółw" if "żółw" in history else "I forget."
    else:
        text = f"<tool_call>{call}</tool_call>" if "rejected" in history else "<tool_call>{"
    return Reply(text, prompt_tokens=len(history), completion_tokens=len(text), reused_tokens=1)


def lenient(trajectory: Trajectory) -> bool:
    return bool(trajectory.answer)


def broken(task: object, outcome: object) -> bool:
    raise ValueError("This scorer has a mistake.")


def desk_study(reply: Callable[[Request], Reply] = reader) -> Study:
    cases = [
        {
            "id": f"note-{number}",
            "utterance": f"What does note {number} say?",
            "expected": [{"name": "get_note", "args": {"number": number}}],
            "answer_contains_all": ["żółw"],
        }
        for number in range(3)
    ]
    return Study(
        env=Tools([get_note], cases, name="desk"),
        name="desk",
        models=[Scripted(reply)],
        vary={"scratchpad": ["on", "off"]},
        prices={"scripted": {"input": 1, "output": 2}},
        tags={"commit": "abc"},
        aa=True,
        share=False,
    )


def write(store: Store) -> None:
    """Fill a store. The current folder has a copy of this script, and gets the input files."""
    failures = [ConnectionError("The server went away.")]

    def flaky(request: Request) -> Reply:
        if failures:
            raise failures.pop()
        return reader(request)

    study = desk_study(flaky)
    for _ in range(2):  # The second tries the error again.
        run(study, store)
    failed = store.read("not solved")[0].trajectory_id
    replay(store, failed, step=1, set={"scratchpad": "on"}, study=study)
    rescore(store, lenient, where="task_id = 'note-0'")
    Path("labels.csv").write_text(f"trajectory_id,solved,kind\n{failed},no,forgot\n")
    import_labels("labels.csv", store, labeller="ann")

    one_arm = study.updated(name="search", vary={"scratchpad": ["on"]}, aa=False)
    search = Search(one_arm, store, train=1, validation=1, test=1)
    child = search.derive(search.seed, playbook={"b1": "Read the note."})
    search.tag_bullets(search.evaluate(child, search.tasks("train"))[0].trajectory_id, {"b1": "helpful"})

    Path("tasks.csv").write_text("id,input,gold\n1,Name a city.,Bern\n2,Name another.,Bern\n")
    cities = Study(env="qa", data="tasks.csv", models=[Scripted(lambda _: "Bern")])
    system = "# Style\nBe brief.\n\n# Safety\nBe careful.\n"
    run(cities.updated(name="screen", set={"system": system}, ablate="system"), store)
    run(cities.updated(name="unscored", set={"scorer": "keep_store:broken"}), store)

    with recording("recorded", store=store, model="theirs") as episode:
        episode.step("search[Oslo]", "A city.", thought="Look it up.", tool="search", arguments={"q": "Oslo"})
        episode.finish("Norway", solved=True)
    Path("outcomes.csv").write_text("env,task_id,model,scaffold,solved,note\nbench,007,m,v1,yes,kept\n")
    import_traces(["outcomes.csv"], store)
    steps = [Step(action="Delegate."), Step(segment=1, parent_segment=0, action="Done.")]
    task = Task(env="team", task_id="1")
    store.write([Trajectory(episode_key="team/1", arm=Arm(arm_id="team"), task=task, steps=steps)])


def record(store: Store, trajectory_id: str) -> dict[str, Any]:
    """Return an execution with its requests as they were sent, however the files encode them."""
    found = store.get(trajectory_id)
    fields = found.model_dump(mode="json")
    for number, step in enumerate(fields["steps"]):
        for tried, attempt in enumerate(step["attempts"]):
            attempt["request"] = attempt.pop("request_edit") and found.request(number, tried)
    return fields


def contents(store: Store) -> dict[str, Any]:
    connection = connect(store)
    connection.execute("set timezone = 'UTC'")

    def rows(view: str) -> Sequence[dict[str, Any]]:
        query = f"select to_json(each) from (from {view} order by all) each"
        return [json.loads(row) for (row,) in connection.sql(query).fetchall()]

    ids = connection.sql("select trajectory_id from _file_trajectories order by all").fetchall()
    return {
        "views": {view: rows(view) for view in VIEWS},
        "records": {each: record(store, each) for (each,) in ids},
    }


if __name__ == "__main__":
    if KEPT.exists():
        sys.exit(f"{KEPT} exists, and a released store is never written again.")
    # Runs note their folder, and errors their file. From one folder, neither names a path of this machine.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        runpy.run_path(shutil.copy(__file__, "keep_store.py"))["write"](Store("store"))
        shutil.copytree("store", KEPT, ignore=shutil.ignore_patterns(".*"))
    KEPT.with_suffix(".json").write_text(json.dumps(contents(Store(KEPT))) + "\n", encoding="utf-8")
