"""Watches a constrained reply, and decides when one of its values needs a second look.

A mask picks token by token, and the model does not know that it is there. The sign of harm is that
the mask denies the model its favourite token. Where it never does, a value is revised only if it
is a guess that could be left out, a loop, or an amount that its type would refuse.
"""

import math
from collections.abc import Callable, Hashable

import numpy as np

from handrail.errors import MatcherError
from handrail.matching.constraint import JsonSchema
from handrail.matching.guide import Guide
from handrail.runtime.assist.choosing import Chooser, Priors
from handrail.runtime.assist.cursor import Phase, Piece, advance
from handrail.runtime.assist.endings import closing, ended_at, loop_start
from handrail.runtime.assist.repairs import Repair, Repairs
from handrail.runtime.assist.schemas import Schemas
from handrail.runtime.assist.site import Site
from handrail.runtime.assist.source import Source
from handrail.runtime.assist.trail import Trail, trail_for
from handrail.runtime.lexicon import Lexicon
from handrail.runtime.messages import Request
from handrail.runtime.probes import decided
from handrail.runtime.runners.interface import NO_TOKEN, Draw, Query, Readout

# A model whose favourite token is less likely than this has no wish that a mask could deny.
_NO_OPINION = math.log(0.005)

# All in tokens.
_LONGEST_HOLD = 40  # of one value: a longer one streams on
_LONGEST_TEXT_HOLD = 12  # of a reply that is all one value
_LOOP_CHECKS = 4  # between two looks for a loop
_STRING_LOOP, _LIST_LOOP, _NUMBERS_LOOP = 24, 48, 192  # of repetition, that are too many
_OVERSTAY = 12  # that a string may run on after the model has wanted to end it


def assistant_for(
    request: Request,
    guide: Guide,
    context: list[int],
    lexicon: Lexicon,
    priors: Priors,
    scope: Hashable,
) -> "Assistant | None":
    """None where there are no values to tell apart, or the request is about single tokens."""
    params = request.params
    is_by_token = (
        params.logit_bias or params.masked_logprobs or params.min_tokens or params.ignore_eos
    )
    if not params.assist or is_by_token:
        return None
    if (trail := trail_for(guide, context)) is None:
        return None
    nodes = guide.grammar.constraint.walk()
    source = Source(request, guide.grammar.vocabulary)
    schemas = Schemas([node for node in nodes if isinstance(node, JsonSchema)])
    repairs = Repairs(source, schemas, Chooser(source, lexicon, priors, scope))
    return Assistant(trail, lexicon, source, repairs)


class Assistant:
    """Sees each token before the guide takes it: in `review` if it may object, or else `follow`."""

    def __init__(self, trail: Trail, lexicon: Lexicon, source: Source, repairs: Repairs) -> None:
        self._trail, self._lexicon = trail, lexicon
        self._source, self._repairs = source, repairs

    def extend(self, query: Query) -> Query:
        """Adds to the query for the next token what `review` needs to know."""
        cursor = self._trail.last.cursor
        if cursor.phase in (Phase.OUTSIDE, Phase.AFTER_KEY, Phase.AFTER_VALUE):
            return query
        is_open = self._trail.settled < cursor.gap and self._is_held(cursor.gap)
        may_overstay = cursor.phase == Phase.STRING and self._trail.settled == cursor.gap
        if not (is_open or may_overstay):
            return query
        query = self.extend_ahead(query)
        return query if cursor.phase == Phase.BEFORE_VALUE else query._replace(scored=())

    def extend_ahead(self, query: Query) -> Query:
        """Adds to the query for a later token all that `extend` might."""
        return Query(query.mask, query.draw, "model", self._lexicon.null_tokens, max(1, query.top))

    def hold(self, may_hold: bool) -> int:
        """How many of the last tokens a revision may yet take back. The others are final."""
        trail = self._trail
        cursor, count = trail.last.cursor, len(trail.notes)
        first = count
        if may_hold and cursor.phase not in (Phase.OUTSIDE, Phase.AFTER_VALUE):
            member = cursor.path[-1].separator if cursor.path else cursor.gap
            longest = _LONGEST_TEXT_HOLD if cursor.phase == Phase.TEXT else _LONGEST_HOLD
            if count - trail.index_at(cursor.gap) <= longest:
                first = trail.index_at(member)
        trail.released = max(trail.released, first)
        return count - trail.released

    def follow(self, token: int) -> None:
        self._trail.push(token)

    def rollback(self, count: int) -> None:
        """Forgets the token under review, and `count` before it."""
        self._trail.truncate(self._trail.guide.token_count - count)

    def review(
        self, token: int, drawn: tuple[Query, Readout] | None, next_draw: Callable[[], Draw]
    ) -> Repair | None:
        """Notes a token, and returns an inquiry if it may have to be revised.

        `drawn` is how it was chosen, unless it was forced.
        """
        trail = self._trail
        is_stop = token in trail.guide.stop_token_ids and trail.guide.matcher.is_complete
        top = drawn[1].top if drawn and drawn[0].scale == "model" else ()
        if drawn is None or not top or top[0][1] < _NO_OPINION:
            note = trail.push(token)
        else:
            query, readout = drawn
            null = float(np.logaddexp.reduce(readout.scores)) if query.scored else -math.inf
            note = trail.push(token, readout.logprob, null, self._denied(top[0][0], query))
        piece = note.ended[0] if note.ended else note.cursor.piece
        if piece is not None and is_stop and piece.end < 0:
            piece = piece._replace(end=note.end)
        try:
            if piece is not None and (repair := self._second_look(piece, next_draw)):
                trail.settled = piece.gap
                return repair
            if is_stop or len(trail.notes) % _LOOP_CHECKS:
                return None
            return self._end_value(next_draw) or self._end_container()
        except MatcherError:  # too much work on a path that the reply need not take
            return None

    def _is_held(self, offset: int) -> bool:
        return self._trail.index_at(offset) >= self._trail.released

    def _denied(self, favourite: int, query: Query) -> int:
        """`favourite`, if the mask forbids it for more than its layout, or what follows a value."""
        if query.mask is None or query.mask.item(favourite >> 5) >> (favourite & 31) & 1:
            return NO_TOKEN
        trail, last = self._trail, self._trail.last
        wanted = trail.vocabulary.tokens[favourite]
        if last.cursor.phase in (Phase.KEY, Phase.STRING):
            _, ended = advance(last.cursor._replace(path=(), phase=Phase.STRING), wanted, 0, bool)
            wanted = wanted[: ended[0].end + 1] if ended else wanted
            if not wanted or min(wanted) < 0x20:  # prose wants its line breaks raw
                return NO_TOKEN
            if ended and trail.matcher_before(len(trail.notes)).accept_text(wanted):
                return NO_TOKEN
        elif last.cursor.phase != Phase.TEXT and not wanted.strip(b" \t\r\n,]}"):
            return NO_TOKEN
        return favourite

    def _second_look(self, piece: Piece, next_draw: Callable[[], Draw]) -> Repair | None:
        trail = self._trail
        if piece.end < 0 and (trail.last.denied == NO_TOKEN or piece.phase == Phase.LITERAL):
            return None
        if piece.gap <= trail.settled or not self._is_held(piece.gap):
            return None
        notes = trail.notes[trail.index_at(piece.gap) :]
        if all(note.logprob is None for note in notes):
            return None  # the grammar left no choice
        return self._repairs.of(Site(trail, piece, self._lexicon), notes, next_draw())

    def _end_value(self, next_draw: Callable[[], Draw]) -> Repair | None:
        """Ends a key or a value that repeats itself, or that has run on past a wish to end it."""
        trail, piece = self._trail, self._trail.last.cursor.piece
        if piece is None or piece.phase == Phase.TEXT:
            return None
        first, count = trail.index_at(piece.start), len(trail.notes)
        if count - first >= _STRING_LOOP:
            start = loop_start(trail, first, _STRING_LOOP, self._source)
            if start is not None and piece.gap != trail.cut_short:
                trail.settled = trail.cut_short = piece.gap
                site = Site(trail, piece, self._lexicon)
                absent = piece.phase != Phase.KEY and self._repairs.left_out(site, next_draw())
                return absent or site.write(ended_at(site, start), next_draw())
        for index in range(max(first, count - _OVERSTAY - _LOOP_CHECKS), count - _OVERSTAY):
            denied = trail.notes[index].denied
            if denied != NO_TOKEN and trail.vocabulary.tokens[denied].startswith(b'"'):
                site, offset = Site(trail, piece, self._lexicon), trail.before(index).end
                then, now = ended_at(site, offset), ended_at(site, len(trail.text))
                if len(now) - len(then) >= len(trail.text) - offset:  # it has come no nearer
                    trail.settled = piece.gap
                    return site.write(then, next_draw())
        return None

    def _end_container(self) -> Repair | None:
        """Ends a list or an object whose members repeat. Numbers are often meant to."""
        trail, path = self._trail, self._trail.last.cursor.path
        for depth in reversed(range(len(path))):
            first = trail.index_at(path[depth].start)
            if path[depth].rank < 3 or len(trail.notes) - first < _LIST_LOOP:
                continue
            has_text = b'"' in trail.text[trail.notes[-_LIST_LOOP].end :]
            least = _LIST_LOOP if has_text else _NUMBERS_LOOP
            if loop_start(trail, first, least, self._source) is not None:
                return decided(closing(trail, path[: depth + 1]))
        return None
