"""How long `traces audit` takes from a cold process, on up to 100,000 imported conversations.

A conversation has about 10 messages and 6 kB. With 100,000 of them it takes 2.4 s on two idle cores of an AMD
EPYC. The time grows with the number of steps.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

from _stores import report_cold

from whyloop.traces import import_traces

SIZES = (1_000, 10_000, 100_000)
AIM_S = 5

_WORDS = [f"word{number}" for number in range(500)]
_NAMES = ["get_order", "search_docs", "refund", "escalate", "get_weather"]
_TOOLS = [{"type": "function", "function": {"name": name, "description": name * 20}} for name in _NAMES]
_SYSTEM = "You help the customers of a shop, and keep to its rules. " * 30


def conversation(number: int, rng: random.Random) -> dict[str, object]:
    """Make one of about 10 messages. One in 15 has a loop, and one call in 20 fails."""

    def text(n_words: int) -> str:
        return " ".join(rng.choices(_WORDS, k=n_words))

    messages: list[dict[str, object]] = [{"role": "system", "content": _SYSTEM}]
    for _ in range(rng.randint(1, 2)):
        messages.append({"role": "user", "content": text(15)})
        calls = [(rng.choice(_NAMES[:4]), text(2), text(60)) for _ in range(rng.randint(1, 3))]
        for name, argument, result in calls + (calls[-1:] * 2 if number % 15 == 0 else []):
            function = {"name": name, "arguments": json.dumps({"id": argument})}
            call = {"id": f"c{len(messages)}", "type": "function", "function": function}
            content = "Error: timed out" if rng.random() < 0.05 else result
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
        messages.append({"role": "assistant", "content": text(25)})
    usage = {"prompt_tokens": 350 * len(messages), "completion_tokens": 15 * len(messages)}
    return {"id": number, "model": "gpt-4o", "messages": messages, "tools": _TOOLS, "usage": usage}


def fill(folder: Path, size: int) -> Path:
    rng, logs = random.Random(0), folder / "logs.jsonl"
    with logs.open("w") as file:
        file.writelines(json.dumps(conversation(number, rng)) + "\n" for number in range(size))
    import_traces(logs, folder / "store")
    return folder / "store"


if __name__ == "__main__":
    for size in [int(given) for given in sys.argv[1:]] or SIZES:
        with tempfile.TemporaryDirectory() as folder:
            store = fill(Path(folder), size)
            report_cold(
                f"traces audit, {size:,} conversations", AIM_S, "traces", "audit", "--store", store, repeats=3
            )
