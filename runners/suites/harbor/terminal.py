"""The shell and file tools, in any of Harbor's sandboxes. The study and the Harbor agent share them."""

import base64
import math
import shlex
import time
import tomllib
from pathlib import Path, PurePosixPath

from harbor.environments.base import BaseEnvironment

from ....schema.base import digest, storable
from ... import prompts
from ...envs.base import Environment, LoopOptions, Session
from ...messages import Call, Result, Tool

_WORDS = tomllib.loads(prompts.text("harbor.toml"))
_NOTES = _WORDS["notes"]
_BOUNDED = Path(__file__).with_name("bounded.sh").read_text(encoding="utf-8")

_FIRST_BYTES, _LAST_BYTES = 3000, 5000
# Linux passes at most 128 KiB in one argument or variable.
_COMMAND_BYTES = 100_000
_PIECE_BYTES = 60_000
# A sandbox that has not answered this long after a command's limit is broken.
_GRACE_S = 60


def _tool(name: str, *parameters: str, mutates: bool = True) -> Tool:
    properties = {each: {"type": "string"} for each in parameters}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    return Tool(name, _WORDS["tools"][name], schema, mutates=mutates, repeatable=True)


class Terminal(Environment):
    name = "harbor"
    instructions = _WORDS["instructions"]
    tools = (
        _tool("shell", "command"),
        _tool("read_file", "path", mutates=False),
        _tool("write_file", "path", "content"),
    )
    defaults = {"max_steps": "30", "max_new_tokens": "2048"}
    loop_options = LoopOptions(input_label="Task", forgiving=True)

    def __init__(self, command_timeout: int) -> None:
        self.command_timeout = command_timeout
        self.settings = {"command_timeout": command_timeout, "wording": digest(_NOTES, _BOUNDED)}


class Shell(Session):
    def __init__(self, sandbox: BaseEnvironment, command_timeout: int, budget_s: float | None = None) -> None:
        """`budget_s` is the time that all commands together may take."""
        self._sandbox, self._timeout, self._left_s = sandbox, command_timeout, budget_s or math.inf

    async def call(self, call: Call) -> Result:
        given = {name: storable(str(value)) for name, value in call.arguments.items()}
        match call.name:
            case "shell":
                return await self._run(given["command"])
            case "read_file":
                return await self._run(f"cat -- {shlex.quote(given['path'])}")
            case _:
                return await self._write(given["path"], given["content"].encode())

    async def _write(self, path: str, content: bytes) -> Result:
        """Write through the shell, since Harbor's uploads have root's rights and not the agent's."""
        file, folder = shlex.quote(path), shlex.quote(str(PurePosixPath(path).parent))
        for start in range(0, len(content) or 1, _PIECE_BYTES):
            piece = base64.b64encode(content[start : start + _PIECE_BYTES]).decode()
            into = ">>" if start else ">"
            result = await self._run(f"mkdir -p -- {folder} && printf %s '{piece}' | base64 -d {into}{file}")
            if result.is_error or result.ends:
                return result
        return Result(_NOTES["written"])

    async def _run(self, command: str) -> Result:
        if "\0" in command:
            return Result(_NOTES["nul"], is_error=True)
        if len(command.encode()) > _COMMAND_BYTES:
            return Result(_NOTES["too_long"].format(limit=_COMMAND_BYTES), is_error=True)
        if self._left_s <= 0:
            return Result(_NOTES["out_of_time"], is_error=True, ends="budget")
        limit, started = math.ceil(min(self._timeout, self._left_s)), time.monotonic()
        done = await self._sandbox.exec(
            shlex.join(["bash", "-c", _BOUNDED, "bash", str(limit), str(_FIRST_BYTES), str(_LAST_BYTES)]),
            env={"WHYLOOP_COMMAND": command},
            timeout_sec=limit + _GRACE_S,
        )
        seconds = time.monotonic() - started
        self._left_s -= seconds
        lines = [storable((done.stdout or "") + (done.stderr or "")).rstrip("\n")]
        if done.return_code and seconds >= limit:
            lines.append(_NOTES["timed_out"].format(seconds=limit))
        elif done.return_code:
            lines.append(_NOTES["exit_code"].format(code=done.return_code))
        text = "\n".join(filter(None, lines)) or _NOTES["silent"]
        return Result(text, is_error=done.return_code != 0, ends="budget" if self._left_s <= 0 else None)
