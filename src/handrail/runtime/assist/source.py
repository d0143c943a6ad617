"""What a request's prompt says, as evidence for the values of its reply."""

import bisect
import datetime
import re
from decimal import Decimal, InvalidOperation
from functools import cached_property
from itertools import accumulate

from handrail.runtime.assist.dates import Date, find_dates, find_times
from handrail.runtime.assist.numbers import Number, find_numbers
from handrail.runtime.messages import Request
from handrail.vocabulary import Vocabulary

_WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_STEM = 4  # letters that two forms of a word share, in most languages that have words
_NEAR = 32  # characters
_LONGEST_TAIL = 64  # tokens after the user's text, which a blank prompt has to compute again


def words_of(text: str) -> list[str]:
    """Also splits `snake_case` and `camelCase`."""
    return [word.casefold() for word in _WORD.findall(text)]


def stem(word: str) -> str:
    return word if word.isdigit() else word[:_STEM]


class Source:
    """Each view of the prompt is worked out when it is first needed, in time linear in it."""

    def __init__(self, request: Request, vocabulary: Vocabulary) -> None:
        self._prompt = request.prompt
        self._vocabulary = vocabulary
        self.user_text = request.user_text
        self.has_images = request.images is not None

    @cached_property
    def text(self) -> str:
        return b"".join(self._pieces).decode(errors="replace")

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(words_of(self.text))

    @cached_property
    def user_stems(self) -> frozenset[str]:
        return frozenset(map(stem, words_of(self.user_text)))

    @cached_property
    def dates(self) -> list[Date]:
        return find_dates(self.text)

    @cached_property
    def numbers(self) -> list[Number]:
        return find_numbers(self.text)

    @cached_property
    def blank_prompt(self) -> list[int] | None:
        """The prompt without the user's text: after it, the model shows what it says regardless."""
        wanted = self.user_text.strip().encode()
        start = b"".join(self._pieces).rfind(wanted)
        if not wanted or start < 0 or self.has_images:
            return None
        ends = list(accumulate(map(len, self._pieces)))
        first = bisect.bisect_right(ends, start)
        last = bisect.bisect_left(ends, start + len(wanted))
        tail = self._prompt[last + 1 :]
        return self._prompt[:first] + tail if 0 < len(tail) <= _LONGEST_TAIL else None

    def mentions(self, value: str) -> int:
        """How often the prompt spells `value` out, or 1 if it never does."""
        return max(
            1, len(re.findall(rf"(?<!\w){re.escape(value)}(?!\w)", self.text, re.IGNORECASE))
        )

    def date_beginning(self, text: str) -> str | None:
        """The prompt's date that begins with `text`, if just one does and `text` has a word."""
        if len(words_of(text)) < 2:
            return None
        spelt = {self.text[date.start : date.end] for date in self.dates}
        begun = [each for each in spelt if each.startswith(text)]
        return begun[0] if len(begun) == 1 else None

    def with_date_and_time(self, value: str) -> str:
        """`value`, or if the prompt has that date beside a time or the other way round, both."""
        if value.strip() and bool(find_dates(value)) != bool(find_times(value)):
            at = self.text.find(value)
            start = max(0, at - _NEAR)
            near = self.text[start : at + len(value) + _NEAR] if at >= 0 else ""
            dates, times = find_dates(near), find_times(near)
            if len({date.start for date in dates}) == len(times) == 1:
                return near[min(dates[0].start, times[0].start) : max(dates[0].end, times[0].end)]
        return value

    def support(self, value: str, by_stem: bool = False) -> float:
        """The share of `value` that the prompt says: 1 for a date or number in any spelling."""
        if self.says_number(value) or self._says_date_or_time(value):
            return 1.0
        words = words_of(value)
        said = [w for w in words if w in self.words or (by_stem and stem(w) in self.user_stems)]
        return sum(map(len, said)) / max(1, sum(map(len, words)))

    def says_number(self, value: str) -> bool:
        try:
            number = Decimal(value)
        except InvalidOperation:
            return False
        return number.is_finite() and number in self._number_values

    def _says_date_or_time(self, value: str) -> bool:
        if dates := find_dates(value):
            readings = [
                (year, date.month, date.day) for date in dates for year in (None, date.year)
            ]
            return not self._date_values.isdisjoint(readings)
        times = {mention.time for mention in find_times(value)}
        return bool(times) and times <= self._time_values

    @cached_property
    def _number_values(self) -> set[Decimal]:
        """Each may also be a percentage."""
        return {mention.value / scale for mention in self.numbers for scale in (1, 100)}

    @cached_property
    def _date_values(self) -> set[tuple[int | None, int, int]]:
        return {(date.year, date.month, date.day) for date in self.dates}

    @cached_property
    def _time_values(self) -> set[datetime.time]:
        return {mention.time for mention in find_times(self.text)}

    @cached_property
    def _pieces(self) -> list[bytes]:
        return [self._vocabulary.tokens[token] or b"\n" for token in self._prompt]
