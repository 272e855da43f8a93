"""FEVER (Thorne et al. 2018): claims that Wikipedia supports, refutes, or leaves open."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict

from ....schema import Score
from ....traces.errors import UserError, log
from ...envs.base import Outcome, Problem, narrowed
from ...envs.records import Filled, read_records, read_values
from ...envs.scorers import pass_or_fail
from . import FINISH, LOOKUP, SEARCH, Wiki, normalize
from .corpus import Corpus, Page, fever_text, fever_title, page_files, record_files

Label = Literal["SUPPORTS", "REFUTES", "NOT ENOUGH INFO"]
LABELS = get_args(Label)


def _spelled(label: Any) -> Any:
    return " ".join(label.upper().replace("_", " ").split()) if isinstance(label, str) else label


class Claim(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: Filled
    claim: Filled
    label: Annotated[Label, BeforeValidator(_spelled)]
    evidence: list[list[tuple[Any, Any, str | None, Any]]] | str | None = None
    """Evidence is FEVER's sets of (annotation, evidence, page, sentence), or else a sentence of `page`."""
    page: str | None = None

    @property
    def titles(self) -> list[list[str]]:
        sets = [[self.page]]
        if isinstance(self.evidence, list):
            sets = [[page for _, _, page, _ in each] for each in self.evidence]
        distinct = {tuple(dict.fromkeys(fever_title(page) for page in each if page)) for each in sets}
        return [list(each) for each in sorted(distinct, key=lambda each: (len(each), each)) if each]


class Fever(Wiki):
    name = "fever"
    tools = (SEARCH, LOOKUP, narrowed(FINISH, {"answer": LABELS}))
    loop_options = replace(Wiki.loop_options, input_label="Claim", backoff_steps=5)

    def evidence(self, problem: Problem) -> list[list[str]]:
        return problem.data

    def chance(self, problem: Problem) -> float:
        return 1 / len(LABELS)

    def score(self, problem: Problem, outcome: Outcome) -> list[Score]:
        answer = normalize(outcome.answer or "")
        solved = answer == normalize(problem.gold or "")
        feedback = "Right." if solved else self.feedback(problem, outcome)
        if outcome.answer is not None and answer not in map(normalize, LABELS):
            feedback += f" An answer has to be one of: {', '.join(LABELS)}."
        return [pass_or_fail("label_match", self.version, solved, feedback)]


def environment(data: Path | None = None, *, corpus: Path | None = None) -> Fever:
    """Without `corpus`, the pages are those in the folder `data`, or the evidence that the claims carry."""
    if data is None:
        raise UserError(
            "The fever study needs claims and pages. Get paper_dev.jsonl and wiki-pages.zip from "
            "https://fever.ai/dataset/fever.html, unpack the pages beside the claims, "
            "and give that folder as --data."
        )
    files = page_files(corpus) if corpus else []
    if data.is_dir():
        data, files = _claims_and_pages(data, files)
    claims = list(read_records(data, Claim, unique="id"))
    problems = [Problem(claim.id, claim.claim, claim.label, data=claim.titles) for claim in claims]
    return Fever(problems, Corpus.on_disk(files) if files else Corpus.in_memory(_carried_pages(claims)))


def _carried_pages(claims: Iterable[Claim]) -> list[Page]:
    sentences: dict[str, dict[str, None]] = {}
    for claim in claims:
        if claim.page and isinstance(claim.evidence, str):
            sentences.setdefault(fever_title(claim.page), {})[fever_text(claim.evidence)] = None
    return [Page.of(*page) for page in sentences.items()]


def _claims_and_pages(folder: Path, pages: Sequence[Path]) -> tuple[Path, Sequence[Path]]:
    """Tell a folder's claims from its pages by their first records. The `pages` given are kept."""
    first = {file: _first_record(file) for file in record_files(folder)}
    claims = [file for file, record in first.items() if "claim" in record]
    pages = pages or [file for file, record in first.items() if "text" in record and file not in claims]
    if pages:  # They are there for the claims that carry no evidence.
        claims = [file for file in claims if not isinstance(first[file].get("evidence"), str)] or claims
    if len(claims) != 1:
        found = ", ".join(str(file.relative_to(folder)) for file in claims) or "none"
        raise UserError(
            f"{folder} has to hold one file of claims, and has: {found}. "
            "Name the claims with --data FILE, and the pages with --set corpus=PATH."
        )
    log.info(f"The claims are those of {claims[0]}.")
    return claims[0], pages


def _first_record(file: Path) -> dict[str, Any]:
    try:
        _, record = next(read_values(file), (None, None))
    except UserError:
        if file.suffix.lower() != ".json":
            raise
        return {}  # One object over many lines, such as a file of prompts.
    return record if isinstance(record, dict) else {}
