"""HotpotQA (Yang et al. 2018): questions that take two pages to answer."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from ...schema import Score
from ...schema.base import digest
from ...traces.errors import UserError
from ..hub import hub_file
from .base import Outcome, Problem
from .records import read_records
from .wiki.answers import normalize, token_f1
from .wiki.corpus import Corpus, Page, clean_title
from .wiki.environment import Wiki

Filled = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


def _pairs(value: Any) -> Any:
    """The Hugging Face copy holds each list of pairs as two columns."""
    if isinstance(value, dict) and "title" in value:
        others = [column for name, column in value.items() if name != "title"]
        if all(isinstance(column, list) for column in value.values()):
            return list(zip(value["title"], *others, strict=True))
    return value


class Question(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: Filled = Field(validation_alias=AliasChoices("_id", "id"))
    question: Filled
    answer: Filled
    type: str | None = None
    supporting_facts: Annotated[list[tuple[str, int]], BeforeValidator(_pairs)] = []
    context: Annotated[list[tuple[str, list[str]]], BeforeValidator(_pairs)] = []


class HotpotQA(Wiki):
    name = "hotpotqa"

    def score(self, problem: Problem, outcome: Outcome) -> list[Score]:
        """`solved` is exact match, and `score` is token F1."""
        answer, gold = outcome.answer, problem.gold or ""
        solved = answer is not None and normalize(answer) == normalize(gold)
        return [
            Score(
                scorer="exact_match_f1",
                version=self.version,
                solved=solved,
                score=token_f1(answer or "", gold),
                feedback="Right." if solved else self.feedback(problem, outcome),
                uses_gold=not solved,
            )
        ]


def environment(data: Path | None = None) -> HotpotQA:
    data = data or hub_file(
        "hotpotqa/hotpot_qa",
        "distractor/validation-00000-of-00001.parquet",
        kind="dataset",
        otherwise="Or download hotpot_dev_distractor_v1.json from https://hotpotqa.github.io and give it as --data.",
    )
    questions = list(read_records(data, Question, unique="id"))
    pages = [
        Page(clean_title(title), kept)
        for question in questions
        for title, sentences in question.context
        if (kept := [sentence.strip() for sentence in sentences if sentence.strip()])
    ]
    if questions and not pages:
        raise UserError(f"{data} has no paragraphs to search. Use a file whose questions have a context.")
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
    return HotpotQA(problems, Corpus.in_memory(pages), digest(pages))
