"""The HotpotQA studies of ablation.py, for every side that plays them.

A peer gets whyloop's prompts, parser and pages, and does the generating and the scheduling itself. Each side
is a process with the arguments MODEL STORE QUESTIONS STRATEGY,STRATEGY and then its own.
"""

import os
import sys
from pathlib import Path
from typing import Any

from whyloop.runners import Scripted, Study
from whyloop.runners.study.plan import Job, Plan

MODELS = Path(__file__).parent.parent.absolute() / "models"
FOUR_ARMS = "cot_sc,react,cot_sc_then_react,react_then_cot_sc"
THREADS = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
MAX_NEW_TOKENS = 48


def gguf(size: str) -> Path:
    return MODELS / f"SmolLM2-{size}-Instruct-Q8_0.gguf"


def study(model: Any, questions: int, strategies: str, **changes: Any) -> Study:
    """HOTPOTQA names a file of questions. Without it they come from the hub."""
    return Study.load(
        "hotpotqa",
        data=os.environ.get("HOTPOTQA"),
        models=[model],
        strategies=strategies.split(","),
        limit=questions,
        set={"max_new_tokens": MAX_NEW_TOKENS, "threads": THREADS},
        **changes,
    )


def jobs_by_arm() -> dict[str, list[Job]]:
    """For a peer, which never calls the model named here."""
    plan, arms = Plan(study(Scripted(str), int(sys.argv[3]), sys.argv[4])), {}
    for job in plan.jobs(plan.backends[0]):
        arms.setdefault(job.arm.record.strategy, []).append(job)
    return arms
