"""Mends a prompt that breaks off inside a token, as `Fran` does inside `France`.

The model has hardly ever seen the tokens of such a prompt go on as the word does. So it is asked
what it would have written in place of the last ones, among the tokens that begin with their text.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from handrail.runtime.lexicon import Lexicon
from handrail.runtime.probes import Inquiry, Probe, pick
from handrail.runtime.runners.interface import Draw, Query

_MOST_REPLACED = 3  # tokens
# A prompt that ends in "is a" is left alone, although "is also" may be a little likelier.
_BENEFIT = 4.0  # of the doubt, as a log-probability
_MOST_TRIED = 64  # of the likeliest tokens


class Healing(NamedTuple):
    """The model reads `token` in place of the prompt's last `replaced`; the reply gains `rest`."""

    replaced: int
    token: int
    rest: list[int]
    logprob: float


def heal(
    prompt: Sequence[int], lexicon: Lexicon, may_begin: Callable[[list[int]], bool], draw: Draw
) -> Inquiry[Healing | None]:
    """None if the prompt is best left as it is. `may_begin` says what the reply may begin with."""
    vocabulary = lexicon.vocabulary
    longer: list[list[int]] = []  # for the last token, the last two, and so on
    tails = [b""]
    for token in prompt[: max(0, len(prompt) - _MOST_REPLACED - 1) : -1]:
        if not vocabulary.tokens[token]:
            break
        tails.append(vocabulary.tokens[token] + tails[-1])
        begun = lexicon.beginning_with(tails[-1])
        longer.append([each for each in begun if vocabulary.tokens[each] != tails[-1]])
    while longer and not longer[-1]:
        longer.pop()
    if not longer:
        return None
    counts = range(len(longer), 0, -1)
    queries = [Query(scale="model", scored=[prompt[-n], *longer[n - 1]]) for n in counts]
    (readouts,) = yield [Probe(list(prompt[:-1]), queries)]
    reached = list(accumulate((readout.scores[0] for readout in readouts), initial=0.0))
    rivals = [
        (before + score, count, token, score)
        for count, before, readout in zip(counts, reached, readouts, strict=False)
        for token, score in zip(longer[count - 1], readout.scores[1:], strict=True)
    ]
    ratings: list[float] = [reached[-1] + _BENEFIT]
    healings: list[Healing | None] = [None]
    for rating, count, token, score in sorted(rivals, reverse=True)[:_MOST_TRIED]:
        text = vocabulary.tokens[token][len(tails[count]) :]
        rest = vocabulary.encode(text.decode(errors="ignore"))
        if vocabulary.decode(rest) == text and may_begin(rest):
            ratings.append(rating)
            healings.append(Healing(count, token, rest, score))
    return healings[pick(ratings, draw)]
