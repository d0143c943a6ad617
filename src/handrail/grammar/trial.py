# cython: language_level=3
"""Refuses a pattern at compile time if one of its masks would take too much work.

Under `.*(e.{20}|t.{21}|a.{22})#`, nearly every token leads to a state of its own. A *trial* reads
the vocabulary from the pattern's widest state, and adds up the sizes of the states that it meets.
That sum does not depend on which of them are cached. Few patterns need a trial, and most of those
pass on a small sample of the tokens.
"""

from typing import Any
from weakref import WeakKeyDictionary

import cython
from cython.cimports.handrail.grammar.meter import spend
from cython.cimports.handrail.grammar.regular.derivatives import derive, is_alive
from cython.cimports.handrail.grammar.regular.edges import edge_target
from cython.cimports.handrail.grammar.regular.expressions import (
    BOTH,
    BOUNDED,
    CHARS,
    COMPUTED,
    CONCAT,
    EPSILON,
    NOT,
    NOTHING,
    REPEAT,
    Edges,
    Regex,
)
from cython.cimports.handrail.grammar.terms import (
    Alt,
    Captured,
    Lexeme,
    Limited,
    Repeat,
    Rule,
    Seq,
)

from handrail.errors import WorkLimitError
from handrail.grammar.context import Context
from handrail.grammar.terms import Term
from handrail.vocabulary import Vocabulary

COMMON_LETTERS = "etaonET"
PROSE = "these are eleven tense notes that seem to lead on into the east and then onto a sea"
STRIDES = (1024, 128, 16, 1)  # between the tokens of each sample
WIDE = cython.declare(cython.int, 16)  # what a set of letters counts for, against a single one
MUCH_MEMORY = cython.declare(cython.int, 200)
MOST_ROUNDS = cython.declare(cython.int, 16)  # that are counted; few tokens are longer
STATE_STEPS = cython.declare(cython.int, 30)  # to make a state, and then for each of its parts
PART_STEPS = cython.declare(cython.int, 10)
REMEMBERED = 2048

_passed: WeakKeyDictionary[Vocabulary, set[tuple[int, int]]] = WeakKeyDictionary()  # id, limit


def try_lexemes(root: Term, context: Context) -> None:
    """Try each lexeme that is written out. A front end tries those of its lazy terms itself."""
    terms: list = [root]
    seen: set = set()
    while terms:
        term = terms.pop()
        if term in seen:
            continue
        seen.add(term)
        if isinstance(term, Lexeme):
            try_pattern(cython.cast(Lexeme, term).regex, context)
        elif isinstance(term, Seq):
            terms += (cython.cast(Seq, term).first, cython.cast(Seq, term).rest)
        elif isinstance(term, Alt):
            terms += cython.cast(Alt, term).options
        elif isinstance(term, (Repeat, Rule, Captured, Limited)):
            terms.append(term.body)


def try_pattern(regex: Regex, context: Context) -> None:
    """Raise `WorkLimitError` if a mask of `regex` would take more than `mask_work`."""
    regex = regex.first if regex.kind == BOUNDED else regex
    if regex.max_length < MOST_ROUNDS:
        return
    limit: int = context.limits.mask_work
    passed = _passed.get(context.vocabulary)
    if passed is None or len(passed) > REMEMBERED:
        passed = _passed[context.vocabulary] = set()
    if (regex.id, limit) in passed:
        return
    if _Survey().memory(regex, False) >= MUCH_MEMORY:
        start: Regex = _widest_state(regex)
        for stride in STRIDES:
            steps, later = _work(start, context.vocabulary.tokens[::stride], limit)
            if steps > limit:
                raise WorkLimitError("a mask of this pattern takes more work than mask_work allows")
            if steps + 2 * later * (stride - 1) <= limit:  # new states only get rarer
                break
    passed.add((regex.id, limit))


@cython.cfunc
def _after(regex: Regex, point: cython.int) -> Regex:
    edges: Edges = derive(regex)
    return edge_target(edges, edges.index(point))


@cython.final
@cython.cclass
class _Survey:
    """Bounds how much a state may have to remember of the text, without making any."""

    loops: cython.bint  # the part just surveyed can take letters without end, or begins after that

    @cython.cfunc
    def memory(self, regex: Regex, looped: cython.bint) -> cython.longlong:
        """The places for a letter that follow a loop of letters, of which any may be reached."""
        total: cython.longlong = 0
        spend(1)
        while regex.kind == CONCAT and total < MUCH_MEMORY:
            total += self.memory(regex.first, looped)
            regex, looped = regex.rest, self.loops
        self.loops = looped
        if total >= MUCH_MEMORY:
            return total
        if regex.kind == CHARS:
            return total + looped * _breadth(regex)
        if regex.kind in (NOT, BOUNDED):
            return total + self.memory(regex.first, looped)
        if regex.kind == REPEAT:
            is_long: cython.bint = not 0 <= regex.high < MOST_ROUNDS and regex.high != regex.low
            rounds = min(max(regex.low, regex.high, 1), MOST_ROUNDS)
            total += rounds * self.memory(regex.first, looped)
            if regex.first.kind == CHARS:
                self.loops |= is_long and _breadth(regex.first) == WIDE
            elif not looped and (is_long or (self.loops and regex.high != 1)):
                total += rounds * self.memory(regex.first, True)
            return min(total, MUCH_MEMORY)
        parts = regex.items
        if regex.kind == COMPUTED:
            parts, looped = cython.cast(object, regex).operands(), True
        loops: cython.bint = looped
        for part in parts or ():
            if total < MUCH_MEMORY:
                total += self.memory(part, looped) + WIDE * (regex.kind == BOTH)
                loops |= self.loops
        self.loops = loops
        return total


@cython.cfunc
def _breadth(characters: Regex) -> cython.int:
    """`WIDE` for a set with several common letters, and otherwise 1."""
    letter: cython.Py_UCS4
    count: cython.int = 0
    for letter in COMMON_LETTERS:
        count += _after(characters, ord(letter)) is EPSILON
    return WIDE if count > 2 else 1


@cython.cfunc
def _size(regex: Regex) -> cython.longlong:
    """The parts of a state whose derivatives have to be combined."""
    if regex.kind in (NOT, BOUNDED):
        return _size(regex.first)
    if regex.items is None:
        return 10 if regex.kind == COMPUTED else 1
    return sum([_size(item) for item in regex.items])


@cython.cfunc
def _widest_state(regex: Regex) -> Regex:
    """The largest state on the way through some prose, with detours where that is not allowed."""
    while regex.kind == CONCAT and regex.first.max_length < 1 << 20 and regex.rest.kind == CONCAT:
        if regex.first.min_length != regex.first.max_length:
            break
        regex = regex.rest
    widest: Regex = regex
    most: cython.longlong = 0
    letter: cython.Py_UCS4
    for letter in PROSE:
        target: Regex = _after(regex, ord(letter))
        if not is_alive(target):
            detours = [each for each in derive(regex).targets if is_alive(each)]
            if not detours:
                break
            regex = detours[0] if detours[0] is not regex else detours[-1]
            continue
        regex = target
        if _size(regex) > most:
            widest, most = regex, _size(regex)
    return widest


@cython.cfunc
def _work(start: Regex, tokens: Any, limit: Any) -> tuple:
    """The steps to make the states that some tokens pass, and those for the later half of them.

    The halves are the even and the odd places, so they are alike. It stops past `limit`.
    """
    seen: set[Regex] = {NOTHING}
    steps: list[int] = [0, 0]
    state: Regex
    letter: cython.Py_UCS4
    for half in range(2):
        for token in tokens[half::2]:
            state = start
            spend(2)
            word: str = token.decode(errors="ignore") if token else ""
            for letter in word[: len(word) - 1]:
                state = _after(state, ord(letter))
                if state is NOTHING:
                    break
                if state not in seen:
                    seen.add(state)
                    steps[half] += STATE_STEPS + PART_STEPS * _size(state)
            if steps[0] + steps[1] > limit:
                break
    return steps[0] + steps[1], steps[1]
