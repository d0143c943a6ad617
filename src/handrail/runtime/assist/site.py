"""The place of one value in a reply: what would fit there, and how to put it there."""

import json
from collections.abc import Sequence
from functools import cached_property

from handrail.matching.bitmask import allocate_bitmask
from handrail.matching.guide import Guide
from handrail.runtime.assist.cursor import Phase, Piece
from handrail.runtime.assist.trail import Trail
from handrail.runtime.lexicon import Lexicon
from handrail.runtime.probes import Inquiry, Probe, Revision, scoring
from handrail.runtime.runners.interface import Draw, Query

DELIMITERS = (b" ", b"\t", b"\r", b"\n", b",", b"]", b"}")
_DIGITS = frozenset(b"0123456789")
_MOST_OPTIONS = 2048
_LONGEST_OPTION = 256  # bytes
_QUOTED_RUN = 6  # characters


class Site:
    """A *literal* is a value as the reply would spell it, with its quotes if it has any.

    Everything from the token at `index` on is written again: `lead`, and then the literal.
    """

    def __init__(self, trail: Trail, piece: Piece, lexicon: Lexicon) -> None:
        self.trail, self.piece, self.lexicon = trail, piece, lexicon
        self.index = max(trail.released, trail.index_at(piece.gap))
        self.context = trail.context_before(self.index)
        start, opening = trail.before(self.index).end, piece.start - piece.is_quoted
        self.lead = bytes(trail.text[start:opening])
        self.kept = bytes(trail.text[opening:start])  # of the literal: it was sent, or prefilled
        self._matcher = trail.matcher_before(self.index)
        self._matcher.accept_text(self.lead)

    @property
    def literal(self) -> bytes:
        """The one that is there, as far as it goes."""
        piece, text = self.piece, self.trail.text
        end = len(text) if piece.end < 0 else piece.end + piece.is_quoted
        return bytes(text[piece.start - piece.is_quoted : end])

    @property
    def key(self) -> str:
        return self.piece.key.decode(errors="replace")

    @cached_property
    def optional_key(self) -> "Site | None":
        """The site of this value's key, if the member can still be taken back and left out."""
        trail, path = self.trail, self.piece.path
        if not (path and path[-1].is_object) or self.kept:
            return None
        first = trail.index_at(path[-1].separator)
        ended = [piece for note in trail.notes[first:] for piece in note.ended]
        keys = [piece for piece in ended if piece.phase == Phase.KEY]
        if first < trail.released or not keys or keys[-1].gap < trail.before(first).end:
            return None
        key = Site(trail, keys[-1], self.lexicon)
        return None if key.literal in key.required else key

    @cached_property
    def required(self) -> bytes:
        """The shortest way to end the reply from before this member, so with the keys it owes."""
        trail, container = self.trail, self.piece.path[-1]
        index = trail.index_at(container.separator)
        cut = container.separator + (container.separator == container.start)
        matcher = trail.matcher_before(index)
        matcher.accept_text(bytes(trail.text[trail.before(index).end : cut]))
        return matcher.completion()

    def spell(self, text: str) -> bytes:
        """`text` as a literal of the piece's kind."""
        return (json.dumps(text, ensure_ascii=False) if self.piece.is_quoted else text).encode()

    def read(self, literal: bytes) -> str:
        """The text that a literal stands for."""
        text = literal.decode(errors="replace")
        return str(json.loads(text)) if self._has_quotes(literal) else text

    def begins(self, literal: bytes) -> bool:
        """Whether some value may begin so."""
        rest = literal[len(self.kept) :]
        begins = literal.startswith(self.kept) and self._matcher.accept_text(rest)
        self._matcher.rollback(begins)
        return begins

    def fits(self, literal: bytes) -> bool:
        if not literal.startswith(self.kept):
            return False
        if not self._matcher.accept_text(literal[len(self.kept) :]):
            return False
        fits = self._is_whole(literal)
        self._matcher.rollback()
        return fits

    def completed(self, literal: bytes) -> bytes:
        """The shortest way on from the beginning of a literal to the end of the reply."""
        self._matcher.accept_text(literal[len(self.kept) :])
        rest = self._matcher.completion()
        self._matcher.rollback()
        return literal + rest

    @cached_property
    def options(self) -> list[bytes] | None:
        """Every literal that fits, or None if there are too many to list."""
        found, matcher, pending = [], self._matcher, [self.kept]
        while pending:
            literal = pending.pop()
            matcher.accept_text(literal[len(self.kept) :])
            is_whole = bool(literal) and self._is_whole(literal)
            is_closed = is_whole and self._has_quotes(literal)
            forced = b"" if is_whole else matcher.forced_bytes()
            following = b"" if is_closed else self._within(literal, matcher.next_bytes())
            matcher.rollback()
            if _DIGITS.issubset(following) or len(following) > 100:
                return None
            if self.piece.phase != Phase.TEXT and not literal and set(following) & set(b"[{"):
                return None
            found += [literal] * is_whole
            if len(found) > _MOST_OPTIONS or len(literal) > _LONGEST_OPTION:
                return None
            if is_closed and self.trail.has_quotations and self._ends_anywhere(literal):
                return None
            if len(run := self._plain_run(literal, forced)) > 1:
                pending.append(literal + run)
            else:
                pending += [literal + bytes((byte,)) for byte in reversed(following)]
        return found

    def tokens(self, literal: bytes) -> list[int]:
        """For the lead and the literal. A closing quote is left out: tokens join it to more."""
        end = len(literal) - self._has_quotes(literal)
        text = self.lead + literal[len(self.kept) : end]
        return self.trail.vocabulary.encode(text.decode(errors="replace"))

    def scores(self, literals: Sequence[bytes]) -> Inquiry[list[float]]:
        """The log-probability of each, from where they part."""
        spelt = [self.tokens(literal) for literal in literals]
        shared = 0
        while all(len(each) > shared + 1 and each[shared] == spelt[0][shared] for each in spelt):
            shared += 1
        context = self.context + spelt[0][:shared]
        if all(len(each) == shared + 1 for each in spelt):  # one row rates them all
            query = Query(scale="model", scored=[each[shared] for each in spelt])
            ((readout,),) = yield [Probe(context, [query])]
            return list(readout.scores)
        answers = yield [scoring(context, each[shared:]) for each in spelt]
        return [sum(readout.scores[0] for readout in readouts) for readouts in answers]

    def write(self, literal: bytes, draw: Draw) -> Inquiry[Revision | None]:
        """The revision that puts `literal` here, or None if a token budget has no room for it.

        Where more may follow or not, the model keeps its say: it chooses the token that ends it.
        """
        tokens = self.tokens(literal)
        guide = self.guide_after(tokens) if self.fits(literal) else None
        if guide is None:
            return None
        revision = Revision(self.trail.guide.token_count - self.index, tokens)
        if not self._has_quotes(literal) and guide.matcher.is_complete:
            return revision._replace(tokens=[*tokens, guide.stop_token_ids[0]])
        if literal in (b"null", b"true", b"false"):
            return revision
        if sequel := self._only_sequel(literal):
            text = (self.lead + literal[len(self.kept) :] + sequel).decode(errors="replace")
            return revision._replace(tokens=self.trail.vocabulary.encode(text))
        mask = allocate_bitmask(1, self.trail.vocabulary.size)
        guide.fill(mask)
        closers = (b'"',) if self._has_quotes(literal) else DELIMITERS
        mask &= self.lexicon.mask_beginning_with(*closers)
        if not mask.any():
            return None
        ((readout,),) = yield [Probe(self.context + tokens, [Query(mask[0], draw)])]
        return revision._replace(tokens=[*tokens, readout.token])

    def guide_after(self, tokens: Sequence[int]) -> Guide | None:
        guide = self.trail.guide.fork()
        guide.rollback(guide.token_count - self.index)
        return guide if all(map(guide.accept, tokens)) else None

    def _only_sequel(self, literal: bytes) -> bytes:
        """The comma, or the reply's last bracket, if nothing else can follow a value."""
        if self.piece.phase == Phase.KEY:
            return b""
        rest = self.completed(literal)[len(literal) :]
        if rest.startswith(b","):
            return b","
        return rest if rest.strip() in (b"}", b"]") and not self.begins(literal + b",") else b""

    def _ends_anywhere(self, literal: bytes) -> bool:
        """Whether a string could end after each of its last characters, as a quotation can.

        A short text has few enough spans to list, but they are no options to choose among.
        """
        text = literal[:-1].decode(errors="ignore")
        cuts = range(max(1, len(text) - _QUOTED_RUN), len(text))
        return len(cuts) == _QUOTED_RUN and all(self.fits(f'{text[:at]}"'.encode()) for at in cuts)

    def _has_quotes(self, literal: bytes) -> bool:
        return self.piece.phase != Phase.TEXT and literal.startswith(b'"')

    def _is_whole(self, literal: bytes) -> bool:
        """Whether the literal, which the matcher has just taken, may end here."""
        if self._has_quotes(literal):
            body = literal[1:].replace(b"\\\\", b"").replace(b'\\"', b"")
            return body.endswith(b'"')
        if self._matcher.is_complete or self.piece.phase == Phase.TEXT:
            return bool(self._matcher.is_complete)
        return not set(self._matcher.next_bytes()).isdisjoint(b"".join(DELIMITERS))

    def _within(self, literal: bytes, following: bytes) -> bytes:
        """Those of the next bytes that go on with the literal, in its plainest spelling."""
        if self.piece.phase == Phase.TEXT:
            return following
        if not self._has_quotes(literal):
            return following.translate(None, b"".join(DELIMITERS))
        return following if literal.endswith(b"\\") else following.replace(b"\\", b"") or following

    def _plain_run(self, literal: bytes, forced: bytes) -> bytes:
        """As much of the forced text as cannot end the literal."""
        if self.piece.phase == Phase.TEXT:
            return forced
        return forced.partition(b'"')[0] if self._has_quotes(literal) else b""
