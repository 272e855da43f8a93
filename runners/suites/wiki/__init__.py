"""An offline Wikipedia with the ReAct paper's three tools, which HotpotQA and FEVER share."""

import json
import re
import string
import unicodedata
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ....schema.base import storable
from ....traces.errors import UserError, log
from ... import prompts
from ...envs.base import Environment, Exemplar, LoopOptions, Outcome, Problem, Session, one_argument
from ...envs.scorers import calls_in
from ...messages import Action, Call, Result, Tool, Turn
from .corpus import Corpus, Page, clean_title

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)

_PAPER_KEYS = ("webthink_simple6", "webthink_simple3")
_LINE = re.compile(r"^(Question|Claim|Thought|Action|Observation) ?\d*:", re.M | re.I)
_FINISH = re.compile(r"finish\[(.*)\]", re.I)

OPENING_SENTENCES = 5

# A few claims rest on more pages than an episode has steps.
_MOST_GOLD_SEARCHES = 4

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


def normalize(answer: str) -> str:
    """Drop an answer's case, punctuation, articles and extra spaces, as HotpotQA does."""
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", answer.lower().translate(_NO_PUNCTUATION)).split())


def read_exemplars(path: Path) -> list[Exemplar]:
    """Read a ReAct transcript as text, or the paper's JSON file of prompts."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if path.suffix.lower() == ".json":
        try:
            by_key = json.loads(text)
            text = str(next(by_key[key] for key in _PAPER_KEYS if key in by_key))
        except (ValueError, TypeError, StopIteration):
            wanted = " or ".join(_PAPER_KEYS)
            raise UserError(f"{path} is not a JSON object with the key {wanted}. Check the file.") from None
    exemplars = _parse_exemplars(text)
    if not exemplars:
        raise UserError(
            f"{path} holds no exemplar. Each is a Question: or Claim: line, then Thought:, Action: and "
            "Observation: lines, and ends with Action: Finish[answer]."
        )
    return exemplars


def _parse_exemplars(text: str) -> list[Exemplar]:
    exemplars, task, thought = [], "", None
    turns: list[Turn] = []
    _, *fields = _LINE.split(text)
    for label, value in zip(map(str.lower, fields[::2]), map(str.strip, fields[1::2]), strict=True):
        if label in ("question", "claim"):
            task, turns = value, []
        elif label == "thought":
            thought = value
        elif label == "action":
            turns.append(Turn(Action(thought=thought, text=value)))
            thought = None
            if finish := _FINISH.match(value):
                exemplars.append(Exemplar(task, list(turns), finish[1]))
        elif turns:
            turns[-1] = Turn(turns[-1].action, [Result(value)])
    return exemplars


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


class Browsing(Session):
    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._page: Page | None = None
        self._word: str | None = None
        self._matches: Iterator[str] = iter(())

    async def call(self, call: Call) -> Result:
        [argument] = storable(list(call.arguments.values()))
        return Result(self._search(argument) if call.name == SEARCH.name else self._lookup(_folded(argument)))

    def _search(self, entity: str) -> str:
        if page := self._corpus.page(entity):
            self._page, self._word = page, None
            return " ".join(page.sentences[:OPENING_SENTENCES])
        return f"Could not find {entity}. Similar: {self._corpus.similar(entity)}."

    def _lookup(self, word: str) -> str:
        if word != self._word:
            sentences = self._page.sentences if self._page else []
            found = [each for each in sentences if word in _folded(each)]
            self._word = word
            self._matches = iter([f"(Result {k} / {len(found)}) {each}" for k, each in enumerate(found, 1)])
        return next(self._matches, "No more results.")


class Wiki(Environment):
    tools = (SEARCH, LOOKUP, FINISH)
    defaults = {"regenerate": "off", "max_steps": "7", "max_new_tokens": "128"}
    loop_options = LoopOptions(
        dialect="react-text", forgiving=True, read_exemplars=read_exemplars, normalize=normalize
    )

    def __init__(self, problems: Sequence[Problem], corpus: Corpus) -> None:
        self._problems, self._corpus, self.corpus_hash = problems, corpus, corpus.hash
        self.instructions = prompts.text(f"{self.name}.txt")
        exemplars = read_exemplars(prompts.FOLDER / f"{self.name}_exemplars.txt")
        self.loop_options = replace(self.loop_options, exemplars=exemplars)
        if problems and not corpus.n_pages:
            raise UserError(
                "There is no page with text to search. Name a file or folder of pages with --set corpus=PATH."
            )
        if problems:
            log.info(self._coverage())

    @abstractmethod
    def evidence(self, problem: Problem) -> Sequence[Sequence[str]]:
        """Return sets of titles, the smallest first. The pages of any one set can solve the task."""

    def problems(self, replicate: int) -> Sequence[Problem]:
        return self._problems

    async def open(self, problem: Problem) -> Session:
        return Browsing(self._corpus)

    def gold(self, problem: Problem) -> list[Action]:
        titles = next(iter(self.evidence(problem)), [])[:_MOST_GOLD_SEARCHES]
        searches = [Call(SEARCH.name, {"entity": title}) for title in titles]
        return [Action([call]) for call in [*searches, Call(FINISH.name, {"answer": problem.gold})]]

    def feedback(self, problem: Problem, outcome: Outcome) -> str:
        """Say what went wrong in an episode that failed, which gives away the gold answer."""
        opened = {
            clean_title(str(entity)).casefold()
            for call in calls_in(outcome)
            if call.name == SEARCH.name and isinstance(call.arguments, dict)
            for entity in call.arguments.values()
        }
        unread = (
            [title for title in titles if title.casefold() not in opened or title not in self._corpus]
            for titles in self.evidence(problem)
        )
        given = f"The answer given was {outcome.answer!r}"
        if outcome.answer is None:
            given = f"No answer was given ({outcome.end_reason})"
        remarks = [f"{given}; the right one is {problem.gold!r}."]
        for title in min(unread, key=len, default=[]):
            why = "was never opened" if title in self._corpus else "is not in the corpus"
            remarks.append(f"The page {title!r} holds evidence, and {why}.")
        return " ".join(remarks)

    def _coverage(self) -> str:
        corpus = self._corpus
        found = [
            [[title in corpus for title in titles] for titles in evidence]
            for evidence in map(self.evidence, self._problems)
            if evidence
        ]
        n_whole = sum(any(all(held) for held in task) for task in found)
        n_some = sum(any(any(held) for held in task) for task in found)
        return (
            f"Pages in the corpus: {corpus.n_pages:,} ({corpus.n_empty:,} empty ones skipped). "
            f"Tasks whose gold pages it holds: {n_whole:,} of the {len(found):,} that name any"
            + (f", and {n_some - n_whole:,} more in part." if n_some > n_whole else ".")
        )
