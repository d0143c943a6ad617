"""Finds the tokens that begin with some bytes."""

import bisect
from functools import lru_cache

import numpy as np

from handrail.vocabulary import Vocabulary


class Lexicon:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._ids = sorted(range(vocabulary.model_size), key=vocabulary.tokens.__getitem__)
        nulls = map(vocabulary.token_id, ("null", " null"))
        self.null_tokens = tuple(token for token in nulls if token is not None)
        self.mask_beginning_with = lru_cache(64)(self._mask_beginning_with)
        self.first_tokens = lru_cache(1 << 14)(self._first_tokens)

    def beginning_with(self, prefix: bytes) -> list[int]:
        tokens = self.vocabulary.tokens

        def head(token: int) -> bytes:
            return tokens[token][: len(prefix)]

        first = bisect.bisect_left(self._ids, prefix, key=head)
        return self._ids[first : bisect.bisect_right(self._ids, prefix, first, key=head)]

    def _mask_beginning_with(self, *prefixes: bytes) -> np.ndarray:
        """One row of a bitmask."""
        allowed = np.zeros(-(-self.vocabulary.size // 32) * 32, bool)
        allowed[[token for prefix in prefixes for token in self.beginning_with(prefix)]] = True
        return np.packbits(allowed, bitorder="little").view(np.int32)

    def _first_tokens(self, word: str, lead: str) -> tuple[int, ...]:
        """The tokens with which a text that is `word`, in either case, would begin after `lead`."""
        spellings = (word, word.capitalize())
        return tuple(dict.fromkeys(self.vocabulary.encode(lead + text)[0] for text in spellings))
