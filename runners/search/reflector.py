"""Put a plain prompt to a model. The reply is stored, so that a resumed search is given the same one."""

import json
from collections import Counter
from dataclasses import replace
from typing import Any

from ...schema import Arm, ModuleId, Step, Task, Timing, Trajectory
from ...schema.base import digest, now, storable
from ...schema.messages import Message
from ...traces import Store
from ...traces.errors import UserError
from ...traces.plugins import describe
from ...traces.store.writer import Writer
from ...traces.wire.chat_completions import write_message
from .. import prompts
from ..backends.base import Backend
from ..boundary.boundary import Boundary
from ..boundary.budget import Budget
from ..common.concurrency import complete
from ..execution.executor import pool_with
from ..loop.harness import derived_seed
from ..loop.think_tags import THINK
from ..loop.thinking_room import may_think, with_room
from ..messages import ContextOverflow, Reply, Request, attempt_of
from ..study.sources import source_hashes
from ..study.study import Study

# Greedy decoding would propose a rejected change again and again.
TEMPERATURE = 0.7
DEFAULT_TOKENS = 1024


def exhausted(budget: Budget) -> UserError:
    return UserError(f"The search has spent its max_cost of ${budget.max_cost}. Raise it to go on.")


class Reflector:
    def __init__(
        self, backend: Backend, study: Study, store: Store, writer: Writer, budget: Budget, max_tokens: int
    ) -> None:
        self._store, self._budget = store, budget
        self._backend, self._study, self._writer, self._max_tokens = backend, study, writer, max_tokens
        source = source_hashes([backend, *backend.code])
        arm_id = digest("reflector", backend.name, backend.identity, source)
        self._arm = Arm(arm_id=arm_id, model=backend.label, backend=backend.name, strategy="reflector")
        self._times_asked: Counter[str] = Counter()

    def ask(self, prompt: str, schema: dict[str, Any] | None = None) -> str:
        request = self._request(prompt := storable(prompt), schema)
        asked = digest(request.as_json())
        request = replace(
            request, seed=derived_seed(f"{self._study.seed}/{asked}/{self._times_asked[asked]}")
        )
        key = digest(self._arm.arm_id, request.as_json())
        episode = self._store.find(key) or self._generate(key, prompt, request)
        self._times_asked[asked] += 1
        return episode.answer or ""

    def _request(self, prompt: str, schema: dict[str, Any] | None) -> Request:
        abilities = self._backend.abilities()
        if abilities.only:
            raise UserError(
                f"The model {self._backend.label} cannot read prose. Name another as the reflector."
            )
        request = Request(max_tokens=self._max_tokens, temperature=TEMPERATURE)
        if schema and "json_schema" in abilities.constraints:
            request = replace(request, constraint=("json_schema", schema))
        elif schema:
            prompt = prompts.template("reply_form.jinja").render(prompt=prompt, schema=json.dumps(schema))
        messages = [write_message(Message.of("user", prompt))]
        if abilities.text:
            return replace(request, prompt=abilities.template().render(messages))
        return replace(request, messages=messages)

    def _generate(self, key: str, prompt: str, request: Request) -> Trajectory:
        if self._budget.is_spent:
            raise exhausted(self._budget)
        backend, started_at = self._backend, now()
        if self._max_tokens == DEFAULT_TOKENS and may_think(backend.abilities()):
            request = with_room(request)

        async def generate() -> Reply:
            study, kind = self._study.updated(concurrency=1), request.constraint and request.constraint[0]
            async with pool_with("reflector", backend, study, [kind], self._budget) as pool:
                return await Boundary(pool).generate(request, role="reflector")

        try:
            reply = complete(generate())
        except UserError:
            raise
        except ContextOverflow as error:
            cure = "Show it fewer records, or cut them with max_tokens."
            raise UserError(f"The prompt does not fit in the context of {backend.label}. {cure}") from error
        except Exception as error:
            cure = "Start the search again, and it goes on from here."
            raise UserError(f"The reflector {backend.label} failed: {describe(error)}. {cure}") from error
        abilities = backend.abilities()
        template = abilities.template() if abilities.text else None
        opens = bool(template and not request.constraint and template.opens_thinking())
        thought, answer, _ = (template.think_tags if template else THINK).split(reply.text, opens)
        step = Step(
            module_id=ModuleId("reflector"),
            thought=reply.reasoning or thought,
            attempts=[attempt_of(reply, "truncated" if reply.truncated else "accepted")],
            timing=Timing(started_at=started_at, model_s=reply.seconds),
        )
        record = Trajectory(
            episode_key=key,
            arm=self._arm,
            task=Task(env="reflection", task_id=key, input=prompt),
            role="ask",
            weights=backend.weights,
            steps=[step],
            end_reason="finished",
            answer=answer.strip(),
            started_at=started_at,
        )
        self._writer.write(record)
        self._writer.flush()
        return record
