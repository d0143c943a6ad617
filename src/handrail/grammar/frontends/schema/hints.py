"""Notes on names that are probably misspelt. JSON Schema ignores them without a word."""

from collections.abc import Collection, Iterable
from functools import lru_cache

from handrail.grammar.meter import spend

LONGEST_NAME = 40  # longer names are compared only as wholes
SHORTEST_NAME = 4  # and so are shorter ones, which one slip turns into other words

ANNOTATIONS = (
    *("$schema", "$comment", "$defs", "definitions", "$anchor", "$dynamicAnchor", "$vocabulary"),
    *("title", "description", "default", "examples", "example", "deprecated", "discriminator"),
    *("readOnly", "writeOnly", "contentEncoding", "contentMediaType", "contentSchema", "name"),
)
"""Keys that are common in schemas and constrain nothing."""
# What other schema languages call these keywords.
SYNONYMS = {"min": "minimum", "max": "maximum", "regex": "pattern", "choices": "enum"}
_PUNCTUATION = str.maketrans("", "", "-_$ :")


class NearNames:
    """Finds the name that a word differs from in case, punctuation or one slip of the hand.

    Two words are one slip apart if dropping at most one letter from each makes them equal.
    """

    def __init__(self, names: Iterable[str]) -> None:
        names = list(names)
        self._names = {variant: name for name in names for variant in _variants(name)[1:]}
        self._names |= {_variants(name)[0]: name for name in names}

    def nearest(self, word: str) -> str | None:
        return next(filter(None, map(self._names.get, _variants(word))), None)


def _variants(word: str) -> list[str]:
    """The word without case or punctuation, and then that with each letter dropped in turn."""
    plain = (word if word.isalnum() else word.translate(_PUNCTUATION)).lower()
    if not SHORTEST_NAME <= len(plain) <= LONGEST_NAME:
        return [plain]
    return [plain] + [plain[:i] + plain[i + 1 :] for i in range(len(plain))]


class KeywordHints:
    """`note(key)` is the note for a key that is not a keyword, or None."""

    def __init__(self, keywords: Iterable[str]) -> None:
        self._near = NearNames(each for each in keywords if len(each) >= SHORTEST_NAME)
        self.note = lru_cache(maxsize=4096)(self._note)

    def _note(self, key: str) -> str | None:
        meant = SYNONYMS.get(key) or self._near.nearest(key)
        return meant and f"{key!r} is not a keyword, and has no effect: did you mean {meant!r}?"


def required_notes(required: Collection[str], properties: Collection[str]) -> list[str]:
    """For the required names that are not declared, but are near a declared, optional one."""
    optional = [name for name in properties if name not in required]
    spend(30 * len(optional))
    near = NearNames(optional)
    notes = []
    for name in required:
        spend(30)
        if name not in properties and (meant := near.nearest(name)):
            notes.append(f"required {name[:80]!r} is not declared: did you mean {meant[:80]!r}?")
    return notes
