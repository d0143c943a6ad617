"""The parts of a grammar in which a special token matches as the text of its name.

Grammars written for XGrammar expect that. A scope is a body followed by an empty term, its *end*.
The end lies on a parser's stack for as long as the body is being matched, and marks that stack.
"""

from handrail.grammar.terms import EMPTY, NEVER, Lazy, Rule, Term, seq

NAMES_END, NO_NAMES_END = Rule("end", EMPTY), Rule("end", EMPTY)
NAMES, NO_NAMES = 4, 8  # the bits of `Stack.marks` that these ends set


class _Scope(Lazy):
    """Lazy, so that no rewriting of an enclosing term can part the body from its end."""

    name = "scope"

    def __init__(self, body: Term, end: Term) -> None:
        self._term = seq(body, end)

    def expand(self) -> Term:
        return self._term


def with_names(body: Term) -> Term:
    """`body`, in which special tokens also match as text."""
    return body if body is NEVER else _Scope(body, NAMES_END)


def without_names(body: Term) -> Term:
    """`body`, in which they never do, whatever encloses it."""
    return body if body is NEVER else _Scope(body, NO_NAMES_END)
