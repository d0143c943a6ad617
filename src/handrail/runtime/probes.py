"""Questions to the model on the side of a reply: forks that score or extend other tokens."""

import math
from collections.abc import Generator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np

from handrail.runtime.runners.interface import Draw, Query, Readout
from handrail.runtime.runners.readout import read_out
from handrail.runtime.scheduler import TokenSequence

T = TypeVar("T")
P = TypeVar("P", bound=TokenSequence)


class Probe(NamedTuple):
    """Asks `queries` of the logits that follow each of the last `len(queries)` of `tokens`.

    It costs the tokens that the prefix cache lacks, and at least one for each query. One that
    brings a prompt of its own has `reuse_points`, as a request does.
    """

    tokens: list[int]
    queries: Sequence[Query]
    reuse_points: tuple[int, ...] | None = None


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


def together(inquiries: Sequence[Inquiry[T]]) -> Inquiry[list[T]]:
    """Runs inquiries side by side, so that their probes share passes."""
    findings: dict[int, T] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(inquiries)))
    while True:
        asked = {}
        for number, answer in answers.items():
            try:
                asked[number] = inquiries[number].send(answer)
            except StopIteration as end:
                findings[number] = end.value
        if not asked:
            return [findings[number] for number in range(len(inquiries))]
        readouts = iter((yield [probe for probes in asked.values() for probe in probes]))
        answers = {number: [next(readouts) for _ in probes] for number, probes in asked.items()}


def fitting(inquiry: Inquiry[T], context_length: int) -> Inquiry[T]:
    """Gives a probe that outgrows the context only as many of its last tokens as fit."""
    answers: Any = None
    while True:
        try:
            probes = inquiry.send(answers)
        except StopIteration as end:
            return cast(T, end.value)
        answers = yield [each._replace(tokens=each.tokens[-context_length:]) for each in probes]


def softmax(ratings: Sequence[float] | np.ndarray) -> list[float]:
    """Probabilities from ratings on the scale of log-probabilities."""
    weights = np.exp(np.array(ratings, float) - max(ratings))
    return list((weights / weights.sum()).tolist())


def pick(ratings: Sequence[float] | np.ndarray, draw: Draw) -> int:
    """Chooses among alternatives, rated as log-probabilities, as `draw` would among tokens."""
    plain = Draw(draw.temperature, draw.min_p, draw.top_k, draw.top_p, draw.uniform)
    return read_out(np.array(ratings, np.float32), Query(draw=plain)).token


class Fork(TokenSequence, Generic[P]):
    """A probe on its way through the scheduler."""

    def __init__(self, probe: Probe, parent: P) -> None:
        self.parent = parent
        self._first = len(probe.tokens) - len(probe.queries)  # the position of the first query
        super().__init__(probe.tokens, parent.scope, probe.reuse_points, reuse_limit=self._first)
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
