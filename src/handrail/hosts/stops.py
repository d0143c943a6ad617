"""Stop strings for hosts that would stop at one without asking the grammar."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from handrail import Grammar, Limits
from handrail.hosts.guard import logger
from handrail.matching.guide import Guide
from handrail.runtime.detokenizer import Detokenizer
from handrail.sampling import SamplingParams

SURPLUS = "handrail_surplus"  # the key under which `Stop.surplus` goes to another process


class Stop(NamedTuple):
    matched: str
    surplus: str
    """The end of the text so far, which the reply must lose."""


class StopFinder:
    """Follows a constrained text, to find the first stop at which it is also complete.

    So a stop string ends the free text beside tool calls, and never cuts a call short. A pattern's
    match stays in the text, since no host holds back a stream for it.
    """

    def __init__(
        self,
        grammar: Grammar,
        strings: Sequence[str],
        patterns: Sequence[str] = (),
        *,
        keep: bool = False,
        min_tokens: int = 0,
    ) -> None:
        self.token_count = 0
        self._guide: Guide | None = Guide(grammar)
        params = SamplingParams(stop=list(filter(None, strings)), stop_regex=patterns)
        self._detokenizer = Detokenizer(params, Limits())
        self._dropped = () if keep else params.stop
        self._min_tokens = min_tokens

    def find(self, tokens: Iterable[int]) -> Stop | None:
        """Reads `tokens` as far as one that completes a stop. Never raises."""
        for token in tokens:
            self.token_count += 1
            try:
                if stop := self._read(token):
                    return stop
            except Exception:  # it would end the host's loop, and every request with it
                logger.exception("a request's stop strings cannot be followed")
                self._guide = None
        return None

    def _read(self, token: int) -> Stop | None:
        guide = self._guide
        if guide is None or not guide.accept(token) or guide.is_terminated:
            self._guide = None
            return None
        spans = self._detokenizer.push(guide.grammar.vocabulary.decode([token], specials=True))
        for start, end in spans if self.token_count >= self._min_tokens else ():
            matched = self._detokenizer.held_from(start)[: end - start]
            cut = start if matched in self._dropped else end
            if guide.may_stop_after(*self._detokenizer.rewind_to(cut)):
                return Stop(matched, self._detokenizer.held_from(cut))
        return None


def without_surplus(text: str, surplus: str) -> str:
    """`text` up to its stop. A host writes U+FFFD for a last character that is unfinished."""
    whole = text if text.endswith(surplus) and surplus else text.rstrip("\ufffd")
    return whole.removesuffix(surplus)
