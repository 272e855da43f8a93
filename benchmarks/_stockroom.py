"""The study that speed is measured on: `constrain` x `regenerate` on 200 of the stockroom's requests.

Each side is a process with the arguments MODEL STORE OPTIONS, where the options are JSON.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

from whyloop.runners import Study, Tools

ROOT = Path(__file__).parent.parent.absolute()
sys.path.append(str(ROOT / "examples" / "stockroom"))

from stockroom import ITEMS, Stockroom  # noqa: E402

GRANITE, SMOLLM3 = "ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolLM3-3B"
THREADS = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
FOUR_ARMS = {"constrain": ["off", "on"], "regenerate": ["off", "on"]}


def gguf(repository: str, kind: str) -> Path:
    """Return the file that scripts/get_models.py makes of a model."""
    return ROOT / "models" / f"{repository.partition('/')[2]}-{kind}.gguf"


def cases() -> list[dict[str, Any]]:
    """The example's 120, and two more for each of its 40 items."""
    found = json.loads((ROOT / "examples" / "stockroom" / "cases.json").read_text(encoding="utf-8"))
    for number, (item_id, name, stock, *_) in enumerate(ITEMS):
        lookup, quantity = {"name": "find_item", "args": {"name": name}}, 10 + number
        found += [
            {
                "id": f"{name}-order",
                "utterance": f"Send for {quantity} of the {name}.",
                "expected": [
                    lookup,
                    {"name": "order_item", "args": {"item_id": item_id, "quantity": quantity}},
                ],
            },
            {
                "id": f"{name}-count",
                "utterance": f"Tell me how many of the {name} we hold.",
                "expected": [lookup, {"name": "get_item", "args": {"item_id": item_id}}],
                "answer_contains_all": [str(stock)],
            },
        ]
    return found


def study(model: Any, tasks: list[str], set: dict[str, Any] | None = None, **fields: Any) -> Study:
    chosen = [case for case in cases() if case["id"] in tasks]
    env = Tools(Stockroom, chosen, name="stockroom", reads=["find_item"], side_effects=False)
    settings = {"thinking": "off", "max_steps": 5, "max_new_tokens": 128, "threads": THREADS, **(set or {})}
    return Study(env=env, models=[model], set=settings, **fields)
