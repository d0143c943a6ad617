"""Chooses among the options of a closed value by what each means, not by its first token.

One row of logits says more than which token comes next: the model raises every word that would
be a good answer. So each option is first rated by how far the user's text raises its words, and
by the words that it shares with that text. The leaders are then scored whole.
"""

import math
from collections import Counter, OrderedDict
from collections.abc import Hashable, Sequence

import numpy as np

from handrail.runtime.assist.cursor import Phase
from handrail.runtime.assist.site import Site
from handrail.runtime.assist.source import Source, stem, words_of
from handrail.runtime.lexicon import Lexicon
from handrail.runtime.probes import Inquiry, Probe, scoring
from handrail.runtime.runners.interface import Query

_SHARED_WORD_WEIGHT = 2.0
_LIKELIHOOD_WEIGHT = 0.3
_WHOLE_WEIGHT = 0.5
_PRIOR_WEIGHT = 0.7
_FEW = 4  # options, that are all scored whole
_CLOSE = 0.1  # of more, the best two are, if their ratings lie this close
_REMEMBERED = 1 << 20  # scores
_ENTRY = 64  # what an entry costs beside its scores, counted in scores


class Priors:
    """What the model says after a blank text, which requests of one kind have in common."""

    def __init__(self) -> None:
        self._known: OrderedDict[int, np.ndarray] = OrderedDict()
        self._size = 0

    def scores(self, scope: Hashable, probes: Sequence[Probe]) -> Inquiry[list[np.ndarray]]:
        """All the scores of each probe."""
        keys = [
            hash((scope, *each.tokens, *(tuple(q.scored) for q in each.queries))) for each in probes
        ]
        found = {key: self._known[key] for key in keys if key in self._known}
        missing = {key: probe for key, probe in zip(keys, probes, strict=True) if key not in found}
        answers = (yield list(missing.values())) if missing else []
        for key, readouts in zip(missing, answers, strict=True):
            found[key] = np.array([s for readout in readouts for s in readout.scores], np.float32)
        for key, scores in found.items():
            self._size += (len(scores) + _ENTRY) * (self._known.pop(key, None) is None)
            self._known[key] = scores
        while self._size > _REMEMBERED:
            self._size -= len(self._known.popitem(last=False)[1]) + _ENTRY
        return [found[key] for key in keys]


class Chooser:
    def __init__(self, source: Source, lexicon: Lexicon, priors: Priors, scope: Hashable) -> None:
        self._source, self._lexicon = source, lexicon
        self._priors, self._scope = priors, scope

    def rate(self, site: Site, literals: Sequence[bytes]) -> Inquiry[np.ndarray]:
        """A rating for each literal, on the scale of log-probabilities."""
        texts = [site.read(literal) for literal in literals]
        words = [words_of(text) for text in texts]
        if not (all(words) and len(set(map(frozenset, words))) == len(words)) and len(texts) <= 32:
            return np.array((yield from site.scores(literals)))  # words cannot tell them apart
        quote = b'"' if site.piece.is_quoted else b""
        context = site.context + site.tokens(quote + quote)
        blank = self._blank_context(site, quote)
        ratings = yield from self.rate_words(context, blank, words)
        leaders = np.argsort(-ratings, kind="stable").tolist()
        if len(leaders) > _FEW:
            leaders = [each for each in leaders[:2] if ratings[each] > ratings.max() - _CLOSE]
        if len(leaders) > 1:
            whole = np.array((yield from site.scores([literals[each] for each in leaders])))
            if blank is not None and all(texts[each] for each in leaders):
                encode = self._lexicon.vocabulary.encode
                probes = [scoring(blank, encode(texts[each])) for each in leaders]
                priors = yield from self._priors.scores(self._scope, probes)
                whole -= _PRIOR_WEIGHT * np.array([each.sum(dtype=float) for each in priors])
            ratings[leaders] += _WHOLE_WEIGHT * (whole - whole.min())
        return ratings

    def _blank_context(self, site: Site, quote: bytes) -> list[int] | None:
        """Leaves out the reply's earlier values too, since they would give the text away."""
        prompt, path = self._source.blank_prompt, site.piece.path
        if prompt is None or not path:
            return prompt and prompt + self._lexicon.vocabulary.encode(quote.decode())
        opening = b"{" if site.piece.phase == Phase.KEY else b'{"%s": ' % site.piece.key
        return prompt + self._lexicon.vocabulary.encode((opening + quote).decode())

    def rate_words(
        self, context: list[int], blank: list[int] | None, options: list[list[str]], lead: str = ""
    ) -> Inquiry[np.ndarray]:
        """Rates options by their words, each as it would begin after `context` and `lead`."""
        counts = Counter(word for words in options for word in set(words))
        spellings = {word: self._lexicon.first_tokens(word, lead) for word in counts}
        tokens = sorted({token for each in spellings.values() for token in each})
        query = [Query(scale="model", scored=tokens)]

        def by_word(scores: Sequence[float]) -> dict[str, float]:
            known = dict(zip(tokens, scores, strict=True))
            return {word: _total([known[t] for t in each]) for word, each in spellings.items()}

        ((readout,),) = yield [Probe(context, query)]
        likely = by_word(readout.scores)
        usual = dict.fromkeys(likely, sum(likely.values()) / max(1, len(likely)))
        if blank is not None:
            (scores,) = yield from self._priors.scores(self._scope, [Probe(blank, query)])
            usual = by_word(scores.tolist())
        ratings = np.full(len(options), -100.0)
        for number, words in enumerate(options):
            if words:
                rarities = [math.log((len(options) + 1) / counts[word]) for word in words]
                is_shared = [stem(word) in self._source.user_stems for word in words]
                ratings[number] = (
                    sum(likely[word] - usual[word] for word in words) / math.sqrt(len(words))
                    + _SHARED_WORD_WEIGHT * np.dot(rarities, is_shared) / math.hypot(*rarities)
                    + _LIKELIHOOD_WEIGHT * _total([likely[word] for word in words])
                )
        return ratings


def _total(logprobs: list[float]) -> float:
    best = max(logprobs)
    return best + math.log(sum(math.exp(each - best) for each in logprobs))
