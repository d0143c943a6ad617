"""Holds the joint reading to the text: each string, number and date needs a mention there."""

import math
from collections.abc import Iterator
from functools import reduce

from handrail.answers.parts import evidence
from handrail.answers.records import Change, Leaf, Node, Path, leaves_of
from handrail.answers.shapes import Shape, literal_of
from handrail.runtime.assist.mentions import Mentions

_UNSAID = 0.05  # the most probability that a value can have with no mention
_SURE_OF_NULL = 0.9
# A value that was copied is right more often than the model's own probability says.
_ITEM_BIAS, _ITEM_SLOPE = 2.5, 1.2


def grounded(record: Node, shape: Shape, text: str) -> Iterator[Change]:
    """The changes to try, in order. The last leaf comes first, so that no index goes stale."""
    mentions = Mentions(text)
    for path, leaf in reversed(list(leaves_of(record))):
        kind = reduce(Shape.member, path, shape).kind
        if leaf.is_null or kind == "closed":
            continue
        if leaf.span is None and kind != "other":
            yield path, leaf._replace(probability=min(leaf.probability, _UNSAID))
            yield path, Leaf("null", _SURE_OF_NULL) if _has_null(shape, path) else None
        elif leaf.span and kind == "text" and not mentions.is_whole(leaf.span):
            start, end = leaf.span
            while not mentions.is_whole((start, 0)):
                start -= 1
            while not mentions.is_whole((0, end)):
                end += 1
            yield path, Leaf(literal_of(text[start:end]), leaf.probability / 2, (start, end))
        elif leaf.span and any(isinstance(step, int) for step in path):
            odds = math.exp(_ITEM_BIAS) * leaf.probability**_ITEM_SLOPE
            yield path, leaf._replace(probability=odds / (1 + odds))


def without_repeats(node: Node, path: Path = ()) -> Iterator[Change]:
    """Drops each item of a list that rests on the very mentions of an earlier one."""
    if isinstance(node, Leaf):
        return
    for step, member in node.items() if isinstance(node, dict) else enumerate(node):
        yield from without_repeats(member, (*path, step))
    if isinstance(node, list):
        proofs = list(map(evidence, node))
        firsts = {proof: at for at, proof in reversed(list(enumerate(proofs)))}
        for at, proof in reversed(list(enumerate(proofs))):
            if firsts[proof] < at and any(span for _, span in proof):
                yield (*path, at), None


def _has_null(shape: Shape, path: Path) -> bool:
    return not path or reduce(Shape.member, path, shape).is_nullable
