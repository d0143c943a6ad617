"""Writes a term as EBNF.

What EBNF can say parses back to the same language. What it cannot (a rule whose state is the
text so far, or more computed rules than are worth reading) is left as a `# comment`.
"""

import json
import re
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

from handrail.errors import WorkLimitError
from handrail.grammar import terms
from handrail.grammar.cfg.nodes import Ranges, complement
from handrail.grammar.meter import metered
from handrail.grammar.regular import expressions
from handrail.grammar.regular.expressions import Regex
from handrail.grammar.regular.languages import edges
from handrail.grammar.regular.notation import counts_of, escaped, pattern_of
from handrail.grammar.terms import Term

if TYPE_CHECKING:
    from handrail.vocabulary import Vocabulary

MAX_EXPANSIONS = 300
"""How many computed rules are written out."""
MAX_STATES = 100
"""How many rules are spent on a lexeme that has no regular expression."""
MAX_DEPTH = 24
MAX_WORK = 50_000_000
LINE_WIDTH = 100
BRIEF = 40

Written = tuple[str, int]
_CHOICE, _SEQUENCE, _ATOM = range(3)
_BLANK = re.compile(r'(?:\\[nrt]|\{[0-9,]*\}|[]["()|?*+\s])*+')
_RESERVED = ("root", "Regex", "Substring", "Token", "ExcludeToken", "TagDispatch")
_JSON_ESCAPED: Ranges = [(0, 0x1F), (0x22, 0x22), (0x5C, 0x5C)]


def to_ebnf(term: Term, vocabulary: "Vocabulary") -> str:
    with metered(MAX_WORK):
        return _Printer(vocabulary).grammar(term)


def _string(text: str) -> str:
    return '"' + "".join(escaped(ord(char), '\\"') for char in text) + '"'


def _class(ranges: Ranges) -> str:
    if len(ranges) == 1 and ranges[0][0] == ranges[0][1]:
        return _string(chr(ranges[0][0]))
    regex = expressions.chars(ranges)
    return "[^]" if ranges == expressions.ranges_of(expressions.ANY_CHAR) else pattern_of(regex)


def _at(written: Written, level: int) -> str:
    return written[0] if written[1] >= level else f"({written[0]})"


def _sequence(parts: list[Written]) -> Written:
    parts = [part for part in parts if part[0] != '""'] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    return " ".join(_at(part, _SEQUENCE) for part in parts), _SEQUENCE


def _choice(options: list[Written]) -> Written:
    kept = [option for option in options if option[0] != '""']
    if len(kept) < len(options):
        return _repeat(_choice(kept), 0, 1) if kept else options[0]
    if len(options) < 2:
        return options[0] if options else ("[]", _ATOM)
    joint = " | " if sum(len(text) + 3 for text, _ in options) < LINE_WIDTH else "\n    | "
    return joint.join(text for text, _ in options), _CHOICE


def _repeat(body: Written, low: int, high: int) -> Written:
    return _at(body, _ATOM) + counts_of(low, high), _SEQUENCE


def _children(term: Term) -> tuple[Term, ...]:
    if isinstance(term, terms.Seq):
        return term.first, term.rest
    if isinstance(term, terms.Alt):
        return term.options
    return (term.body,) if hasattr(term, "body") else ()


def _is_written_out(regex: Regex) -> bool:
    """Whether EBNF has the operator at the top of `regex`."""
    return regex.kind not in (
        expressions.BOTH,
        expressions.NOT,
        expressions.BOUNDED,
        expressions.COMPUTED,
    )


class _Printer:
    def __init__(self, vocabulary: "Vocabulary") -> None:
        self._vocabulary = vocabulary
        self._names: dict[Hashable, str] = {}
        self._uses = dict.fromkeys(_RESERVED, 1)
        self._pending: deque[tuple[str, Callable[[], Written]]] = deque()
        self._written: dict[Hashable, Written] = {}
        self._seen: set[Term] = set()
        self._shared: set[Term] = set()
        self._expansions = 0

    def grammar(self, root: Term) -> str:
        if isinstance(root, terms.Rule):
            self._names[root] = "root"
            root = root.body
        self._pending.append(("root", partial(self._top, root)))
        lines = []
        while self._pending:
            head, write = self._pending.popleft()
            try:
                lines.append(f"{head} ::= {write()[0]}\n")
            except WorkLimitError:
                lines.append(f"# {head} takes too much work to write out\n")
        return "".join(lines)

    def _rule(
        self, key: Hashable, name: str, write: Callable[[], Written], tag: str = ""
    ) -> Written:
        """The name of the rule for `key`, which is queued if it is new."""
        if key not in self._names:
            base = name = re.sub(r"[^\w-]+", "-", name, flags=re.ASCII).strip("-")[:60] or "part"
            while name in self._uses:
                self._uses[base] += 1
                name = f"{base}-{self._uses[base]}"
            self._uses[name] = 1
            self._names[key] = name
            self._pending.append((name + tag, write))
        return self._names[key], _ATOM

    def _note(self, key: Hashable, name: str, note: str) -> Written:
        """A rule that is only described. It matches nothing, so a reader never gets too much."""
        return self._rule(key, name, lambda: (f"[]  # {note}", _ATOM))

    def _survey(self, term: Term) -> None:
        """Find the parts of `term` that are used more than once."""
        pending = [term]
        while pending:
            part = pending.pop()
            if part not in self._seen:
                self._seen.add(part)
                pending += _children(part)
            elif part is not term:
                self._shared.add(part)

    def _top(self, term: Term) -> Written:
        self._survey(term)
        return self._inline(term, 0)

    def _term(self, term: Term, depth: int) -> Written:
        if term not in self._written:
            if depth > MAX_DEPTH and _children(term):
                written = self._rule((term,), "part", partial(self._inline, term, 0))
            else:
                written = self._inline(term, depth + 1)
                if term in self._shared:
                    written = self._brief((term,), "part", written)
            self._written[term] = written
        return self._written[term]

    def _brief(self, key: Hashable, name: str, written: Written) -> Written:
        """`written`, or if it is long a rule for it, so that no text is repeated at length."""
        if len(written[0]) <= BRIEF or written[1] == _ATOM:
            return written
        return self._rule(key, "space" if _BLANK.fullmatch(written[0]) else name, lambda: written)

    def _inline(self, term: Term, depth: int) -> Written:
        if isinstance(term, terms.Seq):
            parts = [term.first]
            while isinstance(term.rest, terms.Seq) and term.rest not in self._shared:
                term = term.rest
                parts.append(term.first)
            return _sequence([self._term(part, depth) for part in (*parts, term.rest)])
        if isinstance(term, terms.Alt):
            return _choice([self._term(option, depth) for option in term.options])
        if isinstance(term, terms.Repeat):
            return _repeat(self._term(term.body, depth), term.low, term.high)
        if isinstance(term, terms.Words):
            if term.then is not None:
                return self._computed(term, "choice", partial(self._words, term))
            return self._words(term)
        if isinstance(term, terms.Lexeme):
            return self._lexeme(term.regex, term.encoding)
        if isinstance(term, terms.Tokens):
            return self._tokens(term), _ATOM
        if term is terms.EMPTY or term is terms.NEVER:
            return '""' if term is terms.EMPTY else "[]", _ATOM
        return self._named(term)

    def _named(self, term: Term) -> Written:
        if isinstance(term, terms.Lazy):
            if not term.name:
                return self._following(term.expand())
            if outline := getattr(term, "outline", None):
                part, note = outline
                return self._computed(
                    term, term.name, lambda: (f"{self._top(part.expand())[0]}  # {note}", _CHOICE)
                )
            # Some rules differ only in what must not be repeated, which EBNF cannot say anyway.
            likeness = getattr(term, "likeness", term)
            return self._computed(likeness, term.name, lambda: self._top(term.expand()))
        if isinstance(term, terms.Distinct):
            return self._computed(term, "distinct", partial(self._distinct, term))
        if isinstance(term, terms.Recorded):
            note = "a value that differs from those before it, and what follows it"
            return self._note(term, "unique", note)
        assert isinstance(term, terms.Rule | terms.Captured | terms.Limited)
        write = partial(self._inline, term.body, 0)
        if isinstance(term, terms.Limited):
            return self._rule(term, "limited", write, f"[max_tokens={term.max_tokens}]")
        tag = f"[capture={_string(term.name)}]" if isinstance(term, terms.Captured) else ""
        return self._rule(term, term.name, write, tag)

    def _computed(self, key: Hashable, name: str, write: Callable[[], Written]) -> Written:
        self._expansions += key not in self._names
        if key not in self._names and self._expansions > MAX_EXPANSIONS:
            return self._note("more", "more", "further rules are computed as they are needed")
        return self._rule(key, name, write)

    def _following(self, term: Term) -> Written:
        """A term that was computed just now. Others may compute the same one."""
        self._shared.add(term)
        self._survey(term)
        return self._term(term, 0)

    def _words(self, term: terms.Words) -> Written:
        options = []
        for word in term.words:
            text = _string(word.decode(errors="backslashreplace")), _ATOM
            options.append(
                _sequence([text, self._following(term.then(word))]) if term.then else text
            )
        return _choice(options)

    def _distinct(self, term: terms.Distinct) -> Written:
        parts = [self._lexeme(term.regex, term.encoding), self._following(term.then(None))]
        taken = [_string(word.decode(errors="backslashreplace")) for word in term.taken[:8]]
        note = "its first part is never repeated" + "".join(f", nor is it {word}" for word in taken)
        return f"{_sequence(parts)[0]}  # {note}", _CHOICE

    def _tokens(self, term: terms.Tokens) -> str:
        ids = sorted(term.ids)
        name = self._vocabulary.special_names.get(ids[0], "") if len(ids) == 1 else ""
        if re.fullmatch(r"<[^<>\s\[]+>", name):
            return "!" * term.negate + name
        return f"{'ExcludeToken' if term.negate else 'Token'}({', '.join(map(str, ids))})"

    def _lexeme(self, regex: Regex, encoding: int) -> Written:
        if encoding < terms.JSON_STRING:
            return self._regex(regex, False, 0)
        return _sequence([self._regex(regex, True, 0), (_string('"'), _ATOM)])

    def _regex(self, regex: Regex, quoted: bool, depth: int) -> Written:
        if regex is expressions.EPSILON or regex is expressions.NOTHING:
            return '""' if regex.nullable else "[]", _ATOM
        if regex.kind == expressions.CHARS:
            return self._characters(expressions.ranges_of(regex), quoted)
        if not _is_written_out(regex):
            return self._machine(regex, quoted)
        key = (regex, quoted)
        if key not in self._written:
            if depth > MAX_DEPTH:
                written = self._rule(key, "text", partial(self._expression, regex, quoted, 0))
            else:
                written = self._expression(regex, quoted, depth + 1)
                if regex.kind == expressions.UNION or (depth and regex.kind == expressions.REPEAT):
                    written = self._brief(key, "text", written)
            self._written[key] = written
        return self._written[key]

    def _expression(self, regex: Regex, quoted: bool, depth: int) -> Written:
        write = partial(self._regex, quoted=quoted, depth=depth)
        if regex.kind == expressions.UNION:
            return _choice(list(map(write, regex.items)))
        if regex.kind == expressions.REPEAT:
            return _repeat(write(regex.first), regex.low, regex.high)
        parts = []
        while regex.kind == expressions.CONCAT:
            parts.append(write(regex.first))
            regex = regex.rest
        return _sequence(_joined([*parts, write(regex)]))

    def _characters(self, ranges: Ranges, quoted: bool) -> Written:
        """Inside a JSON string, a character that needs an escape is shown with its usual one."""
        plain = complement([*complement(ranges), *_JSON_ESCAPED]) if quoted else ranges
        if plain == ranges:
            return _class(ranges), _ATOM
        if ranges == expressions.ranges_of(expressions.ANY_CHAR):
            body = r'[^"\\\u0000-\u001f] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4})'
            return self._rule("char", "char", lambda: (body, _CHOICE))
        special = complement([*complement(ranges), *complement(_JSON_ESCAPED)])
        points = [point for low, high in special for point in range(low, high + 1)]
        options = [(_string(json.dumps(chr(point))[1:-1]), _ATOM) for point in points]
        if plain:
            options.insert(0, (_class(plain), _ATOM))
        return self._rule(tuple(ranges), "char", partial(_choice, options))

    def _machine(self, regex: Regex, quoted: bool) -> Written:
        """A rule for each state of its automaton, if those are few."""
        if (regex, quoted) not in self._names:
            states, seen = [regex], {regex}
            for state in states:
                if len(states) > MAX_STATES:
                    note = f"text that matches /{pattern_of(regex)[:400]}/"
                    return self._note((regex, quoted), "text", note)
                fresh = {target for _, _, target in edges(state)} - seen
                states += fresh
                seen |= fresh
        return self._state(regex, quoted)

    def _state(self, regex: Regex, quoted: bool) -> Written:
        def write() -> Written:
            moves: dict[Regex, Ranges] = {}
            for low, high, target in edges(regex):
                moves.setdefault(target, []).append((low, high))
            options = [
                _sequence([self._characters(ranges, quoted), self._state(target, quoted)])
                for target, ranges in moves.items()
            ]
            return _choice([*options, ('""', _ATOM)] if regex.nullable else options)

        if regex is expressions.EPSILON:
            return '""', _ATOM
        return self._rule((regex, quoted), "text", write)


def _joined(parts: list[Written]) -> list[Written]:
    """`parts`, with each run of strings made one."""
    joined: list[Written] = []
    for is_string, run in groupby(parts, lambda part: part[1] == _ATOM and part[0][0] == '"'):
        if is_string:
            joined.append(('"' + "".join(text[1:-1] for text, _ in run) + '"', _ATOM))
        else:
            joined += run
    return joined
