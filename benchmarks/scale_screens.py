"""How long `traces attribute` takes from cold on a screen of 40 parts, beside a grid of as many episodes.

With 20,000 episodes, it takes 2.2 s on an idle two-core AMD EPYC.
"""

import json
import random
import tempfile
from pathlib import Path

from _stores import grid_store, time_cold

from whyloop.runners import (
    Call,
    Environment,
    Outcome,
    Problem,
    Reply,
    Request,
    Result,
    Scripted,
    Session,
    Study,
    run,
)
from whyloop.schema import Score

PARTS, TASKS, AIM_S = 40, 445, 3


class NoTools(Session):
    async def call(self, call: Call) -> Result:
        return Result("There is no tool.", is_error=True)


class Quiz(Environment):
    name = "quiz"
    instructions = "\n\n".join(f"# Rule {number}\nMind rule {number}." for number in range(PARTS))

    def problems(self, replicate: int) -> list[Problem]:
        return [Problem(str(number), f"Question {number}", "yes") for number in range(TASKS)]

    async def open(self, problem: Problem) -> Session:
        return NoTools()

    def score(self, problem: Problem, outcome: Outcome) -> list[Score]:
        return [Score(scorer="quiz", solved=outcome.answer == problem.gold)]


def answer(request: Request) -> Reply:
    sent = json.dumps(request.as_json())
    is_right = random.Random(sent).random() < 0.4 + 0.2 * ("Mind rule 7." in sent)
    return Reply("yes" if is_right else "no", prompt_tokens=len(sent) // 4, completion_tokens=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        screen, grid = Path(folder, "screen"), Path(folder, "grid")
        played = run(Study(env=Quiz(), models=Scripted(answer), ablate="system"), screen).played
        grid_store(grid, n_factors=2, n_episodes=played, n_steps=1)
        of_screen, of_grid = (
            time_cold("traces", "attribute", "--store", str(each)) for each in (screen, grid)
        )
    print(f"{played:,} episodes: {of_screen.wall:.2f} s ({of_screen.cpu:.2f} CPU). Aim: {AIM_S} s.")
    print(
        f"That is {of_screen.cpu / of_grid.cpu:.1f}x the CPU of a grid of two factors ({of_grid.cpu:.2f} s)."
    )
