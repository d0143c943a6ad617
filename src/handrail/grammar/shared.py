# cython: language_level=3
"""A part that many grammars have in common, such as any JSON value."""

from collections.abc import Callable

import cython

if not cython.compiled:
    from handrail.grammar.terms import Lazy, Term


@cython.final
@cython.cclass
class Shared(Lazy):
    """The term that `write` makes, which is neither `NEVER` nor empty, and names no whole token.

    All terms whose `key` is one object match the same texts, so masks treat them as they do a
    lexeme: what one does to the vocabulary is kept for all grammars. See `Walk.walk_shared`.
    """

    key: object
    write: Callable[[], Term]
    body: Term | None

    name = "value"

    def __init__(self, key: object, write: Callable[[], Term]) -> None:
        self.key, self.write = key, write

    @cython.ccall
    def expand(self) -> Term:
        if self.body is None:
            self.body = self.write()
        return self.body
