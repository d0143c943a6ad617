"""Guesses a reply's next tokens with no second model, so that one pass can confirm several.

A draft only decides which rows a pass computes. Each token is still drawn from its own row, with
its own random number, so a reply is the same with drafts and without.
"""

import re
from collections.abc import Sequence

from handrail.vocabulary import Vocabulary

_REPEATED = 16  # bytes of free text that must have occurred before, for the rest to be guessed
_LONGEST = 96  # bytes
_BEGUN_VALUE = re.compile(
    rb'(?:[:,\[]\s*"(?P<text>[^"]{1,%d})|": ?(?P<number>[\d.]+))\Z' % _LONGEST
)
_END_OF_PHRASE = re.compile(rb'[.,;:!?]?(?:["\n]|\Z)|[.,;:!?] ')
_DIGITS = re.compile(rb"\d*(?:\.\d+)?")
_PATIENCE = 12  # draft tokens that may be wasted before the first is of use


class Drafter:
    """Copies from the request's own prompt and reply. Other requests would show in its timing."""

    def __init__(self, vocabulary: Vocabulary, is_constrained: bool) -> None:
        self._vocabulary, self._is_constrained = vocabulary, is_constrained
        self._text = bytearray()
        self._ends = [0]  # of each token
        self._credit = float(_PATIENCE)

    def propose(self, tokens: Sequence[int], most: int) -> list[int]:
        """Up to `most` tokens that may follow `tokens`, and fewer while its guesses fail."""
        for token in tokens[len(self._ends) - 1 :]:
            self._text += self._vocabulary.tokens[token] or b"\n"
            self._ends.append(len(self._text))
        self._credit += 0.25
        if self._credit < 1 or not (guess := self._guess()):
            return []
        draft = self._vocabulary.encode(guess.decode(errors="ignore"))
        return draft[: min(most, int(self._credit))]

    def learn(self, drafted: int, confirmed: int) -> None:
        """A confirmed token saves a pass, which is worth several that are wasted."""
        self._credit = min(self._credit + 4 * confirmed - (drafted - confirmed), 2 * _PATIENCE)

    def rewind(self, length: int) -> None:
        """Forgets the tokens from `length` on."""
        del self._ends[length + 1 :]
        del self._text[self._ends[-1] :]

    def _guess(self) -> bytes:
        text = self._text
        tail = bytes(text[-_LONGEST - 16 :])
        if self._is_constrained and tail.endswith(b'":'):
            return b' "'
        if self._is_constrained and (value := _BEGUN_VALUE.search(tail)):
            begun = value["text"] or value["number"]
            at = text.rfind(b" " + begun, 0, len(text) - len(begun))
            at = at + 1 if at >= 0 else text.rfind(begun, 0, len(text) - len(begun))
            if at < 0:
                return b""
            rest = bytes(text[at + len(begun) : at + len(begun) + _LONGEST])
            end = (_END_OF_PHRASE.search if value["text"] else _DIGITS.match)(rest)
            assert end is not None
            return rest[: end.start()] + b'",' if value["text"] else end[0] + b","
        at = text.rfind(tail[-_REPEATED:], 0, len(text) - 1)
        return bytes(text[at + _REPEATED : at + _REPEATED + _LONGEST]) if at >= 0 else b""
