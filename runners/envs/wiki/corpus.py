"""Pages by title, with SQLite's full-text search for titles that are near."""

import html
import json
import re
import sqlite3
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

SIMILAR_TITLES = 5

# Ranking costs time for each title that matches, so the commonest words of a query are left out.
_MOST_RANKED = 10_000
_MOST_WORDS = 32


class Page(NamedTuple):
    title: str
    sentences: Sequence[str]


def clean_title(title: str) -> str:
    return " ".join(unicodedata.normalize("NFC", html.unescape(title)).split())


def index_pages(database: sqlite3.Connection, pages: Iterable[Page]) -> None:
    """Of pages with one title, the first is kept."""
    database.executescript("""
        create table pages (id integer primary key, title text, folded text, sentences text, unique (folded, title));
        create virtual table titles using fts5 (title, content = pages, content_rowid = id, detail = none);
        create virtual table title_words using fts5vocab (titles, row);
    """)
    titled = ((clean_title(page.title), page.sentences) for page in pages)
    rows = ((title, title.casefold(), json.dumps(list(sentences))) for title, sentences in titled)
    with database:
        database.executemany("insert or ignore into pages (title, folded, sentences) values (?, ?, ?)", rows)
        database.execute("insert into titles (titles) values ('rebuild')")


class Corpus:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    @classmethod
    def in_memory(cls, pages: Iterable[Page]) -> "Corpus":
        database = sqlite3.connect(":memory:", check_same_thread=False)
        index_pages(database, pages)
        return cls(database)

    def page(self, title: str) -> Page | None:
        """In any letter case, and in the case given if several pages match."""
        title = clean_title(title)
        query = "select title, sentences from pages where folded = ? order by title != ?, id limit 1"
        row = self._database.execute(query, [title.casefold(), title]).fetchone()
        return Page(row[0], json.loads(row[1])) if row else None

    def similar(self, title: str) -> list[str]:
        unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", title.lower()))
        words = list(dict.fromkeys(re.findall(r"[^\W_]+", unaccented)))[:_MOST_WORDS]
        count = "select doc, term from title_words where term = ?"
        known = sorted(row for word in words for row in self._database.execute(count, [word]))
        rare = [
            word
            for index, (_, word) in enumerate(known)
            if sum(n for n, _ in known[: index + 1]) <= _MOST_RANKED
        ]
        if not known:
            return []
        match = " OR ".join(f'"{word}"' for word in rare) or " AND ".join(f'"{word}"' for _, word in known)
        query = """
            select title from pages join (
                select * from (select rowid as id, rank from titles where titles match ? limit ?) order by rank, id limit ?
            ) using (id) order by rank, id
        """
        return [title for (title,) in self._database.execute(query, [match, _MOST_RANKED, SIMILAR_TITLES])]
