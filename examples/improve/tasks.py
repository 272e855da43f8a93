"""The stockroom's requests, split by item: no held-out request names an item that the search may see."""

import json
import sys
from pathlib import Path
from typing import Any

from whyloop.runners import Tools

STOCKROOM = Path(__file__).parent.parent / "stockroom"
sys.path.append(str(STOCKROOM))

from stockroom import ITEMS, Stockroom  # noqa: E402

SEARCHED = {item_id for item_id, *_ in ITEMS[::3]}


def requests() -> list[dict[str, Any]]:
    """Return the stockroom's own 120, and two more for each of its 40 items."""
    found = json.loads((STOCKROOM / "cases.json").read_text(encoding="utf-8"))
    for quantity, (item_id, name, stock, *_) in enumerate(ITEMS, 10):
        lookup = {"name": "find_item", "args": {"name": name}}
        order = {"name": "order_item", "args": {"item_id": item_id, "quantity": quantity}}
        found += [
            {
                "id": f"{name}-order",
                "utterance": f"Send for {quantity} of the {name}.",
                "expected": [lookup, order],
            },
            {
                "id": f"{name}-count",
                "utterance": f"Tell me how many of the {name} we hold.",
                "expected": [lookup, {"name": "get_item", "args": {"item_id": item_id}}],
                "answer_contains_all": [str(stock)],
            },
        ]
    return found


def cases() -> list[dict[str, Any]]:
    """A request that names an item of each side is left out."""
    kept = []
    for case in requests():
        items = {call["args"]["item_id"] for call in case["expected"] if "item_id" in call["args"]}
        if items <= SEARCHED:
            kept.append(case)
        elif items.isdisjoint(SEARCHED):
            kept.append(case | {"split": "test"})
    return kept


env = Tools(Stockroom, cases(), name="stockroom", reads=["find_item"], side_effects=False)
