"""`x-quote`: strings that are spans of a given text.

The spans are the language of the text's suffix automaton (Blumer et al. 1985), which has under two
states for each character and is built in linear time.
"""

from typing import Annotated, Any
from weakref import WeakValueDictionary

from handrail.grammar.context import Context
from handrail.grammar.meter import spend
from handrail.grammar.regular.expressions import Automaton, Regex, automaton, charge

KEYWORD = "x-quote"
BETWEEN_TEXTS = "\ud800"  # a lone surrogate, which no output holds, so no span crosses it
STEPS_PER_CHARACTER = 12
BYTES_PER_STATE = 250


class _QuoteMark:
    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return {**handler(schema), KEYWORD: True}


Quote = Annotated[str, _QuoteMark()]
"""For pydantic: a string that the model must copy from the source text."""


class _SuffixAutomaton:
    """`moves[state][character]` is the next state. State 0 is the start, and all states accept."""

    def __init__(self, text: str) -> None:
        moves: list[dict[str, int]] = [{}]
        links = [-1]  # to the state of the longest suffix that also occurs elsewhere
        lengths = [0]  # of the longest span that leads to each state
        last = 0
        for char in text:
            state, last = last, len(moves)
            moves.append({})
            links.append(0)
            lengths.append(lengths[state] + 1)
            while state >= 0 and char not in moves[state]:
                moves[state][char] = last
                state = links[state]
            if state < 0:
                continue
            links[last] = known = moves[state][char]
            if lengths[known] > lengths[state] + 1:  # its shorter spans now end in one more place
                split = len(moves)
                moves.append(dict(moves[known]))
                links.append(links[known])
                lengths.append(lengths[state] + 1)
                links[known] = links[last] = split
                while state >= 0 and moves[state][char] == known:
                    moves[state][char] = split
                    state = links[state]
        self.moves = moves


class _Span(Automaton):
    def __init__(self, machine: _SuffixAutomaton, state: int) -> None:
        super().__init__(True)
        self._machine, self._state = machine, state

    def transitions(self) -> list[tuple[int, int, Regex]]:
        return [
            (ord(char), ord(char), automaton(_Span, self._machine, target))
            for char, target in sorted(self._machine.moves[self._state].items())
        ]


_machines: WeakValueDictionary[tuple[str, ...], _SuffixAutomaton] = WeakValueDictionary()


def spans_of(texts: tuple[str, ...], context: Context) -> Regex:
    """The spans of any of these texts, the empty one included. A constraint pays for them once."""
    if (KEYWORD, texts) not in context.memo:
        spend(STEPS_PER_CHARACTER * sum(map(len, texts)))  # also if cached: refusals must not vary
        machine = _machines.get(texts)
        if machine is None:
            machine = _machines[texts] = _SuffixAutomaton(BETWEEN_TEXTS.join(texts))
            charge(BYTES_PER_STATE * len(machine.moves))
        context.memo[KEYWORD, texts] = automaton(_Span, machine, 0)
    return context.memo[KEYWORD, texts]
