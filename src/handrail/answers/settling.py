"""Settles each slot between its separate reading and the joint one, and says how sure that is."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from handrail.answers import signs
from handrail.answers.contest import Claim, chances
from handrail.answers.cues import Cues
from handrail.answers.form import Candidate
from handrail.answers.records import Change, Leaf, Node, Path, get, leaves_of
from handrail.answers.shapes import literal_of
from handrail.answers.slots import Slot
from handrail.runtime.fields import ranked, value_of
from handrail.runtime.messages import TextSpan
from handrail.runtime.probes import softmax

_LEAST = 0.3  # the probability from which a value is given, where it could be absent
_SUREST_NULL = 0.98  # since the right value may have been no candidate
_CLUELESS = -2.0  # a form with no item above this log-probability has no say on a list
_LEFT_OUT = Leaf("null", 0.5)
_NO_CLAIM = Claim(0.0, ())
_LAST_RECORD = 2.5  # the score of a list's last record: less than it loses if its words are taken


class Bid(NamedTuple):
    """A value that a slot may take."""

    literal: str
    span: TextSpan
    signs: signs.Signs

    @property
    def claim(self) -> Claim:
        return Claim(signs.score(self.signs), [self.span])


def settled(
    joint: Node | None, readings: dict[Slot, list[Candidate]], cues: Cues
) -> Iterator[Change]:
    """The changes for the slots that the form has read. There may be no `joint` reading."""
    bids = {slot: bids_of(slot, joint, readings[slot], cues) for slot in readings}
    last_records = dict(_last_records(joint))
    fields: list[list[Claim]] = []
    for slot, own in bids.items():  # each item of a list is a field of its own
        groups = [[bid] for bid in own] if slot.shape.kind == "list" else [own]
        fields += [[_NO_CLAIM, *(bid.claim for bid in group)] for group in groups]
    fields += [[_NO_CLAIM, Claim(_LAST_RECORD, spans)] for spans in last_records.values()]
    shares = (each[1:] for each in chances(fields))
    for slot, own in bids.items():
        if slot.shape.kind == "list":
            was_list = joint is not None and isinstance(get(joint, slot.path), list)
            yield _list(slot, own, [share for (share,) in islice(shares, len(own))], was_list)
        else:
            yield from _scalar(slot, own, next(shares))
    for path, (share,) in zip(last_records, shares, strict=True):
        if share < 0.5:
            yield path, None


def reweighed(slot: Slot, joint: Leaf, cues: Cues) -> Change:
    """For a closed slot, whose options the joint reading has rated."""
    scores = [signs.score(signs.of_option(slot, each, joint, cues)) for each in joint.alternatives]
    change = rated(slot, [each.value for each in joint.alternatives], softmax(scores))
    leaf = change[1]
    return slot.path, leaf._replace(span=joint.span) if leaf and leaf.value == joint.value else leaf


def rated(slot: Slot, options: Sequence[object], shares: Sequence[float]) -> Change:
    alternatives = ranked(options, shares)
    value, probability = alternatives[0]
    return slot.path, Leaf(literal_of(value), probability, None, alternatives)


def bids_of(slot: Slot, joint: Node | None, form: list[Candidate], cues: Cues) -> list[Bid]:
    """One for each value that either reading has."""
    own = None if joint is None else get(joint, slot.path)
    if slot.shape.kind == "list":
        items = own if isinstance(own, list) else []
        if joint is not None and all(each.logprob < _CLUELESS for each in form):
            return _item_bids(items, [], False, cues)
        return _item_bids(items, form, joint is not None, cues)
    own = None if joint is None else own or _LEFT_OUT
    if own and own.span and all(value_of(each.literal) != own.value for each in form):
        form = [*form, Candidate(own.literal, own.span, -math.inf)]
    return [Bid(*each[:2], signs.of_scalar(slot, each, own, cues)) for each in form]


def _item_bids(
    joint: list[Leaf], form: list[Candidate], is_read_twice: bool, cues: Cues
) -> list[Bid]:
    unmatched = {each.literal: each for each in form}
    items: list[tuple[str, TextSpan, Candidate | None, Leaf | None]] = [
        (leaf.literal, leaf.span, unmatched.pop(leaf.literal, None), leaf)
        for leaf in joint
        if leaf.span
    ]
    sure = [span for _, span, in_form, _ in items if in_form]
    items += [(each.literal, each.span, each, None) for each in unmatched.values()]
    bids = []
    for literal, span, in_form, in_joint in sorted(items, key=lambda item: item[1]):
        is_listed = any(cues.are_listed_together(span, other) for other in sure)
        bids.append(
            Bid(literal, span, signs.of_item(in_form, in_joint, is_read_twice, is_listed, cues))
        )
    return bids


def _scalar(slot: Slot, bids: list[Bid], shares: list[float]) -> Iterator[Change]:
    """A value that the text says twice has the probability of both mentions."""
    totals: dict[object, float] = {}
    for bid, share in zip(bids, shares, strict=True):
        totals[value_of(bid.literal)] = totals.get(value_of(bid.literal), 0) + share
    rankings = [(totals[value_of(bid.literal)], shares[at], -at) for at, bid in enumerate(bids)]
    probability, _, at = max(rankings, default=(0.0, 0.0, 0))
    if slot.may_be_absent and probability < _LEAST:
        yield _absent(slot, 1 - sum(shares))
    elif bids:
        yield slot.path, Leaf(bids[-at].literal, min(1.0, probability), bids[-at].span)


def _list(slot: Slot, bids: list[Bid], shares: list[float], was_list: bool) -> Change:
    pairs = zip(bids, shares, strict=True)
    items = [Leaf(bid.literal, min(1.0, share), bid.span) for bid, share in pairs if share > 0.5]
    if items or was_list or not slot.may_be_absent:
        return slot.path, items
    return _absent(slot, 1 - max(shares, default=0))


def _absent(slot: Slot, probability: float) -> Change:
    null = Leaf("null", min(max(probability, 0.0), _SUREST_NULL))
    return slot.path, null if slot.shape.is_nullable else None


def _last_records(node: Node, path: Path = ()) -> Iterator[tuple[Path, list[TextSpan]]]:
    """The last of each list of several records, with the spans that no other of them has.

    A model runs on past the end of a list: into a receipt's total, say, as one more line.
    """
    if isinstance(node, dict):
        for key, member in node.items():
            yield from _last_records(member, (*path, key))
    elif isinstance(node, list) and len(node) > 1 and isinstance(node[-1], dict):
        counts = Counter(leaf.span for _, leaf in leaves_of(node))
        spans = [leaf.span for _, leaf in leaves_of(node[-1]) if leaf.span]
        yield (*path, len(node) - 1), [span for span in spans if counts[span] == 1]
