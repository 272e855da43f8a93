"""Put plain prompts to a model. Each reply is stored, so that a resumed search is given the same one."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ...schema.base import digest, storable
from ...traces import Store
from ...traces.errors import UserError, log
from ...traces.plugins import describe
from ...traces.store.writer import Writer
from ..boundary.auxiliary import DEFAULT_TOKENS, AuxiliaryModel, auxiliary_model
from ..boundary.budget import Budget, LimitReached
from ..boundary.pool import Pool
from ..concurrency import complete
from ..execution.executor import pool_with
from ..messages import ConstraintKind, ContextOverflow, Request, derived_seed
from ..models.base import Backend
from ..study.study import Study

# Greedy decoding would propose a rejected change again and again.
TEMPERATURE = 0.7


def exhausted(budget: Budget) -> UserError:
    return UserError(
        f"The search has spent its max_cost of ${budget.max_cost:g}. What it has paid for is stored, "
        "so the same command goes on from here."
    )


class Reflector:
    def __init__(
        self, backend: Backend, study: Study, store: Store, writer: Writer, budget: Budget, max_tokens: int
    ) -> None:
        self._store, self._budget = store, budget
        self._backend, self._study, self._writer, self._max_tokens = backend, study, writer, max_tokens
        self._times_asked: Counter[str] = Counter()

    @cached_property
    def _model(self) -> AuxiliaryModel:
        # A short reply would be cut before the thinking is over.
        thinking = False if self._max_tokens < DEFAULT_TOKENS else None
        return auxiliary_model("reflector", self._backend, max_tokens=self._max_tokens, thinking=thinking)

    @cached_property
    def _replies(self) -> dict[str, str]:
        return self._store.replies(self._model.arm.arm_id)

    def ask(self, prompts: Sequence[str], schema: dict[str, Any] | None = None) -> list[str]:
        keys, missing = [], []
        for prompt in map(storable, prompts):
            request = self._model.request(prompt, schema, temperature=TEMPERATURE)
            asked = digest(request.as_json())
            seed = derived_seed(f"{self._study.seed}/{asked}/{self._times_asked[asked]}")
            self._times_asked[asked] += 1
            request = replace(request, seed=seed)
            keys.append(self._model.key(request))
            if keys[-1] not in self._replies:
                missing.append((prompt, request))
        if missing:
            self._generate(missing)
        return [self._replies[key] for key in keys]

    def _generate(self, questions: Sequence[tuple[str, Request]]) -> None:
        backend = self._backend

        async def answer(pool: Pool, prompt: str, request: Request) -> None:
            record = await self._model.ask(pool, prompt, request, "reflection")
            self._writer.write(record)
            self._writer.flush()
            self._replies[record.episode_key] = record.answer or ""
            if record.steps[0].attempts[0].verdict == "truncated":
                log.warning("A reply of the reflector was cut short. Give it more with --reflector-tokens.")

        async def answer_all() -> None:
            study = self._study.updated(concurrency=min(len(questions), self._study.concurrency or 16))
            kinds: list[ConstraintKind] = [each.constraint[0] for _, each in questions if each.constraint]
            async with pool_with("reflector", backend, study, kinds, self._budget) as pool:
                # One that fails must not cancel the others, which are being paid for.
                answers = [answer(pool, *each) for each in questions]
                for error in await asyncio.gather(*answers, return_exceptions=True):
                    if error:
                        raise error

        try:
            complete(answer_all())
        except LimitReached:
            raise exhausted(self._budget) from None
        except UserError:
            raise
        except ContextOverflow as error:
            cure = "Raise it with --set reflector.context=N, or show the reflector less."
            raise UserError(f"The prompt does not fit in the context of {backend.label}. {cure}") from error
        except Exception as error:
            cure = "Start the search again, and it goes on from here."
            raise UserError(f"The reflector {backend.label} failed: {describe(error)}. {cure}") from error
