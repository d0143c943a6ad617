"""Fixed strings that a model may spell as text or, in part, as special tokens."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from handrail.grammar.meter import spend
from handrail.grammar.terms import NEVER, Term, alt, chain, literal, seq, tokens, words

if TYPE_CHECKING:
    from handrail.vocabulary import Vocabulary

SHARED_SPECIALS = 8  # Markers share a trie for this many special tokens, and then part ways.


class Markers:
    """Spells markers in one vocabulary."""

    def __init__(self, vocabulary: "Vocabulary") -> None:
        self._ids = {name: token for name, token in vocabulary.special_tokens.items() if name}
        missing = "".join(f"\\U{low:08x}-\\U{high:08x}" for low, high in vocabulary.unspellable)
        self._find_missing = re.compile(f"[{missing}]").search if missing else lambda text: None
        self.missing_controls = [char for char in map(chr, range(0x20)) if self._find_missing(char)]
        self._lengths = sorted({len(name) for name in self._ids}, reverse=True)
        openings = sorted({re.escape(name[:2]) for name in self._ids})
        self._find_opening = re.compile("|".join(openings) or "(?!)").search
        self._specials: dict[str, Term] = {}

    def one(self, text: str) -> Term:
        """`text`, where each special token's name may also be that token."""
        parts, position = [], 0
        while found := self._find_special(text, position):
            start, name = found
            parts += [self._text(text[position:start]), self._special(name)]
            position = start + len(name)
        return chain([*parts, self._text(text[position:])])

    def any_of(self, rules: Iterable[tuple[str, Term]], depth: int = 0) -> Term:
        """Any one marker and then its term, as a trie that is built as far as it is walked."""
        rules = [
            (text, term)
            for text, term in rules
            if term is not NEVER and not (self._find_missing(text) and self.one(text) is NEVER)
        ]
        if len(rules) == 1 or depth == SHARED_SPECIALS:
            return alt([seq(self.one(text), term) for text, term in rules])
        # Keyed by the text before a marker's first special token, and then by that token's name.
        heads: dict[bytes, list[tuple[str, str, Term]]] = {}
        for text, term in rules:
            start, name = self._find_special(text, 0) or (len(text), "")
            entry = (name, text[start + len(name) :], term)
            heads.setdefault(text[:start].encode(), []).append(entry)
        built: dict[bytes, Term] = {}

        def after(head: bytes) -> Term:
            if head not in built:
                built[head] = self._tails(heads[head], depth)
            return built[head]

        texts = sorted(filter(None, heads))
        trie = words(texts, after) if texts else NEVER
        return alt([trie, after(b"")]) if b"" in heads else trie

    def occur_in(self, text: str) -> bool:
        """Whether `text` holds the name of a special token."""
        return self._find_special(text, 0) is not None

    def _tails(self, entries: list[tuple[str, str, Term]], depth: int) -> Term:
        by_name: dict[str, list[tuple[str, Term]]] = {}
        for name, rest, term in entries:
            by_name.setdefault(name, []).append((rest, term))
        options = [term for _, term in by_name.pop("", ())]
        for name, rules in by_name.items():
            options.append(seq(self._special(name), self.any_of(rules, depth + 1)))
        return alt(options)

    def _text(self, text: str) -> Term:
        return NEVER if self._find_missing(text) else literal(text)

    def _special(self, name: str) -> Term:
        if name not in self._specials:
            self._specials[name] = alt([self._text(name), tokens([self._ids[name]])])
        return self._specials[name]

    def _find_special(self, text: str, position: int) -> tuple[int, str] | None:
        """The leftmost, then longest, special name from `position`: a tokenizer's own choice."""
        while opening := self._find_opening(text, position):
            start = opening.start()
            spend(len(self._lengths))
            for length in self._lengths:
                name = text[start : start + length]
                if name in self._ids:
                    return start, name
            position = start + 1
        return None


_markers: "WeakKeyDictionary[Vocabulary, Markers]" = WeakKeyDictionary()


def markers_of(vocabulary: "Vocabulary") -> Markers:
    markers = _markers.get(vocabulary)
    if markers is None:
        markers = _markers[vocabulary] = Markers(vocabulary)
    return markers
