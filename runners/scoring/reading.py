"""Have a model read episodes and answer in a fixed form. A reply that the store has is not paid for again."""

from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

from ...schema import Trajectory
from ...schema.blind import blind
from ...traces import Store
from ...traces.errors import log
from ...traces.store.writer import Writer
from ..boundary.asking import Asker, Schema, reply_in
from ..boundary.pool import Pool
from ..messages import ContextOverflow
from .stage import Unscored

# The characters that each tool's result may keep, while the prompt does not fit.
_ROOMS = (None, 4000, 1000, 200)
_TRIES = 2
_TEMPERATURE_OF_A_RETRY = 0.7


class Reading:
    def __init__(self, asker: Asker, store: Store, writer: Writer, pool: Pool) -> None:
        self._asker, self._writer, self._pool = asker, writer, pool
        self._replies = store.replies(asker.arm.arm_id)
        self._n_cut = 0

    @property
    def at_once(self) -> int:
        return self._pool.concurrency_of(self._asker.backend)

    def line(self, entry: Mapping[str, object]) -> str:
        return self._asker.as_data(entry)

    def lines(self, episode: Trajectory, room: int | None, *, numbered: bool = False) -> list[str]:
        return [
            self.line(
                ({"step": step} if numbered and step is not None else {})
                | {kind: _shortened(text, room) if kind == "result" else text}
            )
            for kind, text, step in blind(episode)
        ]

    async def ask(self, prompt: Callable[[int | None], str], schema: Schema) -> tuple[dict[str, Any], str]:
        """`prompt` is given the room for a result. Return the reply, and a sentence if anything was cut."""
        tried = None
        for room in _ROOMS:
            if (text := prompt(room)) == tried:
                continue
            try:
                reply = await self._reply_to(tried := text, schema)
            except ContextOverflow:
                continue
            self._n_cut += room is not None
            return reply, f"(Read with each tool result cut to {room:,} characters.) " if room else ""
        raise Unscored(
            f"It does not fit in the context of {self._asker.backend.label}, even with its tool results cut "
            f"to {_ROOMS[-1]} characters. Use a larger model, or raise {self._asker.arm.strategy}.context."
        )

    def tell_of_cuts(self) -> None:
        if self._n_cut:
            log.warning(
                f"{self._n_cut} transcripts were too long for {self._asker.backend.label}, which read them "
                "with the middle of their long tool results left out. The reason of each says so."
            )

    async def _reply_to(self, prompt: str, schema: Schema) -> dict[str, Any]:
        asker, n_paid, said = self._asker, 0, ""
        for number in count():
            warmth = _TEMPERATURE_OF_A_RETRY if number else 0.0
            request = asker.request(prompt, schema, seed=number, temperature=warmth)
            if (key := asker.key(request)) not in self._replies:
                if n_paid == _TRIES:
                    break
                if self._pool.budget.is_spent:
                    raise Unscored("The run has spent its --max-cost.")
                self._writer.write(record := await asker.ask(self._pool, prompt, request, "scoring"))
                self._replies[key], n_paid = record.answer or "", n_paid + 1
            if reply := reply_in(said := self._replies[key], schema):
                return reply
        raise Unscored(f"{asker.backend.label} did not reply in the form that was asked for: {said!r:.200}")


def _shortened(text: str, room: int | None) -> str:
    if room is None or len(text) <= room:
        return text
    return f"{text[: room // 2]} [{len(text) - room:,} characters left out] {text[-room // 2 :]}"
