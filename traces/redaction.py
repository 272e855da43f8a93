"""Take secrets out of records: the values of key variables, and whatever the user's patterns match."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Self

from ..schema import Attempt, Step
from ..schema.base import digest, to_json
from ..schema.request_log import RequestLog
from .errors import UserError

STAND_IN = "[redacted]"
PATTERNS_VARIABLE = "WHYLOOP_REDACT"

# Local servers take keys such as "none" and "EMPTY", which are also words.
SHORTEST_SECRET = 8
_KEY_VARIABLE = re.compile(r"\w*API_KEY|ANTHROPIC_AUTH_TOKEN|HF_TOKEN|RAY_AUTH_TOKEN")

key_variables: set[str] = set()
"""The variables of other names from which this process has read a key."""


def redact(text: str, secrets: Iterable[str], stand_in: str = STAND_IN) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, stand_in)
    return text


class Redactor:
    """Replaces secrets and patterns in texts. A redactor that has nothing to look for is false."""

    def __init__(self, secrets: Iterable[str] = (), patterns: Iterable[str] = ()) -> None:
        spellings = {form for each in secrets if len(each) >= SHORTEST_SECRET for form in _spellings(each)}
        self._secrets = sorted(spellings, key=len, reverse=True)
        self._patterns = [_compiled(pattern) for pattern in patterns]
        self.found = 0
        """The number of places at which something has been replaced."""

    @classmethod
    def of_environment(cls, secrets: Iterable[str] = (), patterns: Iterable[str] = ()) -> Self:
        named = (name for name in os.environ if name in key_variables or _KEY_VARIABLE.fullmatch(name))
        lines = os.environ.get(PATTERNS_VARIABLE, "").splitlines()
        listed = [line.strip() for line in lines if line.strip()]
        return cls([*secrets, *(os.environ[name].strip() for name in named)], [*patterns, *listed])

    def __bool__(self) -> bool:
        return bool(self._secrets or self._patterns)

    def text(self, text: str, *, is_name: bool = False) -> str:
        """Redact a text. In a name, a pattern's match leaves a hash, or tasks and arms would merge."""
        for secret in self._secrets:
            if secret in text:
                self.found += text.count(secret)
                text = text.replace(secret, STAND_IN)
        for pattern in self._patterns:
            text = pattern.sub(partial(self._stand_in, is_name), text)
        return text

    def value(self, value: Any, *, is_name: bool = False) -> Any:
        """Redact the texts at any depth of a JSON value."""
        if isinstance(value, str):
            return self.text(value, is_name=is_name)
        if isinstance(value, dict):
            pairs = value.items()
            return {self.value(k, is_name=True): self.value(v, is_name=is_name) for k, v in pairs}
        if isinstance(value, list | tuple):
            return type(value)(self.value(item, is_name=is_name) for item in value)
        return value

    def json_text(self, text: str, *, is_name: bool = False) -> str:
        """Redact the values in a JSON text. A pattern that ran over the whole could take its quotes."""
        if not self._may_hold(text):
            return text
        try:
            old = json.loads(text)
        except ValueError:
            return self.text(text, is_name=is_name)
        new = self.value(old, is_name=is_name)
        return text if new == old else to_json(new)

    def steps(self, steps: Sequence[Step]) -> Sequence[Step]:
        """Redact steps, and encode their requests anew. Return the same object if they hold no secret."""
        if not (self and any(map(self._may_hold, _texts(steps)))):
            return steps
        found_before = self.found
        clean = []
        old_logs, new_logs = defaultdict(RequestLog), defaultdict(RequestLog)
        for step in steps:
            old, new = old_logs[step.segment], new_logs[step.segment]
            calls = [
                call.model_copy(update=self._fields(call, "name", "arguments", "result"))
                for call in step.tool_calls
            ]
            attempts = [self._attempt(each, old, new) for each in step.attempts]
            texts = self._fields(step, "thought", "action", "observation", "shown")
            clean.append(step.model_copy(update=texts | {"tool_calls": calls, "attempts": attempts}))
            old.advance(step)
            new.advance(clean[-1])
        return clean if self.found > found_before else steps

    def _attempt(self, attempt: Attempt, old: RequestLog, new: RequestLog) -> Attempt:
        fields = self._fields(attempt, "reply", "served_by")
        fields["parts"] = attempt.parts and self.json_text(attempt.parts)
        if attempt.request_edit:
            fields["request_edit"] = new.edit(self.value(json.loads(old.apply(attempt.request_edit))))
        return attempt.model_copy(update=fields)

    def _fields(self, record: object, *names: str) -> dict[str, Any]:
        return {name: self.value(getattr(record, name)) for name in names}

    def _may_hold(self, json_text: str) -> bool:
        return bool(self._patterns) or any(secret in json_text for secret in self._secrets)

    def _stand_in(self, is_name: bool, match: re.Match[str]) -> str:
        if not match[0] or (match[0] in STAND_IN and STAND_IN in match.string):
            return match[0]
        self.found += 1
        return f"[redacted {digest(match[0])[:8]}]" if is_name else STAND_IN


def _texts(steps: Sequence[Step]) -> Iterator[str]:
    """Yield each step and each whole request, since an edit may begin in the middle of a secret."""
    logs: dict[int, RequestLog] = defaultdict(RequestLog)
    for step in steps:
        yield step.model_dump_json()
        for attempt in step.attempts:
            if attempt.request_edit:
                yield logs[step.segment].apply(attempt.request_edit)
        logs[step.segment].advance(step)


def _spellings(secret: str) -> set[str]:
    """Escape a secret up to twice: a tool's result may be JSON, and a request holds that as JSON again."""
    forms = {secret}
    for _ in range(2):
        forms |= {encode(form)[1:-1] for form in forms for encode in (json.dumps, to_json)}
    return forms


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:  # The pattern may itself be the secret, so it is not quoted.
        raise UserError(f"A pattern to redact is no regular expression: {error}. Mend it.") from None
