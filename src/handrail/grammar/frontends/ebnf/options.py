"""The options of a rule, as in `name[capture, max_tokens=20]`."""

from dataclasses import dataclass
from functools import partial

from handrail.grammar import terms
from handrail.grammar.cfg.nodes import (
    EMPTY,
    NEVER,
    Derived,
    Leaf,
    Node,
    Sequence,
    Text,
    Wrapped,
    choice,
    regex_of,
    sequence,
)
from handrail.grammar.cfg.patterns import pattern
from handrail.grammar.frontends.ebnf.cursor import Cursor
from handrail.grammar.meter import spend
from handrail.grammar.regular import combinations, expressions
from handrail.grammar.regular.expressions import ANY_CHAR, ANYTHING, Regex, concat
from handrail.grammar.regular.languages import edges, is_empty, members

MAX_OVERLAPPING_MARKERS = 32


@dataclass
class Options:
    cursor: Cursor
    index: int  # of the rule's name
    capture: str = ""
    stop_capture: str = ""
    lazy: bool = False
    marker: Node | None = None  # `suffix` or `stop`
    max_tokens: int | None = None
    max_chars: int | None = None

    @property
    def is_lexical(self) -> bool:
        """Whether the rule ends at its first chance, and so is a single lexeme."""
        return self.lazy or self.marker is not None

    def read(self, option: str, cursor: Cursor, index: int) -> None:
        """Read the value of an option that both dialects have, which is named at `index`."""
        if option == "capture":
            self.capture = self.cursor.tokens[self.index]
            if cursor.accept("="):
                self.capture = cursor.string()
        elif option == "lazy":
            self.lazy = True
        elif option in ("max_tokens", "max_chars", "stop_capture"):
            cursor.expect("=")
            setattr(self, option, cursor.string() if option == "stop_capture" else cursor.number())
        else:
            self.cursor.refuse(f"the rule option {option[:40]!r}", index)

    def apply(self, body: Node) -> Node:
        if self.stop_capture and self.marker is None:
            self.cursor.fail("stop_capture needs a suffix or a stop", self.index)
        if self.is_lexical:
            return Derived([body, self.marker or EMPTY], self._ending_early)
        if self.max_chars is not None:
            body = Derived([body], self._shortened)
        return self._wrapped(body, self.capture)

    def _wrapped(self, body: Node, capture: str) -> Node:
        if self.max_tokens is not None and body is not NEVER:
            body = Wrapped(body, partial(terms.limited, max_tokens=self.max_tokens))
        return _captured(capture, body)

    def _language(self, node: Node, option: str) -> Regex:
        if not node.regular:
            reason = f"{option} needs a rule that is only text, with no nested recursion"
            self.cursor.fail(reason, self.index)
        return regex_of(node)

    def _shortened(self, items: list[Node]) -> Node:
        return pattern(self._within_budget(self._language(items[0], "max_chars")))

    def _within_budget(self, regex: Regex) -> Regex:
        """Past `max_chars`, a text goes on only until it may end."""
        if self.max_chars is None:
            return regex
        if (
            regex.kind == expressions.REPEAT
            and regex.first.max_length == regex.first.min_length == 1
        ):
            return expressions.length_between(regex, 0, max(self.max_chars, regex.low))
        spent = expressions.length_between(regex, self.max_chars, -1)
        return without(regex, expressions.sequence([spent, ANY_CHAR, ANYTHING]))

    def _ending_early(self, items: list[Node]) -> Node:
        body, marker = items
        last = body.items[-1] if isinstance(body, Sequence) else body
        if marker is EMPTY and isinstance(last, Leaf):
            return self._wrapped(body, self.capture)  # no text can run past a whole token
        budgeted = self.max_tokens is not None or self.max_chars is not None
        if marker is EMPTY and budgeted and last is not body and isinstance(last, Text):
            whole = self._split(sequence(body.items[:-1]), last, "")
            return _captured(self.capture, whole)
        if marker is not EMPTY and (budgeted or self.capture or self.stop_capture):
            return self._split(body, marker, self.capture)
        language = concat(self._language(body, "lazy"), self._language(marker, "lazy"))
        return self._wrapped(pattern(self._within_budget(earliest(language))), self.capture)

    def _split(self, body: Node, marker: Node, capture: str) -> Node:
        """The body and its marker as two lexemes, so that a budget or a capture has the first."""
        text, markers = self._language(body, "lazy"), earliest(self._language(marker, "lazy"))
        if markers.nullable:
            self.cursor.fail("this suffix or stop matches the empty text", self.index)
        unfinished = without(text, expressions.sequence([text, markers, ANYTHING]))
        ways = [(unfinished, markers)]
        if _may_overlap(markers):
            found = members(markers, MAX_OVERLAPPING_MARKERS)
            if found is None:
                extension = "a capture or a budget on a suffix pattern that can overlap itself"
                self.cursor.refuse(extension, self.index)
            ways = [
                (without(unfinished, concat(text, _heads(found, word))), expressions.text(word))
                for word in found
            ]
        options = []
        for language, ending in ways:
            part = self._wrapped(pattern(self._within_budget(language)), capture)
            ends = marker if isinstance(marker, Text) else pattern(ending)
            options.append(sequence([part, _captured(self.stop_capture, ends)]))
        return choice(options)


def _captured(name: str, body: Node) -> Node:
    return Wrapped(body, partial(terms.captured, name)) if name and body is not NEVER else body


def without(regex: Regex, unwanted: Regex) -> Regex:
    return combinations.intersection([regex, expressions.complement(unwanted)])


def earliest(regex: Regex) -> Regex:
    """The members of `regex` that have no other member as a prefix."""
    return without(regex, expressions.sequence([regex, ANY_CHAR, ANYTHING]))


def initials(regex: Regex) -> Regex:
    """The characters that can begin a member."""
    return expressions.chars([(low, high) for low, high, _ in edges(regex)])


def _may_overlap(markers: Regex) -> bool:
    inner = expressions.sequence([ANY_CHAR, ANYTHING, initials(markers), ANYTHING])
    return not is_empty(combinations.intersection([markers, inner]))


def _heads(markers: list[str], word: str) -> Regex:
    """The texts after which `word` would finish a marker before its own end."""
    spend(sum(len(marker) ** 2 // 64 + len(marker) for marker in markers))
    return combinations.union(
        expressions.text(marker[:cut])
        for marker in markers
        for cut in range(1, len(marker))
        if word[:-1].startswith(marker[cut:])
    )
