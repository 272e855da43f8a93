"""Generate each distinct request once: in flight, later in the run and, for local weights, in later runs."""

import asyncio
import json
import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from ...schema.base import digest
from ..backends.base import Backend
from ..common.cache import cache_file
from ..messages import Reply, Request


class Sharing:
    def __init__(self, backend: Backend) -> None:
        self._model = digest(backend.identity, backend.weights, backend.replicate)
        self._in_flight: dict[str, asyncio.Future[Reply]] = {}
        # A served model can change under its name, so its replies go in a database that ends with the run.
        path = cache_file("generations", f"{self._model}.sqlite") if backend.weights else ""
        self._database = sqlite3.connect(path, isolation_level=None)
        self._try("pragma journal_mode = wal")
        self._try("pragma synchronous = off")
        self._try("create table if not exists replies (key text primary key, reply text) without rowid")

    async def once(self, request: Request, generate: Callable[[Request], Awaitable[Reply]]) -> Reply:
        # As text, since the order of a schema's keys can change the reply.
        key = digest(self._model, json.dumps(request.as_json()))
        if key in self._in_flight:
            return replace(await asyncio.shield(self._in_flight[key]), shared=True)
        if found := self._try("select reply from replies where key = ?", key):
            return replace(Reply(**json.loads(found[0])), shared=True)
        pending = self._in_flight[key] = asyncio.get_running_loop().create_future()
        try:
            reply = await generate(request)
        except BaseException as error:
            # Those that waited for an abandoned generation were not cancelled themselves, so they fail.
            pending.set_exception(
                error if isinstance(error, Exception) else RuntimeError("generation aborted")
            )
            pending.exception()  # There may be no one else to collect it.
            raise
        finally:
            del self._in_flight[key]
        pending.set_result(reply)
        self._try("insert or ignore into replies values (?, ?)", key, json.dumps(vars(reply)))
        return reply

    def close(self) -> None:
        self._database.close()

    def _try(self, statement: str, *values: str) -> tuple[str, ...] | None:
        with suppress(sqlite3.DatabaseError):  # A damaged or locked cache costs time, and nothing else.
            return self._database.execute(statement, values).fetchone()
