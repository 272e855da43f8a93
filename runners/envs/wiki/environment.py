"""Search, look up and finish."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ....schema.base import storable
from ... import prompts
from ...messages import Action, Call, Result, Tool
from ..base import Environment, Exemplar, Outcome, Problem, Session, one_argument
from .answers import normalize
from .corpus import Corpus, Page, clean_title
from .exemplars import read_exemplars

OPENING_SENTENCES = 5

SEARCH = Tool(
    "search",
    "opens the page with that title and gives its first sentences, or else lists similar titles",
    one_argument("entity"),
)
LOOKUP = Tool(
    "lookup",
    "gives the next sentence of the open page that holds the word",
    one_argument("word"),
    mutates=False,
    repeatable=True,
)
FINISH = Tool("finish", "gives the answer and ends the task", one_argument("answer"), final=True)


class Browsing(Session):
    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._page: Page | None = None
        self._word: str | None = None
        self._matches: Iterator[str] = iter(())

    async def call(self, call: Call) -> Result:
        [argument] = storable(list(call.arguments.values()))
        return Result(
            self._search(argument) if call.name == SEARCH.name else self._lookup(argument.casefold())
        )

    def _search(self, entity: str) -> str:
        if page := self._corpus.page(entity):
            self._page, self._word = page, None
            return " ".join(page.sentences[:OPENING_SENTENCES])
        return f"Could not find {entity}. Similar: {self._corpus.similar(entity)}."

    def _lookup(self, word: str) -> str:
        if word != self._word:
            found = [each for each in (self._page.sentences if self._page else ()) if word in each.casefold()]
            self._word = word
            self._matches = iter([f"(Result {k} / {len(found)}) {each}" for k, each in enumerate(found, 1)])
        return next(self._matches, "No more results.")


class Wiki(Environment):
    """A problem's `data` is the list of titles that hold its evidence."""

    dialect = "react-text"
    tools = (SEARCH, LOOKUP, FINISH)
    defaults = {"regenerate": "off", "max_steps": "7", "max_new_tokens": "128"}
    forgiving = True

    def __init__(self, problems: Sequence[Problem], corpus: Corpus, corpus_hash: str) -> None:
        self._problems, self._corpus, self.corpus_hash = problems, corpus, corpus_hash
        self.instructions = prompts.text(f"{self.name}.txt")

    def problems(self, replicate: int) -> Sequence[Problem]:
        return self._problems

    async def open(self, problem: Problem) -> Session:
        return Browsing(self._corpus)

    def exemplars(self, path: Path | None) -> Sequence[Exemplar]:
        return read_exemplars(path or prompts.FOLDER / f"{self.name}_exemplars.txt")

    def normalize(self, answer: str) -> str:
        return normalize(answer)

    def gold(self, problem: Problem) -> list[Action]:
        searches = [Call(SEARCH.name, {"entity": title}) for title in problem.data]
        return [Action([call]) for call in [*searches, Call(FINISH.name, {"answer": problem.gold})]]

    def feedback(self, problem: Problem, outcome: Outcome) -> str:
        """What went wrong in an episode that failed. It gives away the gold answer."""
        calls = [call for step in outcome.steps for call in step.tool_calls if call.name == SEARCH.name]
        entities = (call.arguments["entity"] for call in calls if isinstance(call.arguments, dict))
        opened = {clean_title(str(entity)).casefold() for entity in entities}
        missed = [title for title in problem.data if title.casefold() not in opened]
        given = f"No answer was given ({outcome.end_reason})" if outcome.answer is None else None
        return " ".join(
            [
                f"{given or f'The answer given was {outcome.answer!r}'}; the right one is {problem.gold!r}.",
                *(f"The page {title!r} holds evidence, and was never opened." for title in missed),
            ]
        )
