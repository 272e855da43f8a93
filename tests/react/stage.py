"""Small data files, and models that say what they are told to."""

import json
import re

from whyloop.runners import Scripted, Study, run

PAGES = {
    "Ashby": [
        "Ashby is a town on the river Lode.",
        "It has a mill.",
        "Its Mill Lane is cobbled.",
        "Its market is on Fridays.",
        "Its church is Norman.",
        "A second mill burnt down.",
    ],
    "Lode (river)": ["The Lode flows into the Grey Sea.", "It drives a mill."],
    **{
        f"Ashby {name}": [f"It is a {name}."]
        for name in ("Abbey", "Castle", "Hall", "Park", "School", "Wood")
    },
}
QUESTION = {
    "_id": "q1",
    "question": "Into which sea does the river of Ashby flow?",
    "answer": "the Grey Sea",
    "supporting_facts": [["Ashby", 0], ["Lode (river)", 0]],
    "context": [list(page) for page in PAGES.items()],
}
CLAIM = {
    "id": 1,
    "claim": "The Lode drives a mill.",
    "label": "SUPPORTS",
    "evidence": [[[7, 8, "Lode_-LRB-river-RRB-", 1]]],
}


def jsonl(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def questions(folder, *changes):
    return jsonl(folder / "questions.jsonl", [QUESTION | change for change in changes or [{}]])


def claims(folder, *changes):
    """A folder of claims and pages."""
    jsonl(folder / "fever" / "pages.jsonl", [{"title": t, "text": " ".join(s)} for t, s in PAGES.items()])
    return jsonl(folder / "fever" / "claims.jsonl", [CLAIM | change for change in changes or [{}]]).parent


def cue(request):
    """The label that the model is to continue, and its number: ("Thought", 2), or ("Answer", 0)."""
    label, number = re.fullmatch(r"(\w+) ?(\d*):", request.prompt.rsplit("\n", 1)[1]).groups()
    return label, int(number or 0)


def acting(*actions):
    """Take these actions, and then the last one for ever, with a thought wherever one is due."""

    def script(request):
        label, number = cue(request)
        action = actions[min(number, len(actions)) - 1]
        return f" Idea {number}.\nAction {number}: {action}" if label == "Thought" else f" {action}"

    return script


def play(store, study, data, script, **fields):
    """The trajectories in the store afterwards."""
    model = Scripted(script) if callable(script) else script
    progress = run(Study.load(study, data=data, models=[model], **fields), store)
    assert not progress.errors, progress.last_error
    return list(store.read())


def observations(trajectory):
    return [step.observation for step in trajectory.steps]


def verdicts(trajectory):
    return [attempt.verdict for step in trajectory.steps for attempt in step.attempts]
