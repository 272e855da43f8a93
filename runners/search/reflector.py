"""Put a plain prompt to a model. The reply is stored, so that a resumed search is given the same one."""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Any

from ...schema import Trajectory
from ...schema.base import digest, storable
from ...traces import Store
from ...traces.errors import UserError
from ...traces.plugins import describe
from ...traces.store.writer import Writer
from ..boundary.auxiliary import AuxiliaryModel, auxiliary_model
from ..boundary.budget import Budget, LimitReached
from ..concurrency import complete
from ..execution.executor import pool_with
from ..messages import ContextOverflow, Request, derived_seed
from ..models.base import Backend
from ..study.study import Study

# Greedy decoding would propose a rejected change again and again.
TEMPERATURE = 0.7


def exhausted(budget: Budget) -> UserError:
    return UserError(f"The search has spent its max_cost of ${budget.max_cost}. Raise it to go on.")


class Reflector:
    def __init__(
        self, backend: Backend, study: Study, store: Store, writer: Writer, budget: Budget, max_tokens: int
    ) -> None:
        self._store, self._budget = store, budget
        self._backend, self._study, self._writer, self._max_tokens = backend, study, writer, max_tokens
        self._times_asked: Counter[str] = Counter()

    @cached_property
    def _model(self) -> AuxiliaryModel:
        return auxiliary_model("reflector", self._backend, max_tokens=self._max_tokens, thinking=None)

    def ask(self, prompt: str, schema: dict[str, Any] | None = None) -> str:
        prompt = storable(prompt)
        request = self._model.request(prompt, schema, temperature=TEMPERATURE)
        key = digest(request.as_json())
        request = replace(request, seed=derived_seed(f"{self._study.seed}/{key}/{self._times_asked[key]}"))
        episode = self._store.find(self._model.key(request)) or self._generate(prompt, request)
        self._times_asked[key] += 1
        return episode.answer or ""

    def _generate(self, prompt: str, request: Request) -> Trajectory:
        backend = self._backend

        async def generate() -> Trajectory:
            study = self._study.updated(concurrency=1)
            kind = request.constraint[0] if request.constraint else None
            async with pool_with("reflector", backend, study, [kind], self._budget) as pool:
                return await self._model.ask(pool, prompt, request, "reflection")

        try:
            record = complete(generate())
        except LimitReached:
            raise exhausted(self._budget) from None
        except UserError:
            raise
        except ContextOverflow as error:
            cure = "Show it fewer records, or cut them with max_tokens."
            raise UserError(f"The prompt does not fit in the context of {backend.label}. {cure}") from error
        except Exception as error:
            cure = "Start the search again, and it goes on from here."
            raise UserError(f"The reflector {backend.label} failed: {describe(error)}. {cure}") from error
        self._writer.write(record)
        self._writer.flush()
        return record
