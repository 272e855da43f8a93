"""agent-web's chaining cases, in which one call's result is the next one's argument."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...envs.tools.env import Tools
from ...envs.tools.toolbox import Canned, folder_with, look_up
from . import read_mock

TEMPERATURES = {"celsius": 17, "fahrenheit": 63}


class Home(Canned):
    def __init__(self, results: Mapping[str, Any]) -> None:
        super().__init__(results)
        self._rooms = {room["id"]: dict(room) for room in results["list_rooms"]}
        self._location = results["get_location"]

    def respond(self, name: str, arguments: Mapping[str, Any]) -> Any:
        match name:
            case "get_weather":
                unit = arguments.get("unit", "celsius")
                weather = {"temperature": TEMPERATURES[unit], "unit": unit, "condition": "light rain"}
                return {"city": arguments["city"], **weather}
            case "set_volume":
                room = look_up(self._rooms, "room_id", arguments["room_id"])
                room["level"] = arguments["level"]
                return room
            case "list_rooms":
                return list(self._rooms.values())
        return self._location


def environment(data: Path | None = None) -> Tools:
    folder = folder_with(data, "cases.json", "two-step")
    mock = read_mock(folder / "tools.json", "two_step.toml", Home)
    return Tools(mock, folder / "cases.json", name="two-step", reads=["list_rooms"])
