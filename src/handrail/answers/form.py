"""The separate readings: each slot is one line of a form, which the model fills in on a fork.

Every line is the form's first, so all of them share the text's cache and advance together, and
no answer can mislead another. Each line shows its field's description.
"""

import math
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from handrail.answers.procedures import Message, said
from handrail.answers.search import Tree, search
from handrail.answers.shapes import Shape, literal_of
from handrail.answers.slots import Slot
from handrail.answers.spans import all_spans, overlap, spelling, these_spans
from handrail.runtime.assist.dates import date_spellings, find_times
from handrail.runtime.assist.mentions import Mentions
from handrail.runtime.assist.numbers import number_spellings
from handrail.runtime.messages import TextSpan
from handrail.runtime.probes import Inquiry, Probe, softmax
from handrail.runtime.runners.interface import Query
from handrail.vocabulary import Vocabulary

LONGEST_LINE = 96  # tokens
MOST_ITEMS = 12
_LEAST_ONWARD = -1.5  # the log-probability of a comma, below which a list has ended
_FLOOR = -5.0  # the log-probability below which a value that may be absent is not followed
_CONJUNCTION = re.compile(r",? (?:and|und|et)(?= )")
_NEAR = 24  # characters between a date and its time
_TASK = (
    "Fill in the form from the user's text. Copy its exact words. Write none if it does not say."
)
_EXAMPLES = {
    "please get me two cheap seats on the Lufthansa flight to Porto tomorrow morning": (
        "Where the trip starts (origin): none",
        "Name of the airline (airline): Lufthansa",
        "When it leaves (departure): tomorrow morning",
        "Name of the traveller (passenger): none",
        "Number of seats (seat count): two",
        "Words for the price (fare): cheap",
        "Where the trip ends (destination): Porto",
    ),
    (
        "Maya Lund quoted £1,240.50 on 3 May 2021 to fit brakes, new lights and mudguards. "
        "Rui Alves will fetch the bicycle. It is an easy job, with no deposit."
    ): (
        "Parts to fit (parts): brakes, new lights, mudguards",
        "Day of collection (collection date): none",
        "Whether a deposit is due (deposit): no",
        "Who will do the work (mechanics): Maya Lund",
        "Whether the work is insured (insured): none",
        "Sum quoted (amount): £1,240.50",
        "How hard the job is (difficulty): low",
        "Earlier owners (owners): none",
        "Day of the quote (date): 3 May 2021",
    ),
    "Dr Ana Reyes saw our old beagle at Hillside Vets and prescribed 20 mg of Rimadyl.": (
        "Kind of animal (breed): beagle",
        "Name of the animal (pet name): none",
        "Name of the practice (clinic): Hillside Vets",
        "Town of the practice (town): none",
        "Whose animal it is (owner): our",
        "Medicine given (drug): Rimadyl",
        "Amount paid (cost): none",
    ),
    "Show that red sofa from Nordhaus": (
        "Day of delivery (delivery date): none",
        "Word for the kind of product, such as lamp (product type): sofa",
        "Name of the model (model): none",
        "Who makes it (brand): Nordhaus",
    ),
}
EXAMPLE_COUNT = len(_EXAMPLES)


class Candidate(NamedTuple):
    literal: str
    span: TextSpan
    logprob: float


def form_messages(instructions: str, text: str, count: int) -> list[Message]:
    """With `count` examples, which are the same for every text and so stay in the cache."""
    examples = [
        message
        for example, lines in list(_EXAMPLES.items())[:count]
        for message in (*said("user", example), *said("assistant", *lines))
    ]
    return [*said("system", _TASK, instructions), *examples, *said("user", text)]


class Form:
    """Reads slots from one text, whose form begins after `prompt`."""

    def __init__(self, prompt: list[int], text: str, vocabulary: Vocabulary) -> None:
        self._prompt, self._text, self._vocabulary = prompt, text, vocabulary
        self._mentions = Mentions(text)
        self._conjunctions = set(_CONJUNCTION.findall(text))
        self._enders = [vocabulary.encode("\n")[0], *vocabulary.stop_token_ids]

    def read(self, slot: Slot) -> Inquiry[list[Candidate]]:
        """Its likeliest values. None is likely if the model would rather write "none"."""
        text, kind = self._text, slot.shape.kind
        context = self._prompt + self._vocabulary.encode(slot.line)[-LONGEST_LINE:]
        if kind == "list":
            return (yield from self._read_list(context))
        meanings: dict[TextSpan, list[str]] = {}
        if kind != "text":
            for literal, span in (self._dates if kind == "date" else self._numbers)(slot.shape):
                meanings.setdefault(span, []).append(literal)
        tree = self._spans if kind == "text" else these_spans(text, meanings, self._vocabulary)
        if not tree.first_tokens:
            return []
        floor = _FLOOR if slot.may_be_absent else -math.inf
        found = yield from search(context, tree, self._enders, floor)
        return [
            Candidate(literal, span, logprob)
            for span, logprob in found.items()
            for literal in meanings.get(span) or [literal_of(text[slice(*span)])]
        ]

    def _read_list(self, context: list[int]) -> Inquiry[list[Candidate]]:
        """The items, in order. Each one's log-probability counts that of going on to it."""
        encode = self._vocabulary.encode
        separators = {encode(each)[-1] for each in (",", *self._conjunctions)}
        enders = [*sorted(separators), *self._enders]
        items: list[Candidate] = []
        onward = 0.0
        while self._spans.first_tokens and len(items) < MOST_ITEMS and onward > _LEAST_ONWARD:
            found = yield from search(context, self._spans, enders, _FLOOR)
            new = [span for span in found if not any(overlap(span, each.span) for each in items)]
            if not new:
                break
            span = max(new, key=found.__getitem__)
            words = self._text[slice(*span)]
            items.append(Candidate(literal_of(words), span, onward + found[span]))
            context = context + spelling(words, self._vocabulary)
            ((readout,),) = yield [Probe(context, [Query(scale="model", scored=enders)])]
            onward = math.log(sum(softmax(readout.scores)[: len(separators)]) or 1e-9)
            conjunction = _CONJUNCTION.match(self._text, span[1])
            context = context + encode(conjunction[0] if conjunction else ",")
        return items

    @cached_property
    def _spans(self) -> Tree[TextSpan]:
        return all_spans(self._text, self._vocabulary)

    def _numbers(self, shape: Shape) -> Iterator[tuple[str, TextSpan]]:
        for number in self._mentions.numbers:
            if shape.type != "integer" or number.value == number.value.to_integral():
                yield number_spellings(number.value)[0], number[:2]

    def _dates(self, shape: Shape) -> Iterator[tuple[str, TextSpan]]:
        """Those that have a year. A date and time takes the time that stands beside its date."""
        for date in self._mentions.dates:
            near = self._text[max(0, date.start - _NEAR) : date.end + _NEAR]
            time = next(iter(find_times(near)), None)
            if date.year is not None:
                (bare,), (stamp,), *_ = date_spellings(date, None)
                stamp = next(date_spellings(date, time))[0] if time else stamp
                yield literal_of(bare if shape.schema["format"] == "date" else stamp), date[:2]
