"""A stockroom with five tools. Its 120 requests are in cases.json."""

from pathlib import Path
from typing import Any

from whyloop.runners import Tools

COLUMNS = ("id", "name", "stock", "price", "shelf")
ITEMS = [
    ("P-204", "hammer", 37, 18, "B7"),
    ("P-519", "ladder", 12, 96, "F2"),
    ("P-863", "paintbrush", 85, 27, "C9"),
    ("P-371", "drill", 14, 129, "A4"),
    ("P-648", "rope", 53, 23, "E6"),
    ("P-927", "shovel", 26, 34, "G1"),
    ("P-155", "bucket", 78, 19, "D8"),
    ("P-432", "wrench", 41, 16, "B3"),
    ("P-790", "torch", 69, 21, "A9"),
    ("P-286", "padlock", 94, 13, "C5"),
    ("P-614", "hose", 32, 45, "G7"),
    ("P-058", "broom", 47, 11, "D2"),
    ("P-743", "saw", 19, 28, "E1"),
    ("P-309", "helmet", 56, 39, "F8"),
    ("P-871", "funnel", 63, 14, "H3"),
    ("P-495", "chisel", 22, 17, "H6"),
    ("P-127", "trowel", 44, 15, "J2"),
    ("P-582", "crowbar", 17, 31, "J5"),
    ("P-936", "mallet", 28, 24, "K1"),
    ("P-260", "clamp", 73, 12, "K4"),
    ("P-674", "lantern", 35, 42, "L3"),
    ("P-813", "rake", 29, 26, "L8"),
    ("P-347", "stapler", 61, 22, "M2"),
    ("P-708", "wheelbarrow", 11, 85, "M6"),
    ("P-189", "tarpaulin", 46, 33, "N1"),
    ("P-553", "screwdriver", 88, 10, "N7"),
    ("P-962", "hatchet", 24, 37, "R3"),
    ("P-418", "sander", 16, 74, "R9"),
    ("P-235", "toolbox", 38, 49, "S4"),
    ("P-697", "compass", 52, 29, "S8"),
    ("P-841", "mop", 67, 20, "T2"),
    ("P-376", "kettle", 25, 43, "T5"),
    ("P-024", "apron", 59, 36, "U1"),
    ("P-769", "spatula", 91, 25, "U6"),
    ("P-502", "anvil", 13, 210, "V3"),
    ("P-138", "pulley", 42, 57, "V7"),
    ("P-985", "hinge", 76, 30, "W2"),
    ("P-451", "battery", 83, 48, "W9"),
    ("P-620", "whistle", 54, 32, "X4"),
    ("P-893", "tripod", 21, 66, "X8"),
]


class Stockroom:
    def __init__(self) -> None:
        self._items = {row[0]: dict(zip(COLUMNS, row, strict=True)) for row in ITEMS}

    def find_item(self, name: str) -> list[dict[str, Any]]:
        """Find an item's id by its name."""
        found = (item for item in self._items.values() if item["name"] in name.lower())
        return [{"id": item["id"], "name": item["name"]} for item in found]

    def get_item(self, item_id: str) -> dict[str, Any]:
        """Read an item's stock, price and shelf."""
        return self._item(item_id)

    def order_item(self, item_id: str, quantity: int) -> str:
        """Order more of an item from its supplier."""
        return f"Ordered {quantity} of {self._item(item_id)['id']}."

    def set_price(self, item_id: str, price: int) -> str:
        """Change an item's price, in euros."""
        self._item(item_id)["price"] = price
        return f"{item_id} now costs {price}."

    def move_item(self, item_id: str, shelf: str) -> str:
        """Move an item to another shelf."""
        self._item(item_id)["shelf"] = shelf
        return f"{item_id} is now on {shelf}."

    def _item(self, item_id: str) -> dict[str, Any]:
        if item_id not in self._items:
            raise ValueError(f"No item has the id {item_id}.")
        return self._items[item_id]


env = Tools(
    Stockroom,
    Path(__file__).with_name("cases.json"),
    name="stockroom",
    reads=["find_item"],
    side_effects=False,
)
