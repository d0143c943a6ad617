"""The second look at a key or a value: an inquiry that ends in a revision, or in None."""

import re
from collections.abc import Sequence
from itertools import pairwise

from handrail.runtime.assist import formats
from handrail.runtime.assist.choosing import Chooser
from handrail.runtime.assist.cursor import Phase
from handrail.runtime.assist.endings import closing
from handrail.runtime.assist.guesses import is_guess
from handrail.runtime.assist.schemas import Schemas
from handrail.runtime.assist.site import Site
from handrail.runtime.assist.source import Source
from handrail.runtime.assist.trail import Note
from handrail.runtime.probes import Inquiry, Probe, Revision, pick
from handrail.runtime.runners.interface import NO_TOKEN, Draw, Query

Repair = Inquiry[Revision | None]

_MOST_DROPPED = 3  # optional members that are tried and left out, before their object is closed
_LONGEST_REASKED = 6  # words


class Repairs:
    """In each method, `notes` are those of the site's tokens, the one under review included."""

    def __init__(self, source: Source, schemas: Schemas, chooser: Chooser) -> None:
        self._source, self._schemas, self._chooser = source, schemas, chooser
        self._dropped: dict[int, list[bytes]] = {}  # keys, by the start of their object

    def of(self, site: Site, notes: Sequence[Note], draw: Draw) -> Repair | None:
        """The repair that a piece needs, once it has ended or the mask has denied it a token."""
        piece = site.piece
        is_denied = any(note.denied != NO_TOKEN for note in notes)
        if piece.phase == Phase.KEY and site.literal in self._dropped.get(piece.path[-1].start, ()):
            return self._other_member(site, draw)
        if is_denied or (piece.phase != Phase.KEY and _first_unseen(site, notes) is not None):
            if site.options is not None and len(site.options) > 1:
                return self._choose(site, notes, is_denied, draw)
            if site.options is None and (tokens := self._own_way(site, notes)):
                return self._reformat(site, notes, tokens, draw)
        return self._tidy(site, notes, site.literal, draw) if piece.end >= 0 else None

    def left_out(self, site: Site, draw: Draw) -> Repair | None:
        """Writes null for a value, or drops its member, if the grammar allows either."""
        if site.fits(b"null"):
            return site.write(b"null", draw)
        key = site.optional_key
        return None if key is None else self._other_member(key, draw)

    def _tidy(self, site: Site, notes: Sequence[Note], literal: bytes, draw: Draw) -> Repair | None:
        """What a whole value needs, if anything. These rules ask nothing of the model."""
        if site.piece.phase in (Phase.KEY, Phase.TEXT) or literal == b"null":
            return None
        text = site.read(literal)
        if literal.startswith(b'"'):
            number = formats.as_number(site, text)
        else:
            number = None if text.isalpha() else formats.whole_number(site, text, self._source)
        if number is not None:
            return site.write(number, draw)
        if is_guess(site, notes, text, self._source, self._schemas):
            return self.left_out(site, draw)
        return None

    def _choose(self, site: Site, notes: Sequence[Note], is_denied: bool, draw: Draw) -> Repair:
        """For a closed value, or a key."""
        if not is_denied and (yield from _likes_forced_tokens(site, notes)):
            repair = self._tidy(site, notes, site.literal, draw)
            return None if repair is None else (yield from repair)
        dropped = self._dropped.get(site.piece.path[-1].start, []) if site.piece.path else []
        unwanted = dropped if site.piece.phase == Phase.KEY else [b"null"]
        options = [each for each in site.options or () if each not in unwanted]
        if not options:
            return (yield from self._other_member(site, draw))
        best = options[0]
        if len(options) > 1:
            best = options[pick((yield from self._chooser.rate(site, options)), draw)]
        repair = self._tidy(site, [*notes, notes[-1]], best, draw) or site.write(best, draw)
        return (yield from repair)

    def _own_way(self, site: Site, notes: Sequence[Note]) -> list[int]:
        """The site's tokens up to the one that the model was denied, if that is worth following."""
        piece, at = site.piece, len(notes) - 1
        if piece.phase == Phase.KEY:
            return []
        if piece.phase == Phase.LITERAL:
            at = next((i for i, note in enumerate(notes) if note.denied != NO_TOKEN), at)
            if self._source.says_number(site.read(site.literal)):
                return []
        elif site.trail.before(site.index + at).end < piece.start:
            return []  # it wanted no quote, which does a string no harm
        elif piece.end >= 0 and piece.is_quoted and re.search(rb"[a-z]{3}", site.literal):
            return []  # it has reached its greatest length
        denied = notes[at].denied
        return [] if denied == NO_TOKEN else [*(note.token for note in notes[:at]), denied]

    def _reformat(self, site: Site, notes: Sequence[Note], tokens: list[int], draw: Draw) -> Repair:
        """For an open value that the model wants to write in a way that does not fit."""
        wanted = yield from formats.wanted_value(site, tokens, self._source)
        if wanted is None:
            return None
        hint = self._schemas.hint(site.key)
        if is_guess(site, notes, wanted, self._source, self._schemas) and (
            repair := self.left_out(site, draw)
        ):
            return (yield from repair)
        literal = yield from formats.converted(site, wanted, hint)
        is_short = len(wanted.split()) <= _LONGEST_REASKED
        if literal is None and hint and is_short and site.piece.is_quoted:
            literal = yield from formats.asked_again(site, wanted, hint)
        return None if literal is None else (yield from site.write(literal, draw))

    def _other_member(self, key: Site, draw: Draw) -> Repair:
        """Leaves out the member with this key: tries the likeliest other, or ends the object."""
        trail, container = key.trail, key.piece.path[-1]
        dropped = self._dropped.setdefault(container.start, [])
        dropped += [key.literal] * (key.piece.end >= 0)
        others = [each for each in key.options or () if each not in dropped]
        ending = closing(trail, key.piece.path, adds_nothing=True)
        if ending is not None and (not others or len(dropped) >= _MOST_DROPPED):
            return ending
        if len(dropped) >= _MOST_DROPPED:
            others = [each for each in others if each in key.required] or others
        if not others:
            return None
        ratings = (yield from self._chooser.rate(key, others)) if len(others) > 1 else [0.0]
        revision = yield from key.write(others[pick(ratings, draw)], draw)
        trail.settled = trail.settled if revision is None else key.piece.gap
        return revision


def _first_unseen(site: Site, notes: Sequence[Note]) -> int | None:
    """The first token that was forced on the model after it had begun a value, now whole."""
    piece = site.piece
    for at, (before, note) in enumerate(pairwise(notes), 1):
        is_inside = piece.start < before.end < piece.end
        if is_inside and before.logprob is not None and note.logprob is None:
            return at
    return None


def _likes_forced_tokens(site: Site, notes: Sequence[Note]) -> Inquiry[bool]:
    """Whether the model would have gone on as the grammar made it, as from "The" to "The Hague"."""
    trail, first = site.trail, _first_unseen(site, notes)
    assert first is not None
    stop = trail.index_at(site.piece.end - 1) + 1 - site.index
    tokens = [note.token for note in notes[: stop - 1]]
    queries = [Query(scale="model", top=1)] * (stop - first)
    (readouts,) = yield [Probe(site.context + tokens, queries)]
    for before, readout in zip(notes[first - 1 :], readouts, strict=False):
        liked = trail.vocabulary.tokens[readout.top[0][0]]
        rest = trail.text[before.end : site.piece.end]
        if not liked or not (rest.startswith(liked) or liked.startswith(rest)):
            return False
    return True
