"""Finds where a text says a value: in the same letters, or as the same number, date or time."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from typing import Any

from handrail.runtime.assist.dates import Date, Time, find_dates, find_times
from handrail.runtime.assist.numbers import Number, find_numbers
from handrail.runtime.messages import TextSpan

_DECIMAL = re.compile(r"-?[0-9]{1,40}(?:\.[0-9]{1,40})?")
_LONGEST_DATE = 40  # characters
_LONGEST_LOOSE = 256  # characters of a string that may be found in another case


class Mentions:
    """The mentions of one text. Each kind is found when it is first needed."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._taken: set[TextSpan] = set()
        self._last_end = 0

    @cached_property
    def numbers(self) -> list[Number]:
        return find_numbers(self.text)

    @cached_property
    def dates(self) -> list[Date]:
        return find_dates(self.text)

    @cached_property
    def times(self) -> list[Time]:
        return find_times(self.text)

    def take(self, value: Any) -> TextSpan | None:
        """The span of a reply's next value. Of several, it prefers one that no other value has,
        and then the first after the last value's, since replies tend to follow the text."""
        spans = self.spans(value)
        if not spans:
            return None
        span = min(spans, key=lambda span: (span in self._taken, span[0] < self._last_end))
        self._taken.add(span)
        self._last_end = span[1]
        return span

    def spans(self, value: Any) -> list[TextSpan]:
        """Those of the closest kind that there is: exact words first, and part of a word last."""
        return next(filter(None, self._spans_by_kind(value)), [])

    def _spans_by_kind(self, value: Any) -> Iterator[list[TextSpan]]:
        if isinstance(value, int | float) and not isinstance(value, bool):
            yield self._of_number(Decimal(str(value)))
        if not isinstance(value, str) or not value.strip():
            return
        exact = list(self._occurrences(value))
        yield [span for span in exact if self.is_whole(span)]
        if len(value) <= _LONGEST_LOOSE:
            pattern = r"\s+".join(map(re.escape, value.split()))
            loose = (match.span() for match in re.finditer(pattern, self.text, re.IGNORECASE))
            yield [span for span in loose if self.is_whole(span)]
        if _DECIMAL.fullmatch(value):
            yield self._of_number(Decimal(value))
        if len(value) <= _LONGEST_DATE:
            yield self._of_moment(value)
        yield exact

    def is_whole(self, span: TextSpan) -> bool:
        """Whether it begins and ends between words, or between letters and digits."""
        edges = (self.text[at - 1 : at + 1] for at in span if 0 < at < len(self.text))
        return not any(pair.isdigit() or all(map(_is_cased, pair)) for pair in edges)

    def _occurrences(self, value: str) -> Iterator[TextSpan]:
        at = self.text.find(value)
        while at >= 0:
            yield at, at + len(value)
            at = self.text.find(value, at + len(value))

    def _of_number(self, value: Decimal) -> list[TextSpan]:
        spans = [each[:2] for each in self.numbers if each.value == value]
        inside = {at for date in self.dates for at in range(date.start, date.end)} if spans else ()
        return [span for span in spans if span[0] not in inside] or spans or self._of_share(value)

    def _of_share(self, value: Decimal) -> list[TextSpan]:
        shares = [each for each in self.numbers if "%" in self.text[each.end : each.end + 2]]
        return [each[:2] for each in shares if each.value == 100 * value]

    def _of_moment(self, value: str) -> list[TextSpan]:
        if dates := find_dates(value):
            return [
                mention[:2]
                for mention in self.dates
                if any(d[3:] == mention[3:] and mention.year in (None, d.year) for d in dates)
            ]
        times = [each.time for each in find_times(value)]
        return [each[:2] for each in self.times if each.time in times] if times else []


def _is_cased(character: str) -> bool:
    """Scripts that have no case mostly have no spaces either, so a word may end anywhere."""
    return character.islower() or character.isupper()
