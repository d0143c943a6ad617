"""Lets the model write a value in its own way, and then puts that in the way that is required."""

import json
import re
from collections.abc import Sequence

import numpy as np

from handrail.matching.bitmask import allocate_bitmask
from handrail.runtime.assist.conversions import conversions
from handrail.runtime.assist.cursor import Phase
from handrail.runtime.assist.numbers import find_numbers, number_spellings
from handrail.runtime.assist.site import Site
from handrail.runtime.assist.source import Source
from handrail.runtime.probes import Inquiry, Probe
from handrail.runtime.runners.interface import NO_TOKEN, Draw, Query

_LONGEST_VALUE = 24  # tokens
_CURRENCY = re.compile(r"\s*(?:[A-Z]{3}|[A-Z]{0,2}[$¢-¥₠-⃀])?\s*")
_DAY_FIRST, _MONTH_FIRST = re.compile(r"\bdd\W?mm", re.I), re.compile(r"\bmm\W?dd", re.I)


def wanted_value(site: Site, tokens: list[int], source: Source) -> Inquiry[str | None]:
    """What the model writes here with no mask, going on from `tokens`. None if it runs on."""
    vocabulary, is_bare = site.trail.vocabulary, site.piece.phase == Phase.TEXT
    skipped = site.piece.gap - site.trail.before(site.index).end
    for _ in range(_LONGEST_VALUE):
        text = vocabulary.decode(tokens)[skipped:].decode(errors="ignore").lstrip()
        end = r"\n" if is_bare else r'["\n]' if text.startswith('"') else r"[\n}\]]|,\s"
        text = text if is_bare else text.removeprefix('"')
        found = re.search(end, text)
        if found or not vocabulary.tokens[tokens[-1]]:
            return source.with_date_and_time(text[: found.start() if found else None])
        if date := source.date_beginning(text):  # which spares the passes that would copy it
            return source.with_date_and_time(date)
        ((readout,),) = yield [Probe(site.context + tokens, [Query(draw=Draw())])]
        tokens = [*tokens, readout.token]
    return None


def converted(site: Site, wanted: str, hint: str) -> Inquiry[bytes | None]:
    """The closest spelling of `wanted` that fits. The model decides what no rule can."""
    for texts in conversions(wanted):
        fitting = [each for each in dict.fromkeys(map(site.spell, texts)) if site.fits(each)]
        if len(fitting) == len(texts) == 2 and (
            _DAY_FIRST.search(hint) or _MONTH_FIRST.search(hint)
        ):
            return fitting[not _DAY_FIRST.search(hint)]
        if len(fitting) > 1:
            return fitting[int(np.argmax((yield from site.scores(fitting))))]
        if fitting:
            return fitting[0]
    return None


def asked_again(site: Site, wanted: str, hint: str) -> Inquiry[bytes | None]:
    """The string that the model writes under the mask, once it has seen its own and the hint.

    Both stand on a fork, as a line of the object with a comment after it.
    """
    vocabulary, opening = site.trail.vocabulary, site.tokens(b'""')
    guide = site.guide_after(opening)
    if guide is None or site.kept:
        return None
    first_try = json.dumps(wanted, ensure_ascii=False)
    aside = f'{site.lead.decode(errors="replace")}{first_try}, // {hint}\n  "{site.key}": "'
    context = site.context + vocabulary.encode(aside)
    mask = allocate_bitmask(1, vocabulary.size)
    tokens: list[int] = []
    for _ in range(_LONGEST_VALUE):
        guide.fill(mask)
        ((readout,),) = yield [Probe(context + tokens, [Query(mask[0], Draw())])]
        if readout.token == NO_TOKEN or not guide.accept(readout.token):
            return None
        tokens.append(readout.token)
        if whole := re.match(rb'"(?:[^"\\]|\\.)*"', b'"' + vocabulary.decode(tokens)):
            return whole[0]
    return None


def as_number(site: Site, text: str) -> bytes | None:
    """An amount such as "£1,250.00" as a number, where the schema takes a number or a string.

    That is how a decimal type describes itself, and it would refuse the string.
    """
    if len(text) > 40 or re.fullmatch(r"[\d.\s-]*", text) or not (numbers := find_numbers(text)):
        return None
    number = numbers[0]
    if not _CURRENCY.fullmatch(text[: number.start] + text[number.end :]) or site.begins(b"true"):
        return None
    is_worded = not text[number.start : number.end].lstrip("-")[:1].isdigit() and text[0] != "-"
    return None if is_worded else _first_fitting(site, number_spellings(number.value)[::-1])


def whole_number(site: Site, text: str, source: Source) -> bytes | None:
    """The prompt's `1,250` for a `1`, whose comma the grammar took for the end of the value."""
    if source.says_number(text):
        return None
    begun = re.compile(re.escape(text) + r"[, ]\d")
    longer = [each for each in source.numbers if begun.match(source.text, each.start, each.end)]
    if len({source.text[each.start : each.end] for each in longer}) != 1:
        return None
    return _first_fitting(site, number_spellings(longer[0].value))


def _first_fitting(site: Site, numbers: Sequence[str]) -> bytes | None:
    return next(filter(site.fits, map(str.encode, numbers)), None)
