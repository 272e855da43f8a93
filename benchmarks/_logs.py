"""Made-up logs of a shop's assistant, as OpenAI's chat messages."""

import json
import random
from pathlib import Path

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


def write_conversations(path: Path, count: int) -> None:
    rng = random.Random(0)
    with path.open("w") as file:
        file.writelines(json.dumps(conversation(number, rng)) + "\n" for number in range(count))
