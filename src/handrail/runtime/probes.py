"""Questions to the model on the side of a reply: forks that score or extend other tokens."""

import math
from collections.abc import Generator, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from handrail.runtime.runners.interface import Draw, Query, Readout
from handrail.runtime.runners.readout import read_out
from handrail.runtime.scheduler import TokenSequence

T = TypeVar("T")
P = TypeVar("P", bound=TokenSequence)


class Probe(NamedTuple):
    """Asks `queries` of the logits that follow each of the last `len(queries)` of `tokens`.

    It costs the tokens that the prefix cache lacks, and at least one for each query.
    """

    tokens: list[int]
    queries: Sequence[Query]


Inquiry = Generator[Sequence[Probe], list[list[Readout]], T]
"""Yields probes, which run together, is sent their readouts, and at last returns its finding."""


class Revision(NamedTuple):
    """Takes back the last `drop` tokens of a reply, and goes on with `tokens`."""

    drop: int = 0
    tokens: Sequence[int] = ()


def scoring(context: Sequence[int], continuation: Sequence[int]) -> Probe:
    """The probe whose readouts each have one score: the log-probabilities of `continuation`."""
    queries = [Query(scale="model", scored=(token,)) for token in continuation]
    return Probe([*context, *continuation[:-1]], queries)


def decided(finding: T) -> Inquiry[T]:
    """An inquiry that needs no probe."""
    yield from ()
    return finding


def pick(ratings: Sequence[float] | np.ndarray, draw: Draw) -> int:
    """Chooses among alternatives, rated as log-probabilities, as `draw` would among tokens."""
    plain = Draw(draw.temperature, draw.min_p, draw.top_k, draw.top_p, draw.uniform)
    return read_out(np.array(ratings, np.float32), Query(draw=plain)).token


class Fork(TokenSequence, Generic[P]):
    """A probe on its way through the scheduler."""

    def __init__(self, probe: Probe, parent: P) -> None:
        self.parent = parent
        self._first = len(probe.tokens) - len(probe.queries)  # the position of the first query
        super().__init__(probe.tokens, parent.scope, reuse_limit=self._first)
        # Until the parent has read its prompt, a fork may learn no more from the cache than it.
        if not parent.reached:
            self.reuse_points, self.leader = parent.reuse_points, parent.leader
        self._queries = probe.queries
        self.readouts: list[Readout] = []

    @property
    def is_answered(self) -> bool:
        return len(self.readouts) == len(self._queries)

    def rows_wanted(self, count: int) -> int:
        """After preemption it computes positions again, whose answers it already has."""
        return max(0, self.computed + count - self._first - len(self.readouts))

    def queries(self, rows: int) -> Sequence[Query]:
        return self._queries[len(self.readouts) : len(self.readouts) + rows]

    def consume(self, readouts: Sequence[Readout]) -> None:
        self.readouts += map(finite, readouts)
        if self.is_answered and self.parent.reused is None:  # it has read the prompt in its stead
            self.parent.reused, self.parent.reached = self.reused, self.reached


def finite(readout: Readout) -> Readout:
    if math.isnan(readout.logprob):
        raise FloatingPointError("the model's logits are not finite")
    return readout
