"""The graph study's policy: a 106,780-parameter transformer, trained on first use."""

import re
from pathlib import Path

from ....traces.errors import UserError, require
from ..base import Backend, Settings
from .backend import FULL_TRAINING, Tiny

MODELS = {"tiny[:SEED][@STEPS]": "the graph study's policy, trained here in torch"}


def from_name(name: str, folder: Path, settings: Settings) -> Backend:
    match = re.fullmatch(r"tiny(?::(\d{1,9}))?(?:@(\d{1,6}))?", name)
    if not match:
        raise UserError(
            f"Unknown model {name!r}. Write tiny, tiny:SEED or tiny:SEED@STEPS, with whole numbers."
        )
    require("torch", extra="torch", purpose="The tiny policy")
    return Tiny(int(match[1] or 0), int(match[2] or FULL_TRAINING))
