"""Rates the labels of a closed question by their own words, with no letters to stand for them.

One row of logits rates every label by its words, however many there are. The leaders are then
scored whole, less what each would score after a blank text. Among many labels, the leaders are
also rated by their likeness and their fit, which `gist` explains.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from handrail.answers.gist import Gist, fit
from handrail.answers.procedures import Setting
from handrail.answers.search import score_whole
from handrail.runtime.assist.choosing import Chooser
from handrail.runtime.assist.source import Source, words_of
from handrail.runtime.messages import Request
from handrail.runtime.probes import Inquiry, scoring, softmax, together

_SHORTLIST = 12
_WORDS_WEIGHT = 0.5
_WHOLE_WEIGHT = 0.25
# Among many labels.
_FINALISTS = 6
_TOPIC_WORDS_WEIGHT, _TOPIC_WHOLE_WEIGHT, _LIKENESS_WEIGHT, _FIT_WEIGHT = 0.27, 0.14, 7.0, 0.9

_PRIOR_WEIGHT = 1.0
_BARE_PRIOR_WEIGHT = 0.5  # of an answer such as "no", which is also right for a blank text
_LONGEST_DESCRIPTION = 16  # tokens that are scored
_LONGEST_LABEL = 32


@dataclass(frozen=True)
class Question:
    """`descriptions` has one for each label, or none. The labels of a question that `is_bare`,
    such as yes and no, or the levels of a scale, say nothing by their words alone."""

    instructions: str
    labels: Sequence[str]
    descriptions: Sequence[str] = ()
    is_bare: bool = False

    @property
    def names(self) -> list[str]:
        """The labels as a model would write them: `card_arrival` as "card arrival"."""
        names = [" ".join(label.replace("_", " ").split()) for label in self.labels]
        return names if all(names) and len(set(names)) == len(names) else list(self.labels)

    @property
    def options(self) -> list[str]:
        descriptions = self.descriptions or [""] * len(self.labels)
        pairs = zip(self.names, descriptions, strict=True)
        return [f"{name} ({meaning})" if meaning else name for name, meaning in pairs]


def lead(key: str, **earlier: object) -> str:
    """A JSON object as far as the opening quote of its last member, `key`."""
    return json.dumps({**earlier, key: ""}, ensure_ascii=False).removesuffix('"}')


def yes_or_no(instructions: str) -> Question:
    return Question(instructions, ("yes", "no"), is_bare=True)


class Labeller:
    """Answers questions about the text of `request`. `blank` is its prompt without that text.

    With a `gist`, the question is what the text is about.
    """

    def __init__(
        self, request: Request, blank: list[int], gist: Gist | None, setting: Setting
    ) -> None:
        shared = setting.shared
        self._prompt, self._blank, self._setting = request.prompt, blank, setting
        self._text, self._gist = request.user_text, gist
        self._encode = shared.vocabulary.encode
        source = Source(request, shared.vocabulary)
        self._chooser = Chooser(source, shared.lexicon, shared.priors, setting.scope)

    def probabilities(self, question: Question, begun: str) -> Inquiry[list[float]]:
        """Of each label, as the continuation of a reply that has `begun` so."""
        tokens = self._encode(begun)
        context, blank = self._prompt + tokens, self._blank + tokens
        names = question.names
        if question.is_bare:
            return softmax((yield from self._rise(context, blank, names, _BARE_PRIOR_WEIGHT)))
        words = [words_of(option) or [option or " "] for option in question.options]
        if self._gist is not None:
            return softmax((yield from self._topics(self._gist, question, words, context, blank)))
        ratings = _WORDS_WEIGHT * (yield from self._chooser.rate_words(context, blank, words))
        leaders = _best(ratings, _SHORTLIST)
        whole = yield from self._whole(question, leaders, context, blank)
        _add(ratings, leaders, _WHOLE_WEIGHT * whole)
        return softmax(ratings)

    def _topics(
        self,
        gist: Gist,
        question: Question,
        words: list[list[str]],
        context: list[int],
        blank: list[int],
    ) -> Inquiry[np.ndarray]:
        """Ratings, in three rounds. Each costs more for a label than the last, and has fewer."""
        setting, options = self._setting, question.options
        probe = gist.row(self._encode(self._text), setting)
        ((row,),) = yield [probe]
        ratings = yield from self._chooser.rate_words(probe.tokens, gist.asking([]), words, " ")
        ratings *= _TOPIC_WORDS_WEIGHT
        leaders = _best(ratings, _SHORTLIST)
        likeness = yield from gist.likeness(row.scores, [options[at] for at in leaders], setting)
        _add(ratings, leaders, _LIKENESS_WEIGHT * likeness)
        finalists = _best(ratings, _FINALISTS)
        whole, fits = yield from together(
            [
                self._whole(question, finalists, context, blank),
                fit(self._text, [options[at] for at in finalists], setting),
            ]
        )
        _add(ratings, finalists, _TOPIC_WHOLE_WEIGHT * whole + _FIT_WEIGHT * fits)
        return ratings

    def _whole(
        self, question: Question, leaders: list[int], context: list[int], blank: list[int]
    ) -> Inquiry[np.ndarray]:
        names = question.names
        whole = yield from self._rise(context, blank, [names[at] for at in leaders], _PRIOR_WEIGHT)
        if not question.descriptions:
            return whole
        texts = [question.descriptions[at] or names[at] for at in leaders]
        return np.asarray(whole + (yield from self._described(context, blank, texts))) / 2

    def _described(
        self, context: list[int], blank: list[int], texts: list[str]
    ) -> Inquiry[np.ndarray]:
        """A long description has more tokens to rise in, so its rise is scaled down."""
        rises = yield from self._rise(context, blank, texts, 1.0, _LONGEST_DESCRIPTION)
        lengths = [min(len(self._encode(text)), _LONGEST_DESCRIPTION) for text in texts]
        return rises / np.array([math.sqrt(max(1, length / 3)) for length in lengths])

    def _rise(
        self,
        context: list[int],
        blank: list[int],
        texts: Sequence[str],
        prior_weight: float,
        longest: int = _LONGEST_LABEL,
    ) -> Inquiry[np.ndarray]:
        """How much likelier the user's text makes each of `texts`."""
        shared, scope = self._setting
        spelt = [self._encode(text or '"')[:longest] for text in texts]
        usual = shared.priors.scores(scope, [scoring(blank, tokens) for tokens in spelt])
        whole, priors = yield from together([score_whole(context, spelt), _sums(usual)])
        return np.array(whole) - prior_weight * np.array(priors)


def _best(ratings: np.ndarray, count: int) -> list[int]:
    return list(np.argsort(-ratings, kind="stable")[:count].tolist())


def _add(ratings: np.ndarray, leaders: list[int], more: np.ndarray) -> None:
    """So that no leader falls behind those that were not looked at."""
    ratings[leaders] += more - more.min()


def _sums(scores: Inquiry[list[np.ndarray]]) -> Inquiry[list[float]]:
    return [float(each.sum()) for each in (yield from scores)]
