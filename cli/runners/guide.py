"""The examples and the groups of `runners --help`. The tests run the examples, in this order."""

from ..help import Guide, Help

_MODEL = "openai:qwen@http://localhost:8080/v1"
_WHICH = {"Which episodes": "--store --study --where"}

GUIDE: Guide = {
    "Run a study": {
        "run": Help(
            (
                f'runners run qa --data tasks.csv --agent "cmd:python agent.py" --model {_MODEL}',
                "runners run study.toml --vary system=@old.md,@new.md --dry-run",
                "runners run graph --vary scratchpad --vary tools",
            ),
            {
                "The tasks": "--data --map --only --limit --samples --seed",
                "The agent and its model": "--agent --model --model-label --source --time-limit",
                "What to compare": "--vary --set --tag --scaffold --strategy --aa",
                "Judges, scorers and simulated users": (
                    "--judge --judge-model --concurrent-scoring --user --user-turns"
                ),
                "Find what to cut": "--ablate --grain --pin --design --at-once --draws --budget",
                "Confirm a cut": "--holdout --confirm --keep --margin --out",
                "Cost and speed": (
                    "--dry-run --until-decided --max-cost --concurrency --no-share --share-agent"
                ),
                "More than one machine": "--shard --ray",
            },
        ),
        "list": Help(("runners list",)),
    },
    "Try one request": {
        "ask": Help((f'runners ask "Close the printer ticket." --model {_MODEL}',)),
        "record": Help(("runners record --task t1 -- python agent.py",)),
    },
    "Confirm a cause": {
        "replay": Help(
            ("runners replay ID --step 2 --set scratchpad=on",),
            {"What to change": "--step --set --model --action --observation --seed"},
        ),
        "blame": Help(("runners blame ID --replays 12",)),
    },
    "Score stored episodes": {
        "rescore": Help(
            ("runners rescore --study graph --scorer my_scores:lenient",),
            {"Who scores": "--scorer --judge --judge-model --set", **_WHICH},
        ),
        "label": Help(
            (f"runners label --study qa --model {_MODEL} --kinds too_vague,wrong_city",),
            {"The model and the kinds": "--model --kinds --sample --set", **_WHICH},
        ),
    },
}
