"""The record: a request that has a reply, in the store or in this run, is not paid for again."""

import asyncio
import hashlib
import json
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count
from typing import Any, NamedTuple

from ...schema.base import digest, to_json
from ...schema.messages import HttpResponse, dump_parts, load_parts
from ...traces.wire.rewriting import needs_server_state
from ..messages import Reply, Request, changed
from .budget import LimitReached

FORK = "fork"
"""Under this key of its metadata, a rehearsal has the key of the request at which it was stopped."""
FORK_REQUEST = "fork_request"
"""Under this key it has that request, in JSON."""

_KEY_LENGTH = 16
# Clients put the ids of their sessions in these fields, which no model reads.
UNREAD_FIELDS = ("metadata", "client_metadata", "user", "safety_identifier", "prompt_cache_key")
_BETA_HEADERS = ("anthropic-beta", "openai-beta")
_BLANK = vars(Reply())


class Unrecorded(LimitReached):
    """A rehearsal may spend nothing, and has come to a request that the record does not hold."""


class Recorded(NamedTuple):
    reply_id: str
    """The key of the request, and then random characters, since a request may have had several replies."""
    reply: Reply
    replied_at: float
    generating_s: float
    """An outside agent's time limit is charged this much, which leaves out the wait in a queue."""


Generate = Callable[[], Awaitable[tuple[Reply, float]]]


@dataclass
class Record:
    """The replies on which the episodes of one model, task and sample may draw."""

    stored: Sequence[Mapping[str, Recorded]] = ()
    """The replies of each stored episode, by their keys. Where two episodes differ, the first is followed."""
    is_rehearsal: bool = False
    labels: Mapping[str, Any] = field(default_factory=dict)
    """These fields go into the `Trajectory` of each episode."""
    fresh: dict[str, asyncio.Future[Recorded | None]] = field(default_factory=dict)
    is_current: dict[str, bool] = field(default_factory=dict)
    """Each stored reply is judged once, or a server that changes its fingerprint would part the arms."""


class Tape:
    """One episode's way through a record."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._followed = record.stored
        self._keys: set[str] = set()
        self._asked: list[str] = []
        self._used: list[Recorded] = []
        self._own: list[Recorded] = []
        self._needs_server = False
        self._id_ending = secrets.token_hex(3)
        self._written: dict[str, tuple[object, str]] = {}
        """Each field of an outside agent's latest request, with its JSON."""
        self.metadata: dict[str, str] = {}

    @property
    def fields(self) -> dict[str, Any]:
        """The fields of the episode's `Trajectory`."""
        oldest = min((each.replied_at for each in self._used), default=None)
        # What leans on a server's state is of no use to a later run, when the server may have dropped it.
        is_kept = self._own and not self._needs_server
        used = [] if self._needs_server and self._record.is_rehearsal else self._used
        return {
            **self._record.labels,
            "asked_hash": digest(sorted(self._asked)),
            "reply_ids": " ".join(sorted(each.reply_id for each in used)),
            "replied_at": oldest and datetime.fromtimestamp(oldest, UTC),
            "replies": _dump(self._own) if is_kept else None,
        }

    def note(self, text: str) -> None:
        """Add to what the episode's `asked_hash` covers."""
        self._asked.append(_hash(text))

    def as_asked(self, request: Request) -> str:
        """Write all of a request that can change its reply, such as the order of a schema's keys."""
        if request.http is None:
            return request.json_text
        http = request.http
        betas = [http.headers.get(name) for name in _BETA_HEADERS]
        head = ", ".join(json.dumps(each) for each in (http.wire.format, http.query, betas))
        names = sorted(http.body.keys() - UNREAD_FIELDS)
        body = ", ".join(self._field(name, http.body[name]) for name in names)
        return f"[{head}, {{{body}}}]"

    def _field(self, name: str, value: object) -> str:
        """A request comes here before and after its edits, which leave most of its fields as they were."""
        if name not in self._written or self._written[name][0] is not value:
            self._written[name] = value, f"{json.dumps(name)}: {json.dumps(value)}"
        return self._written[name][1]

    async def answer(
        self, request: Request, model: str, generate: Generate, is_current: Callable[[Reply], Awaitable[bool]]
    ) -> Recorded:
        """`model` names what answers, and `is_current` says whether that model would give a stored reply."""
        asked = _hash(self.as_asked(request))
        if request.http is None:  # The gateway notes an outside agent's request, before it is edited.
            self._asked.append(asked)
        # An episode that repeats a request wants another reply, so the nth matches only the nth.
        keys = (_hash(f"{model} {asked} {nth}") for nth in count())
        key = next(key for key in keys if key not in self._keys)
        needs_server = bool(request.http and needs_server_state(request.http.body))
        self._needs_server |= needs_server
        self._keys.add(key)
        try:
            found = None if needs_server else self._stored(key)
            if found and self._record.is_current.setdefault(found.reply_id, await is_current(found.reply)):
                self._followed = [each for each in self._followed if each.get(key) is found]
                found = _reused(found)
            elif self._record.is_rehearsal:
                sent = request.http.body if request.http else request.as_json()
                self.metadata = self.metadata or {FORK: key, FORK_REQUEST: json.dumps(sent)}
                raise Unrecorded
            elif needs_server:
                found = await self._generate(key, generate)
            else:
                found = await self._once(key, generate)
        except BaseException:
            self._keys.remove(key)  # A request that failed does not count, so its retry takes its place.
            raise
        self._used.append(found)
        return found

    def _stored(self, key: str) -> Recorded | None:
        """Keep to the stored episodes that have had the same replies so far, for as long as there are any."""
        return next((each[key] for each in (*self._followed, *self._record.stored) if key in each), None)

    async def _once(self, key: str, generate: Generate) -> Recorded:
        fresh = self._record.fresh
        while key in fresh:  # If that one fails, the first that waited for it takes over.
            if found := await asyncio.shield(fresh[key]):
                return _reused(found)
        pending = fresh[key] = asyncio.get_running_loop().create_future()
        try:
            found = await self._generate(key, generate)
        except BaseException:
            fresh.pop(key).set_result(None)
            raise
        pending.set_result(found)
        return found

    async def _generate(self, key: str, generate: Generate) -> Recorded:
        reply, generating_s = await generate()
        self._own.append(Recorded(key + self._id_ending, reply, time.time(), generating_s))
        return self._own[-1]


def keys_of(reply_ids: Iterable[str]) -> set[str]:
    return {reply_id[:_KEY_LENGTH] for reply_id in reply_ids}


def by_key(reply_ids: Iterable[str], replies: Mapping[str, Recorded]) -> dict[str, Recorded]:
    """Look up an episode's replies. Some may be gone, with a removed or a redacted episode."""
    return {each[:_KEY_LENGTH]: replies[each] for each in reply_ids if each in replies}


def load_replies(texts: Iterable[str | None]) -> dict[str, Recorded]:
    """Read the `replies` of some stored episodes, by their ids."""
    found = {}
    for text in filter(None, texts):
        for reply_id, fields, replied_at, generating_s in json.loads(text):
            for name in fields.keys() & {"calls", "opaque"}:
                fields[name] = load_parts(fields[name])
            if "http" in fields:
                fields["http"] = HttpResponse(*fields["http"])
            found[reply_id] = Recorded(reply_id, Reply(**fields), replied_at, generating_s)
    return found


def _dump(replies: Iterable[Recorded]) -> str:
    rows = []
    for each in replies:
        fields = {name: value for name, value in vars(each.reply).items() if value != _BLANK[name]}
        for name in fields.keys() & {"calls", "opaque"}:
            fields[name] = dump_parts(fields[name]) or "[]"
        rows.append([each.reply_id, fields, round(each.replied_at, 3), round(each.generating_s, 4)])
    return to_json(rows)


def _reused(found: Recorded) -> Recorded:
    return found._replace(reply=changed(found.reply, shared=True))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:_KEY_LENGTH]
