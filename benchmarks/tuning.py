"""What each setting and each part of the engine is worth, for whyloop and for its peer.

Each row changes one thing, and plays ablation.py's four arms once on a tenth of its tasks. It needs what
ablation.py needs.
"""

import argparse

from _sides import TUNING_TASKS, Played, Work, require_sides

_F32, _Q8_0 = 0, 8
OURS = {
    "nothing": {},
    "no forced tokens": {"without": "forced tokens"},
    "no riding together": {"without": "riding together"},
    "`--no-share`": {"share": False},
    **{f"`--concurrency {number}`": {"concurrency": number} for number in (1, 8, 48, 96)},
    **{f"{tokens} tokens a decode": {"batch": tokens} for tokens in (128, 2048)},
    "one thread": {"set": {"threads": 1}},
    "no flash attention": {"context": {"flash_attn_type": 0}},
    "a cache in F32": {"context": {"type_k": _F32, "type_v": _F32}},
    "a cache in Q8_0": {"context": {"type_k": _Q8_0, "type_v": _Q8_0}},
    "`kv_tokens=8192`": {"set": {"kv_tokens": 8192}},
}
THEIRS = [
    "--parallel 2",
    "--parallel 4",
    "--parallel 8",
    "--parallel 4 --kv-unified",
    "--parallel 4 --flash-attn off",
    "--parallel 4 --cache-ram 0",
]


def total(played: Played, count: str) -> str:
    return f"{sum(decode[count] for decode in played.decodes):,}"


def ours(rows: list[str]) -> None:
    print("\n| Change | Seconds | Tokens decoded | Repeated | Sampled | Passes |\n|---|---|---|---|---|---|")
    for name in rows:
        played = Work(TUNING_TASKS).ourselves(**OURS[name])
        counts = " | ".join(total(played, count) for count in ("tokens", "repeated", "sampled"))
        print(f"| {name} | {played.seconds:.1f} | {counts} | {len(played.decodes):,} |", flush=True)


def theirs(rows: list[str]) -> None:
    print("\n| llama-server's flags | Seconds |\n|---|---|")
    for flags in rows:
        print(f"| `{flags}` | {Work(TUNING_TASKS).inspect(flags).seconds:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ours", nargs="*", choices=OURS, default=[*OURS], metavar="CHANGE")
    parser.add_argument("--theirs", nargs="*", default=THEIRS, metavar="FLAGS")
    chosen = parser.parse_args()
    require_sides()
    ours(chosen.ours)
    theirs(chosen.theirs)
