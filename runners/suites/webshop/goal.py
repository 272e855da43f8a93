"""What shoppers ask for.

The goals come in a seeded random order, so that the first hundred are a fair sample.
"""

import random
from bisect import bisect
from collections.abc import Callable, Iterator
from itertools import accumulate
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ....traces.errors import UserError, log
from ...envs.base import Problem
from .catalogue import Catalogue, Product, json_object

Goals = Callable[[], Iterator[Problem]]

# The full catalogue gives millions.
MOST_GOALS = 100_000
_LIMITS = range(10, 1000, 10)
_NO_LIMIT = 1_000_000


class Goal(BaseModel):
    asin: str
    attributes: list[str]
    options: dict[str, str] | list[str]
    """The crowd named only the values."""
    price_limit: float


class _Written(BaseModel):
    instruction: str
    instruction_attributes: list[str]
    instruction_options: list[str] = []


def synthetic_goals(catalogue: Catalogue) -> Goals:
    """A product's instruction, with each combination of its options."""
    asins, starts = [*catalogue.variants], [0, *accumulate(catalogue.variants.values())]
    if starts[-1] > MOST_GOALS:
        log.info(f"These products give {starts[-1]:,} goals, of which {MOST_GOALS:,} are drawn.")

    def problem(number: int) -> Problem:
        product = catalogue[asins[(at := bisect(starts, number) - 1)]]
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
    """Those that name an attribute, for the products that the shop has."""
    try:
        written = [
            (asin, number, _Written.model_validate(each))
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
