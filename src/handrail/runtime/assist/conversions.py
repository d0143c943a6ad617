"""Other spellings of what the model wanted to write, for a constraint that refuses its own."""

import re
import unicodedata
from collections.abc import Iterator

from handrail.runtime.assist.dates import date_spellings, find_dates, find_times, time_spellings
from handrail.runtime.assist.numbers import find_numbers, number_spellings

_HOST = re.compile(r"(?:[\w-]+\.)+[a-z]{2,}(?:[/:?#]\S*)?", re.IGNORECASE)
_DURATION = re.compile(r"(\d+)\s?(y|mo|w|d|h|m|s)[a-z]*", re.IGNORECASE)


def conversions(wanted: str) -> Iterator[list[str]]:
    """Texts that mean what `wanted` does, the closest first.

    Those in one list differ in meaning, as 01/02 and 02/01 do, and no rule can choose among them.
    """
    wanted = wanted.strip()
    yield [wanted]
    dates, times = find_dates(wanted), find_times(wanted)
    readings = [date for date in dates if date.start == dates[0].start]
    spelt = [date_spellings(date, times[0] if times else None) for date in readings]
    for alike in zip(*spelt, strict=True):
        yield [text for texts in alike for text in texts]
    if times:
        yield from ([text] for text in time_spellings(times[0]))
    if dates or times:
        return
    if _HOST.fullmatch(wanted):
        yield [f"https://{wanted}"]
    if not _DURATION.sub("", wanted).replace("and", "").strip(" ,") and wanted:
        yield [_duration(wanted)]
    numbers = find_numbers(wanted)
    if numbers and numbers[0].start == numbers[-1].start:
        for number in numbers:
            yield from ([text] for text in number_spellings(number.value))
    yield from ([text] for text in _respellings(wanted) if text)


def _duration(wanted: str) -> str:
    """As ISO 8601 writes it."""
    parts = [(count, unit.upper()) for count, unit in _DURATION.findall(wanted)]
    days = "".join(count + unit[0] for count, unit in parts if unit not in ("H", "M", "S"))
    clock = "".join(count + unit for count, unit in parts if unit in ("H", "M", "S"))
    return f"P{days}T{clock}" if clock else f"P{days}"


def _respellings(wanted: str) -> Iterator[str]:
    """The same letters and digits, in another case, with other separators or without accents."""
    bare = "".join(c for c in unicodedata.normalize("NFKD", wanted) if not unicodedata.combining(c))
    for text in dict.fromkeys([wanted, bare]):
        words, sign = re.findall(r"[^\W_]+", text), "+" * text.startswith("+")
        marks = ("-", "_", " ", "") if any(map(str.isalpha, text)) else ("", "-", " ")
        for joined in [text, *(begin + mark.join(words) for mark in marks for begin in (sign, ""))]:
            yield from (joined, joined.lower(), joined.upper(), joined.title())
