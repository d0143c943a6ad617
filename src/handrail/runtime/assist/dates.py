"""Finds dates and times of day in text, however they are spelt, and spells them in other ways."""

import datetime
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from babel.dates import get_month_names

_LANGUAGES = "en de fr es it pt nl sv da nb fi pl cs ro hu tr id ru uk el"
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th|er|º|\.)?"
_MONTH = r"(?P<month>[^\W\d_]{3,12})\.?"
_YEAR = r"(?:(?:,\s?|[\s/-]|\s(?:of|de|del)\s)(?P<year>\d{4}))?(?!\d|:\d)"
_WORDED = [
    re.compile(rf"(?<![\w:]){_DAY}(?:[\s/-]|\s(?:of|de)\s)?{_MONTH}{_YEAR}", re.IGNORECASE),
    re.compile(rf"\b{_MONTH}(?:\s|\sthe\s)?{_DAY}{_YEAR}", re.IGNORECASE),
]
_YEAR_FIRST = re.compile(
    r"(?<!\d)(\d{4})(?:[-/.]|[年년]\s?)(\d\d?)(?:[-/.]|[月월]\s?)(\d\d?)(?!\d)[日일]?"
)
_YEAR_LAST = re.compile(r"(?<![\d.])(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d|\2\d)")
_TIME = re.compile(
    r"(?<![\d:.+-])(\d\d?)(?:[:h.](\d\d)(?::(\d\d))?)?\s?([ap])\.?m\b\.?"
    r"|(?<![\d:+-])(\d\d?)[:h](\d\d)(?::(\d\d))?(?!\d)",
    re.IGNORECASE,
)
_ZONE = re.compile(r"(?:\s?(?:UTC|GMT))?([+-]\d\d):?(\d\d)\b")


class Date(NamedTuple):
    """A mention of a date. `year` is None if it has none."""

    start: int
    end: int
    year: int | None
    month: int
    day: int


class Time(NamedTuple):
    start: int
    end: int
    time: datetime.time
    zone: str


def find_dates(text: str) -> list[Date]:
    """In order. Where day and month could be either way round, both readings are listed."""
    found = []
    for match in _YEAR_FIRST.finditer(text):
        found.append(Date(*match.span(), int(match[1]), int(match[2]), int(match[3])))
    for match in _YEAR_LAST.finditer(text):
        first, second, year = int(match[1]), int(match[3]), int(match[4])
        year += 0 if len(match[4]) == 4 else 2000 if year < 69 else 1900  # as POSIX reads it
        found.append(Date(*match.span(), year, second, first))
        if match[2] != "." and first != second:  # nobody writes the month first with dots
            found.append(Date(*match.span(), year, first, second))
    for pattern in _WORDED:
        at = 0
        while worded := pattern.search(text, at):
            month = _months().get(worded["month"].casefold())
            if month is not None:
                stated = int(worded["year"]) if worded["year"] else None
                found.append(Date(*worded.span(), stated, month, int(worded["day"])))
            at = worded.end() if month else worded.start() + 1
    dates: list[Date] = []
    for date in sorted(filter(_exists, found), key=lambda date: (date.start, -date.end)):
        if not dates or date.start >= dates[-1].end or date[:2] == dates[-1][:2]:
            dates.append(date)
    return dates


def find_times(text: str) -> list[Time]:
    found = []
    for match in _TIME.finditer(text):
        parts = match.group(1, 2, 3) if match[1] else match.group(5, 6, 7)
        hour, minute, second = (int(part or 0) for part in parts)
        if match[4] and hour <= 12:
            hour = hour % 12 + 12 * (match[4].lower() == "p")
        if hour < 24 and minute < 60 and second < 60:
            offset = _ZONE.match(text, match.end())
            zone = f"{offset[1]}:{offset[2]}" if offset else "Z"
            found.append(Time(*match.span(), datetime.time(hour, minute, second), zone))
    return found


def date_spellings(date: Date, time: Time | None) -> Iterator[list[str]]:
    """The usual spellings, the standard ones first. Those in one list look alike to a pattern."""
    month, day = f"{date.month:02}", f"{date.day:02}"
    if date.year is not None:
        year = f"{date.year:04}"
        clock, zone = (time.time.isoformat(), time.zone) if time else ("00:00:00", "Z")
        stamps = [f"T{clock}{zone}", f"T{clock}", f" {clock}", f"T{clock[:5]}", f" {clock[:5]}"]
        for rest in [*stamps, ""] if time else ["", *stamps]:
            yield [f"{year}-{month}-{day}{rest}"]
        for digits in (year, year[2:]):
            for mark in "/-.":
                yield [mark.join((day, month, digits)), mark.join((month, day, digits))]
        for mark in ("/", ".", ""):
            yield [mark.join((year, month, day))]
        yield [f"{year}-{month}"]
        yield [f"{month}/{year}"]
        yield [year]
    for mark in "/-.":
        yield [day + mark + month, month + mark + day]


def time_spellings(time: Time) -> list[str]:
    clock = time.time.isoformat()
    short = [] if time.time.second else [clock[:5]]
    return [*short, clock, clock + time.zone, clock[:5], clock[:5].replace(":", "")]


def _exists(date: Date) -> bool:
    try:
        datetime.date(2000 if date.year is None else date.year, date.month, date.day)
    except ValueError:
        return False
    return True


@cache
def _months() -> dict[str, int]:
    """Where a name means different months in two languages, the earlier language has it."""
    months = {"sept": 9}
    for language in _LANGUAGES.split():
        for width in ("wide", "abbreviated"):
            for context in ("format", "stand-alone"):
                for number, name in get_month_names(width, context, language).items():
                    months.setdefault(name.casefold().rstrip("."), number)
    return months
