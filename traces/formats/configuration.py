"""Turn what a file records about its configuration into components, but for what cannot matter."""

import re
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

_CANNOT_MATTER = re.compile(
    "|".join(
        [
            r"cwds?|path|(?!.*(prompt|template|instruction|persona|import|system|config|skill)).*_(path|dir|folder|root)s?",
            r"(created|started|finished)(_at)?|(start|end)_time|timestamp|date",
            r"(job|run|trial|session|turn|thread|usage|agent|eval|request)_ids?|uuid",
            r"(\w+_)?(cach(e|ing))(_\w+)?",
            r"(\w+_)?concurren(t|cy)(_\w+)?|(num|max)_(workers|connections|threads)|batch(_sizes?)?",
            r"(\w+_)?logs?(_\w+)?|verbose|debug",
        ]
    ),
    re.IGNORECASE,
)
_LOOPBACK = ("localhost", "127.0.0.1", "0.0.0.0", "::1")


def components_of(
    config: Mapping[str, Any] | None, prefix: str = "", *, without: Collection[str] = ()
) -> dict[str, Any]:
    """`without` names what a format knows to be no setting of the arm, such as its task."""
    kept = _kept({name: value for name, value in (config or {}).items() if name not in without})
    return {prefix + name: value for name, value in kept.items()}


def _kept(value: Any) -> Any:
    """Of a file that is read, only the name counts, as its folder differs from machine to machine."""
    if isinstance(value, dict):
        items = ((name, _kept(item)) for name, item in value.items() if not _CANNOT_MATTER.fullmatch(name))
        return {name: item for name, item in items if item not in (None, "", [], {})}
    if isinstance(value, list):
        return [_kept(item) for item in value]
    if isinstance(value, str) and re.fullmatch(r"~?(/[\w.@+-]+){2,}/?", value):
        return PurePosixPath(value).name
    if isinstance(value, str) and re.fullmatch(r"https?://[\w.:@\[\]%-]+(/\S*)?", value):
        url = urlsplit(value)
        host = "localhost" if url.hostname in _LOOPBACK else url.netloc.rpartition("@")[2]
        return f"{url.scheme}://{host}{url.path}"
    return value
