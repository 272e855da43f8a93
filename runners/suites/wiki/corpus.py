"""The pages of a dump of Wikipedia, by title, with SQLite's full-text search for titles that are near.

A dump is FEVER's, HotpotQA's, or plain records of a title and a text.
"""

import html
import json
import re
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from ....schema.base import digest
from ....traces.cache import cache_file, content_hash, replacing
from ....traces.errors import UserError, log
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

SIMILAR_TITLES = 5

# Raise it when the same files would give another index.
_INDEX_VERSION = "1"
# Ranking costs time for each title that matches, so the commonest words of a query are left out.
_MOST_RANKED = 2_000
_MOST_SAMPLED = 500
_MOST_WORDS = 32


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


class Corpus:
    def __init__(self, database: sqlite3.Connection, content: str) -> None:
        self._database, self.hash = database, content
        self.n_pages, self.n_empty = database.execute("select pages, empty from counts").fetchone()

    @classmethod
    def in_memory(cls, pages: Sequence[Page]) -> "Corpus":
        database = sqlite3.connect(":memory:", check_same_thread=False)
        _index(database, pages)
        return cls(database, digest([page for page in pages if page.sentences]))

    @classmethod
    def on_disk(cls, files: Sequence[Path]) -> "Corpus":
        """The index is kept in the cache, under the files' content."""
        content = digest(_INDEX_VERSION, [content_hash(file) for file in files])
        path = cache_file("corpora", f"{content}.sqlite")
        with suppress(sqlite3.DatabaseError):  # It is missing or damaged.
            return cls(_read_only(path), content)
        named = files[0] if len(files) == 1 else f"{len(files):,} files"
        log.info(f"Indexing the pages of {named}; later runs take the index from the cache.")
        try:
            with replacing(path) as draft, closing(sqlite3.connect(draft)) as database:
                _index(database, read_pages(files))
        except sqlite3.OperationalError as error:
            raise UserError(
                f"Cannot write the index {path}: {error}. Make room, or point XDG_CACHE_HOME elsewhere."
            ) from error
        return cls(_read_only(path), content)

    def __contains__(self, title: str) -> bool:
        query = "select 1 from pages where folded = ?"
        return bool(self._database.execute(query, [clean_title(title).casefold()]).fetchone())

    def page(self, title: str) -> Page | None:
        """Find a title in any letter case, and in the case given if several pages match."""
        title = clean_title(title)
        query = "select title, sentences from pages where folded = ? order by title != ?, id limit 1"
        row = self._database.execute(query, [title.casefold(), title]).fetchone()
        return Page(row[0], json.loads(row[1])) if row else None

    def similar(self, title: str) -> list[str]:
        words = _words(title)[:_MOST_WORDS]
        count = "select n_titles, word from words where word = ?"
        known = sorted(row for word in words for row in self._database.execute(count, [word]))
        rarest_first = [f'"{word}"' for _, word in known]
        if n_rare := sum(total <= _MOST_RANKED for total in accumulate(n for n, _ in known)):
            best = "select rowid, rank from titles where titles match ? order by rank, rowid limit ?"
            return self._titles(best, " OR ".join(rarest_first[:n_rare]), SIMILAR_TITLES)
        if not known:
            return []
        # The index's own ranking reads every title that has one of the words, and these are all common.
        some = "select rowid, 0 as rank from titles where titles match ? limit ?"
        found = self._titles(some, " ".join(rarest_first[:2]), _MOST_SAMPLED)
        found = found or self._titles(some, rarest_first[0], _MOST_SAMPLED)
        return sorted(found, key=lambda each: len(set(words) ^ set(_words(each))))[:SIMILAR_TITLES]

    def _titles(self, matches: str, match: str, limit: int) -> list[str]:
        query = f"select title from ({matches}) as found join pages on id = found.rowid order by rank, id"
        return [title for (title,) in self._database.execute(query, [match, limit])]


def _words(title: str) -> list[str]:
    """Return the distinct words, as the full-text index reads them."""
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", title.lower()))
    return list(dict.fromkeys(re.findall(r"[^\W_]+", unaccented)))


def _read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.absolute().as_uri()}?immutable=1&mode=ro", uri=True, check_same_thread=False
    )


def _index(database: sqlite3.Connection, pages: Iterable[Page]) -> None:
    """Of pages with one title, the first is kept."""
    n_empty = 0

    def rows() -> Iterator[tuple[str, str, str]]:
        nonlocal n_empty
        for title, sentences in pages:
            if title and sentences:
                yield title, title.casefold(), json.dumps(sentences, ensure_ascii=False)
            else:
                n_empty += 1

    database.executescript("""
        pragma journal_mode = off;
        pragma cache_size = -200000;
        create table pages (
            id integer primary key, title text, folded text, sentences text, unique (folded, title)
        );
    """)
    database.executemany("insert or ignore into pages (title, folded, sentences) values (?, ?, ?)", rows())
    # The full-text index counts a word's titles by reading them all, so the counts are kept apart.
    database.executescript(f"""
        create virtual table titles using fts5 (title, content = pages, content_rowid = id, detail = none);
        insert into titles (titles) values ('rebuild');
        create virtual table temp.vocabulary using fts5vocab (main, titles, row);
        create table words (word text primary key, n_titles integer) without rowid;
        insert into words select term, doc from vocabulary;
        create table counts as select count(*) as pages, {n_empty} as empty from pages;
    """)
