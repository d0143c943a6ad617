"""The separate readings: each scalar is one line of a form, which the model fills in on a fork.

Every line is the form's first, so all of them share the text's cache and advance together, and
no answer can mislead another. Each line shows its field's description.
"""

import unicodedata
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from handrail.answers.procedures import Message, said
from handrail.answers.search import Tree, Way, search, tree_of
from handrail.answers.shapes import Shape, literal_of
from handrail.answers.spans import all_spans, spelling, these_spans
from handrail.runtime.assist.dates import date_spellings, find_times
from handrail.runtime.assist.mentions import Mentions
from handrail.runtime.assist.numbers import number_spellings
from handrail.runtime.assist.source import words_of
from handrail.runtime.messages import TextSpan
from handrail.runtime.probes import Inquiry
from handrail.vocabulary import Vocabulary

LONGEST_LINE = 96  # tokens
_LONGEST_DESCRIPTION = 200  # characters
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


class Slot(NamedTuple):
    """A scalar that is in no list. One that `is_optional` may be left out of its object."""

    path: tuple[str, ...]
    shape: Shape
    is_optional: bool

    @property
    def may_be_absent(self) -> bool:
        return self.is_optional or self.shape.is_nullable

    @property
    def line(self) -> str:
        name = " ".join(word for key in self.path for word in words_of(key)) or "value"
        description = self.shape.description[:_LONGEST_DESCRIPTION]
        return f"{description} ({name}):" if description else f"{name.capitalize()}:"


class Candidate(NamedTuple):
    literal: str
    span: TextSpan | None
    logprob: float


class Reading(NamedTuple):
    """A slot's likeliest values, and the log-probability that the text does not say."""

    candidates: list[Candidate]
    blank: float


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
        self._enders = [vocabulary.encode("\n")[0], *vocabulary.stop_token_ids]
        self._blanks = [*{spelling(word, vocabulary)[0] for word in ("none", "None")}]

    def read(self, slot: Slot) -> Inquiry[Reading]:
        text = self._text
        context = self._prompt + self._vocabulary.encode(slot.line)[-LONGEST_LINE:]
        if slot.shape.kind == "closed":
            options = self._options(slot.shape)
            chosen, blank = yield from search(context, options, self._enders, self._blanks)
            return Reading([Candidate(each, None, chosen[each]) for each in chosen], blank)
        meanings = None if slot.shape.kind == "text" else self._meanings(slot.shape)
        tree = self._spans if meanings is None else these_spans(text, meanings, self._vocabulary)
        if not tree.first_tokens:
            return Reading([], 0.0)
        found, blank = yield from search(context, tree, self._enders, self._blanks)
        candidates = []
        for span, logprob in found.items():
            meant = meanings[span] if meanings else [(literal_of(text[slice(*span)]), span)]
            candidates += [Candidate(literal, place, logprob) for literal, place in meant]
        return Reading(candidates, blank)

    @cached_property
    def _spans(self) -> Tree[TextSpan]:
        return all_spans(self._text, self._vocabulary)

    def _meanings(self, shape: Shape) -> dict[TextSpan, list[tuple[str, TextSpan]]]:
        """By the spans that the model may copy: the literals and the mention that each is."""
        meanings: dict[TextSpan, list[tuple[str, TextSpan]]] = {}
        mentions = self._dates(shape) if shape.kind == "date" else self._numbers(shape)
        for literal, (start, end) in mentions:
            has_sign = start and unicodedata.category(self._text[start - 1]) == "Sc"
            for first in {start, start - has_sign}:
                meanings.setdefault((first, end), []).append((literal, (start, end)))
        return meanings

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

    def _options(self, shape: Shape) -> Tree[str]:
        ways = []
        for option in shape.options:
            name = ("no", "yes")[option] if type(option) is bool else str(option).replace("_", " ")
            for text in dict.fromkeys([name, name.lower(), name.capitalize()]):
                tokens = spelling(text, self._vocabulary)
                ways.append(Way(tokens, {len(tokens): literal_of(option)}))
        return tree_of(ways)
