"""HotpotQA (Yang et al. 2018): questions that take two pages to answer."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field

from ....schema import Score
from ...envs.base import Outcome, Problem
from ...envs.records import Filled, read_records
from ...envs.scorers import pass_or_fail
from ...files import hub_file
from . import Wiki, normalize
from .corpus import Corpus, Page, clean_title, page_files

_CLOSED_ANSWERS = {"yes", "no", "noanswer"}


def _pairs(value: Any) -> Any:
    """The Hugging Face copy holds each list of pairs as two columns."""
    if isinstance(value, dict) and "title" in value:
        others = [column for name, column in value.items() if name != "title"]
        if all(isinstance(column, list) for column in value.values()):
            return list(zip(value["title"], *others, strict=True))
    return value


class HotpotQuestion(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: Filled = Field(validation_alias=AliasChoices("_id", "id"))
    question: Filled
    answer: Filled
    type: str | None = None
    supporting_facts: Annotated[list[tuple[str, int]], BeforeValidator(_pairs)] = []
    context: Annotated[list[tuple[str, list[str]]], BeforeValidator(_pairs)] = []


def token_f1(answer: str, gold: str) -> float:
    answer, gold = normalize(answer), normalize(gold)
    if answer != gold and {answer, gold} & _CLOSED_ANSWERS:
        return 0.0
    given, wanted = answer.split(), gold.split()
    common = (Counter(given) & Counter(wanted)).total()
    return 2 * common / (len(given) + len(wanted)) if common else 0.0


class HotpotQA(Wiki):
    name = "hotpotqa"

    def evidence(self, problem: Problem) -> list[list[str]]:
        return [problem.data] if problem.data else []

    def score(self, problem: Problem, outcome: Outcome) -> list[Score]:
        """`solved` is exact match, and `score` is token F1."""
        answer, gold = outcome.answer, problem.gold or ""
        solved = answer is not None and normalize(answer) == normalize(gold)
        feedback = "Right." if solved else self.feedback(problem, outcome)
        f1 = token_f1(answer or "", gold)
        return [pass_or_fail("exact_match_f1", self.version, solved, feedback, score=f1)]


def environment(data: Path | None = None, *, corpus: Path | None = None) -> HotpotQA:
    """Without `corpus`, the pages are the paragraphs that come with the questions."""
    data = data or hub_file(
        "hotpotqa/hotpot_qa",
        "distractor/validation-00000-of-00001.parquet",
        kind="dataset",
        otherwise="Or get hotpot_dev_distractor_v1.json from https://hotpotqa.github.io, and give it as "
        "--data.",
    )
    questions = list(read_records(data, HotpotQuestion, unique="id"))
    problems = [
        Problem(
            question.id,
            question.question,
            question.answer,
            question.type,
            data=list(dict.fromkeys(clean_title(title) for title, _ in question.supporting_facts)),
        )
        for question in questions
    ]
    if corpus:
        return HotpotQA(problems, Corpus.on_disk(page_files(corpus)))
    pages = [Page.of(*paragraph) for question in questions for paragraph in question.context]
    return HotpotQA(problems, Corpus.in_memory(pages))
