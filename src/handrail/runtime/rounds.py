"""The probes that an inquiry yields at once, as forks that compute no row of logits twice.

Options that are scored side by side begin alike, so their first rows are the same. One fork then
asks such a row about all their tokens. The others start later, or are not needed at all.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple

from handrail.runtime.probes import Fork, P, Probe
from handrail.runtime.runners.interface import Query, Readout

_TAIL = 16  # tokens by which a row is looked up, before all are compared


class _Place(NamedTuple):
    """Where a query is answered. `scores` is its part of a row that may be shared."""

    fork: int
    row: int
    scores: slice | None = None


class _SharedRow(NamedTuple):
    fork: int
    row: int
    scored: list[int]  # the very list in that fork's query


class Round(Generic[P]):
    def __init__(self, probes: Sequence[Probe], parent: P) -> None:
        self._probes: list[Probe] = []
        self._rows: dict[tuple[int, ...], _SharedRow] = {}
        self._places = list(map(self._add, probes))
        self.forks = [Fork(probe, parent) for probe in self._probes]

    @property
    def is_answered(self) -> bool:
        return all(fork.is_answered for fork in reversed(self.forks))  # the last is the latest

    def readouts(self) -> list[list[Readout]]:
        """For each probe, what a fork of its own would have read."""
        return [list(map(self._readout, places)) for places in self._places]

    def _readout(self, place: _Place) -> Readout:
        readout = self.forks[place.fork].readouts[place.row]
        return readout._replace(scores=readout.scores[place.scores]) if place.scores else readout

    def _add(self, probe: Probe) -> list[_Place]:
        """Borrows the probe's first rows from earlier probes, and gives it a fork for the rest."""
        places: list[_Place] = []
        own: list[Query] = []
        for length, query in enumerate(probe.queries, len(probe.tokens) - len(probe.queries) + 1):
            if not _only_scores(query):
                places.append(_Place(len(self._probes), len(own)))
                own.append(query)
                continue
            key = (length, *probe.tokens[max(0, length - _TAIL) : length])
            shared = self._rows.get(key)
            if own or shared is None or not _begin_alike(probe, self._probes[shared.fork], length):
                shared = _SharedRow(len(self._probes), len(own), [])
                self._rows.setdefault(key, shared)
                own.append(query._replace(scored=shared.scored))
            start = len(shared.scored)
            shared.scored.extend(query.scored)
            places.append(_Place(shared.fork, shared.row, slice(start, len(shared.scored))))
        if own or not probe.queries:
            self._probes.append(probe._replace(queries=own))
        return places


def _only_scores(query: Query) -> bool:
    return query.scale == "model" and query.mask is None and query.draw is None and not query.top


def _begin_alike(first: Probe, second: Probe, length: int) -> bool:
    is_as_private = first.reuse_points == second.reuse_points
    return is_as_private and first.tokens[:length] == second.tokens[:length]
