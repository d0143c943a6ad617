"""Tells when a value goes round in circles, and ends it in the shortest way that is valid."""

from collections.abc import Sequence

import numpy as np

from handrail.runtime.assist.cursor import Container, JsonCursor, Phase, advance
from handrail.runtime.assist.site import Site
from handrail.runtime.assist.source import Source
from handrail.runtime.assist.trail import Trail
from handrail.runtime.probes import Revision

_LONGEST_PERIOD = 64  # tokens
_LEAST_ROUNDS = 3
_WINDOW = 256  # tokens


def loop_start(trail: Trail, first: int, least: int, source: Source) -> int | None:
    """The offset at which the tokens since `first` began to do nothing but repeat themselves.

    That must have gone on for `least` tokens and three rounds, and not be a copy from the prompt.
    """
    count = len(trail.notes)
    backwards = np.array([note.token for note in trail.notes[max(first, count - _WINDOW) :]])[::-1]
    periods = np.flatnonzero(backwards[1 : _LONGEST_PERIOD + 1] == backwards[0]) + 1
    for period in periods.tolist():
        differs = np.flatnonzero(backwards[period:] != backwards[:-period])
        length = period + int(differs[0]) if len(differs) else len(backwards)
        if length >= max(least, _LEAST_ROUNDS * period):
            stretch = trail.text[trail.before(count - length).end :].decode(errors="ignore")
            return None if stretch in source.text else trail.before(count - length + period).end
    return None


def ended_at(site: Site, offset: int) -> bytes:
    """The site's literal as far as `offset`, or as far as has been sent, and then to its end."""
    opening = site.piece.start - site.piece.is_quoted
    text = site.completed(site.literal[: max(offset - opening, len(site.kept), 1)])
    _, ended = advance(JsonCursor(Phase.BEFORE_VALUE), text + b" ", 0, bool)
    return text[: ended[0].end + site.piece.is_quoted]


def closing(trail: Trail, path: Sequence[Container], adds_nothing: bool = False) -> Revision | None:
    """Ends the last container of `path` before its current member, or as soon after as it can.

    With `adds_nothing`, it does so only if that takes no other member.
    """
    separator = path[-1].separator
    cut = separator + (separator == path[-1].start)
    index = min(max(trail.released, trail.index_at(cut)), len(trail.notes) - 1)
    note, matcher = trail.before(index), trail.matcher_before(index)
    lead = bytes(trail.text[note.end : cut])
    matcher.accept_text(lead)
    text, cursor = trail.text[: note.end] + lead, note.cursor
    cursor, _ = advance(cursor, text, note.end, lambda _: True)
    for byte in matcher.completion():
        text.append(byte)
        cursor, _ = advance(cursor, text, len(text) - 1, bool)
        if len(cursor.path) < len(path):
            break
    if adds_nothing and text[cut:].strip() != b"}":
        return None
    tokens = trail.vocabulary.encode(text[note.end :].decode(errors="replace"))
    return Revision(trail.guide.token_count - index, tokens)
