"""Finds the likeliest of many answers by walking their shared tree of tokens."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from handrail.runtime.probes import Inquiry, Probe
from handrail.runtime.runners.interface import Query

K = TypeVar("K", bound=Hashable)

# Branches are followed while they are this near the best answer, in log-probability.
_MARGIN = 2.5
_FLOOR = -9.0
_WIDTH = 3  # branches in one pass


class Way(NamedTuple, Generic[K]):
    """Tokens that the model may write, and the answer that each count of them gives."""

    tokens: Sequence[int]
    answers: Mapping[int, K]


class Tree(NamedTuple, Generic[K]):
    """Ways by their first token. They are spelt out only if the model may take them."""

    first_tokens: Sequence[int]
    ways: Callable[[int], Sequence[Way[K]]]


class _Branch(NamedTuple, Generic[K]):
    logprob: float
    tokens: list[int]
    ways: Sequence[Way[K]]


def tree_of(ways: Iterable[Way[K]]) -> Tree[K]:
    grouped = _by_token(ways, 0)
    return Tree(list(grouped), grouped.__getitem__)


def search(
    context: list[int], tree: Tree[K], enders: Sequence[int], blanks: Sequence[int]
) -> Inquiry[tuple[dict[K, float], float]]:
    """The log-probabilities of the likeliest answers, and that of giving none.

    An answer is whole once one of `enders` follows it. A reply that begins with one of `blanks`
    gives none. Each token on the way is computed once, however many answers share it.
    """
    query = Query(scale="model", scored=[*tree.first_tokens, *blanks])
    ((readout,),) = yield [Probe(context, [query])]
    scores = np.array(readout.scores[: len(tree.first_tokens)])
    blank = float(np.logaddexp.reduce(readout.scores[len(scores) :]))
    firsts = [(scores[at], tree.first_tokens[at]) for at in np.argsort(-scores)[:_WIDTH]]
    branches = [_Branch(float(score), [token], tree.ways(token)) for score, token in firsts]
    found: dict[K, float] = {}
    while branches:
        branches.sort(key=lambda branch: -branch.logprob)
        best = max([branches[0].logprob, *found.values()])
        least = max(best - _MARGIN, _FLOOR)
        taken = [branch for branch in branches[:_WIDTH] if branch.logprob > least]
        if found and not taken:
            break
        taken = taken or branches[:1]  # however unlikely, since a value may be required
        branches = branches[len(taken) :]
        following = [_by_token(branch.ways, len(branch.tokens)) for branch in taken]
        readouts = yield [
            Probe(context + branch.tokens, [Query(scale="model", scored=[*children, *enders])])
            for branch, children in zip(taken, following, strict=True)
        ]
        for (logprob, tokens, ways), children, (readout,) in zip(
            taken, following, readouts, strict=True
        ):
            ended = logprob + float(np.logaddexp.reduce(readout.scores[len(children) :]))
            for way in ways:
                if len(tokens) in way.answers:
                    answer = way.answers[len(tokens)]
                    found[answer] = max(ended, found.get(answer, ended))
            for (token, onward), score in zip(children.items(), readout.scores, strict=False):
                branches.append(_Branch(logprob + score, [*tokens, token], onward))
    return found, blank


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
