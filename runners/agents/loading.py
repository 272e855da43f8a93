"""The outside agent that a study names, and its episodes."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..boundary.boundary import Boundary
from ..commands.command import PREFIX
from ..envs.base import Environment, Problem
from .command import FOLDER, CommandAgent
from .command_episode import CommandEpisode
from .function import PythonAgent
from .function_episode import FunctionEpisode
from .outside import OutsideEpisode

Agent = PythonAgent | CommandAgent


def is_command(given: object) -> bool:
    return isinstance(given, str) and given.startswith(PREFIX)


def load_agent(given: str | Callable[..., Any], beside: Path, settings: Mapping[str, str]) -> Agent:
    if is_command(given):
        return CommandAgent.load(str(given), beside, settings.get(FOLDER))
    return PythonAgent.load(given, beside)


def agent_episode(
    agent: Agent, values: Mapping[str, str], env: Environment, problem: Problem, seed: str, boundary: Boundary
) -> OutsideEpisode:
    if isinstance(agent, CommandAgent):
        return CommandEpisode(agent, env, problem, seed, boundary)
    return FunctionEpisode(agent, values, env, problem, seed, boundary)
