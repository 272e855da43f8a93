"""Read pages from a dump of Wikipedia: FEVER's, HotpotQA's, or plain records of a title and a text."""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from ....traces.errors import UserError
from ...envs.records import read_records

# WikiExtractor, which made HotpotQA's dump, names its files wiki_00 and so on.
_RECORD_FILE = re.compile(r"(wiki_\d+|[^.].*\.(jsonl?|ndjson|parquet))(\.(bz2|gz|zst))?", re.I)
_ARCHIVE_SUFFIXES = {".tar", ".tgz", ".zip"}
_FEVER_MARKS = {"LRB": "(", "RRB": ")", "LSB": "[", "RSB": "]", "LCB": "{", "RCB": "}", "COLON": ":"}
_FEVER_MARK = re.compile(f"-({'|'.join(_FEVER_MARKS)})-")
_FEVER_LINE = re.compile(r"^\d+\t([^\t\n]*)", re.M)  # The sentence's links follow it, after more tabs.
_LINK = re.compile(r"<a href=[^<>]*>|</a>")
_SITE_NOTICE = "Pages for logged out editors learn more."
_SENTENCE_BREAK = re.compile(
    r"\n| (?<=[.!?] )(?<!\b[A-Z]\. )(?<!\b(?:Mr|Ms|Dr|St|Jr|Sr|Mt|No|vs)\. )(?<!\bMrs\. )(?![a-z(])"
)


class Page(NamedTuple):
    title: str
    sentences: Sequence[str]

    @classmethod
    def of(cls, title: str, sentences: Iterable[str]) -> "Page":
        return cls(clean_title(title), [kept for sentence in sentences if (kept := sentence.strip())])


def clean_title(title: str) -> str:
    return " ".join(unicodedata.normalize("NFC", html.unescape(title)).split())


def fever_text(text: str) -> str:
    return _FEVER_MARK.sub(lambda mark: _FEVER_MARKS[mark[1]], text)


def fever_title(page_id: str) -> str:
    """`Lost_-LRB-TV_series-RRB-` is `Lost (TV series)`."""
    return clean_title(fever_text(page_id).replace("_", " "))


class _Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    title: str | None = Field(validation_alias=AliasChoices("title", "search", "id"))
    text: str | list[str] | list[list[str]] | None = Field(union_mode="left_to_right")
    lines: str | None = None

    def page(self) -> Page:
        title, text = self.title or "", self.text or []
        if self.lines is not None:
            return Page.of(fever_title(title), map(fever_text, _FEVER_LINE.findall(self.lines)))
        if isinstance(text, str):
            return Page.of(title, _SENTENCE_BREAK.split(text.removeprefix(_SITE_NOTICE)))
        sentences = [each for part in text for each in ([part] if isinstance(part, str) else part)]
        if sentences and clean_title(sentences[0]) == clean_title(title):
            del sentences[0]
        return Page.of(title, (_LINK.sub("", sentence) for sentence in sentences))


def record_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if _RECORD_FILE.fullmatch(path.name) and path.is_file())


def page_files(corpus: Path) -> list[Path]:
    if not corpus.exists():
        raise UserError(f"There is no {corpus}. Check the path given as corpus.")
    if corpus.is_file() and _ARCHIVE_SUFFIXES.intersection(corpus.suffixes):
        raise UserError(f"{corpus} is an archive. Unpack it, and give its folder as corpus.")
    files = record_files(corpus) if corpus.is_dir() else [corpus]
    if not files:
        raise UserError(f"{corpus} holds no JSON, JSONL or Parquet file. Check the path given as corpus.")
    return files


def read_pages(files: Iterable[Path]) -> Iterator[Page]:
    return (record.page() for file in files for record in read_records(file, _Record))
