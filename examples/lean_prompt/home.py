"""A smart home's assistant with four tools. Its 120 model-written requests need three of them."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from whyloop.runners import Tools

ROOMS = ["kitchen", "bedroom", "garage", "hallway", "bathroom", "attic", "office", "basement"]
CITIES = ["Paris", "Lisbon", "Tokyo", "Nairobi", "Lima", "Dublin"]
DARKEN = [
    "Turn off the {} lights.",
    "Lights out in the {}.",
    "Make the {} dark.",
    "I left the {} lamp on.",
    "No more light in the {}, please.",
]
TIME = [
    "Set a timer for {} minutes.",
    "Count down {} minutes.",
    "The pasta needs {} minutes.",
    "Tell me when {} minutes are up.",
    "{} minutes, starting now.",
]
FORECAST = [
    "What is the weather{}?",
    "Is it raining{}?",
    "How cold is it outside{}?",
    "Do I need an umbrella{}?",
    "Is the sun out{}?",
]


class Home:
    """Only the call is judged, so the tools do nothing."""

    def lights_off(self, room: str) -> None:
        """Turn off the lights."""

    def get_weather(self, city: str) -> None:
        """Get the weather."""

    def set_alarm(self, time: str) -> None:
        """Set an alarm."""

    def set_timer(self, minutes: int) -> None:
        """Start a timer."""


def cases() -> Iterator[dict[str, Any]]:
    places = [(f" in {city}", city) for city in CITIES] + [(" today", "Oslo"), (" right now", "Oslo")]
    for tool, parameter, forms, fillings in [
        ("lights_off", "room", DARKEN, [(room, room) for room in ROOMS]),
        ("set_timer", "minutes", TIME, [(n, n) for n in (3, 5, 8, 10, 12, 20, 25, 45)]),
        ("get_weather", "city", FORECAST, places),
    ]:
        for number, (form, (said, meant)) in enumerate(product(forms, fillings)):
            expected = [{"name": tool, "args": {parameter: meant}}]
            yield {
                "id": f"{tool}-{number}",
                "kind": tool,
                "utterance": form.format(said),
                "expected": expected,
            }


def right_call(case: dict[str, Any], calls: Sequence[Any], answer: str) -> bool:
    made = [{"name": call.name, "args": call.arguments} for call in calls]
    return made == case["expected"]


env = Tools(Home, cases(), scorer=right_call, name="home")
