# cython: language_level=3, boundscheck=False, wraparound=False
"""The byte automaton of a regular language under an encoding.

A state is a derivative plus the part of a character read so far. Every state but `DEAD` can be
continued to a match, and only valid UTF-8 is ever accepted.

RAW          UTF-8
GREEDY       the same, but a matcher never leaves it on a byte that would continue it
JSON_STRING  a JSON string's contents, in any spelling, and its closing quote
JSON_KEY     the same, in the one spelling that escapes least
JSON_CHECKED the same, with no needless escape of printable ASCII: `\\u00e9`, but not `\\u0030`

Invariants: a transition table has 256 entries and borrows its states from `_states`. `trim` takes
the tables away before it frees the states, and frees nothing while `borrowers` hold a state.
"""

import cython
from cython.cimports.cpython.mem import PyMem_Calloc, PyMem_Free
from cython.cimports.handrail.grammar.regular import partitions
from cython.cimports.handrail.grammar.regular.combinations import union
from cython.cimports.handrail.grammar.regular.edges import edge_target
from cython.cimports.handrail.grammar.regular.expressions import BOUNDED, chars
from cython.cimports.handrail.native.releases import MANY, release_later, release_some

from handrail.grammar.meter import others_are_working
from handrail.grammar.regular.derivatives import classes_of, derivative
from handrail.native.releases import emptying

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular import expressions
    from handrail.grammar.regular.derivatives import derive, forget_derivatives, is_alive, within
    from handrail.grammar.regular.expressions import (
        ANY_CHAR,
        EPSILON,
        NOTHING,
        Edges,
        Regex,
        concat,
        forget_regexes,
    )
    from handrail.native.table import Table, untrack

RAW, GREEDY, JSON_STRING, JSON_KEY = 0, 1, 2, 3
JSON_CHECKED = cython.declare(cython.int, 4)

# Phases. 1 to 3: that many UTF-8 continuation bytes are owed.
BOUNDARY = 0
ESCAPE = cython.declare(cython.int, 4)  # after a backslash
HEX = cython.declare(cython.int, 5)  # plus the digits of \uXXXX read so far
PAIR = cython.declare(cython.int, 9)  # after a high surrogate, plus the bytes read of the low one
OVER = cython.declare(cython.int, 15)

MISSES_BEFORE_TABLE = cython.declare(cython.int, 3)  # most states of a counted run are passed once
COUNTED_MISSES = cython.declare(cython.int, 20)  # and long tokens pass hundreds a few times each
SHORT_ESCAPES = dict(zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True))

borrowers = 0  # scans that hold pointers from transition tables; nothing is dropped under them
_bytes = cython.declare(cython.longlong, 0)
_next_id = cython.declare(cython.ulonglong, 0)
_states = cython.declare(Table, Table())  # owns every state that a transition table points to
_restricted = cython.declare(Table, Table())  # by regex id: see `_beyond_ascii`
_NON_ASCII = cython.declare(Regex, chars([(0x80, 0x10FFFF)]))
_tabled = cython.declare(list, [])
untrack(_tabled)
_NO_TABLE = cython.declare(cython.pp_void, cython.NULL)
_NO_TABLE = cython.cast(cython.pp_void, PyMem_Calloc(256, cython.sizeof(cython.p_void)))


@cython.no_gc
@cython.final
@cython.cclass
class State:
    regex: Regex
    encoding: cython.int
    phase: cython.int
    accepting: cython.bint
    final: cython.bint  # no byte can follow
    value: cython.int  # of the character so far
    misses: cython.int
    starts: cython.ulonglong  # kept by `masks/openers`; 0 until then
    id: cython.ulonglong
    table: cython.pp_void  # byte to State, or NULL where not computed yet

    def __cinit__(self) -> None:
        global _next_id
        _next_id += 1
        self.id = _next_id
        self.table = _NO_TABLE


@cython.no_gc
@cython.final
@cython.cclass
class _OldTable:
    """A transition table that its state no longer uses."""

    state: State
    entries: cython.pp_void

    def __dealloc__(self) -> None:
        PyMem_Free(self.entries)


def stored_bytes() -> cython.longlong:
    return _bytes + expressions.stored_bytes + partitions.cached_bytes


def trim(limit: cython.longlong) -> cython.int:
    """Drop all shared expressions and automata if they take more than `limit` bytes.

    It also frees a piece of what was dropped before, here or in any other cache. Up to twice the
    limit it waits for other threads' operations, which would lose what they had found.
    """
    global _bytes
    if borrowers:
        return 0
    release_some()
    if borrowers or stored_bytes() <= limit:
        return 0
    if stored_bytes() // 2 <= limit and others_are_working():
        return 0
    state: State
    dropped: list = []  # releasing a state can run any code, so that comes last
    for state in _tabled:
        table: _OldTable = _OldTable.__new__(_OldTable)
        table.state, table.entries = state, state.table
        state.table, state.misses = _NO_TABLE, 0
        dropped.append(table)
    _bytes = 0
    _tabled.clear()
    _states.clear()
    _restricted.clear()
    if len(dropped) >= MANY >> 4:
        release_later(emptying(dropped))
    forget_derivatives()
    forget_regexes()
    return 0


def discard() -> None:
    """After an operation has run out of work: drop what it made, so that a retry ends alike."""
    if not others_are_working():
        trim(0)


@cython.cfunc
def _intern(regex: Regex, encoding: cython.int, phase: cython.int, value: cython.int) -> State:
    global _bytes
    state: State | None = _states.get(regex.id, phase << 3 | encoding, value)
    if state is None:
        state = State.__new__(State)
        state.regex, state.encoding, state.phase, state.value = regex, encoding, phase, value
        state.accepting = encoding <= GREEDY and phase == BOUNDARY and regex.nullable
        _states.put(regex.id, phase << 3 | encoding, value, state)
        _bytes += 160
    return state


def state_of(regex: Regex, encoding: cython.int) -> State:
    """The state between two characters, where `regex` is still to be matched."""
    if not is_alive(regex):
        return DEAD
    if encoding <= GREEDY and regex.max_length == 0:
        return DONE
    return _intern(regex, encoding, BOUNDARY, 0)


def blurred(state: State, horizon: cython.longlong) -> State:
    """A state that no text of up to `horizon` bytes can tell from this one."""
    if state.regex.largest_count <= horizon:
        return state
    return _intern(within(state.regex, horizon), state.encoding, state.phase, state.value)


def step(state: State, byte: cython.int) -> State:
    """The state after a byte, or `DEAD`.

    A state gets a transition table only after a few steps from it, since most are passed just once.
    Each miss then fills the whole run of bytes that lead to the same place.
    """
    global _bytes
    known: cython.p_void = state.table[byte & 255]
    if known != cython.NULL:
        return cython.cast(State, known)
    if state.final:
        return DEAD
    spend(1)
    target: State = _advance(state, byte & 255)
    if state.table == _NO_TABLE:
        state.misses += 1
        if state.misses <= MISSES_BEFORE_TABLE:
            return target
        if state.misses <= COUNTED_MISSES and state.regex.largest_count > 1:
            _partition(state.regex)  # which makes the next misses quick
            return target
    span = cython.declare(cython.int[2])
    _alike(state, byte & 255, span)
    if target.final or _owned(target):
        if state.table == _NO_TABLE:
            table: cython.p_void = PyMem_Calloc(256, cython.sizeof(cython.p_void))
            if table == cython.NULL:
                raise MemoryError
            state.table = cython.cast(cython.pp_void, table)
            _tabled.append(state)
            _bytes += 2100
        i: cython.int
        for i in range(span[0], span[1]):
            state.table[i] = cython.cast(cython.p_void, target)
    return target


@cython.cfunc
def _owned(state: State) -> cython.bint:
    """False only if another thread has trimmed since the state was made."""
    return _states.get(state.regex.id, state.phase << 3 | state.encoding, state.value) is state


@cython.cfunc
def _alike(state: State, byte: cython.int, span: cython.p_int) -> cython.int:
    """Find a run of bytes around `byte` that all lead where it does."""
    edges: Edges
    i: cython.int
    span[0], span[1] = byte, byte + 1
    if 1 <= state.phase <= 3 and not 0x80 <= byte < 0xC0:
        span[0], span[1] = (0, 0x80) if byte < 0x80 else (0xC0, 0x100)
    elif state.phase == 1:  # the byte ends a character
        edges = derive(state.regex)
        offset: cython.int = ((state.value & 0xFFFFF) << 6) - 0x80
        i = edges.index(offset + byte)
        span[0] = max(0x80, edges.starts[i] - offset)
        span[1] = min(0xC0, edges.starts[i + 1] - offset)
    if state.phase != BOUNDARY:
        return 0
    edges = _partition(state.regex)
    if byte >= 0x80:
        if edges.starts[edges.size - 1] <= 0x80 and edge_target(edges, edges.size - 1) is NOTHING:
            span[0], span[1] = 0x80, 0x100
        elif byte < 0xC2:
            span[0], span[1] = 0x80, 0xC2
        return 0
    low: cython.int = 0
    high: cython.int = 0x80
    if state.encoding >= JSON_STRING:
        if byte < 0x20:
            span[0], span[1] = 0, 0x20
        if byte < 0x20 or byte == 0x22 or byte == 0x5C:
            return 0
        low = 0x20 if byte < 0x22 else (0x23 if byte < 0x5C else 0x5D)
        high = 0x22 if byte < 0x22 else (0x5C if byte < 0x5C else 0x80)
    i = edges.index(byte)
    span[0], span[1] = max(low, edges.starts[i]), min(high, edges.starts[i + 1])
    return 0


@cython.cfunc
def _advance(state: State, byte: cython.int) -> State:
    """Work out the state after a byte, with no table."""
    if state.phase == BOUNDARY:
        if byte >= 0x80:
            return _lead_byte(state, byte)
        if state.encoding >= JSON_STRING:
            if byte == 0x22:
                return DONE if state.regex.nullable else DEAD
            if byte == 0x5C:
                return _escape_prefix(state, ESCAPE, 0)
            if byte < 0x20:
                return DEAD
        return _whole(state, byte)
    if state.phase <= 3:
        if not 0x80 <= byte < 0xC0:
            return DEAD
        value: cython.int = (state.value & 0xFFFFF) << 6 | (byte & 0x3F)
        return _utf8_prefix(state, state.phase - 1, value, state.value >> 20)
    return _escape_byte(state, byte)


@cython.cfunc
def _partition(regex: Regex) -> Edges:
    """The edges, but for a length bound. Each length is passed once, so its own would not pay."""
    return derive(regex.first if regex.kind == BOUNDED else regex)


@cython.cfunc
def _whole(state: State, point: cython.int) -> State:
    """The state after a whole character."""
    edges: Edges | None = state.regex.edges
    if edges is None:
        return state_of(derivative(state.regex, point), state.encoding)
    return state_of(edge_target(edges, edges.index(point)), state.encoding)


@cython.cfunc
def _any_alive(regex: Regex, low: cython.int, high: cython.int) -> cython.bint:
    edges: Edges = derive(regex)
    i: cython.int = edges.index(low)
    while i < edges.size and edges.starts[i] <= high:
        if is_alive(edge_target(edges, i)):
            return True
        i += 1
    return False


@cython.cfunc
def _lead_byte(state: State, byte: cython.int) -> State:
    if byte < 0xC2 or byte > 0xF4:
        return DEAD
    owed: cython.int = 1 if byte < 0xE0 else (2 if byte < 0xF0 else 3)
    return _utf8_prefix(state, owed, byte & (0x3F >> owed), owed)


@cython.cfunc
def _utf8_prefix(state: State, owed: cython.int, value: cython.int, width: cython.int) -> State:
    """The state inside a character that has the bits `value` so far, and `owed` bytes to come.

    `width` is the character's number of continuation bytes, which rules out overlong forms.
    """
    if owed == 0:
        return _whole(state, value)
    first: cython.int = value << (6 * owed)
    last: cython.int = first + (1 << (6 * owed)) - 1
    low: cython.int = max(first, 0x80 if width == 1 else (0x800 if width == 2 else 0x10000))
    high: cython.int = min(last, 0x10FFFF)
    if low > high or not _any_alive(state.regex, low, high):
        return DEAD
    edges: Edges = derive(state.regex)
    i: cython.int = edges.index(low)
    if low == first and last < edges.starts[i + 1]:
        # All these characters lead to one place, so such prefixes share a state.
        any_then: Regex = concat(ANY_CHAR, edge_target(edges, i))
        return _intern(any_then, state.encoding, owed, 3 << 20 | 0x40000 >> (6 * owed))
    regex: Regex = _beyond_ascii(state.regex) if state.phase == BOUNDARY else state.regex
    return _intern(regex, state.encoding, owed, width << 20 | value)


@cython.cfunc
def _beyond_ascii(regex: Regex) -> Regex:
    r"""The members of `regex` that begin with a character outside ASCII.

    A class such as `\w` takes hundreds of states to read. With this, the expressions that differ
    only in what ASCII does to them share those.
    """
    global _bytes
    known: Regex | None = _restricted.get(regex.id, 0, 0)
    if known is None:
        known = union([concat(each, row[1]) for each, row in classes_of([_NON_ASCII, regex])])
        _restricted.put(regex.id, 0, 0, known)
        _bytes += 80
    return known


@cython.cfunc
def _escape_byte(state: State, byte: cython.int) -> State:
    """The state after one more byte of a JSON escape. `value` holds its hex digits so far."""
    phase: cython.int = state.phase
    value: cython.int = state.value
    if phase == ESCAPE:
        if byte == 0x75:
            return _escape_prefix(state, HEX, 0)
        if byte not in SHORT_ESCAPES or (byte == 0x2F and state.encoding != JSON_STRING):
            return DEAD
        return _whole(state, SHORT_ESCAPES[byte])
    if phase == PAIR or phase == PAIR + 1:
        if byte != (0x5C if phase == PAIR else 0x75):
            return DEAD
        return _escape_prefix(state, phase + 1, value)
    digit: cython.int
    if 0x30 <= byte <= 0x39:
        digit = byte - 0x30
    elif 0x61 <= byte <= 0x66 or (0x41 <= byte <= 0x46 and state.encoding != JSON_KEY):
        digit = (byte & 7) + 9
    else:
        return DEAD
    value = value << 4 | digit
    if phase == PAIR + 5:  # the high surrogate's ten bits stand above the low one's sixteen
        return _whole(state, 0x10000 + ((value >> 16) << 10 | (value & 0x3FF)))
    if phase != HEX + 3:
        return _escape_prefix(state, phase + 1, value)
    if state.encoding == JSON_KEY and not _has_hex_spelling(value):
        return DEAD
    if state.encoding == JSON_CHECKED and 0x20 <= value < 0x7F:
        return DEAD
    if 0xD800 <= value < 0xDC00:
        return _escape_prefix(state, PAIR, value & 0x3FF)
    return _whole(state, value)


@cython.cfunc
@cython.exceptval(check=False)
def _has_hex_spelling(point: cython.int) -> cython.bint:
    """Whether the least escaped spelling of a character is \\u00XX."""
    return point < 0x20 and point not in (8, 9, 10, 12, 13)


@cython.cfunc
def _escape_prefix(state: State, phase: cython.int, value: cython.int) -> State:
    if _escape_can_finish(state.regex, state.encoding, phase, value):
        return _intern(state.regex, state.encoding, phase, value)
    return DEAD


@cython.cfunc
def _escape_can_finish(
    regex: Regex, encoding: cython.int, phase: cython.int, value: cython.int
) -> cython.bint:
    """Whether an escape that begins so can still spell a character that `regex` takes."""
    shift: cython.int
    low: cython.int
    high: cython.int
    if phase >= PAIR:
        shift = 4 * min(PAIR + 6 - phase, 4)
        base: cython.int = 0x10000 + (value >> (16 - shift) << 10)
        low = (value << shift) & 0xFFFF
        high = min(low + (1 << shift) - 1, 0xDFFF)
        low = max(low, 0xDC00)
        return low <= high and _any_alive(regex, base + low - 0xDC00, base + high - 0xDC00)
    shift = 4 * min(HEX + 4 - phase, 4)
    low = value << shift
    high = low + (1 << shift) - 1
    if encoding == JSON_KEY:
        if phase == ESCAPE:
            return (
                _any_alive(regex, 0, 0x1F)
                or _any_alive(regex, 0x22, 0x22)
                or _any_alive(regex, 0x5C, 0x5C)
            )
        point: cython.int
        for point in range(low, min(high + 1, 0x20)):
            if _has_hex_spelling(point) and _any_alive(regex, point, point):
                return True
        return False
    if encoding == JSON_CHECKED and low < 0x7F:
        if phase == ESCAPE and (_any_alive(regex, 0x22, 0x22) or _any_alive(regex, 0x5C, 0x5C)):
            return True
        if low < 0x20 and _any_alive(regex, low, min(high, 0x1F)):
            return True
        low = 0x7F
    if low <= high and _any_alive(regex, low, high):
        return True
    low, high = max(low, 0xD800) - 0xD800, min(high, 0xDBFF) - 0xD800
    return low <= high and _any_alive(regex, 0x10000 + (low << 10), 0x103FF + (high << 10))


@cython.cfunc
def _final(regex: Regex) -> State:
    state: State = State.__new__(State)
    state.regex, state.phase, state.final, state.accepting = regex, OVER, True, regex.nullable
    return state


DEAD: State = _final(NOTHING)
DONE: State = _final(EPSILON)

globals().update(DEAD=DEAD, DONE=DONE, JSON_CHECKED=JSON_CHECKED)
