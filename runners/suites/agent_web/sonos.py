"""agent-web's speaker cases, on a mock household that remembers what was done to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ... import prompts
from ...envs.tools.env import Tools
from ...envs.tools.toolbox import Canned, Rejected, folder_with, look_up
from . import read_mock

LISTING = "get_households_and_groups_and_players"
STARTING_VOLUME = 35
"""A group starts at this volume where the results give none."""


@dataclass
class Group:
    playback: str
    item: Any = None
    volume: int = STARTING_VOLUME
    muted: bool = False


class Speakers(Canned):
    result_bytes = 8000  # In agent-web, a longer result is an error.

    def __init__(self, results: Mapping[str, Any]) -> None:
        super().__init__(results)
        self._households = {each["householdId"]: each for each in results[LISTING]["households"]}
        self._favorites = {each["id"]: each for each in results["get_sonos_favorites"]["favorites"]}
        playing, heard = results["get_now_playing"]["by_group_id"], results["get_group_volume"]
        self._groups = {
            each["groupId"]: Group(each["playbackState"], playing.get(each["groupId"], {}).get("currentItem"))
            for household in self._households.values()
            for each in household["groups"]
        }
        known = self._groups[heard["groupId"]]
        known.volume, known.muted = heard["volume"], heard["muted"]

    def respond(self, name: str, arguments: Mapping[str, Any]) -> Any:
        if name == LISTING:
            return {"households": [self._listed(each) for each in self._households.values()]}
        if name == "get_sonos_favorites":
            look_up(self._households, "household_id", arguments["household_id"])
            return self.results[name]
        group = look_up(self._groups, "group_id", arguments["group_id"])
        return {"groupId": arguments["group_id"], **self._act(group, name, arguments)}

    def _listed(self, household: Mapping[str, Any]) -> dict[str, Any]:
        groups = [
            each | {"playbackState": self._groups[each["groupId"]].playback} for each in household["groups"]
        ]
        return {**household, "groups": groups}

    def _act(self, group: Group, name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        match name:
            case "get_now_playing" if group.item:
                return {"playbackState": group.playback, "currentItem": group.item}
            case "get_group_volume":
                return {"volume": group.volume, "muted": group.muted}
            case "set_group_volume" | "adjust_group_volume":
                is_set = name == "set_group_volume"
                wanted = arguments["volume"] if is_set else group.volume + arguments["volume_delta"]
                group.volume = max(0, min(100, wanted))
                return {"volume": group.volume}
            case "set_group_mute":
                group.muted = arguments["muted"]
                return {"muted": group.muted}
            case "pause" | "resume":
                group.playback = "PAUSED" if name == "pause" else "PLAYING"
            case "play_artist":
                group.playback, group.item = "PLAYING", {"track": {"artist": arguments["artist"]}}
            case "play_sonos_favorite":
                favorite = look_up(self._favorites, "favorite_id", arguments["favorite_id"])
                if favorite.get("unavailable"):
                    raise Rejected(f"{favorite['name']} is unavailable.")
                group.playback, group.item = "PLAYING", {"container": {"name": favorite["name"]}}
        return {"playbackState": group.playback}


def environment(data: Path | None = None) -> Tools:
    folder = folder_with(data, "utterances.json", "sonos")
    mock = read_mock(folder / "tools-subset.signatures.json", "sonos.toml", Speakers)
    return Tools(mock, folder / "utterances.json", name="sonos", instructions=prompts.text("sonos.txt"))
