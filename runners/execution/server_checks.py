"""Warn of what a server does behind the user's back."""

import json
from itertools import pairwise

from ...schema import Trajectory
from ...traces import Store
from ...traces.errors import log

# Tokens are about four characters long, so fewer than this cannot hold a list of tools.
_MOST_CHARACTERS_A_TOKEN = 16


class ServerChecks:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._reported: dict[str, set[str]] | None = None
        self._shrinking: set[str | None] = set()
        self._tools_checked: set[str | None] = set()

    def see(self, trajectory: Trajectory) -> None:
        if names := {each.served_by for step in trajectory.steps for each in step.attempts if each.served_by}:
            self._same_model(trajectory, names)
            self._whole_history(trajectory)
            self._tools_arrive(trajectory)

    def _same_model(self, trajectory: Trajectory, names: set[str]) -> None:
        if self._reported is None:
            self._reported = self._store.servers()
        known = self._reported.setdefault(trajectory.arm.arm_id, set())
        if not names <= known and len(known | names) > 1:
            log.warning(
                f"The server behind {trajectory.arm.model} has changed within one arm. It has reported: "
                f"{', '.join(sorted(known | names))}. Keep different models apart with --tag revision=..."
            )
        known |= names

    def _whole_history(self, trajectory: Trajectory) -> None:
        """With no window our prompts only grow. One that does not was cut by the server, as Ollama does."""
        arm = trajectory.arm
        # An outside agent, whose window is neutral at `all`, may trim its own history.
        if arm.components.get("window") != "all" or "window" in arm.neutral or arm.model in self._shrinking:
            return
        sizes = [(step.segment, step.attempts[0].prompt_tokens) for step in trajectory.steps if step.attempts]
        for (segment, before), (same, after) in pairwise(sizes):
            if segment == same and before and after and after <= before:
                self._shrinking.add(trajectory.arm.model)
                change = f"shrank from {before} to {after}" if after < before else f"stayed at {after}"
                return log.warning(
                    f"The prompt tokens of {trajectory.arm.model} {change} in episode "
                    f"{trajectory.trajectory_id}: the server may drop old messages. Raise its context."
                )

    def _tools_arrive(self, trajectory: Trajectory) -> None:
        """A server drops the tools if its model's template has no place for them, as llama-server does."""
        number, first = next(pair for pair in enumerate(trajectory.steps) if pair[1].attempts)
        if (model := trajectory.arm.model) in self._tools_checked or first.tool_calls:
            return
        if tools := (trajectory.request(number, 0) or {}).get("tools"):
            self._tools_checked.add(model)
            tokens = first.attempts[0].prompt_tokens
            if tokens and tokens * _MOST_CHARACTERS_A_TOKEN < len(json.dumps(tools)):
                log.warning(
                    f"{model} was sent {len(tools)} tools and read only {tokens} tokens, so its server has "
                    "dropped them. Use a model whose chat template takes tools, or list them in the prompt "
                    "(in whyloop's loop: --set native_tools=off)."
                )
