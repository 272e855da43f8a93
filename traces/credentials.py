"""Find this process's secrets: in its variables, in `.env` files and in the commands that it is given.

A secret is replaced by a stand-in that has a short hash of it. So two secrets stay two, and whoever holds a
secret can put it back to score an episode or to replay it.
"""

import hashlib
import json
import logging
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote, unquote

SHORTEST_SECRET = 8
STAND_IN = re.compile(r"\[redacted [0-9a-f]{4}\]")

_SHORTEST_WITH_A_DIGIT = 6
_HASH_ROUNDS = 100_000

_PASSWORD_WORD = re.compile(r"\w*(password|passwd|passphrase|secret)s?|pass|pwd|pw")
_KEY_WORD = re.compile(
    r"(api|access|private|\w*ai)?keys?|\w*token|credentials?|auth|authorization|pat|dsn|cookie|webhook"
)
# These say where a secret is or how it is used, as in TOKEN_FILE and AUTH_TYPE.
_ABOUT_A_SECRET = re.compile(r"file|path|dir|sock|env|name|user|username|type|mode|method|host|domain|limit")
_OTHER_SENSES = re.compile(
    r"(sort|partition|cache|public|input|output)_key|(max|stop|bos|eos|pad)_token|(auth|token)_ur[li]|^pwd$"
)
# Manuals print these for servers that check nothing. They are no one's secret, and most are also words.
_PLACEHOLDERS = re.compile(
    r"anything|changeme|dummy|empty|false|lm-studio|none|not-needed|ollama|password|placeholder|postgres|test|true"
    r"|whyloop",
    re.IGNORECASE,
)
_IN_A_URL = re.compile(r"://[^\s/:@]*:([^\s/]+)@|://([^\s/:@]{20,})@")
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]+)["']?\s*[=:]\s*["']?(?:(?:Bearer|Basic) )?(?=([^\s"'&]+))""")
_WELL_KNOWN = re.compile(r"\b(?:sk-|gh[pousr]_|github_pat_|hf_|xox[abp]-|AIza)[\w-]{20,}")
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*KEY-----(.*?)-----END", re.S)
_AFTER_A_SCHEME = re.compile(r"\b(?:Bearer|Basic) ([\w.~+/=-]{8,})")
_USER_FLAGS = ("-u", "--user", "--proxy-user")
_TEMPLATE_ENDINGS = (".example", ".sample", ".template", ".dist")

_noted: set[str] = set()

# It would warn of each line that it cannot read, in a file that the user never gave us.
logging.getLogger("dotenv").addHandler(logging.NullHandler())


def known_secrets() -> set[str]:
    """Return what has been noted, with the secrets of the environment and of the current folder."""
    return _noted | _in_environment(tuple(os.environ.items())) | _in_current_folder(Path.cwd())


def note_key(key: str) -> None:
    """Treat a key that is in use as a secret, wherever it came from."""
    if _stands_alone(key) and not _PLACEHOLDERS.fullmatch(key):
        _noted.add(key)


def note_variables(variables: Mapping[str, str]) -> None:
    _noted.update(_in_variables(variables.items()))


def note_command(command: str) -> None:
    _noted.update(_in_command(command))


def note_folder(folder: Path) -> None:
    """Note the secrets of the `.env` files in a folder, above it, and in the two levels below it."""
    below = [*folder.glob("*/.env*"), *folder.glob("*/*/.env*")]
    _noted.update(_in_files([*_files_at_or_above(folder), *below]))


def masked(text: str, secrets: Iterable[str] | None = None) -> str:
    """Replace these secrets, or else all that are known, by their stand-ins."""
    for secret in spellings(known_secrets() if secrets is None else secrets):
        if secret in text:
            text = text.replace(secret, stand_in(secret))
    return text


@cache
def stand_in(secret: str) -> str:
    """The hash is slow to compute and far too short to single out a password."""
    hashed = hashlib.pbkdf2_hmac("sha256", secret.encode(errors="replace"), b"whyloop", _HASH_ROUNDS)
    return f"[redacted {hashed.hex()[:4]}]"


def spellings(secrets: Iterable[str]) -> tuple[str, ...]:
    """List the forms that secrets take in stored text, the longest first."""
    return _spellings(frozenset(secrets))


@cache
def _spellings(secrets: frozenset[str]) -> tuple[str, ...]:
    forms = {*secrets, *(quote(secret, safe="", errors="replace") for secret in secrets)}
    for _ in range(2):  # A tool's result may be JSON, and a request holds that as JSON again.
        forms |= {json.dumps(form, ensure_ascii=escapes)[1:-1] for form in forms for escapes in (True, False)}
    return tuple(sorted(forms, key=lambda form: (-len(form), form)))


@cache
def _in_environment(variables: tuple[tuple[str, str], ...]) -> set[str]:
    return set(_in_variables(variables))


@cache
def _in_current_folder(folder: Path) -> set[str]:
    return set(_in_files(_files_at_or_above(folder)))


def _files_at_or_above(folder: Path) -> list[Path]:
    above = [parent / name for parent in folder.absolute().parents for name in (".env", ".env.local")]
    return [*folder.glob(".env*"), *folder.glob("*.env"), *above]


def _in_files(paths: Iterable[Path]) -> Iterator[str]:
    for path in paths:
        with suppress(OSError):  # What we cannot read, an agent cannot either.
            if path.is_file() and not path.name.endswith(_TEMPLATE_ENDINGS):
                from dotenv import dotenv_values

                with path.open(encoding="utf-8-sig", errors="replace") as file:
                    values = dotenv_values(stream=file)
                yield from _in_variables((name, value or "") for name, value in values.items())


def _in_variables(variables: Iterable[tuple[str, str]]) -> Iterator[str]:
    for name, value in variables:
        yield from _if_secret(name, value.strip(), written=f"{name}={value.strip()}")
        if "," in value and " " not in value:  # An agent may take turns with several keys.
            for each in value.split(","):
                yield from _if_secret(name, each, written=f"{name}={each}")
        if name != "WHYLOOP_REDACT":
            yield from _in_text(value)


def _in_command(command: str) -> Iterator[str]:
    try:
        words = shlex.split(command)
    except ValueError:
        words = command.split()
    for flag, value in pairwise(words):
        last = re.split("[-_.]", flag.lower())[-1]  # So that --key-column is no key.
        names_a_secret = _KEY_WORD.fullmatch(last) or _PASSWORD_WORD.fullmatch(last)
        if flag.startswith("-") and names_a_secret and not value.startswith("-"):
            yield from _if_secret(flag, value, written=f"{flag} {value}")
        if flag in _USER_FLAGS and ":" in value:
            yield from _if_secret("password", value.partition(":")[2], written=f"{flag} {value}")
    for word in words:
        yield from _in_text(word)
        if " " in word and word != command:  # It may be a script for a shell.
            yield from _in_command(word)


def _in_text(text: str) -> Iterator[str]:
    """Find the keys in a URL, a header, a connection string or some JSON."""
    yield from _WELL_KNOWN.findall(text)
    yield from (token for token in _AFTER_A_SCHEME.findall(text) if re.search(r"\d", token))
    for body in _PRIVATE_KEY.findall(text):  # Its line breaks may be escaped, so each line is a secret.
        yield from filter(_stands_alone, re.split(r"\\[nr]|\s", body))
    for match in _IN_A_URL.finditer(text):
        password = match[1] or match[2]
        yield from _if_secret("password", password, written=f":{password}@")
        yield from _if_secret("password", unquote(password), written=f":{password}@")
    for match in _ASSIGNMENT.finditer(text):
        for value in {match[2], match[2].partition(";")[0]}:
            yield from _if_secret(match[1], value, written=match[0] + value)


def _if_secret(name: str, value: str, written: str) -> Iterator[str]:
    """A short password could be part of any text, so it is found only as it was `written`, with its name."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    is_password = any(_PASSWORD_WORD.fullmatch(word) for word in words)
    if not (is_password or any(_KEY_WORD.fullmatch(word) for word in words)):
        return
    if _ABOUT_A_SECRET.fullmatch(words[-1]) or _OTHER_SENSES.search("_".join(words)):
        return
    if value == "-----BEGIN":
        return
    is_reference = re.fullmatch(r"\$[A-Z_]+|\$?\{\w+\}", value) or os.path.lexists(value)
    if is_reference or _PLACEHOLDERS.fullmatch(value):
        return
    if _stands_alone(value) and (is_password or not value.isdigit()):
        yield value
    elif _PASSWORD_WORD.fullmatch(words[-1]) and len(value) > 1:
        yield written


def _stands_alone(value: str) -> bool:
    """Say whether a value is unlikely to be part of other text by chance."""
    is_mixed = re.search(r"\d", value) and re.search(r"[a-zA-Z]", value)
    return len(value) >= (_SHORTEST_WITH_A_DIGIT if is_mixed else SHORTEST_SECRET)
