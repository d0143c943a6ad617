"""Guesses a reply's next tokens with no second model, so that one pass can confirm several.

A draft only decides which rows a pass computes. Each token is still drawn from its own row, with
its own random number, so a reply is the same with drafts and without.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from time import thread_time
from typing import NamedTuple

from handrail.errors import HandrailError
from handrail.matching.guide import Guide
from handrail.runtime.assist.cursor import JsonCursor, Phase, advance
from handrail.runtime.messages import Request
from handrail.runtime.record_guesses import Guess, RecordGuesser
from handrail.vocabulary import Vocabulary

_REPEATED = 16  # bytes of free text that must have occurred before, for the rest to be guessed
_REPEAT_CHANCE = 0.8  # that a repeat goes on for one more word
_LONGEST = 160  # bytes
_LONGEST_SECONDS = 0.01  # of guessing for one pass, which other requests wait for
_WORDS = re.compile(rb"\s*\S+|\s+")
_PATIENCE = 8  # draft tokens whose fate counts as much as the guesses' own chances


class _Stretch(NamedTuple):
    """Some of a draft's text."""

    end: int
    chance: float  # that the draft is right up to here
    is_forced: bool


class Drafter:
    """Draws on the request's own prompt and reply. Other requests would show in its timing."""

    def __init__(self, request: Request, vocabulary: Vocabulary, guide: Guide | None) -> None:
        self._request, self._vocabulary, self._guide = request, vocabulary, guide
        self._reply = bytearray()
        self._marks = [(len(request.prompt), 0, JsonCursor(Phase.OUTSIDE))]  # tokens, bytes, place
        self._expected = self._confirmed = 0.0  # draft tokens, of late

    def propose(self, tokens: Sequence[int], most: int, worth: float) -> list[int]:
        """Up to `most` tokens that may follow `tokens`. To save a pass is `worth` so many rows."""
        cursor = self._catch_up(tokens)
        self._expected *= 0.95
        self._confirmed *= 0.95
        trust = min(1.0, (self._confirmed + _PATIENCE) / (self._expected + _PATIENCE))
        start = len(self._reply)
        stretches: list[_Stretch] = []
        draft: list[int] = []
        with suppress(HandrailError):  # a path that the reply may never take must not fail it
            self._write_ahead(cursor, stretches, trust, least=1 / (1 + worth))
            if text := self._reply[start:].decode(errors="ignore"):
                draft = self._vocabulary.encode(text)
        del self._reply[start:]
        chances = self._best_part(draft, start, stretches, most, worth)
        self._expected += sum(chances) / trust
        return draft[: len(chances)]

    def learn(self, confirmed: int) -> None:
        """Guesses count for less while they fail more often than their chances say."""
        self._confirmed += confirmed

    def rewind(self, length: int) -> None:
        """Forgets the tokens from `length` on."""
        while len(self._marks) > 1 and self._marks[-1][0] > length:
            self._marks.pop()
        del self._reply[self._marks[-1][1] :]

    def _catch_up(self, tokens: Sequence[int]) -> JsonCursor:
        count, size, cursor = self._marks[-1]
        self._reply += self._spelling(tokens[count:])
        cursor = self._moved(cursor, size)
        self._marks.append((max(count, len(tokens)), len(self._reply), cursor))
        return cursor

    def _moved(self, cursor: JsonCursor, first: int) -> JsonCursor:
        return advance(cursor, self._reply, first, lambda _: True)[0] if self._guide else cursor

    def _write_ahead(
        self, cursor: JsonCursor, stretches: list[_Stretch], trust: float, least: float
    ) -> None:
        """Adds forced and guessed text to the reply, until its chance is below `least`."""
        reply, chance, end = self._reply, 1.0, len(self._reply) + _LONGEST
        matcher = self._guide.text_matcher() if self._guide else None
        deadline = thread_time() + _LONGEST_SECONDS
        while len(reply) < end and chance >= least and thread_time() < deadline:
            forced = matcher.forced_bytes()[:_LONGEST] if matcher else b""
            guesses = [Guess(forced, 1)] if forced else []
            if matcher and not forced and cursor.phase != Phase.OUTSIDE:
                guesses = self._records.guess(reply, cursor, matcher)
            if not (guesses := guesses or ([] if stretches else self._repeat())):
                if matcher and not matcher.next_bytes() and stretches:  # no pass follows the end
                    stretches[-1] = stretches[-1]._replace(end=len(reply) + 1, is_forced=True)
                return
            for guess in guesses:
                if not guess.text or (matcher and not matcher.accept_text(guess.text)):
                    return
                reply += guess.text
                cursor = self._moved(cursor, len(reply) - len(guess.text))
                chance *= guess.chance * (1 if forced else trust)
                stretches.append(_Stretch(len(reply), chance, bool(forced)))

    def _repeat(self) -> list[Guess]:
        """What followed the reply's last words when they came before."""
        if len(tail := self._reply[-_REPEATED:]) == _REPEATED:
            for text, end in ((self._reply, -1), (self._prompt, len(self._prompt))):
                if (at := text.rfind(tail, 0, end) + _REPEATED) >= _REPEATED:
                    words = _WORDS.findall(text[at : at + _LONGEST])
                    return [Guess(word, _REPEAT_CHANCE) for word in words]
        return []

    def _best_part(
        self, draft: list[int], end: int, stretches: list[_Stretch], most: int, worth: float
    ) -> list[float]:
        """The chance of each token in the beginning of `draft` that is expected to gain most.

        A wrong token wastes its row. A right one saves a pass, unless the token after it is forced.
        """
        chances, are_forced, index = [], [], 0
        for token in draft[: most + 1]:
            start, end = end, end + len(self._vocabulary.tokens[token])
            while index + 1 < len(stretches) and stretches[index].end < end:
                index += 1
            stretch, before = stretches[index], stretches[index - 1].end if index else 0
            chances.append(stretch.chance)
            are_forced.append(stretch.is_forced and before <= start and end < stretch.end)
        are_forced.append(bool(draft) and end < stretches[-1].end)
        gain, best, length = 0.0, 0.0, 0
        for count, chance in enumerate(chances[:most], 1):
            gain += (0 if are_forced[count] else chance * worth) - (1 - chance)
            if gain > best:
                best, length = gain, count
        return chances[:length]

    def _spelling(self, tokens: Sequence[int]) -> bytes:
        return b"".join(self._vocabulary.tokens[token] or b"\n" for token in tokens)

    @cached_property
    def _prompt(self) -> bytes:
        return self._spelling(self._request.prompt)

    @cached_property
    def _records(self) -> RecordGuesser:
        return RecordGuesser(self._prompt, self._request.user_text)
