"""Keeps a schema to the characters that a vocabulary can spell."""

import json
import re
from functools import lru_cache
from typing import Any

from handrail.errors import GrammarError
from handrail.grammar.frontends.schema.nodes import Node
from handrail.grammar.frontends.schema.shapes import spellable
from handrail.grammar.regular.expressions import ANYTHING, chars, complement, sequence

JSON_ALPHABET = '{}[]:,"\\-.0123456789truefalsn'
Ranges = tuple[tuple[int, int], ...]


@lru_cache(maxsize=16)
def _printable(unspellable: Ranges) -> tuple[Ranges, re.Pattern[str]]:
    """Leaves out the control characters, which JSON writes as escapes."""
    ranges = tuple((max(low, 0x20), high) for low, high in unspellable if high >= 0x20)
    return ranges, re.compile("|".join(rf"[\U{a:08x}-\U{b:08x}]" for a, b in ranges) or "(?!)")


def spellable_values(schema: Any, unspellable: Ranges, notes: list[str]) -> Node | None:
    """The values without those characters, if a key or a constant of the schema may have one."""
    ranges, pattern = _printable(unspellable)
    if found := pattern.search(JSON_ALPHABET):
        raise GrammarError(f"JSON needs {found[0]!r}, which no token of the vocabulary spells")
    found = pattern.search(json.dumps(schema, ensure_ascii=False, default=str))
    if not found:
        return None
    notes.append(f"no token spells {found[0]!a}, so keys and strings that hold it are left out")
    texts = complement(sequence([ANYTHING, chars(ranges), ANYTHING]))
    return spellable(texts, texts)
