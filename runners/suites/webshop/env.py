"""The environment: a search and a click, and a reward for what is bought."""

import json
import tomllib
from collections.abc import Iterator, Sequence

from ....schema import Score
from ... import prompts
from ...envs.base import Environment, Exemplar, LoopOptions, Outcome, Problem, Session, narrowed, one_argument
from ...messages import Action, Call, Result, Tool, Turn
from .catalogue import Catalogue
from .goal import Goal, Goals
from .reward import reward, tagger
from .shop import BUY, CLICK, NEXT, PAGE_SIZE, SEARCH, Shop

_WORDS = tomllib.loads(prompts.text("webshop.toml"))
_PARAMETERS = {SEARCH: "query", CLICK: "button"}
_EXEMPLAR = Exemplar(
    _WORDS["request"],
    [
        Turn(Action(thought=each.get("thought"), text=each["action"]), [Result(each["page"].strip())])
        for each in _WORDS["turns"]
    ],
)


class WebShop(Environment):
    name = "webshop"
    instructions = _WORDS["instructions"]
    tools = tuple(
        Tool(name, _WORDS[name], one_argument(each), repeatable=True) for name, each in _PARAMETERS.items()
    )
    defaults = {"regenerate": "off", "thoughts": "sparse", "max_steps": "15", "max_new_tokens": "100"}
    loop_options = LoopOptions(
        dialect="react-text", input_label="Instruction", forgiving=True, exemplars=[_EXEMPLAR]
    )

    def __init__(self, catalogue: Catalogue, goals: Goals, results_shown: int) -> None:
        self._catalogue, self._goals, self._shown = catalogue, goals, results_shown
        self.corpus_hash, self.settings = (
            catalogue.hash,
            {"results_shown": results_shown, "seed": catalogue.seed},
        )

    def problems(self, replicate: int) -> Iterator[Problem]:
        return self._goals()

    async def open(self, problem: Problem) -> Session:
        tagger()  # If it is missing, no episode should be paid for.
        return Shop(self._catalogue, self._shown)

    def legal(self, problem: Problem, opening: Result | None, turns: Sequence[Turn]) -> list[Tool]:
        """The buttons of the last page that the model saw."""
        seen = (result.data for turn in reversed(turns) for result in turn.results if not result.withheld)
        buttons = next((each for each in seen if each is not None), [])
        search, click = self.tools
        return [narrowed(click, {_PARAMETERS[CLICK]: buttons}) if buttons else search]

    def gold(self, problem: Problem) -> Iterator[Action]:
        """It searches for the product's title, and clicks what was asked for."""
        goal = Goal.model_validate(problem.data)
        title = " ".join(self._catalogue[goal.asin].title.replace("[", " ").replace("]", " ").split())
        found = self._catalogue.search(title)
        pages = found.index(goal.asin) // PAGE_SIZE if goal.asin in found else 0
        options = goal.options.values() if isinstance(goal.options, dict) else goal.options
        yield _action(SEARCH, title)
        yield from (_action(CLICK, each) for each in [*[NEXT] * pages, goal.asin, *options, BUY])

    def chance(self, problem: Problem) -> float:
        """That of picking the very product and options blindly."""
        return 1 / len(self._catalogue) / max(1, self._catalogue[problem.data["asin"]].n_variants)

    def score(self, problem: Problem, outcome: Outcome) -> list[Score]:
        # A model can write out a purchase as its answer, but not as the result of a click.
        if not (outcome.answer and any(step.tool_calls for step in outcome.steps[-1:])):
            return [self._scored(0, f"Nothing was bought ({outcome.end_reason}).")]
        goal, purchase, shop = Goal.model_validate(problem.data), json.loads(outcome.answer), self._catalogue
        bought = shop[purchase["asin"]]
        value, lacking = reward(
            bought, purchase["options"].values(), shop.price(bought), goal, shop[goal.asin]
        )
        return [
            self._scored(value, f"The purchase misses {', and '.join(lacking)}." if lacking else "Right.")
        ]

    def _scored(self, value: float, feedback: str) -> Score:
        return Score(
            scorer="reward",
            version=self.version,
            solved=value == 1,
            score=value,
            feedback=feedback,
            uses_gold=False,
        )


def _action(name: str, argument: str) -> Action:
    return Action([Call(name, {_PARAMETERS[name]: argument})])
