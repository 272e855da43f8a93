"""The Backend protocol: a request in, a reply out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat, PositiveInt

from ..messages import ConstraintKind, Reply, Request
from .abilities import Abilities

OnText = Callable[[str], None]


class Settings(BaseModel):
    """How models are run. A backend puts those that can change a reply in its identity."""

    context: PositiveInt = Field(
        default=8192, description="local: the longest episode in tokens, if the model allows it"
    )
    kv_tokens: PositiveInt | None = Field(
        default=None, description="local: the cache that episodes share; else a few times the context"
    )
    threads: PositiveInt | None = Field(
        default=None, description="local: OMP_NUM_THREADS, or else from the machine"
    )
    gpu_layers: int = Field(
        default=-1, description="GGUF: layers on the GPU, if the build has one; -1 is all"
    )
    device: str | None = Field(default=None, description="torch: cpu, cuda, cuda:N or mps; else the fastest")
    dtype: Literal["float32", "bfloat16", "float16"] | None = Field(
        default=None, description="torch: float32, bfloat16 or float16; else the fastest on the device"
    )
    chat_template: str | None = Field(default=None, description="a Jinja file, in place of the model's own")
    native_tools: bool | None = Field(
        default=None, description="chat servers: off lists tools in the system prompt"
    )
    api_key_env: str = Field(
        default="OPENAI_API_KEY", description="servers: the key's variable, if not the provider's own"
    )
    pinned: bool = Field(
        default=False, description="servers: on vouches that the model never changes, so stored arms stand"
    )
    timeout: PositiveFloat = Field(
        default=300, description="servers: seconds to wait for the next piece of a reply"
    )
    reply_timeout: PositiveFloat = Field(
        default=1800, description="servers: seconds that a whole reply may take"
    )
    retries: NonNegativeInt = Field(
        default=3, description="servers: how often a passing failure is tried again"
    )


class Backend(ABC):
    name: str
    label: str
    identity: Mapping[str, Any]
    """All that makes it this model, replicate aside. It is part of the arm."""
    weights: str | None = None
    """A hash of local weights, known once it is prepared."""
    code: Sequence[object] = ()
    """The user's functions that it is made of. Their source files are part of the arm."""
    key_variable: str = ""
    """The environment variable that holds its API key, which a cluster's workers need too."""
    is_local: bool = False
    """The model runs in this process, so it costs nothing unless the study gives it a price."""
    is_vouched_for: bool = False
    """The user says that what serves the model never changes."""
    replicate: int = 0
    concurrency: int = 16
    environment: Mapping[str, str] = {}
    """Versions, threads and device, for the record of the run."""

    @property
    def is_pinned(self) -> bool:
        """Whether the model is the same in every run, so that an arm need not be played beside another."""
        return self.is_local or self.is_vouched_for or self.weights is not None

    def abilities(self) -> Abilities:
        return Abilities()

    def list_price(self) -> Callable[[Reply], float] | None:
        """What a reply costs in dollars, if that is known without the study's prices."""
        return None

    async def prepare(self, constraints: Collection[ConstraintKind]) -> None:  # noqa: B027
        """Get ready, and prove that these constraints hold. All of a run's models do this at once, first."""

    async def open(self, concurrency: int) -> None:  # noqa: B027
        """Take what generating needs. One model is open at a time."""

    @abstractmethod
    async def generate(self, request: Request, on_text: OnText | None = None) -> Reply:
        """Cancel it to abort. It raises `ContextOverflow`, or a `UserError` that should stop the run."""

    async def close(self) -> None:  # noqa: B027
        pass


class StopStrings:
    def __init__(self, stops: Sequence[str], on_text: OnText | None) -> None:
        self._stops, self._on_text = stops, on_text
        self._longest = max(map(len, stops), default=1)
        self._passed: list[str] = []
        self._held = ""

    def add(self, piece: str) -> bool:
        """Return whether a stop string has been reached."""
        self._held += piece
        hits = [self._held.index(stop) for stop in self._stops if stop in self._held]
        if hits:
            self._held = self._held[: min(hits)]
            return True
        self._release(len(self._held) - self._longest + 1)
        return False

    def finish(self) -> str:
        self._release(len(self._held))
        return "".join(self._passed)

    def _release(self, length: int) -> None:
        if length > 0:
            self._passed.append(self._held[:length])
            self._held = self._held[length:]
            if self._on_text:
                self._on_text(self._passed[-1])
