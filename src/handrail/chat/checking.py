"""Questions that reading a reply raises about a schema or a grammar, put to the engine."""

from contextlib import suppress
from functools import cache

from handrail.chat.tools import Tool
from handrail.errors import GrammarError, MatcherError
from handrail.limits import MIB, Limits
from handrail.matching.compiler import Compiler
from handrail.matching.constraint import Constraint
from handrail.vocabulary import Vocabulary

_QUICK_WORK = 200_000
_SPACE = set(b" \t\r\n")


@cache
def _compiler(work: int = Limits.compile_work) -> Compiler:
    """A compiler for text: no masks are made, so one token for each byte is enough."""
    tokens = [*(bytes([byte]) for byte in range(256)), None]
    limits = Limits(
        compile_work=work, grammar_cache_bytes=16 * MIB, mask_cache_bytes=MIB, state_cache_bytes=MIB
    )
    return Compiler(Vocabulary(tokens, stop_token_ids=[256]), limits)


def may_begin_with(constraint: Constraint, marker: str) -> bool:
    """Whether its text may begin with the marker or whitespace. True if it is hard to tell."""
    try:
        matcher = _compiler(_QUICK_WORK).compile(constraint).matcher()
        return bool(set(matcher.next_bytes()) & _SPACE) or bool(matcher.accept_text(marker))
    except (GrammarError, MatcherError):
        return True


class Check:
    """Follows a call's arguments as they are written. Once they stray, it knows nothing."""

    def __init__(self, tool: Tool) -> None:
        self._matcher = None
        with suppress(GrammarError):
            loose = Constraint.json_schema(tool.schema, extra_keys=True, any_order=True)
            self._matcher = _compiler().compile(tool.grammar or loose.quoting(...)).matcher()

    def accept(self, text: str) -> None:
        matcher, self._matcher = self._matcher, None
        with suppress(MatcherError):
            if matcher is not None and matcher.accept_text(text):
                self._matcher = matcher

    @property
    def is_complete(self) -> bool:
        return self._matcher is not None and self._matcher.is_complete

    def value_kinds(self) -> tuple[bool, bool]:
        """Whether the next value may be a string, and whether it may be something else."""
        with suppress(MatcherError):
            if self._matcher is not None:
                starts = set(self._matcher.next_bytes()) - _SPACE
                return ord('"') in starts, bool(starts - {ord('"')})
        return True, True

    def allows_start(self, text: str) -> bool:
        with suppress(MatcherError):
            if self._matcher is not None:
                return self._matcher.fork().accept_text(text)
        return True

    def allows_value(self, text: str) -> bool:
        return any(self.allows_start(text + end) for end in ",}]")
