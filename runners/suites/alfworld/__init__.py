"""ALFWorld (Shridhar et al. 2021): household tasks in a text game, played with one tool for commands."""

import asyncio
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from pydantic import PositiveInt

from ....schema import Score
from ....traces.errors import require
from ... import prompts
from ...concurrency import in_thread
from ...envs.base import Environment, LoopOptions, Outcome, Problem, Session, narrowed, one_argument
from ...envs.scorers import calls_in, pass_or_fail
from ...messages import Action, Call, Result, Tool, Turn
from .engine import Engine, Process, State
from .games import Game, downloaded_games, in_grammar, read_exemplars, read_games

WON = "won"

_TOOL = "command"
# The banner, and the place's name, which older games give as a meaningless `loc 12`.
_NOISE = re.compile(r"^(-= .* =-|You arrive at [^.]*\.)\s+")


def _result(state: State, is_error: bool = False) -> Result:
    text = _NOISE.sub("", state.text).replace("\n\n", "\n").strip()
    if state.won:
        return Result(text, ends="finished", answer=WON)
    return Result(text, is_error=is_error, data=state.commands)


def _first_lacking(kind: str, outcome: Outcome) -> str | None:
    """Find the first verb of the task's recipe that the agent never carried out."""
    worked = (step for step in outcome.steps if any(not call.is_error for call in step.tool_calls))
    done = {(step.action or "").partition(" ")[0].replace("move", "put") for step in worked}
    treatment = [kind] if kind in ("clean", "heat", "cool") else []
    recipe = ["take", *treatment, "use" if kind == "examine" else "put"]
    return next((verb for verb in recipe if verb not in done), None)


class Playing(Session):
    def __init__(self, process: Process, state: State, on_close: Callable[[], None]) -> None:
        self._process, self._state, self._on_close = process, state, on_close
        self.opening = _result(state)

    async def call(self, call: Call) -> Result:
        command, admissible = str(call.arguments[_TOOL]).strip(), self._state.commands
        self._state = State(*await in_thread(lambda: self._process.ask("step", command)))
        return _result(self._state, is_error=command not in admissible)

    async def close(self) -> None:
        del self._process
        self._on_close()


class Household(Environment):
    name = "alfworld"
    defaults = {"regenerate": "off", "thoughts": "sparse", "max_steps": "49", "max_new_tokens": "100"}

    def __init__(self, games: Sequence[Game], open_games: int) -> None:
        self._games, self._says_move, self._open_games = games, games[0].says_move, open_games
        self._paths = {game.problem.id: game.path for game in games}
        self.instructions = prompts.text("alfworld.txt")
        commands = in_grammar(prompts.text("alfworld_commands.txt"), self._says_move)
        self.tools = [Tool(_TOOL, commands, one_argument(_TOOL), repeatable=True)]
        read = partial(read_exemplars, says_move=self._says_move)
        self.loop_options = LoopOptions(
            dialect="react-text",
            input_label="Game",
            forgiving=True,
            exemplars=read(prompts.FOLDER / "alfworld_exemplars.toml"),
            read_exemplars=read,
        )
        self._running: tuple[Engine, asyncio.Semaphore] | None = None

    def problems(self, replicate: int) -> list[Problem]:
        return [game.problem for game in self._games]

    async def open(self, problem: Problem) -> Session:
        engine, room = self._started()
        await room.acquire()
        try:
            return Playing(*await in_thread(lambda: engine.start(self._paths[problem.id])), room.release)
        except BaseException:
            room.release()
            raise

    def legal(self, problem: Problem, opening: Result | None, turns: Sequence[Turn]) -> list[Tool]:
        """Allow the commands of the last state that the model saw. Later ones would name what is withheld."""
        results = [opening, *(result for turn in turns for result in turn.results)]
        commands = next(each.data for each in reversed(results) if each and each.data and not each.withheld)
        return [narrowed(self.tools[0], {_TOOL: commands})]

    def gold(self, problem: Problem) -> Iterator[Action]:
        process, _ = self._started()[0].start(self._paths[problem.id])
        for command in process.ask("plan"):
            yield Action([Call(_TOOL, {_TOOL: command})])

    def score(self, problem: Problem, outcome: Outcome) -> list[Score]:
        # A model can say "won" too, but not as the result of a command.
        solved = outcome.answer == WON and any(step.tool_calls for step in outcome.steps[-1:])
        calls = calls_in(outcome)
        refused = [step.action for step in outcome.steps if any(call.is_error for call in step.tool_calls)]
        feedback = f"The game was not won ({outcome.end_reason})."
        if lacking := _first_lacking(problem.kind or "", outcome):
            feedback += f" No `{lacking}` command succeeded, and the task needs one."
        if refused:
            feedback += f" It refused {len(refused)} of {len(calls)} commands, first {refused[0]!r}."
        return [
            pass_or_fail("game_won", self.version, solved, "Won." if solved else feedback, uses_gold=False)
        ]

    def close(self) -> None:
        if self._running:
            self._running[0].close()
        self._running = None

    def _started(self) -> tuple[Engine, asyncio.Semaphore]:
        self._running = self._running or (Engine(), asyncio.Semaphore(self._open_games))
        return self._running


def environment(data: Path | None = None, *, open_games: PositiveInt = 32) -> Household:
    """`open_games` bounds the games in flight, each of which is a process."""
    require("alfworld", extra="alfworld", purpose="The alfworld study")
    return Household(read_games(data or downloaded_games()), open_games)
