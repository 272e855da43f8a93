"""The shop's products, and a BM25 index of them that is built once and kept in the cache."""

import json
import math
import random
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import tantivy
from pydantic import BaseModel
from rich.console import Console
from rich.progress import Progress

from ....schema.base import digest, storable
from ....traces.cache import cache_file, content_hash
from ....traces.errors import UserError, log
from ....traces.source import FAULTS, TraceFile, cause_of

MOST_RESULTS = 50

# Raise it when the same files would give another index.
_INDEX_VERSION = "1"
_UNPRICED = 100.0
_LONGEST_ID = 10
_MOST_WORDS = 200
_WORDS = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple()).filter(tantivy.Filter.lowercase())


class Product(BaseModel):
    asin: str
    title: str
    description: str
    bullets: list[str]
    query: str
    """WebShop's authors found the product by this search."""
    categories: list[str]
    prices: list[float]
    """A product has one price, or the two ends of a range."""
    options: dict[str, list[str]]
    attributes: list[str]
    instruction: str | None
    wanted_attributes: list[str]

    @property
    def n_variants(self) -> int:
        return math.prod(map(len, self.options.values()))


class Catalogue:
    def __init__(self, products: Path, attributes: Path, seed: int) -> None:
        self.seed, self.hash = seed, digest(_INDEX_VERSION, content_hash(products), content_hash(attributes))
        folder = cache_file("shops", self.hash)
        if not folder.exists():
            _build(folder, products, attributes)
        index = tantivy.Index.open(str(folder))
        self._schema, self._searcher = index.schema, index.searcher()
        self.variants: dict[str, int] = json.loads((folder / "goals.json").read_text(encoding="utf-8"))
        """Each product that has an instruction has this many combinations of its options."""
        self.get = lru_cache(4096)(self._get)

    def __len__(self) -> int:
        return self._searcher.num_docs

    def __getitem__(self, asin: str) -> Product:
        if (product := self.get(asin)) is None:
            raise KeyError(asin)
        return product

    def price(self, product: Product) -> float:
        """Draw a price within the product's range, the same in every episode."""
        return random.Random(f"{self.seed}/{product.asin}").uniform(product.prices[0], product.prices[-1])

    def search(self, text: str) -> list[str]:
        """Return the ids of the best matches. What an agent writes is words, never a query's syntax."""
        words = _analyser().analyze(text)[:_MOST_WORDS]
        terms = [
            (tantivy.Occur.Should, tantivy.Query.term_query(self._schema, "text", each, "freq"))
            for each in words
        ]
        hits = self._searcher.search(tantivy.Query.boolean_query(terms), MOST_RESULTS, count=False).hits
        ranked = sorted((-score, self._searcher.doc(place)["asin"][0]) for score, place in hits)
        return [asin for _, asin in ranked]

    def _get(self, asin: str) -> Product | None:
        hits = self._searcher.search(tantivy.Query.term_query(self._schema, "asin", asin), 1).hits
        return Product.model_validate_json(self._searcher.doc(hits[0][1])["record"][0]) if hits else None


@lru_cache(1)
def _analyser() -> tantivy.TextAnalyzer:
    """Words are read as by Lucene's analyser for English."""
    return _WORDS.filter(tantivy.Filter.stopword("english")).filter(tantivy.Filter.stemmer("english")).build()


def _build(folder: Path, products: Path, attributes: Path) -> None:
    log.info(f"Indexing the products of {products}. Later runs take the index from the cache.")
    schema = tantivy.SchemaBuilder().add_text_field("asin", stored=True, tokenizer_name="raw")
    schema.add_text_field("text", tokenizer_name="english", index_option="freq")
    schema.add_bytes_field("record", stored=True)
    draft, variants = Path(tempfile.mkdtemp(dir=folder.parent)), {}
    try:
        index = tantivy.Index(schema.build(), str(draft))
        index.register_tokenizer("english", _analyser())
        writer = index.writer(num_threads=1)
        for product in _products(products, attributes):
            options = ", and ".join(
                f"{name}: {', '.join(values)}" for name, values in product.options.items()
            )
            text = " ".join([product.title, product.description, *product.bullets[:1], options])
            writer.add_document(
                tantivy.Document(asin=product.asin, text=text, record=product.model_dump_json().encode())
            )
            if product.instruction and product.wanted_attributes:
                variants[product.asin] = product.n_variants
        writer.commit()
        writer.wait_merging_threads()
        (draft / "goals.json").write_text(json.dumps(variants), encoding="utf-8")
        with suppress(OSError):  # Another run has built it meanwhile.
            draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def json_object(path: Path) -> dict[str, Any]:
    try:
        if isinstance(found := json.loads(path.read_text(encoding="utf-8-sig")), dict):
            return storable(found)
    except ValueError as error:
        raise UserError(f"{path} is not JSON in UTF-8: {error}. Get it again.") from None
    raise UserError(f"{path} has to be one JSON object, with an entry for each product's id.")


def _products(path: Path, attributes: Path) -> Iterator[Product]:
    known, seen, source = json_object(attributes), {"nan"}, TraceFile(path)
    console = Console(stderr=True)
    try:
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            for fields in bar.track(source.records(), len(known), description="products"):
                if (asin := fields["asin"]) not in seen and len(asin) <= _LONGEST_ID:
                    seen.add(asin)
                    yield _product(storable(fields), known.get(asin, {}))
    except FAULTS as error:
        if isinstance(error, KeyError):
            cause = f"the product at line {source.place} lacks the field {error}."
        else:
            cause = cause_of(error, source)
        raise UserError(f"Cannot read the products in {path}: {cause}") from None


def _product(fields: dict[str, Any], annotations: dict[str, Any]) -> Product:
    bullets, offered = fields["small_description"], fields["customization_options"] or {}
    prices = [float(re.sub(r"[^\d.]", "", each)) for each in (fields.get("pricing") or "").split("$")[1:3]]
    return Product(
        asin=fields["asin"],
        title=fields["name"],
        description=fields["full_description"],
        bullets=bullets if isinstance(bullets, list) else [bullets],
        query=fields["query"].lower().strip(),
        categories=[each.strip() for each in fields["product_category"].split("\u203a")],
        prices=prices or [_UNPRICED],
        options={
            name.lower(): [each["value"].strip().replace("/", " | ").lower() for each in values]
            for name, values in offered.items()
            if values is not None
        },
        attributes=annotations.get("attributes", []),
        instruction=annotations.get("instruction"),
        wanted_attributes=annotations.get("instruction_attributes") or [],
    )
