"""Shares a text's words out among the fields that claim them.

A small model copies the same striking words for every field. So outcomes are weighed whole: one
is as likely as the product of its claims' odds, with a penalty wherever two take the same words.
"""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

from handrail.runtime.messages import TextSpan
from handrail.runtime.probes import softmax

SHARING = -4.0  # added to an outcome's score for each claim on words that are taken
_BEAM = 200  # outcomes that are kept, in each group of rivals


class Claim(NamedTuple):
    """`score` is the log of the odds that it is right, against taking no words at all."""

    score: float
    spans: Sequence[TextSpan]


class Outcome(NamedTuple):
    """`choices` has the index of one claim for each field so far. `taken` has a bit a character."""

    score: float
    choices: tuple[int, ...]
    taken: int


def chances(fields: Sequence[Sequence[Claim]]) -> list[list[float]]:
    """The probability of each claim. Just one of each field's is right."""
    shares = [[0.0] * len(claims) for claims in fields]
    for group in rivals(fields):
        found = outcomes([fields[number] for number in group])
        for outcome, share in zip(found, softmax([each.score for each in found]), strict=True):
            for number, choice in zip(group, outcome.choices, strict=True):
                shares[number][choice] += share
    return shares


def rivals(fields: Sequence[Sequence[Claim]]) -> list[list[int]]:
    """Groups the fields, so that no two groups claim the same words."""
    groups: list[tuple[int, list[int]]] = []
    for number, claims in enumerate(fields):
        wanted, members = _bits([span for claim in claims for span in claim.spans]), [number]
        for group in [each for each in groups if each[0] & wanted]:
            groups.remove(group)
            wanted, members = wanted | group[0], members + group[1]
        groups.append((wanted, members))
    return [sorted(members) for _, members in groups]


def outcomes(fields: Sequence[Sequence[Claim]]) -> list[Outcome]:
    """The likeliest ones."""
    beam = [Outcome(0.0, (), 0)]
    for claims in fields:
        wishes = [(claim.score, _bits(claim.spans)) for claim in claims]
        longer = (
            Outcome(so_far + score + SHARING * bool(bits & taken), (*choices, at), bits | taken)
            for so_far, choices, taken in beam
            for at, (score, bits) in enumerate(wishes)
        )
        beam = heapq.nlargest(_BEAM, longer)
    return beam


def _bits(spans: Sequence[TextSpan]) -> int:
    bits = 0
    for start, end in spans:
        bits |= (1 << end) - (1 << start)
    return bits
