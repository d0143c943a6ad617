"""Settles each slot between its separate reading and the joint one, and says how sure that is.

A small model copies the same striking words for every field. So the words go to the field that is
surest of them, and the others take their next best, or nothing.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from handrail.answers.form import Candidate, Reading, Slot
from handrail.answers.records import Change, Leaf, Node, get, leaves_of
from handrail.answers.shapes import literal_of
from handrail.runtime.fields import ranked, value_of
from handrail.runtime.messages import TextSpan
from handrail.runtime.probes import softmax

# Scores are log-probabilities, with these added.
_AGREEMENT = 1.0  # times the joint reading's probability, where it has the same value
_JOINT_ALONE = -2.5
_REQUIRED = 1.0
_PICKINESS = 0.15  # times the log-probability of a blank: a field that never is takes any words
_PER_WORD = 0.25  # for up to three words after the first
_IN_A_LIST = -3.0  # a list has these words
_LEAST = -3.4  # for a value that may be absent
_SHARING = 0.8  # the joint reading's probability, from which it may give two fields the same words

# Of a logistic curve: its bias, and the weights of the score, the lead over a rival, and agreement.
_BIAS, _SCORE, _LEAD, _AGREED = 0.8, 0.5, 0.4, 1.0
_WIDEST_LEAD = 3.0

# For a closed value: the weights of the two readings, and the start that the joint choice gets.
_JOINT, _SEPARATE, _CHOSEN = 0.5, 0.5, 1.5
_RAREST = -8.0


class _Bid(NamedTuple):
    """A slot's claim to some words. `agreement` is the joint reading's probability, if any."""

    score: float
    slot: int
    candidate: Candidate
    agreement: float


def settled(record: Node, slots: Sequence[Slot], readings: Sequence[Reading]) -> Iterator[Change]:
    listed = [
        leaf.span
        for path, leaf in leaves_of(record)
        if leaf.span and any(isinstance(step, int) for step in path)
    ]
    bids: list[_Bid] = []
    for number, (slot, reading) in enumerate(zip(slots, readings, strict=True)):
        if slot.shape.kind == "closed":
            yield _change(slot, _closed(slot, get(record, slot.path), reading))
        else:
            bids += _bids(number, slot, get(record, slot.path), reading, listed)
    bids.sort(key=lambda bid: -bid.score)
    won = _winners(bids, slots)
    for number, slot in enumerate(slots):
        if number in won:
            literal, span, _ = won[number].candidate
            yield slot.path, Leaf(literal, _probability(won[number], bids), span)
        elif slot.shape.kind != "closed" and slot.may_be_absent:
            own = [_probability(bid, bids) for bid in bids if bid.slot == number]
            yield _change(slot, Leaf("null", 1 - max(own, default=0.02)))


def rated(slot: Slot, record: Node, shares: Sequence[float]) -> Change:
    """For a closed slot whose options were rated as labels. Whether it is null stays as read."""
    joint = get(record, slot.path)
    if joint is None or joint.is_null:
        return slot.path, joint
    alternatives = ranked(slot.shape.options, shares)
    value, probability = alternatives[0]
    return slot.path, Leaf(literal_of(value), probability, None, alternatives)


def _change(slot: Slot, leaf: Leaf) -> Change:
    return slot.path, None if leaf.is_null and not slot.shape.is_nullable else leaf


def _bids(
    number: int, slot: Slot, joint: Leaf | None, reading: Reading, listed: list[TextSpan]
) -> Iterator[_Bid]:
    candidates = list(reading.candidates)
    if joint and joint.span:
        length = max(1, len(joint.literal.split()) / 3)  # no one wording of a sentence is likely
        logprob = math.log(max(joint.probability, 1e-9)) / length + _JOINT_ALONE
        candidates.append(Candidate(joint.literal, joint.span, logprob))
    for candidate in candidates:
        agrees = joint is not None and joint.value == value_of(candidate.literal)
        agreement = joint.probability if joint and agrees else 0.0
        score = candidate.logprob + _AGREEMENT * agreement + _REQUIRED * (not slot.may_be_absent)
        score += _PICKINESS * max(reading.blank, _RAREST)
        score += _PER_WORD * min(3, candidate.literal.count(" "))
        if not agrees and any(_overlap(candidate.span, span) for span in listed):
            score += _IN_A_LIST
        yield _Bid(score, number, candidate, agreement)


def _winners(bids: list[_Bid], slots: Sequence[Slot]) -> dict[int, _Bid]:
    """`bids` are sorted, the best first."""
    won: dict[int, _Bid] = {}
    for bid in bids:
        is_taken = any(_overlap(bid.candidate.span, each.candidate.span) for each in won.values())
        if bid.score >= _LEAST and (not is_taken or bid.agreement >= _SHARING):
            won.setdefault(bid.slot, bid)
    for bid in bids:
        if not slots[bid.slot].may_be_absent:
            won.setdefault(bid.slot, bid)
    return won


def _probability(bid: _Bid, bids: list[_Bid]) -> float:
    """A rival is another value for the same slot, or another slot for the same words."""
    rivals = [
        other.score
        for other in bids
        if (
            value_of(other.candidate.literal) != value_of(bid.candidate.literal)
            if other.slot == bid.slot
            else _overlap(other.candidate.span, bid.candidate.span)
        )
    ]
    lead = min(bid.score - max(rivals, default=-math.inf), _WIDEST_LEAD)
    odds = math.exp(_BIAS + _SCORE * bid.score + _LEAD * lead + _AGREED * bid.agreement)
    return odds / (1 + odds)


def _closed(slot: Slot, joint: Leaf | None, reading: Reading) -> Leaf:
    values = [*slot.shape.options, *[None] * slot.may_be_absent]
    apart = {each.literal: each.logprob for each in reading.candidates} | {"null": reading.blank}
    jointly = {literal_of(value): share for value, share in (joint.alternatives if joint else ())}
    chosen = literal_of(joint.value) if joint else "null"
    scores = [
        _JOINT * math.log(max(jointly.get(literal, 1.0), math.exp(_RAREST)))
        + _SEPARATE * max(apart.get(literal, _RAREST), _RAREST)
        + _CHOSEN * (literal == chosen)
        for literal in map(literal_of, values)
    ]
    alternatives = ranked(values, softmax(scores))
    literal = literal_of(alternatives[0].value)
    span = joint.span if joint and literal == chosen else None
    return Leaf(literal, alternatives[0].probability, span, alternatives)


def _overlap(first: TextSpan | None, second: TextSpan | None) -> bool:
    return bool(first and second and first[0] < second[1] and second[0] < first[1])
