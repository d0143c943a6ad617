"""A way for a greedy lexeme to forbid a next character that it cannot take itself.

A greedy lexeme is left only on a character whose derivative is `NOTHING`. `BARRED` matches no text
either, but is another object. So in `keyword | keyword [a-z] BARRED`, a letter after the keyword
neither continues the lexeme nor begins what follows it.
"""

from handrail.grammar.regular.expressions import Automaton, Regex


class _Barred(Automaton):
    def transitions(self) -> list[tuple[int, int, Regex]]:
        return []


BARRED = _Barred(False)
