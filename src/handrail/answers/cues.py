"""What the wording of a text says about a value, whatever the model thinks of it."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from handrail.answers.slots import Slot
from handrail.runtime.assist.source import stem, words_of
from handrail.runtime.messages import TextSpan

SHORT = 600  # characters of a text in which a form finds all the items of a list

_WORD = re.compile(r"\w+")
_SENTENCE_END = re.compile(r"[.!?;]\s|\n")
_SEPARATOR = re.compile(r"(?: *[,;/&•*、\n-]| +(?:and|or|und|et|y|e)\b){1,3} *(?:\w{1,3} +)?")
_NEGATION = re.compile(
    r"(?:\b(?:no|not|non|never|without|nicht|keine?|pas|sans|sin)|n['’]t)(?:[ -]\w+){0,2}[ -]$",
    re.IGNORECASE,
)
_NAME_BEFORE = re.compile(r"(?:\bThe|[^\W_][,:]? [A-ZÀ-Þ]\w*(?: &)?) $")
_NAME_AFTER = re.compile(r"(?: &)? [A-ZÀ-Þ]")
_BEFORE = 40  # characters in which those patterns are looked for
_REACH = 6  # words
_DESCRIBED = 0.6  # the weight of a description's word, where a key's has 1


class Cues:
    """A *cue* is a word of a slot's key or description. The fewer have it, the more it weighs."""

    def __init__(self, text: str, slots: Sequence[Slot]) -> None:
        self._text = text
        self.is_short = len(text) <= SHORT
        self._words = [match.span() for match in _WORD.finditer(text)]
        self._stems = [_stems(text[start:end]) for start, end in self._words]
        self._all_stems = set().union(*self._stems)
        cues = {slot.path: _cues_of(slot) for slot in slots}
        counts = Counter(cue for each in cues.values() for cue in each)
        self._weights = {
            path: {cue: weight / counts[cue] for cue, weight in each.items()}
            for path, each in cues.items()
        }

    def anywhere(self, slot: Slot) -> float:
        return _heaviest(self._weights[slot.path], self._all_stems)

    def inside(self, slot: Slot, span: TextSpan) -> float:
        stems = self._stems[slice(*self._range(span))]
        return _heaviest(self._weights[slot.path], set().union(*stems))

    def beside(self, slot: Slot, span: TextSpan) -> float:
        """Of the best cue in the span's sentence, which counts for less the farther off it is."""
        own = self._weights[slot.path]
        return max((_heaviest(own, stems) * near for stems, near in self._around(span)), default=0)

    def polarity(self, slot: Slot) -> int:
        """-1 if the text negates a word of the slot's key, 1 if it only has one, and else 0."""
        keyed = {stem(word) for key in slot.path[-1:] for word in words_of(key) if len(word) > 3}
        words = zip(self._words, self._stems, strict=True)
        starts = [start for (start, _), stems in words if stems & keyed]
        return -1 if any(self._follows(_NEGATION, at) for at in starts) else int(bool(starts))

    def cuts_a_name(self, span: TextSpan) -> bool:
        """Whether it begins or ends within a run of words that all have a capital."""
        words = self._text[slice(*span)].split()
        if words[0][0].isupper() and self._follows(_NAME_BEFORE, span[0]):
            return True
        return words[-1][0].isupper() and bool(_NAME_AFTER.match(self._text, span[1]))

    def are_listed_together(self, first: TextSpan, second: TextSpan) -> bool:
        (_, end), (start, _) = sorted((first, second))
        return end < start and bool(_SEPARATOR.fullmatch(self._text, end, start))

    def _follows(self, pattern: re.Pattern[str], offset: int) -> bool:
        return bool(pattern.search(self._text, max(0, offset - _BEFORE), offset))

    def _range(self, span: TextSpan) -> tuple[int, int]:
        """The indices of the span's first word, and of the first after it."""
        return bisect_left(self._words, (span[0],)), bisect_left(self._words, (span[1],))

    def _around(self, span: TextSpan) -> Iterator[tuple[set[str], float]]:
        """The stems of each word near it in its sentence, and how near that is, up to 1."""
        first, last = self._range(span)
        for distance in range(_REACH):
            for at in (first - 1 - distance, last + distance):
                if 0 <= at < len(self._words):
                    (_, end), (start, _) = sorted((span, self._words[at]))
                    if not _SENTENCE_END.search(self._text, end, start):
                        yield self._stems[at], 1 - distance / _REACH


def _cues_of(slot: Slot) -> dict[str, float]:
    """Short words say little, least of all in a description."""
    described = {stem(w): _DESCRIBED for w in words_of(slot.shape.description) if len(w) > 3}
    return described | {stem(w): 1.0 for key in slot.path[-1:] for w in words_of(key) if len(w) > 2}


def _stems(word: str) -> set[str]:
    """With its first three letters, so that "aged" has the cue "age"."""
    return {stem(word.casefold()), word.casefold()[:3]}


def _heaviest(weights: Mapping[str, float], stems: Iterable[str]) -> float:
    return max((weights[cue] for cue in weights.keys() & stems), default=0.0)
