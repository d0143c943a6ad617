# cython: language_level=3
r"""Quotients of states that hold counts, from the shared quotients of states that hold none.

Under `(\w+\s*){1,200}`, or a pattern with a `maxLength`, nearly every token leads to a state that
has not been seen before, and a scan for each would take a millisecond. These rules avoid that:

- A bound on rounds rarely matters, since few tokens span many. If the state allows the same tokens
  with only a few rounds left as with endless rounds, it allows them with any number between.
- A union allows what its options do, and each of those is met again and again.
- A bound on length is a second lexeme. A token is inside if it is inside both, unless it ends so
  near the bound that the pattern cannot finish, and only those tokens are tried one by one.

What is left goes to `class_tries`.
"""

from sys import getrefcount

import cython
from cython.cimports.handrail.grammar.meter import spend
from cython.cimports.handrail.grammar.regular.combinations import intersection, union
from cython.cimports.handrail.grammar.regular.derivatives import derive, is_alive
from cython.cimports.handrail.grammar.regular.expressions import (
    ANY_CHAR,
    BOTH,
    BOUNDED,
    CHARS,
    COMPUTED,
    CONCAT,
    ENDLESS,
    NOTHING,
    REPEAT,
    UNION,
    Regex,
    bounded,
    concat,
    counted,
)
from cython.cimports.handrail.grammar.regular.lexemes import (
    BOUNDARY,
    DEAD,
    GREEDY,
    JSON_STRING,
    blurred,
    state_of,
    step,
)
from cython.cimports.handrail.masks.class_tries import divide_by_classes, suits_classes
from cython.cimports.handrail.masks.frontiers import NOWHERE, ROOT
from cython.cimports.handrail.masks.openers import NO_OPENERS
from cython.cimports.handrail.masks.slices import is_unanchored
from cython.cimports.handrail.native.keys import (
    BY_CONTENT,
    BY_LENGTH,
    BY_LEXEME,
    BY_STRUCTURE,
    CAN_GROW,
    FIRST_EQUAL,
    NEAR_BOUND,
    tagged,
)
from cython.cimports.handrail.native.tokensets import (
    Ints,
    TokenSet,
    append,
    dense_copy,
    dense_set,
    int_at,
    listed_set,
)

from handrail.grammar.regular.derivatives import can_grow, derivative, reach

if not cython.compiled:
    from handrail.grammar.regular.lexemes import State
    from handrail.masks.frontiers import Quotient
    from handrail.masks.quotients import Quotients

FEW_ROUNDS = (3, 32)  # the first suits words and sentences; the second, lines and blanks
FEW_OPTIONS = cython.declare(cython.int, 3)  # of a union, which is then divided as a whole
FEW_RANGES = cython.declare(cython.int, 32)  # a set with more cuts across the kinds of a slice
SMALL_COUNT = cython.declare(cython.int, 8)  # it gives a pattern few states
SHORT = cython.declare(cython.int, 20)  # characters, which few tokens exceed
MOST_NEAR = cython.declare(cython.int, 3000)  # tokens; trying more takes longer than a class trie
MOST_PARTS = cython.declare(cython.int, 32)  # of a sequence; later ones keep their counts


def divide_counted(
    quotients: Quotients, texts: list, state: State, openers: cython.int
) -> Quotient:
    """`quotients.divide` at the root. `texts` has each token's bytes."""
    return _divide(quotients, texts, state, openers, True)


@cython.cfunc
def _divide(
    quotients: Quotients, texts: list, state: State, openers: cython.int, rounds: cython.bint
) -> Quotient:
    """`rounds`: whether counts may be changed. Changed ones are not changed again, so this ends."""
    regex: Regex = state.regex
    is_run: cython.bint = regex.kind == REPEAT and regex.first.kind == CHARS
    suits_slice: cython.bint = is_run and derive(regex.first).size <= FEW_RANGES
    if suits_slice or state.phase != BOUNDARY or state.encoding == GREEDY:
        return quotients.divide(ROOT, state, openers)
    if regex.kind == BOUNDED or is_run:
        state = blurred(state, quotients.trie.longest)
    key: cython.ulonglong = tagged(BY_LEXEME, openers)
    quotient: Quotient | None = quotients.known.get(key, ROOT, state.id)
    if quotient is not None:
        return quotient
    if regex.largest_count <= SMALL_COUNT and is_unanchored(state):
        return quotients.divide(ROOT, state, openers)
    if state.regex.kind == BOUNDED:
        quotient = _by_length(quotients, texts, state, openers, rounds)
    elif regex.kind == UNION and len(regex.items) > FEW_OPTIONS:
        quotient = _by_options(quotients, texts, state, openers, rounds)
    if quotient is None and rounds:
        quotient = _by_rounds(quotients, texts, state, openers)
    if quotient is None:
        if openers != NO_OPENERS and state.encoding < JSON_STRING:
            return quotients.divide(ROOT, state, openers)
        state = blurred(state, quotients.trie.longest)
        quotient = quotients.known.get(key, ROOT, state.id)
        if quotient is None:
            quotient = _by_structure(quotients, state, openers)
    quotients.keep(key, ROOT, state.id, quotient, 0)
    return quotient


@cython.cfunc
def _by_structure(quotients: Quotients, state: State, openers: cython.int) -> Quotient:
    """A scan's result is also kept by its state's structure, which outlasts `lexemes.trim`."""
    if step(state, ord("t")) is DEAD:  # the scan is short
        return divide_by_classes(quotients, state, openers)
    known: dict | None = quotients.known.get(BY_STRUCTURE, openers, state.encoding)
    if known is None:
        known = {}
        quotients.keep(BY_STRUCTURE, openers, state.encoding, known, 0)
    parts: list = []
    structure = _structure(state.regex, parts)
    quotient: Quotient | None = known.get(structure)
    if quotient is None:
        quotient = known[structure] = divide_by_classes(quotients, state, openers)
        quotients.size += 100 * len(parts)
    return quotient


@cython.cfunc
def _structure(regex: Regex, parts: list) -> object:
    """Equal for equal expressions, unless they are large or computed. `parts` gets those met."""
    parts.append(regex)
    if regex.kind == CHARS:
        return derive(regex).storage, derive(regex).targets[0] is NOTHING
    if len(parts) > MOST_PARTS * 4 or (regex.first is None and regex.items is None):
        return regex.id
    if regex.items is not None:
        return regex.kind, frozenset([_structure(item, parts) for item in regex.items])
    first = _structure(regex.first, parts)
    return (
        regex.kind,
        first,
        _structure(regex.rest, parts) if regex.kind == CONCAT else None,
        regex.low,
        regex.high,
    )


@cython.cfunc
def _high(
    low: cython.longlong, high: cython.longlong, few: cython.int, endless: cython.bint
) -> cython.longlong:
    return high if high <= low + few else (-1 if endless else low + few)


@cython.cfunc
def _with_rounds(regex: Regex, few: cython.int, endless: cython.bint, last: cython.bint) -> Regex:
    """`regex`, where each group with over `few` optional rounds gets just those, or endless ones.

    `last`: nothing follows, and only prefixes matter. Then a lower bound can go too.
    """
    if regex.largest_count < 2 and regex.kind != BOUNDED:
        return regex
    spend(2)
    if regex.kind == UNION:
        return union([_with_rounds(item, few, endless, last) for item in regex.items])
    if regex.kind == BOTH:
        return intersection([_with_rounds(item, few, endless, False) for item in regex.items])
    if regex.kind == BOUNDED:
        return bounded(_with_rounds(regex.first, few, endless, False), regex.low, regex.high)
    if regex.kind == COMPUTED:
        machine = cython.cast(object, regex)
        return machine.with_counts(
            [(a, _high(a, b, few, endless)) for a, b in machine.outline()[1]]
        )
    if regex.kind == REPEAT and regex.first.kind != CHARS:
        low: cython.longlong = 0 if last and regex.plain else regex.low
        return counted(regex.first, low, _high(low, regex.high, few, endless))
    parts: list[Regex] = []
    while regex.kind == CONCAT and regex.largest_count > 1 and len(parts) < MOST_PARTS:
        parts.append(_with_rounds(regex.first, few, endless, False))
        regex = regex.rest
    if parts and regex.kind != CONCAT:
        regex = _with_rounds(regex, few, endless, last)
    for part in reversed(parts):
        regex = concat(part, regex)
    return regex


@cython.cfunc
def _by_rounds(
    quotients: Quotients, texts: list, state: State, openers: cython.int
) -> Quotient | None:
    """The quotient that a narrower and a wider state share, if they do."""
    last: cython.bint = openers == NO_OPENERS and state.encoding < JSON_STRING
    for few in FEW_ROUNDS:
        widest: Regex = _with_rounds(state.regex, few, True, last)
        if widest is state.regex:
            return None
        wide: State = state_of(widest, state.encoding)
        narrow: State = state_of(_with_rounds(state.regex, few, False, last), state.encoding)
        if narrow.final or narrow is state:
            continue
        least: Quotient = _divide(quotients, texts, narrow, openers, False)
        if narrow is wide:
            return least
        most: Quotient = _divide(quotients, texts, wide, openers, False)
        if least is most or _first_equal(quotients, least) is _first_equal(quotients, most):
            return most
    return None


@cython.cfunc
def _first_equal(quotients: Quotients, quotient: Quotient) -> Quotient:
    """One object for all equal quotients, whose tokens they then share. Most counts change none."""
    known: tuple | None = quotients.known.get(FIRST_EQUAL, id(quotient), 0)
    if known is None:
        width: cython.int = quotients.trie.width
        tokens: TokenSet = dense_copy(quotient.inside, width)
        digest: cython.ulonglong = cython.cast(object, tokens).digest()
        first: Quotient | None = quotients.known.get(BY_CONTENT, digest, quotient.leftover)
        if first is None:
            quotients.keep(BY_CONTENT, digest, quotient.leftover, quotient, 0)
        if first is None or tokens.without(first.inside).size or tokens.keep_only(first.inside):
            first = quotient
        elif first.inside.width and first.inside is not quotient.inside:  # a bitmask stays one
            quotients.size -= quotient.inside.size * _holds_alone(quotient)
            quotient.inside = first.inside
        known = (first, quotient)
        quotients.keep(FIRST_EQUAL, id(quotient), 0, known, 60)
        spend(50)
    return known[0]


@cython.cfunc
def _holds_alone(quotient: Quotient) -> cython.bint:
    """Whether nothing else keeps the quotient's tokens alive."""
    return getrefcount(quotient.inside) == 2


@cython.cfunc
def _by_options(
    quotients: Quotients, texts: list, state: State, openers: cython.int, rounds: cython.bint
) -> Quotient | None:
    """The tokens that any option of a union allows, if several with counts take letters.

    Such options come in endless combinations, but each alone recurs.
    """
    option: Regex
    options = [option for option in state.regex.items if option.largest_count > 1]
    if sum([derivative(option, ord("t")) is not NOTHING for option in options]) <= FEW_OPTIONS:
        return None
    options.append(union([option for option in state.regex.items if option.largest_count < 2]))
    quotient: Quotient = Quotient.__new__(Quotient)
    quotient.inside = dense_set(quotients.trie.width)
    quotients.size += quotient.inside.size
    leftovers: set[int] = set()
    for option in options:
        start: State = state_of(option, state.encoding)
        if not start.final:
            part: Quotient = _divide(quotients, texts, start, openers, rounds)
            quotient.inside.unite(part.inside)
            leftovers.add(part.leftover)
            spend(10)
    nodes: Ints = Ints.__new__(Ints)
    for leftover in sorted(leftovers - {NOWHERE}):
        quotients.entries(leftover, nodes)
    quotient.leftover = quotients.number_of(nodes)
    return quotient


@cython.cfunc
def _by_length(
    quotients: Quotients, texts: list, state: State, openers: cython.int, rounds: cython.bint
) -> Quotient | None:
    """The tokens that both the pattern and the bare length allow, less those that cannot finish.

    It takes a lexeme that nothing follows, or a JSON string, where a token can leave only by the
    closing quote: then both leftovers are of the same place in each token.
    """
    regex: Regex = state.regex
    encoding: cython.int = state.encoding
    if openers != NO_OPENERS and encoding < JSON_STRING:
        return None
    room: cython.longlong = 0 if regex.high < 0 else reach(regex.first)
    if room >= ENDLESS or (regex.low and not _can_grow(quotients, regex.first)):
        return None
    pattern: Quotient = _divide(quotients, texts, state_of(regex.first, encoding), openers, rounds)
    pattern = _first_equal(quotients, pattern)
    longest: cython.longlong = quotients.trie.longest
    low: cython.longlong = min(regex.low, longest + 1) if encoding >= JSON_STRING else 0
    high: cython.longlong = regex.high if regex.high < longest else -1
    fitting: Quotient = _of_both(quotients, pattern, low, high, state, openers)
    if not room or regex.high - room >= longest:
        return fitting
    safe: cython.longlong = max(regex.high - room, 0)  # a token of so many characters can finish
    known: tuple | None = quotients.known.get(NEAR_BOUND, id(fitting), safe)
    near: Ints | None = None if known is None else known[0]
    if near is None:
        short = _of_length(quotients, 0, safe, encoding, openers).inside if safe else None
        near = dense_copy(fitting.inside, quotients.trie.width).without(short)
    if known is None:
        known = (near if near.size <= MOST_NEAR else None, {}, fitting)
        quotients.keep(NEAR_BOUND, id(fitting), safe, known, 200 + 8 * min(near.size, MOST_NEAR))
    if near.size > MOST_NEAR and (step(state, ord("t")) is DEAD or suits_classes(state)):
        return None
    spend(near.size >> 1)
    start: State = state_of(regex.first, encoding)
    stuck: Ints = Ints.__new__(Ints)
    i: cython.int
    for i in range(near.size):
        if not _can_finish(state, start, texts[int_at(near, i)]):
            append(stuck, ~int_at(near, i))
    return _less(quotients, fitting, stuck, known[1]) if stuck.size else fitting


@cython.cfunc
def _of_both(
    quotients: Quotients,
    pattern: Quotient,
    low: cython.longlong,
    high: cython.longlong,
    state: State,
    openers: cython.int,
) -> Quotient:
    """The part of a quotient that a length also allows. Many states share one quotient."""
    if low == 0 and high < 0:
        return pattern
    key: cython.ulonglong = tagged(BY_LENGTH, id(pattern))
    known: tuple | None = quotients.known.get(key, low, high)
    if known is None:
        quotient: Quotient = Quotient.__new__(Quotient)
        quotient.inside = dense_copy(pattern.inside, quotients.trie.width)
        quotient.leftover = pattern.leftover
        if low:
            _narrow(quotients, quotient, _of_length(quotients, low, -1, state.encoding, openers))
        if high >= 0:
            _narrow(quotients, quotient, _of_length(quotients, 0, high, state.encoding, openers))
        if high > SHORT:  # a list of the longer tokens is far smaller than a bitmask
            base: TokenSet = _of_both(quotients, pattern, low, SHORT, state, openers).inside
            quotient.inside = listed_set(base, quotient.inside.without(base))
        known = (quotient, pattern)
        quotients.keep(key, low, high, known, quotient.inside.size)
    return known[0]


@cython.cfunc
def _less(quotients: Quotients, whole: Quotient, changes: Ints, known: dict) -> Quotient:
    """A quotient less some tokens, each given as `~token`. `known` has the earlier results."""
    key: bytes = changes.to_bytes()
    quotient: Quotient | None = known.get(key)
    if quotient is None:
        quotient = known[key] = Quotient.__new__(Quotient)
        width: cython.int = quotients.trie.width
        quotient.inside = dense_copy(listed_set(dense_copy(whole.inside, width), changes), width)
        quotient.leftover = whole.leftover
        quotients.size += quotient.inside.size + len(key)
    return quotient


@cython.cfunc
def _can_grow(quotients: Quotients, regex: Regex) -> cython.bint:
    if quotients.known.get(CAN_GROW, regex.id, 0) is None:
        quotients.keep(CAN_GROW, regex.id, 0, can_grow(regex), 0)
    return quotients.known.get(CAN_GROW, regex.id, 0)


@cython.cfunc
def _of_length(
    quotients: Quotients,
    low: cython.longlong,
    high: cython.longlong,
    encoding: cython.int,
    openers: cython.int,
) -> Quotient:
    return quotients.divide(ROOT, state_of(counted(ANY_CHAR, low, high), encoding), openers)


@cython.cfunc
def _narrow(quotients: Quotients, quotient: Quotient, other: Quotient) -> cython.int:
    quotient.inside.keep_only(other.inside)
    quotient.leftover = quotients.common(quotient.leftover, other.leftover)
    return spend(20)


@cython.cfunc
def _can_finish(whole: State, pattern: State, text: bytes) -> cython.bint:
    """Whether `whole` takes a text that its pattern and its length both take.

    The characters are counted beside the pattern's automaton, so this makes no new states, but for
    a text that ends inside a character.
    """
    length: cython.longlong = 0
    byte: cython.uchar
    for byte in text:
        length += pattern.phase == BOUNDARY
        pattern = step(pattern, byte)
    if pattern.final and whole.encoding >= JSON_STRING:
        return True
    if pattern.final or pattern.phase == BOUNDARY:
        low: cython.longlong = max(whole.regex.low - length, 0)
        if pattern.regex.plain and not pattern.final:  # it can grow, if it has to
            return pattern.regex.min_length <= whole.regex.high - length
        return is_alive(bounded(pattern.regex, low, whole.regex.high - length))
    for byte in text:
        whole = step(whole, byte)
    return whole is not DEAD
