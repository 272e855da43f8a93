"""Run the user's command, with no shell. However it ends, all the processes that it started end with it."""

import asyncio
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

MOST_OUTPUT = 8 << 20
KEPT_ERRORS = 16 << 10

_KEEPER = Path(__file__).with_name("keeper.py")
_ENDING_S = 4


class Process(asyncio.SubprocessProtocol):
    """What a process has printed can be read at any time, also after `run` is cancelled."""

    def __init__(self) -> None:
        self._output = bytearray()
        self._errors = bytearray()

    @property
    def stdout(self) -> str:
        return self._output.decode(errors="replace")

    @property
    def stderr(self) -> str:
        """Only the last `KEPT_ERRORS` bytes are kept."""
        return self._errors.decode(errors="replace")

    @property
    def printed_too_much(self) -> bool:
        """A process is stopped when its stdout passes `MOST_OUTPUT` bytes."""
        return len(self._output) > MOST_OUTPUT

    async def run(
        self,
        words: Sequence[str],
        *,
        stdin: str = "",
        folder: Path | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> int:
        """Return the exit code, which after a signal is 128 and its number. Cancel this to stop it."""
        loop = asyncio.get_running_loop()
        theirs, ours = os.pipe()
        keeper = [sys.executable, "-I", "-S", _KEEPER, str(theirs)]
        self._ended = loop.create_future()
        with os.fdopen(theirs) as their_end, os.fdopen(ours, "w") as self._lifeline:
            transport, _ = await loop.subprocess_exec(
                lambda: self,
                *keeper,
                *words,
                cwd=folder,
                env=variables,
                pass_fds=[theirs],
                start_new_session=True,
            )
            try:
                their_end.close()
                pipe = transport.get_pipe_transport(0)
                assert isinstance(pipe, asyncio.WriteTransport)
                pipe.write(stdin.encode(errors="replace"))
                pipe.write_eof()
                await asyncio.wait([self._ended])
            finally:
                self._lifeline.close()
                with suppress(asyncio.CancelledError):  # One is already on its way up.
                    await asyncio.wait([self._ended], timeout=_ENDING_S)
                if self._ended.done():
                    transport.close()
        return transport.get_returncode() or 0

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        if fd == 2:
            self._errors = (self._errors + data)[-KEPT_ERRORS:]
        elif self.printed_too_much:
            self._lifeline.close()
        else:
            self._output += data

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended.set_result(None)
