"""Keep from an agent the columns of a task that look like answers."""

import re
from collections.abc import Mapping
from functools import cache

from ...traces.errors import log
from ...traces.tables.columns import column_name, synonyms
from ..envs.base import Environment

# `answer_format`, `target_language` and `reference_number` are part of a question, so a word's place counts.
_ANSWER = re.compile(
    r"(gold|golden|expected|correct|ideal|canonical|oracle|solution)(_.*)?"
    r"|answer_?(key|text|index|idx|letter|\d+)"
    r"|(.*_)?(answers?|solutions?|gold|truth|rationale|explanation|rubric|patch)|fail_to_pass|pass_to_pass"
)


def without_answers(columns: Mapping[str, str]) -> dict[str, str]:
    return {name: text for name, text in columns.items() if not _looks_like_answer(name)}


def tell_of_answers(env: Environment) -> None:
    names = {name for problem in env.problems(0) for name in env.metadata(problem)}
    for name in sorted(filter(_looks_like_answer, names)):
        log.info(f"The column {name!r} looks like an answer, so it is withheld. To show it, rename it.")


@cache
def _looks_like_answer(header: str) -> bool:
    name = column_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", header))
    return name in synonyms("gold") or bool(_ANSWER.fullmatch(name))
