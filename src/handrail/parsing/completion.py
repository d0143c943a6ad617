"""Finds a short way to finish from any stack.

A completion is a string of symbols: a byte is the character of that number, and a whole token is
the character of 256 plus its id.
"""

import json
from collections import deque
from heapq import heappop, heappush
from itertools import count

from handrail.errors import WorkLimitError
from handrail.grammar import terms
from handrail.grammar.meter import spend
from handrail.grammar.regular import languages, lexemes
from handrail.grammar.regular.lexemes import DEAD, State
from handrail.grammar.terms import Term
from handrail.parsing.stacks import Arena, Countdown, Recording, Stack
from handrail.vocabulary import Vocabulary

LONGEST = 1 << 20
_PLAIN_BYTES_FIRST = sorted(range(256), key=lambda b: (b != 0x22, not chr(b).isalnum() or b > 127))


def symbols(text: bytes) -> str:
    return text.decode("latin-1")


def finish_lexeme(state: State) -> bytes:
    """A short text that takes `state` to a match."""
    spelled = b""
    while state.phase and state is not lexemes.DONE:  # inside a character
        spend(100)
        byte = next(b for b in _PLAIN_BYTES_FIRST if lexemes.step(state, b) is not DEAD)
        spelled, state = spelled + bytes((byte,)), lexemes.step(state, byte)
    if state is lexemes.DONE:
        return spelled
    if state.regex.min_length > LONGEST:
        raise _too_long()
    text = languages.shortest(state.regex)
    assert text is not None
    quoted = state.encoding >= terms.JSON_STRING
    return spelled + (json.dumps(text, ensure_ascii=False)[1:] if quoted else text).encode()


def _fresh_word(term: terms.Distinct) -> bytes:
    """A short whole word that is not taken, and begins with what has been read."""
    taken = set(term.taken)
    queue = deque([(term.text, term.state)])
    while True:
        text, state = queue.popleft()
        spend(300)
        word = text + finish_lexeme(state)
        if word not in taken:
            return word
        for byte in _PLAIN_BYTES_FIRST:
            target = lexemes.step(state, byte)
            if target is not DEAD:
                queue.append((text + bytes((byte,)), target))


def _too_long() -> WorkLimitError:
    return WorkLimitError(f"the shortest way to finish is longer than {LONGEST} bytes")


class Completions:
    """The shortest completions found so far for one arena's terms and stacks."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.of_terms: dict[Term, str] = {terms.EMPTY: ""}
        self.of_stacks: dict[Stack, str] = {}
        self.options: dict[Stack, object] = {}  # this and the next are kept by `masks/budget`
        self.costs: dict[frozenset[int], dict[str, int]] = {}

    def of_term(self, arena: Arena, term: Term) -> str:
        if term not in self.of_terms:
            _Search(self, arena).run(term)
        if term not in self.of_terms:
            raise _too_long()
        return self.of_terms[term]

    def of_words(self, arena: Arena, term: terms.Words, low: int, high: int, depth: int) -> str:
        spend(high - low)
        if term.then is None:
            return symbols(min(term.words[low:high], key=len)[depth:])
        ways = (
            symbols(term.words[i][depth:]) + self.of_term(arena, arena.after_word(term, i))
            for i in range(low, high)
        )
        return min(ways, key=len)

    def of_stack(self, arena: Arena, stack: Stack) -> str:
        """A completion for a stack whose Recordings hold all the text read."""
        self.estimate(arena, stack)
        text = ""
        while stack.is_recording:
            if stack.members is not None:
                stack = min(stack.members, key=lambda member: len(self.of_stacks[member]))
                continue
            if isinstance(stack.term, Recording):
                whole = stack.term.text + text.encode("latin-1")
                text += self.of_term(arena, stack.term.source.then(whole))
            else:
                text += self._of_top(arena, stack)
            stack = stack.below
        return text + self.of_stacks[stack]

    def estimate(self, arena: Arena, stack: Stack) -> str:
        """A completion that is right if each Recording ends with the shortest text of its body."""
        known = self.of_stacks
        pending = [stack]
        while pending:
            top = pending[-1]
            parts = top.members or ([] if top.term is None else [top.below])
            missing = [] if top in known else [part for part in parts if part not in known]
            if missing:
                pending += missing
                continue
            if pending.pop() not in known:
                text = min((known[part] for part in parts), key=len, default="")
                known[top] = text if top.term is None else self._of_top(arena, top) + text
                arena.charge(150 + len(known[top]))
                spend(20 + (len(known[top]) >> 5))
        return known[stack]

    def _of_top(self, arena: Arena, stack: Stack) -> str:
        term = stack.term
        if stack.state is not None:
            return symbols(finish_lexeme(stack.state) + term.separator)
        if stack.depth:
            return self.of_words(arena, term, stack.low, stack.high, stack.depth)
        if isinstance(term, Countdown):
            return ""
        if isinstance(term, Recording):
            return self.of_term(arena, term.source)[len(self.of_term(arena, term.source.body)) :]
        return self.of_term(arena, term)


class _Way:
    """One way to match `owner`: some text, and then each of `parts`, `times` times."""

    def __init__(self, owner: Term, text: str, parts: tuple[Term, ...], times: int) -> None:
        self.owner, self.text, self.parts, self.times = owner, text, parts, times


class _Search:
    """Finds the shortest text of a term, and of all that it can reach.

    This is Knuth's generalisation of Dijkstra's algorithm: a way is ready once all its parts are
    known, and the shortest ready way settles its term.
    """

    def __init__(self, completions: Completions, arena: Arena) -> None:
        self.arena, self.vocabulary = arena, completions.vocabulary
        self.known = completions.of_terms
        self.seen: set[Term] = set()
        self.unvisited: list[Term] = []
        self.waiting: dict[Term, list[_Way]] = {}
        self.ready: list[tuple[int, int, _Way]] = []
        self.serial = count()

    def run(self, root: Term) -> None:
        self.seen.add(root)
        self.unvisited.append(root)
        while self.unvisited or self.ready:
            spend(30)
            if self.unvisited:
                self.visit(self.unvisited.pop())
                continue
            way = heappop(self.ready)[2]
            term = way.owner
            if term in self.known:
                continue
            text = way.text + "".join(self.known[part] for part in way.parts) * way.times
            if isinstance(term, terms.Recorded) and len(way.parts) == 1:
                self.add(term, "", term.body, term.then(text.encode("latin-1")))
                continue
            spend(len(text) >> 5)
            self.known[term] = text
            self.arena.charge(300 + len(text))
            for waiter in self.waiting.pop(term, ()):
                self.offer(waiter)

    def add(self, owner: Term, text: str, *parts: Term, times: int = 1) -> None:
        for part in parts:
            if part not in self.known and part not in self.seen:
                self.seen.add(part)
                self.unvisited.append(part)
        self.offer(_Way(owner, text, parts, times))

    def offer(self, way: _Way) -> None:
        for part in way.parts:
            if part not in self.known:
                self.waiting.setdefault(part, []).append(way)
                return
        length = len(way.text) + way.times * sum(len(self.known[part]) for part in way.parts)
        if length <= LONGEST:
            heappush(self.ready, (length, next(self.serial), way))

    def visit(self, term: Term) -> None:
        """Add each way in which `term` can be matched."""
        if isinstance(term, terms.Seq):
            self.add(term, "", term.first, term.rest)
        elif isinstance(term, terms.Words):
            spend(len(term.words))
            if term.then is None:
                self.add(term, symbols(min(term.words, key=len)))
            else:
                for i, word in enumerate(term.words):
                    self.add(term, symbols(word), self.arena.after_word(term, i))
        elif isinstance(term, terms.Lexeme):
            if term.regex.min_length <= LONGEST:
                self.add(term, symbols(finish_lexeme(term.state) + term.separator))
        elif isinstance(term, terms.Alt):
            for option in [terms.EMPTY] if terms.EMPTY in term.options else term.options:
                self.add(term, "", option)
        elif isinstance(term, terms.Repeat):
            self.add(term, "", term.body if term.low else terms.EMPTY, times=term.low)
        elif isinstance(term, terms.Lazy):
            self.add(term, "", term.way_out())
        elif isinstance(term, terms.Distinct):
            word = _fresh_word(term)
            self.add(term, symbols(word[len(term.text) :]), term.then(word))
        elif isinstance(term, terms.Tokens):
            spend(len(term.ids))
            if term.negate:
                token = self.vocabulary.other_token(term.ids)
            else:
                token = min(term.ids, key=self.vocabulary.stop_token_ids.__contains__)
            if token is not None:
                self.add(term, chr(256 + token))
        elif isinstance(term, (terms.Rule, terms.Recorded, terms.Captured, terms.Limited)):
            self.add(term, "", term.body)
