"""Keeping a user's text from becoming control tokens.

A template mixes its own control tokens with the user's text, and the tokenizer cannot tell them
apart. So before rendering, a cut mark goes inside each place where that text spells a control
token, or might with the template's help. The prompt is then tokenized in pieces, parted at the
marks that do lie inside one. A prompt with none is tokenized whole, as it would be anyway.
"""

import re
import secrets
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from itertools import accumulate, groupby, pairwise
from typing import Any

from handrail.errors import RequestError, context_overflow

# Digits survive any filter in a template, and a client cannot guess these.
_CUT = str(10**23 + secrets.randbelow(9 * 10**23))
_SURROGATE = re.compile("[\ud800-\udfff]")
_MARKER_SHAPED = re.compile(r"<.+>|\[.+\]|◁.+▷|｜.+｜")


def _trie_pattern(words: Iterable[str], or_else: str = "") -> str:
    """A pattern for the shortest of the words. `or_else` may stand for the rest of one."""
    branches = []
    for first, group in groupby(sorted(words), lambda word: word[0]):
        rests = [word[1:] for word in group]
        tail = f"(?:{_trie_pattern(rests, or_else)}{or_else})" if all(rests) else ""
        branches.append(re.escape(first) + tail)
    return "|".join(branches) or "(?!)"


class ControlTokens:
    def __init__(self, tokenizer: Any, context_length: int | None = None) -> None:
        self._tokenizer = tokenizer
        self._context_length = context_length
        self._names = frozenset(
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if len(token.content) > 1 and (token.special or _MARKER_SHAPED.fullmatch(token.content))
        )
        self._whole = re.compile(f"(?=({_trie_pattern(self._names)}))")
        unfinished = _trie_pattern(self._names, r"|\s*\Z")
        self._start = re.compile(f"(?={unfinished}).")
        self._longest_token = max(map(len, tokenizer.get_vocab()))
        self._newline = self._encode(["\n"])[0]

    def names_in(self, texts: list[str]) -> frozenset[str]:
        return frozenset(name for name in self._names if any(name in text for text in texts))

    def guard(self, value: Any) -> Any:
        """A copy of JSON-like data with marks in its strings, and in its keys."""
        if isinstance(value, str):
            self.check_length(chars=len(value))
            return self._start.sub(rf"\g<0>{_CUT}", value)
        if isinstance(value, Mapping):
            return {self._guard_key(key): self.guard(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.guard(each) for each in value]
        return value

    def guard_all_but(self, text: str, markers: Iterable[str]) -> str:
        """`guard`, except that these control tokens stay tokens."""
        parts = re.split(f"({_trie_pattern(markers)})", text)
        return "".join(part if at % 2 else self.guard(part) for at, part in enumerate(parts))

    def _guard_key(self, key: Any) -> Any:
        # Some templates write a schema's keys as the names of elements.
        bare = isinstance(key, str) and self._whole.search(f"<{key}></{key}>")
        return _CUT + self.guard(key) if bare else self.guard(key)

    def encode(self, prompt: str) -> list[int]:
        parts = prompt.split(_CUT)
        text = "".join(parts)
        self.check_length(chars=len(text))
        if _SURROGATE.search(text):
            raise RequestError("the conversation holds half of a surrogate pair", "messages")
        marks = list(accumulate(map(len, parts[:-1])))
        cuts: set[int] = set()
        for found in self._whole.finditer(text) if marks else ():
            start, end = found.span(1)
            first = bisect_right(marks, start)
            if first < len(marks) and marks[first] < end:
                cuts.add(marks[first])
                self.check_length(len(cuts))
        head, *rest = [text[a:b] for a, b in pairwise([0, *sorted(cuts), len(text)])]
        # SentencePiece puts a space before a text, so each later piece follows a newline.
        ids, *later = self._encode([head, *("\n" + piece for piece in rest)])
        for piece, piece_ids in zip(rest, later, strict=True):
            apart = piece_ids[: len(self._newline)] == self._newline
            ids += piece_ids[len(self._newline) :] if apart else self._encode([piece])[0]
        return ids

    def _encode(self, texts: list[str]) -> list[list[int]]:
        encoded = self._tokenizer(texts, add_special_tokens=False, verbose=False)
        return list(encoded["input_ids"])

    def check_length(self, tokens: int = 0, chars: int = 0) -> None:
        """Refuse a prompt that cannot fit before the template and tokenizer spend time on it."""
        tokens += chars // self._longest_token
        if self._context_length is not None and tokens > self._context_length:
            raise context_overflow(tokens, self._context_length, "messages")
