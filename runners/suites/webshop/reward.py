"""WebShop's reward for a purchase, with its quirks, so that scores compare with published ones."""

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any, NamedTuple

from thefuzz import fuzz

from ....traces.errors import UserError
from .catalogue import Product
from .goal import Goal

_ALIKE = 85
# WebShop's list, in its order. An option that holds one of these, even within a word, stands for the first.
_COLOURS = """
    alabaster apricot aqua ash asphalt azure banana beige black blue blush bordeaux bronze brown burgundy
    camel
    camo caramel champagne charcoal cheetah chestnut chocolate christmas coffee cognac copper coral cranberry
    cream crystal dark denim eggplant elephant espresso fuchsia gold granite grape graphite grass gray green
    grey
    heather indigo ivory ivy khaki lavender lemon leopard light lilac lime magenta maroon mauve merlot
    midnight
    mint mocha multicolor mushroom mustard natural navy nude olive orange peach pewter pink plum purple
    rainbow
    red rose royal rust sand sapphire seashell silver skull slate steel stone stonewash sunflower tan taupe
    teal
    tiger turquoise violet walnut wheat white wine yellow
""".split()  # noqa: SIM905


class Reward(NamedTuple):
    value: float
    lacking: list[str]
    """What the purchase does not meet, in words."""


def reward(bought: Product, options: Iterable[str], price: float, goal: Goal, wanted: Product) -> Reward:
    texts = [each.lower() for each in (bought.title, " ".join(bought.bullets), bought.description)]
    chosen = [*map(_plain, options)]
    asked = [*goal.options.items()] if isinstance(goal.options, dict) else goal.options
    lacking = [
        *(
            f"the attribute {each}"
            for each in goal.attributes
            if not (_has(bought.attributes, each) or any(each in text for text in texts))
        ),
        *(
            f"the option {each if isinstance(each, str) else each[1]}"
            for each in asked
            if not _has(chosen, _plain(each))
        ),
        *["the price limit"] * (price > goal.price_limit),
    ]
    n_asked, fit = len(goal.attributes) + len(asked) + 1, _type_factor(bought, wanted)
    return Reward((n_asked - len(lacking)) / n_asked * fit, lacking + ["the type of product"] * (fit < 1))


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
