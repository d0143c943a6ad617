"""Tells a value that the model made up from one that it read, knew or was asked to invent.

A model that has not been told that it may answer `null` opens a quote, although no one string is
as likely. So `null` is compared with the whole value. It gets a head start where the value is not
in the prompt, and the more so the plainer it is that the reply reports what the prompt says.
"""

from collections.abc import Sequence

from handrail.runtime.assist.cursor import Phase
from handrail.runtime.assist.schemas import Schemas
from handrail.runtime.assist.site import Site
from handrail.runtime.assist.source import Source, stem, words_of
from handrail.runtime.assist.trail import Note

# Head starts, as log-probabilities.
_WHEN_ASKED = 8.0  # the request speaks of null
_WHEN_REPORTING = 6.5  # two earlier values come from the prompt, and nearly all do
_WHEN_BEGUN = 4.0  # one does, and no other
_CLOSED_HANDICAP = 1.5  # a closed value is often a judgement, which no text spells out

_SUPPORTED = 0.6  # share of a value's letters that lie in words of the prompt
_PROSE_WORDS = 6  # any sentence is less likely than null, so the comparison would say nothing
_LIKELY_NULL = -2.0  # below this, only a head start lets null win
_RECENT_TOKENS = 256


def is_guess(
    site: Site, notes: Sequence[Note], text: str, source: Source, schemas: Schemas
) -> bool:
    """Whether `text`, which the model began in the tokens of `notes`, is better left out."""
    null = max(note.null_logprob for note in notes)
    value = sum(note.logprob or 0 for note in notes[: max(1, len(notes) - 1)])
    if null + _WHEN_ASKED < value or source.has_images:  # which may show anything
        return False
    if not (site.fits(b"null") or site.optional_key):
        return False
    is_closed = site.options is not None
    is_supported = source.support(text, by_stem=is_closed) >= _SUPPORTED
    if len(text.split()) >= _PROSE_WORDS:
        return not is_supported and null > _LIKELY_NULL
    if is_closed and not source.user_stems.isdisjoint(map(stem, words_of(site.key))):
        return False  # the text speaks of the field, if in other words
    is_outweighed = null > max(_LIKELY_NULL, value - _LIKELY_NULL)
    earlier, siblings = _earlier_values(site)
    if is_supported and source.mentions(text) > siblings.count(text.casefold()):
        return not is_closed and is_outweighed
    reported = sum(source.support(each, by_stem=True) >= _SUPPORTED for each in earlier)
    if schemas.ask_for_null or "null" in source.words:
        head_start = _WHEN_ASKED
    elif reported >= max(2, 2 * (len(earlier) - reported)):
        head_start = _WHEN_REPORTING
    elif 0 < reported == len(earlier):
        head_start = _WHEN_BEGUN
    else:
        return is_outweighed
    if is_supported:  # the prompt says it once, and another field has it already
        head_start = min(head_start, _WHEN_REPORTING)
    return null + head_start - _CLOSED_HANDICAP * is_closed > value


def _earlier_values(site: Site) -> tuple[list[str], list[str]]:
    """The reply's last strings and numbers, and those of them that are in the same object."""
    trail, path = site.trail, site.piece.path
    earlier, siblings = [], []
    for note in trail.notes[-_RECENT_TOKENS:]:
        for piece in note.ended:
            text = trail.text[piece.start : piece.end].decode(errors="replace")
            is_word = piece.phase == Phase.LITERAL and text.isalpha()
            if piece.phase != Phase.KEY and piece.start < site.piece.start and not is_word:
                earlier.append(text)
                if path and path[-1].is_object and piece.path[-1].start == path[-1].start:
                    siblings.append(text.casefold())
    return earlier, siblings
