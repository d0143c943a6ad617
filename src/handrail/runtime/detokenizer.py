"""Turns a reply's tokens into text as they come, holding back what a stop might still claim."""

import bisect
import codecs

from handrail.limits import Limits
from handrail.sampling import SamplingParams
from handrail.sampling.stops import StopScanner


class Detokenizer:
    """Positions count characters from the start of the reply. Invalid UTF-8 becomes U+FFFD."""

    def __init__(self, params: SamplingParams, limits: Limits) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._scanner = None
        if params.stop or params.stop_regex:
            self._scanner = StopScanner(params.stop, params.stop_regex, limits)
        self._bytes = bytearray()
        self._token_ends = [0]  # in bytes
        self._held = ""
        self._taken = 0

    def push(self, piece: bytes) -> list[tuple[int, int]]:
        """Adds one token's bytes, and returns the span of each stop that they complete."""
        self._bytes += piece
        self._token_ends.append(len(self._bytes))
        text = self._decoder.decode(piece)
        self._held += text
        return self._scanner.feed(text) if self._scanner else []

    def rewind_to(self, position: int) -> tuple[int, bytes]:
        """How many tokens to take back, and which bytes to put in, to end at `position`.

        The text must be valid UTF-8, as constrained text is.
        """
        unfinished = self._decoder.getstate()[0]
        end = (
            len(self._bytes) - len(unfinished) - len(self._held[position - self._taken :].encode())
        )
        whole = bisect.bisect_right(self._token_ends, end) - 1
        return len(self._token_ends) - 1 - whole, bytes(self._bytes[self._token_ends[whole] : end])

    def held_from(self, position: int) -> str:
        """The text from `position` on, none of which has been taken."""
        return self._held[position - self._taken :]

    def cut(self, start: int, end: int, keep: bool) -> str:
        """Ends the text at a stop, and returns the stop."""
        start, end = start - self._taken, end - self._taken
        stop, self._held = self._held[start:end], self._held[: end if keep else start]
        self._decoder.reset()
        return stop

    def take(self, final: bool) -> str:
        """The text that has become certain since the last call."""
        if final:
            self._held += self._decoder.decode(b"", final=True)
        size = len(self._held)
        if self._scanner and not final:
            size = self._scanner.settled - self._taken
        text, self._held = self._held[:size], self._held[size:]
        self._taken += size
        return text
