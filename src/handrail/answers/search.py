"""Finds the likeliest of many answers by walking their shared tree of tokens."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from handrail.runtime.probes import Inquiry, Probe
from handrail.runtime.runners.interface import Query

K = TypeVar("K", bound=Hashable)

# Branches are followed while they are this near the best answer, in log-probability.
_MARGIN = 2.5
_WIDTH = 3  # branches in one pass
_FIRST_WIDTH = 6  # first tokens whose ways are spelt out


class Way(NamedTuple, Generic[K]):
    """Tokens that the model may write, and the answer that each count of them gives."""

    tokens: Sequence[int]
    answers: Mapping[int, K]


class Tree(NamedTuple, Generic[K]):
    """Ways by their first token. They are spelt out only if the model may take them.

    Once the model has written `enough` tokens that only one way has, it is taken to mean that
    way, however it would have spelt the rest.
    """

    first_tokens: Sequence[int]
    ways: Callable[[int], Sequence[Way[K]]]
    enough: float = math.inf


class _Branch(NamedTuple, Generic[K]):
    logprob: float
    tokens: list[int]
    ways: Sequence[Way[K]]


def tree_of(ways: Iterable[Way[K]], enough: int) -> Tree[K]:
    grouped = _by_token(ways, 0)
    return Tree(list(grouped), grouped.__getitem__, enough)


def search(
    context: list[int],
    tree: Tree[K],
    enders: Sequence[int],
    floor: float = -math.inf,
) -> Inquiry[dict[K, float]]:
    """The log-probabilities of the likeliest answers above `floor`.

    An answer is whole once one of `enders` follows it. Each token on the way is computed once,
    however many answers share it.
    """
    found: dict[K, float] = {}
    branches: list[_Branch[K]] = []

    def credit(ways: Iterable[Way[K]], length: int, logprob: float) -> None:
        for answer in dict.fromkeys(way.answers[length] for way in ways if length in way.answers):
            found[answer] = float(np.logaddexp(logprob, found.get(answer, -math.inf)))

    def reach(logprob: float, tokens: list[int], ways: Sequence[Way[K]]) -> None:
        if len(tokens) >= tree.enough and all(way.tokens == ways[0].tokens for way in ways):
            credit(ways, len(ways[0].tokens), logprob)
        else:
            branches.append(_Branch(logprob, tokens, ways))

    query = Query(scale="model", scored=tree.first_tokens)
    ((readout,),) = yield [Probe(context, [query])]
    scores = np.array(readout.scores)
    for at in np.argsort(-scores)[:_FIRST_WIDTH]:
        reach(float(scores[at]), [tree.first_tokens[at]], tree.ways(tree.first_tokens[at]))
    while branches:
        branches.sort(key=lambda branch: -branch.logprob)
        least = max(max([branches[0].logprob, *found.values()]) - _MARGIN, floor)
        taken = [branch for branch in branches[:_WIDTH] if branch.logprob >= least]
        if not taken:
            break
        del branches[: len(taken)]
        following = [_by_token(branch.ways, len(branch.tokens)) for branch in taken]
        readouts = yield [
            Probe(context + branch.tokens, [Query(scale="model", scored=[*children, *enders])])
            for branch, children in zip(taken, following, strict=True)
        ]
        for (logprob, tokens, ways), children, (readout,) in zip(
            taken, following, readouts, strict=True
        ):
            ending = float(np.logaddexp.reduce(readout.scores[len(children) :]))
            credit(ways, len(tokens), logprob + ending)
            for (token, onward), score in zip(children.items(), readout.scores, strict=False):
                if token not in enders:
                    reach(logprob + score, [*tokens, token], onward)
    return found


def _by_token(ways: Iterable[Way[K]], depth: int) -> dict[int, list[Way[K]]]:
    grouped: dict[int, list[Way[K]]] = {}
    for way in ways:
        if depth < len(way.tokens):
            grouped.setdefault(way.tokens[depth], []).append(way)
    return grouped


def score_whole(context: list[int], sequences: Sequence[Sequence[int]]) -> Inquiry[list[float]]:
    """The log-probability of each sequence. A beginning that several share is computed once."""
    totals = [0.0] * len(sequences)
    for depth in range(max(map(len, sequences))):
        nodes: dict[tuple[int, ...], list[int]] = {}
        for number, tokens in enumerate(sequences):
            if depth < len(tokens):
                nodes.setdefault(tuple(tokens[:depth]), []).append(number)
        following = [[sequences[number][depth] for number in each] for each in nodes.values()]
        readouts = yield [
            Probe([*context, *begun], [Query(scale="model", scored=tokens)])
            for begun, tokens in zip(nodes, following, strict=True)
        ]
        for numbers, (readout,) in zip(nodes.values(), readouts, strict=True):
            for number, score in zip(numbers, readout.scores, strict=True):
                totals[number] += score
    return totals
