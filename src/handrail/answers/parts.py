"""Cuts a text that the context cannot hold into parts, and joins what was read in each."""

import re
from collections.abc import Iterator
from statistics import mean

from handrail.answers.records import Change, Leaf, Node, Path, leaves_of
from handrail.runtime.messages import TextSpan
from handrail.vocabulary import Vocabulary

_BREAKS = [re.compile(each) for each in (r"\n\s*\n", r"\n", r"[.!?]\s+|[。！？]", r"\s+")]
_CHARACTERS_PER_TOKEN = 12  # at most, in nearly any text
_OVERLAP = 8  # the share of a part, as one in this many, that the next may repeat
_LEAST_ITEM = 0.15  # a part that holds no item often makes the model write one all the same


def cut(text: str, tokens: int, vocabulary: Vocabulary) -> list[TextSpan]:
    """Parts of at most `tokens` each. They end at the widest break near, and overlap a little."""
    parts: list[TextSpan] = []
    start = 0
    while True:
        window = vocabulary.encode(text[start : start + _CHARACTERS_PER_TOKEN * tokens])
        size = len(vocabulary.decode(window[:tokens]).decode(errors="ignore"))
        if start + size >= len(text):
            return [*parts, (start, len(text))]
        end = max(_breaks(text, start + size * 2 // 3, start + size), default=start + max(size, 1))
        parts.append((start, end))
        start = min(_breaks(text, end - (end - start) // _OVERLAP, end), default=end)


def _breaks(text: str, start: int, end: int) -> list[int]:
    found = ([match.end() for match in each.finditer(text, start, end)] for each in _BREAKS)
    return next(filter(None, found), [])


def additions(record: Node, other: Node, path: Path = ()) -> Iterator[Change]:
    """What `other`, from a later part, adds to `record`: new items, and surer values."""
    if isinstance(record, dict) and isinstance(other, dict):
        for key, member in other.items():
            yield from additions(record.get(key), member, (*path, key))
    elif isinstance(record, list) and isinstance(other, list):
        known = set(map(evidence, record))
        new = [e for e in other if evidence(e) not in known and _sureness(e) >= _LEAST_ITEM]
        yield from (((*path, at), item) for at, item in enumerate(new, len(record)))
        for at in reversed(range(len(record)) if new else ()):
            if _sureness(record[at]) < _LEAST_ITEM:
                yield (*path, at), None
    elif record is None or _sureness(other) > _sureness(record):
        yield path, other
    elif isinstance(other, Leaf) and isinstance(record, Leaf) and other.is_null and record.is_null:
        yield path, min(record, other, key=lambda leaf: leaf.probability)


def evidence(item: Node) -> tuple[tuple[str, TextSpan | None], ...]:
    """The same for two items of a list only if they are one mention, read twice."""
    return tuple((leaf.literal, leaf.span) for _, leaf in leaves_of(item))


def _sureness(node: Node) -> float:
    """Nothing but null has none, since any one part is silent on most things."""
    return mean([leaf.probability for _, leaf in leaves_of(node) if not leaf.is_null] or [0.0])
