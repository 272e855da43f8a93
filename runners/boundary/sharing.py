"""Generate each distinct request once: in flight, later in the run and, for local weights, in later runs."""

import asyncio
import json
import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import suppress

from ...schema.base import digest
from ...schema.messages import HttpResponse, dump_parts, load_parts
from ...traces.cache import GENERATIONS, cache_file
from ...traces.redaction import Redactor
from ..messages import Reply, changed
from ..models.base import Backend
from ..models.hosting import NoReply


class Sharing:
    def __init__(self, backend: Backend) -> None:
        self._model = digest(backend.identity, backend.weights, backend.replicate)
        self._in_flight: dict[str, asyncio.Future[Reply | None]] = {}
        # A served model can change under its name, so its replies go in a database that ends with the run.
        path = cache_file(GENERATIONS, f"{self._model}.sqlite") if backend.weights else ""
        self._redactor = Redactor.of_environment() if path else Redactor()
        self._database = sqlite3.connect(path, isolation_level=None)
        self._try("pragma journal_mode = wal")
        self._try("pragma synchronous = off")
        self._try("create table if not exists replies (key text primary key, reply text) without rowid")

    def key(self, request: object) -> str:
        # As text, since the order of a schema's keys can change the reply.
        return digest(self._model, json.dumps(request))

    async def once(self, key: str, generate: Callable[[], Awaitable[Reply]]) -> Reply:
        while key in self._in_flight:  # If that one is abandoned, the first that waited for it takes over.
            if reply := await asyncio.shield(self._in_flight[key]):
                return changed(reply, shared=True)
        if found := self._try("select reply from replies where key = ?", key):
            return changed(_loaded(found[0]), shared=True)
        pending = self._in_flight[key] = asyncio.get_running_loop().create_future()
        try:
            reply = await generate()
        except BaseException as error:
            if isinstance(error, Exception) and not isinstance(error, NoReply):
                pending.set_exception(error)
                pending.exception()  # There may be no one else to collect it.
            else:
                pending.set_result(None)
            raise
        finally:
            del self._in_flight[key]
        pending.set_result(reply)
        if self._redactor.json_text(text := _dumped(reply)) == text:  # No secret is written to the cache.
            self._try("insert or ignore into replies values (?, ?)", key, text)
        return reply

    def close(self) -> None:
        self._database.close()

    def _try(self, statement: str, *values: str) -> tuple[str, ...] | None:
        with suppress(sqlite3.DatabaseError):  # A damaged or locked cache costs time, and nothing else.
            return self._database.execute(statement, values).fetchone()


def _dumped(reply: Reply) -> str:
    return json.dumps({**vars(reply), "calls": dump_parts(reply.calls), "opaque": dump_parts(reply.opaque)})


def _loaded(text: str) -> Reply:
    fields = json.loads(text)
    for name in ("calls", "opaque"):
        fields[name] = load_parts(fields[name] or "[]")
    return Reply(**fields | {"http": fields["http"] and HttpResponse(*fields["http"])})
