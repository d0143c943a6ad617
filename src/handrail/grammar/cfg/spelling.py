"""Keeps a grammar to the characters that a vocabulary can spell."""

from collections.abc import Sequence

from handrail.grammar import terms
from handrail.grammar.cfg.nodes import NEVER, Leaf, Named, Node, Text, rebuilt, regex_of
from handrail.grammar.cfg.patterns import pattern
from handrail.grammar.meter import spend
from handrail.grammar.regular import combinations, expressions
from handrail.grammar.regular.expressions import Regex
from handrail.grammar.regular.languages import is_empty, shortest
from handrail.grammar.regular.lexemes import JSON_CHECKED

CANNOT_SPELL = "the vocabulary cannot spell"


class Speller:
    """Rewrites the bodies of rules, and notes the first character that costs an alternative."""

    def __init__(self, unspellable: Sequence[tuple[int, int]], notes: list[str]) -> None:
        self._ranges = unspellable
        self._least = chr(min(low for low, _ in unspellable))
        self._done: dict[Node, Node] = {}
        self._notes = notes
        starts = [0, *(high + 1 for _, high in sorted(unspellable))]
        stops = [*(low - 1 for low, _ in sorted(unspellable)), 0x10FFFF]
        self._spellable = expressions.chars(zip(starts, stops, strict=True))

    def __call__(self, node: Node) -> Node:
        if isinstance(node, Named) or node is NEVER:
            return node
        if node not in self._done:
            spend(10)
            self._done[node] = self._restricted(node)
        return self._done[node]

    def _restricted(self, node: Node) -> Node:
        if isinstance(node, Text):
            return NEVER if self._note_missing(node.text) else node
        if isinstance(node, Leaf):
            term = node.term
            escaping = (terms.JSON_STRING, JSON_CHECKED)
            if not isinstance(term, terms.Lexeme) or term.encoding in escaping:
                return node  # opaque, or free to use an escape
            if term.encoding == terms.GREEDY:
                return node  # made from a terminal that was restricted already
            term = terms.lexeme(self._language(term.regex), term.encoding)
            return NEVER if term is terms.NEVER else Leaf(term, node.nullable)
        if node.items is None:
            regex = self._language(regex_of(node))
            return node if regex is node.regex else pattern(regex)
        return rebuilt(node, list(map(self, node.items)))

    def _note_missing(self, text: str) -> bool:
        for char in text if text and max(text) >= self._least else ():
            spend(len(self._ranges))
            if any(low <= ord(char) <= high for low, high in self._ranges):
                if not any(note.startswith(CANNOT_SPELL) for note in self._notes):
                    self._notes.append(f"{CANNOT_SPELL} {char!r} (U+{ord(char):04X})")
                return True
        return False

    def _language(self, regex: Regex) -> Regex:
        if regex.kind == expressions.CHARS:
            kept = expressions.chars(
                (max(low, start), min(high, stop))
                for low, high in expressions.ranges_of(regex)
                for start, stop in expressions.ranges_of(self._spellable)
            )
        else:
            kept = combinations.intersection([regex, expressions.repeat(self._spellable, 0, -1)])
        if is_empty(kept):
            self._note_missing(shortest(regex) or "")
        return kept
