# cython: language_level=3
"""A part of a grammar that masks can often do without, such as any JSON value."""

from collections.abc import Callable

import cython

if not cython.compiled:
    from handrail.grammar.terms import Lazy, Term


@cython.final
@cython.cclass
class Deferred(Lazy):
    """The term that `write` makes, which is not `NEVER`, and matches only texts of some length.

    All terms whose `key` is one object match the same texts, and name no whole token. Masks treat
    them as they do a lexeme: what one does to the vocabulary is kept for all grammars.
    """

    write: Callable[[], Term]
    key: object
    body: Term | None

    def __init__(self, write: Callable[[], Term], key: object = None) -> None:
        self.write, self.key = write, key

    @property
    def name(self) -> str:  # type: ignore[override]
        """One that has no name is printed in place."""
        return "" if self.key is None else "value"

    @cython.ccall
    def expand(self) -> Term:
        if self.body is None:
            self.body = self.write()
        return self.body
