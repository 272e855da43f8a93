"""The examples and the groups of `traces --help`. The tests run the examples, in this order."""

from ..help import Guide, Help

_WHICH = {"Which episodes": "--store --study --where"}
_QUESTION = {
    "What to compare": "--factor --baseline --by",
    "How to measure it": "--metric --margin --cluster --scorer",
}

GUIDE: Guide = {
    "Get an answer": {
        "rates": Help(("traces rates", "traces rates --view failure_causes"), _WHICH),
        "attribute": Help(
            (
                "traces attribute",
                "traces attribute --factor scratchpad --by kind",
                "traces attribute --factor scratchpad --fail-on worse --format comment",
            ),
            {**_QUESTION, "Explain it, or gate on it": "--why --fail-on", **_WHICH},
        ),
        "report": Help(("traces report --out report.html",), _QUESTION | _WHICH),
        "sql": Help(('traces sql "select scaffold, avg(n_steps) from trajectories group by all"',), _WHICH),
    },
    "Read the episodes behind it": {
        "view": Help(("traces view",), _WHICH),
        "ls": Help(('traces ls --where "not solved"', "traces ls --flipped-by scratchpad"), _WHICH),
        "show": Help(("traces show ID", "traces show ID --request 0")),
        "diff": Help(("traces diff ID OTHER_ID",)),
    },
    "Bring data in, or take it out": {
        "import": Help(
            ("traces import logs/ --store theirs",),
            {"How to read the files": "--from --map --set --alias", "Outcomes": "--scores --solved-at"},
        ),
        "export": Help(
            ("traces export --to jsonl --out episodes.jsonl",),
            {
                "What to write": "--to --out",
                **_WHICH,
                "With --to reflection": "--module --gold --max-tokens",
            },
        ),
        "label": Help(("traces label sheet.csv --draw 60",), _WHICH),
    },
    "Look after a store": {
        "info": Help(("traces info",)),
        "check": Help(("traces check",)),
        "compact": Help(("traces compact",)),
        "copy": Help(("traces copy --study graph --to graph-only",)),
        "remove": Help(("traces remove --study qa",)),
        "redact": Help(("traces redact --env DB_PASSWORD",)),
    },
}
