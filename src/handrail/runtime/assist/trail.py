"""A reply so far, with what the model thought of each of its tokens."""

import bisect
import math
from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from handrail.matching.constraint import Choice, Constraint, JsonSchema, Regex, StructuralTag
from handrail.matching.guide import Guide
from handrail.matching.matcher import Matcher
from handrail.runtime.assist.cursor import JsonCursor, Phase, Piece, advance
from handrail.runtime.runners.interface import NO_TOKEN


class Note(NamedTuple):
    """One token. `logprob` is None if it was forced, or the model had no opinion."""

    token: int
    end: int  # the offset after it
    cursor: JsonCursor
    ended: Sequence[Piece]
    logprob: float | None = None
    null_logprob: float = -math.inf  # of `null` in its place
    denied: int = NO_TOKEN  # the model's favourite, if the mask took that away from a value


class Trail:
    """The last note may be of a token that is under review, which `guide` has not taken yet.

    `context` is the model's: it ends with the tokens that `guide` has taken. Offsets count the
    bytes of `text`, which begins with any prefill.
    """

    def __init__(self, guide: Guide, context: list[int], phase: Phase, has_json: bool) -> None:
        self.guide = guide
        self.context = context
        self.vocabulary = guide.grammar.vocabulary
        self.text = bytearray(guide.grammar.written)
        self.notes: list[Note] = []
        self.released = 0  # tokens that can no longer be taken back
        self.settled = -1  # the gap of the last piece that has had its second look
        self.cut_short = -1  # and of the last that was found in a loop
        self._has_json = has_json
        start = JsonCursor(phase)
        self._start = Note(
            NO_TOKEN, len(self.text), *advance(start, self.text, 0, self._in_prefill)
        )

    @cached_property
    def has_quotations(self) -> bool:
        """Whether the grammar keeps some strings to spans of a text."""
        nodes = self.guide.grammar.constraint.walk()
        leaves = (node for node in nodes if isinstance(node, JsonSchema | StructuralTag))
        return any(leaf.options.quote_source and "x-quote" in leaf.source for leaf in leaves)

    def before(self, index: int) -> Note:
        """The note that the token at `index` follows."""
        return self.notes[index - 1] if index else self._start

    @property
    def last(self) -> Note:
        return self.before(len(self.notes))

    def index_at(self, offset: int) -> int:
        """The token that holds this offset."""
        return bisect.bisect_right(self.notes, offset, key=attrgetter("end"))

    def push(
        self,
        token: int,
        logprob: float | None = None,
        null: float = -math.inf,
        denied: int = NO_TOKEN,
    ) -> Note:
        last = self.last
        self.text += self.vocabulary.tokens[token]
        cursor, ended = advance(last.cursor, self.text, last.end, self._opens_json)
        self.notes.append(Note(token, len(self.text), cursor, ended, logprob, null, denied))
        return self.notes[-1]

    def truncate(self, count: int) -> None:
        del self.notes[count:]
        del self.text[self.last.end :]

    def context_before(self, index: int) -> list[int]:
        return self.context[: len(self.context) - (self.guide.token_count - index)]

    def matcher_before(self, index: int) -> Matcher:
        return self.guide.text_matcher(self.guide.token_count - index)

    def _opens_json(self, offset: int) -> bool:
        """A bracket begins JSON, and not free text, if the grammar then refuses most bytes."""
        if not self._has_json:
            return False
        matcher = self.matcher_before(len(self.notes))
        matcher.accept_text(bytes(self.text[self.last.end : offset + 1]))
        return b"?" not in matcher.next_bytes()

    def _in_prefill(self, offset: int) -> bool:
        return self._has_json and not self.text[:offset].strip()


def first_phase(constraint: Constraint) -> Phase | None:
    """Where a reply under this constraint begins. None if it has no values to tell apart."""
    body = next(node for node in constraint.walk() if node.kind not in ("named", "prefixed"))
    if isinstance(body, Choice | Regex):
        return Phase.TEXT
    if isinstance(body, JsonSchema):
        return Phase.BEFORE_VALUE
    has_json = any(isinstance(node, JsonSchema | StructuralTag) for node in constraint.walk())
    return Phase.OUTSIDE if has_json else None


def trail_for(guide: Guide, context: list[int]) -> Trail | None:
    phase = first_phase(guide.grammar.constraint)
    return None if phase is None else Trail(guide, context, phase, phase != Phase.TEXT)
