"""Finds stop strings and stop patterns in a growing text, reading each character once."""

from collections.abc import Sequence

from handrail.errors import GrammarError, RequestError
from handrail.grammar.frontends.regex import parse_regex
from handrail.grammar.meter import metered
from handrail.grammar.regular import combinations, expressions
from handrail.grammar.regular.languages import after
from handrail.limits import Limits
from handrail.native.callstack import needs_large_stack


class StopScanner:
    """Follows every match that is still possible. Two that reach the same state become one."""

    @needs_large_stack
    def __init__(self, strings: Sequence[str], patterns: Sequence[str], limits: Limits) -> None:
        try:
            with metered(limits.mask_work):
                parsed = [
                    parse_regex(text, max_nesting=limits.grammar_nesting) for text in patterns
                ]
                self._start = combinations.union([*map(expressions.text, strings), *parsed])
        except GrammarError as error:
            raise RequestError(str(error), "stop_regex") from None
        if self._start.nullable:
            raise RequestError(
                "a pattern matches the empty text, so it ends any reply", "stop_regex"
            )
        self._work = limits.mask_work  # for each token
        self._live: dict[expressions.Regex, int] = {}  # state: where its earliest match begins
        self._length = 0

    @property
    def settled(self) -> int:
        """The length of the text that no later match can reach into."""
        return next(iter(self._live.values()), self._length)

    @needs_large_stack
    def feed(self, text: str) -> list[tuple[int, int]]:
        """The start and end of the longest match that ends at each character, if there is one."""
        matches = []
        try:
            with metered(self._work):
                for char in text:
                    if (start := self._step(char)) is not None:
                        matches.append((start, self._length))
        except GrammarError as error:
            raise RequestError(str(error), "stop_regex") from None
        return matches

    def _step(self, char: str) -> int | None:
        self._live.setdefault(self._start, self._length)
        self._length += 1
        live: dict[expressions.Regex, int] = {}
        for state, start in self._live.items():
            if (state := after(state, char)) is not expressions.NOTHING:
                live.setdefault(state, start)
        self._live = {
            state: start for state, start in live.items() if state is not expressions.EPSILON
        }
        return next((start for state, start in live.items() if state.nullable), None)
