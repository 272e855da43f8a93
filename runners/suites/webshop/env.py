"""The shop's pages, which a shopper searches and clicks through, and the environment that serves them."""

import json
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from ....schema import Score
from ....schema.base import to_json
from ... import prompts
from ...envs.base import Environment, Exemplar, LoopOptions, Outcome, Problem, Session, narrowed, one_argument
from ...envs.scorers import pass_or_fail
from ...messages import Action, Call, Result, Tool, Turn
from .catalogue import Catalogue, Product
from .goal import Goal, Goals, reward, tagger

SEARCH, CLICK = "search", "click"
BUY, NEXT, BACK, AGAIN = "Buy Now", "Next >", "< Prev", "Back to Search"
PAGE_SIZE = 10

_Links = dict[str, Callable[[], Result]]

_WORDS = tomllib.loads(prompts.text("webshop.toml"))
_PARAMETERS = {SEARCH: "query", CLICK: "button"}
_EXEMPLAR = Exemplar(
    _WORDS["request"],
    [
        Turn(Action(thought=each.get("thought"), text=each["action"]), [Result(each["page"].strip())])
        for each in _WORDS["turns"]
    ],
)


class Shop(Session):
    """A result's `data` has what can be clicked next, which on the search page is nothing."""

    def __init__(self, catalogue: Catalogue, results_shown: int) -> None:
        self._catalogue, self._shown = catalogue, results_shown
        self._links: _Links = {}
        self._found: list[str] = []
        self._chosen: dict[str, str] = {}

    async def call(self, call: Call) -> Result:
        return self.act(call)

    def act(self, call: Call) -> Result:
        text = str(next(iter(call.arguments.values()), "")).strip()
        if call.name == SEARCH and not self._links:
            self._found = self._catalogue.search(text)
            return self._results(0)
        # An option keeps its own spelling, should it differ from a button's only in its case.
        links = {name.lower(): follow for name, follow in self._links.items()} | self._links
        if call.name == CLICK and (follow := links.get(text) or links.get(text.lower())):
            return follow()
        why = "This page has no such button."
        if call.name == SEARCH:
            why = f"To search again, first click {AGAIN}."
        return Result(f"Invalid action. {why}", is_error=True, data=list(self._links))

    def _page(self, lines: Iterable[str], links: _Links) -> Result:
        self._links = links
        return Result("\n".join(lines), data=list(links))

    def _search_page(self) -> Result:
        return self._page(["What do you search for?"], {})

    def _results(self, page: int) -> Result:
        products = [self._catalogue[asin] for asin in self._found[page * PAGE_SIZE :][: self._shown]]
        buttons: _Links = {AGAIN: self._search_page}
        if page:
            buttons[BACK] = partial(self._results, page - 1)
        if len(self._found) > (page + 1) * PAGE_SIZE:
            buttons[NEXT] = partial(self._results, page + 1)
        listed = (f"[{each.asin}] {each.title}, {_price(each)}" for each in products)
        heading = f"Page {page + 1} of {len(self._found)} results. {_buttons(buttons)}"
        return self._page(
            [heading, *listed], buttons | {each.asin: partial(self._opened, each, page) for each in products}
        )

    def _opened(self, product: Product, page: int) -> Result:
        self._chosen = {}
        return self._item(product, page)

    def _item(self, product: Product, page: int) -> Result:
        details = {"Description": product.description, "Features": "\n".join(product.bullets), "Reviews": ""}
        buttons: _Links = {name: partial(self._detail, product, page, text) for name, text in details.items()}
        buttons |= {
            BUY: partial(self._buy, product),
            BACK: partial(self._results, page),
            AGAIN: self._search_page,
        }
        options = {
            value: partial(self._choose, product, value)
            for values in product.options.values()
            for value in values
            if value
        }
        offered = (f"{name}: {_buttons(dict.fromkeys(values))}" for name, values in product.options.items())
        return self._page(
            [f"{product.title}, {_price(product)}", *offered, _buttons(buttons)], options | buttons
        )

    def _detail(self, product: Product, page: int, text: str) -> Result:
        buttons: _Links = {BACK: partial(self._item, product, page), AGAIN: self._search_page}
        return self._page([text or "There is nothing here.", _buttons(buttons)], buttons)

    def _choose(self, product: Product, value: str) -> Result:
        """Two options may have a value in common. A second click then sets the other."""
        names = [name for name, values in product.options.items() if value in values]
        self._chosen[next((name for name in names if name not in self._chosen), names[0])] = value
        return self._page([f"You have chosen {value}."], self._links)

    def _buy(self, product: Product) -> Result:
        purchase = to_json({"asin": product.asin, "options": self._chosen})
        return Result("Thank you for your purchase.", ends="finished", answer=purchase)


def _buttons(names: Iterable[str]) -> str:
    return " ".join(f"[{name}]" for name in names)


def _price(product: Product) -> str:
    return " to ".join(f"${each:.2f}" for each in product.prices)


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
        self.corpus_hash = catalogue.hash
        self.settings = {"results_shown": results_shown, "seed": catalogue.seed}

    def problems(self, replicate: int) -> Iterator[Problem]:
        return self._goals()

    async def open(self, problem: Problem) -> Session:
        tagger()  # If it is missing, no episode should be paid for.
        return Shop(self._catalogue, self._shown)

    def legal(self, problem: Problem, opening: Result | None, turns: Sequence[Turn]) -> list[Tool]:
        """Allow the buttons of the last page that the model saw."""
        seen = (result.data for turn in reversed(turns) for result in turn.results if not result.withheld)
        buttons = next((each for each in seen if each is not None), [])
        search, click = self.tools
        return [narrowed(click, {_PARAMETERS[CLICK]: buttons}) if buttons else search]

    def gold(self, problem: Problem) -> Iterator[Action]:
        """The gold program searches for the product's title, and clicks what was asked for."""
        goal = Goal.model_validate(problem.data)
        title = " ".join(self._catalogue[goal.asin].title.replace("[", " ").replace("]", " ").split())
        found = self._catalogue.search(title)
        pages = found.index(goal.asin) // PAGE_SIZE if goal.asin in found else 0
        options = goal.options.values() if isinstance(goal.options, dict) else goal.options
        yield _action(SEARCH, title)
        for button in [NEXT] * pages + [goal.asin, *options, BUY]:
            yield _action(CLICK, button)

    def chance(self, problem: Problem) -> float:
        """The chance is that of picking the very product and options blindly."""
        return 1 / len(self._catalogue) / max(1, self._catalogue[problem.data["asin"]].n_variants)

    def score(self, problem: Problem, outcome: Outcome) -> list[Score]:
        # A model can write out a purchase as its answer, but not as the result of a click.
        if not (outcome.answer and any(step.tool_calls for step in outcome.steps[-1:])):
            return [self._scored(0, f"Nothing was bought ({outcome.end_reason}).")]
        goal, purchase = Goal.model_validate(problem.data), json.loads(outcome.answer)
        bought, wanted = self._catalogue[purchase["asin"]], self._catalogue[goal.asin]
        price = self._catalogue.price(bought)
        value, lacking = reward(bought, purchase["options"].values(), price, goal, wanted)
        feedback = f"The purchase misses {', and '.join(lacking)}." if lacking else "Right."
        return [self._scored(value, feedback)]

    def _scored(self, value: float, feedback: str) -> Score:
        return pass_or_fail("reward", self.version, value == 1, feedback, score=value, uses_gold=False)


def _action(name: str, argument: str) -> Action:
    return Action([Call(name, {_PARAMETERS[name]: argument})])
