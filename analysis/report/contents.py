"""What a report says, whichever way it is written."""

from dataclasses import dataclass
from typing import Self

import duckdb

from ..attribution import Question, estimate
from ..attribution.answer import Answer
from ..attribution.wording import effect_label, flip_words, place_of
from ..connection import Row, fetch
from ..pages import costs, effects, outcomes, screens
from ..pages.figure import Section, Source, envs_by_finding
from ..pages.pairs import Comparison, StepPair, flips_sql, with_divergences

_EXAMPLES = 3
_STEPS_AFTER_DIVERGENCE = 2
_RUNS = 20


@dataclass
class Example:
    """A task that an effect flipped."""

    effect: Row
    flip: Row
    sql: str
    metric: str
    comparison: Comparison | None
    """None in a report without transcripts."""

    @property
    def title(self) -> str:
        change = f"{flip_words(self.metric)[not self.flip['is_win']]} with {effect_label(self.effect)}"
        return f"Task {self.flip['task_id']} of {place_of(self.effect)}: {change}"

    @property
    def steps(self) -> list[StepPair]:
        """Those around the divergence."""
        if not self.comparison or (at := self.comparison.diverges_at) is None:
            return []
        return self.comparison.steps[max(at - 1, 0) : at + 1 + _STEPS_AFTER_DIVERGENCE]


@dataclass
class Contents:
    answer: Answer
    sections: list[Section]
    examples: list[Example]
    runs: list[Row]

    @classmethod
    def gather(cls, connection: duckdb.DuckDBPyConnection, question: Question, transcripts: bool) -> Self:
        answer = Answer.gather(connection, estimate(connection, question))
        source = Source(connection, leading=envs_by_finding(answer))
        sections = [
            screens.parts(source, answer),
            effects.shares(source, answer, texts=transcripts),
            effects.waterfalls(source, answer),
            outcomes.solve_rates(source),
            outcomes.leaderboards(source),
            outcomes.grids(source),
            *costs.sections(source, answer.metric),
        ]
        runs = fetch(connection, f"from _run_summaries limit {_RUNS}")
        return cls(answer, sections, _examples(connection, answer, transcripts), runs)


def _examples(connection: duckdb.DuckDBPyConnection, answer: Answer, transcripts: bool) -> list[Example]:
    """The first tasks that the largest contrasts flipped: a pair of those differs in one factor alone."""
    flipping = [row for row in answer.judged if row["estimand"] == "contrast" and row["wins"] + row["losses"]]
    chosen, examples = flipping[:_EXAMPLES], []
    for effect in chosen:
        sql = f"{flips_sql(answer.estimate, effect)}\nlimit {_EXAMPLES // len(chosen)}"
        for flip in with_divergences(connection, fetch(connection, sql)):
            pair = Comparison.read(connection, flip["baseline_id"], flip["level_id"]) if transcripts else None
            examples.append(Example(effect, flip, sql, answer.metric, pair))
    return examples
