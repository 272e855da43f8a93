"""One request, token by token: its constraint, its random numbers and its stop strings."""

import codecs
from concurrent.futures import Future

import llguidance
import numpy as np
from numpy.typing import NDArray

from ...messages import Reply, Request
from ..base import OnText
from ..stopping import StopStrings
from .native import Weights

# Drawing a block and then a token in it takes a hundredth of the random numbers.
_BLOCK = 256


class Generation:
    def __init__(self, request: Request, weights: Weights, on_text: OnText | None = None) -> None:
        self.tokens = weights.tokenize(request.prompt or "")
        self.prompt_length = len(self.tokens)
        self.reused = self.prompt_length - 1
        """The prompt tokens that were never prefilled on its account."""
        self.seconds = 0.0
        self.reply: Future[Reply] = Future()
        self._request, self._weights = request, weights
        self._random = np.random.default_rng(request.seed)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._text = StopStrings(request.stop, on_text)
        self._matcher, self._allowed = None, None
        if request.constraint:
            grammar = llguidance.grammar_from(*request.constraint)  # type: ignore[arg-type]
            self._matcher = llguidance.LLMatcher(weights.guidance, grammar, log_level=0)
            self._check_constraint()

    @property
    def is_forced(self) -> bool:
        """Its constraint allows only one token next, so any logits give the same."""
        return self._matcher is not None and np.count_nonzero(self._mask(self._matcher)) == 1

    def advance(self, logits: NDArray[np.float32]) -> Reply | None:
        """Choose the next token, and return the reply if that ends it."""
        token, self._allowed = self._choose(logits), None
        self.tokens.append(token)
        ended = self._weights.ends_text(token) or self._text.add(
            self._decoder.decode(self._weights.piece(token))
        )
        if self._matcher and not ended:
            self._matcher.consume_token(token)
            self._check_constraint()
            ended = self._matcher.is_stopped()
        written = len(self.tokens) - self.prompt_length
        if not ended and written < self._request.max_tokens:
            return None
        return Reply(
            self._text.finish(),
            truncated=not ended,
            prompt_tokens=self.prompt_length,
            completion_tokens=written,
            reused_tokens=self.reused,
            seconds=self.seconds,
        )

    def _choose(self, logits: NDArray[np.float32]) -> int:
        if self._matcher:
            logits = np.where(self._mask(self._matcher)[: len(logits)], logits, -np.inf)
        if self._request.temperature == 0:
            return int(logits.argmax())
        weights = np.exp((logits - logits.max()) / self._request.temperature)
        start = _BLOCK * self._race(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)))
        return start + self._race(weights[start : start + _BLOCK])

    def _mask(self, matcher: llguidance.LLMatcher) -> NDArray[np.uint8]:
        if self._allowed is None:
            bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
            self._allowed = np.unpackbits(bits, bitorder="little")
        return self._allowed

    def _race(self, weights: NDArray[np.float32]) -> int:
        """Draw by exponential clocks. When batching moves the weights a little, only a near-tie changes.

        A running sum of the weights would carry every such move into all the tokens after it.
        """
        return int((weights / self._random.standard_exponential(len(weights))).argmax())

    def _check_constraint(self) -> None:
        if self._matcher and self._matcher.is_error():
            raise ValueError(f"llguidance cannot follow the constraint: {self._matcher.get_error()[:300]}")
