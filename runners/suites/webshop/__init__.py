"""WebShop (Yao et al. 2022): find and buy what a shopper asks for, in a shop of real products."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ....traces.errors import UserError, require
from ...envs.base import Environment


def environment(
    data: Path | None = None,
    *,
    goals: Literal["synthetic", "crowd"] | None = None,
    results_shown: Annotated[int, Field(ge=1, le=10)] = 3,
    shop_seed: int = 0,
) -> Environment:
    """`goals` are the crowd's if the folder has their file. `shop_seed` draws the prices and the goals."""
    for module in ("tantivy", "thefuzz", "spacy"):
        require(module, extra="webshop", purpose="The webshop study")
    from .catalogue import Catalogue
    from .env import WebShop
    from .goal import crowd_goals, synthetic_goals

    catalogue = Catalogue(_file(data, "items_shuffle"), _file(data, "items_ins_v2"), shop_seed)
    if goals == "crowd" or (goals is None and data and any(data.glob("items_human_ins*.json"))):
        return WebShop(catalogue, crowd_goals(catalogue, _file(data, "items_human_ins")), results_shown)
    return WebShop(catalogue, synthetic_goals(catalogue), results_shown)


def _file(folder: Path | None, start: str) -> Path:
    found = sorted(folder.glob(f"{start}*.json")) if folder else []
    if len(found) != 1:
        has = f"{folder} has {' and '.join(each.name for each in found) or 'none'}. " if folder else ""
        raise UserError(f"{has}The webshop study needs --data with a folder that holds one {start}*.json.")
    return found[0]
