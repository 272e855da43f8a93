"""The HotpotQA studies of ablation.py, for every side that plays them.

A peer gets whyloop's prompts, parser and pages, and does the generating and the scheduling itself. Each side
is a process with the arguments MODEL STORE QUESTIONS STRATEGY,STRATEGY and then its own.
"""

import os
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from whyloop.runners import Reply, Request, Scripted, Study
from whyloop.runners.boundary.interceptor import Interceptor, Place
from whyloop.runners.execution.episode import Keep, episode_of, play_job
from whyloop.runners.execution.executor import pool_for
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


class Peer(Interceptor):
    """It answers every request with the peer's own `answer`."""

    def __init__(self, answer: Callable[[Request], Awaitable[Reply]]) -> None:
        self._answer = answer

    async def generate(self, request: Any, place: Place, proceed: object) -> Reply:
        return await self._answer(request)

    async def play(self, job: Job, keep: Keep) -> None:
        await play_job(job, episode_of(job, pool_for(Study(env="hotpotqa")), self), keep)


def jobs_by_arm() -> dict[str, list[Job]]:
    """For a peer, which never calls the model named here."""
    plan, arms = Plan(study(Scripted(str), int(sys.argv[3]), sys.argv[4])), {}
    for job in plan.jobs(plan.backends[0]):
        arms.setdefault(job.arm.record.strategy, []).append(job)
    return arms
