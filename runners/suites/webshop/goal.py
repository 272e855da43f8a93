"""What shoppers ask for, and WebShop's reward for a purchase.

The goals come in a seeded random order, so that the first hundred are a fair sample. The reward keeps
WebShop's quirks, so that scores compare with published ones.
"""

import random
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError
from thefuzz import fuzz

from ....traces.errors import UserError, log
from ...envs.base import Problem
from .catalogue import Catalogue, Product, json_object

Goals = Callable[[], Iterator[Problem]]

# The full catalogue gives millions.
MOST_GOALS = 100_000
_LIMITS = range(10, 1000, 10)
_NO_LIMIT = 1_000_000

_ALIKE = 85
# WebShop's list, in its order. An option that holds one of these, even within a word, stands for the first.
_COLOURS = """
    alabaster apricot aqua ash asphalt azure banana beige black blue blush bordeaux bronze brown burgundy
    camel camo caramel champagne charcoal cheetah chestnut chocolate christmas coffee cognac copper coral
    cranberry cream crystal dark denim eggplant elephant espresso fuchsia gold granite grape graphite grass
    gray green grey heather indigo ivory ivy khaki lavender lemon leopard light lilac lime magenta maroon
    mauve merlot midnight mint mocha multicolor mushroom mustard natural navy nude olive orange peach pewter
    pink plum purple rainbow red rose royal rust sand sapphire seashell silver skull slate steel stone
    stonewash sunflower tan taupe teal tiger turquoise violet walnut wheat white wine yellow
""".split()  # noqa: SIM905


class Goal(BaseModel):
    asin: str
    attributes: list[str]
    options: dict[str, str] | list[str]
    """The crowd named only the values."""
    price_limit: float


class _CrowdGoal(BaseModel):
    instruction: str
    instruction_attributes: list[str]
    instruction_options: list[str] = []


def synthetic_goals(catalogue: Catalogue) -> Goals:
    """Make a goal of each product's instruction with each combination of its options."""
    asins = list(catalogue.variants)
    starts = [0, *accumulate(catalogue.variants.values())]
    if starts[-1] > MOST_GOALS:
        log.info(f"These products give {starts[-1]:,} goals, of which {MOST_GOALS:,} are drawn.")

    def problem(number: int) -> Problem:
        at = bisect(starts, number) - 1
        product = catalogue[asins[at]]
        rest, options = number - starts[at], {}
        for name, values in sorted(product.options.items(), reverse=True):
            rest, chosen = divmod(rest, len(values))
            options = {name: values[chosen]} | options
        wanted = ", and ".join(f"{name}: {value}" for name, value in options.items())
        text = " with ".join(filter(None, [product.instruction, wanted]))
        return _problem(catalogue, product, number - starts[at], text, product.wanted_attributes, options)

    order = random.Random(catalogue.seed).sample(range(starts[-1]), min(starts[-1], MOST_GOALS))
    return lambda: map(problem, order)


def crowd_goals(catalogue: Catalogue, path: Path) -> Goals:
    """Read the crowd's goals that name an attribute, for the products that the shop has."""
    try:
        written = [
            (asin, number, _CrowdGoal.model_validate(each))
            for asin, some in json_object(path).items()
            for number, each in enumerate(some)
        ]
    except (ValidationError, TypeError):
        raise UserError(
            f"{path} has to list, for each product, its instruction and instruction_attributes."
        ) from None
    random.Random(catalogue.seed).shuffle(written)

    def problems() -> Iterator[Problem]:
        for asin, number, each in written:
            if each.instruction_attributes and (product := catalogue.get(asin)):
                text, attributes = each.instruction.strip("."), each.instruction_attributes
                yield _problem(
                    catalogue, product, f"crowd-{number}", text, attributes, each.instruction_options
                )

    return problems


def _problem(
    catalogue: Catalogue,
    product: Product,
    name: int | str,
    text: str,
    attributes: list[str],
    options: dict[str, str] | list[str],
) -> Problem:
    """The limit is the higher of two among the next four tens. A product's synthetic goals share it."""
    price = catalogue.price(product)
    above, limit = [each for each in _LIMITS if each > price][:4], _NO_LIMIT
    if len(above) >= 2:
        chance = random.Random(
            f"{catalogue.seed}/limit/{product.asin}/{name if isinstance(name, str) else ''}"
        )
        limit = max(chance.sample(above, 2))
        text += f", and price lower than {limit:.2f} dollars"
    goal = Goal(asin=product.asin, attributes=attributes, options=options, price_limit=limit)
    return Problem(
        f"{product.asin}-{name}",
        text,
        gold=product.asin,
        kind=product.categories[0] or None,
        data=goal.model_dump(),
        metadata={"product": product.asin},
    )


class Reward(NamedTuple):
    value: float
    lacking: list[str]
    """Phrases that name what the purchase does not meet."""


def reward(bought: Product, options: Iterable[str], price: float, goal: Goal, wanted: Product) -> Reward:
    texts = [each.lower() for each in (bought.title, " ".join(bought.bullets), bought.description)]
    chosen = [_plain(option) for option in options]
    required = list(goal.options.items()) if isinstance(goal.options, dict) else goal.options
    lacking = []
    for attribute in goal.attributes:
        if not (_has(bought.attributes, attribute) or any(attribute in text for text in texts)):
            lacking.append(f"the attribute {attribute}")
    for option in required:
        if not _has(chosen, _plain(option)):
            lacking.append(f"the option {option if isinstance(option, str) else option[1]}")
    if price > goal.price_limit:
        lacking.append("the price limit")
    n_required = len(goal.attributes) + len(required) + 1
    share_met = (n_required - len(lacking)) / n_required
    fit = _type_factor(bought, wanted)
    if fit < 1:
        lacking.append("the type of product")
    return Reward(share_met * fit, lacking)


def _has(texts: Iterable[str], wanted: str) -> bool:
    return any(fuzz.token_set_ratio(text, wanted) > _ALIKE for text in texts)


def _plain(option: str | tuple[str, str]) -> str:
    """WebShop passes a synthetic goal's option as a pair, where only a whole value is a colour."""
    return next((colour for colour in _COLOURS if colour in option), str(option))


def _type_factor(bought: Product, wanted: Product) -> float:
    nouns = _nouns(wanted.title)
    shared = len(set(nouns) & set(_nouns(bought.title))) / len(nouns) if nouns else 0.2
    if shared < 0.1:
        return 0.1 if shared else 0.0
    is_alike = bought.query == wanted.query or len(set(bought.categories) & set(wanted.categories)) >= 2
    return 1.0 if is_alike or shared > 0.2 else 0.5


@lru_cache(4096)
def _nouns(title: str) -> list[str]:
    return [word.text.lower() for word in tagger()(title) if word.pos_ in ("NOUN", "PROPN")]


@cache
def tagger() -> Any:
    import spacy

    try:
        return spacy.load("en_core_web_sm", exclude=["ner", "lemmatizer"])
    except OSError:
        raise UserError(
            "WebShop's reward needs spaCy's English model. Run: python -m spacy download en_core_web_sm"
        ) from None
