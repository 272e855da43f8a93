"""One shopper's pages: the search, its results, an item and its details."""

from collections.abc import Callable, Iterable
from functools import partial

from ....schema.base import to_json
from ...envs.base import Session
from ...messages import Call, Result
from .catalogue import Catalogue, Product

SEARCH, CLICK = "search", "click"
BUY, NEXT, BACK, AGAIN = "Buy Now", "Next >", "< Prev", "Back to Search"
PAGE_SIZE = 10

_Links = dict[str, Callable[[], Result]]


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
        why = (
            f"To search again, first click {AGAIN}."
            if call.name == SEARCH
            else "This page has no such button."
        )
        return Result(f"Invalid action. {why}", is_error=True, data=[*self._links])

    def _page(self, lines: Iterable[str], links: _Links) -> Result:
        self._links = links
        return Result("\n".join(lines), data=[*links])

    def _search_page(self) -> Result:
        return self._page(["What do you search for?"], {})

    def _results(self, page: int) -> Result:
        products = [self._catalogue[asin] for asin in self._found[page * PAGE_SIZE :][: self._shown]]
        buttons: _Links = {AGAIN: self._search_page}
        buttons |= {BACK: partial(self._results, page - 1)} if page else {}
        buttons |= (
            {NEXT: partial(self._results, page + 1)} if len(self._found) > (page + 1) * PAGE_SIZE else {}
        )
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
