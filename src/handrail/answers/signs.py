"""The signs that a value is right, and what each weighs.

A score is the sum of the signs, each times its weight: the log of the odds that the value is
right. Nearly all weights were fitted by maximum likelihood, on the data that docs/extract.md
names. A `joint` of None means that there was no joint reading.
"""

import math
from collections.abc import Mapping

from handrail.answers.cues import Cues
from handrail.answers.form import Candidate
from handrail.answers.records import Leaf
from handrail.answers.slots import Slot
from handrail.runtime.fields import value_of
from handrail.runtime.messages import Alternative

Signs = Mapping[str, float]

_RAREST = -8.0  # lower log-probabilities tell no more than this one
_ITEM_SCALE = 4.0  # an item this far below certainty, in log-probability, gains nothing by the form

WEIGHTS = {
    "text": 2.0,
    "number or date": 3.25,
    "required": 2.45,
    "form's log-probability": 0.87,
    "words after the first": 0.4,
    "cue beside it": 1.7,
    "cue only elsewhere": -1.3,
    "cuts a name": -1.15,
    "is a cue": 0.55,
    "joint agrees": 0.65,
    "joint's probability": 0.6,
    "joint has null": -0.5,
    "item": -2.0,
    "item of the only reading": -0.3,
    "item in form": 3.8,
    "item in joint": 2.45,
    "item listed with a sure one": 2.2,
    "item that the form passed over": -0.7,
    "option's log-probability": 0.78,
    "option chosen": 1.0,
    "null despite a cue": -1.2,
    "yes or no as worded": 1.7,
}


def score(signs: Signs) -> float:
    return sum(WEIGHTS[name] * value for name, value in signs.items())


def of_scalar(slot: Slot, candidate: Candidate, joint: Leaf | None, cues: Cues) -> Signs:
    literal, span, logprob = candidate
    is_text, gaps = slot.shape.kind == "text", literal.count(" ")
    beside, inside = cues.beside(slot, span), cues.inside(slot, span)
    signs = {
        "text" if is_text else "number or date": 1,
        "required": not slot.may_be_absent,
        "form's log-probability": max(logprob, _RAREST),
        "words after the first": min(3, gaps),
        "cue beside it": beside,
        "cue only elsewhere": max(0, cues.anywhere(slot) - beside - inside),
        "cuts a name": is_text and cues.cuts_a_name(span),
        "is a cue": 0 if gaps else inside,
    }
    if joint is None:
        return signs
    if joint.value == value_of(literal):
        return signs | {"joint agrees": 1, "joint's probability": joint.probability}
    return signs | {"joint has null": joint.is_null * joint.probability}


def of_item(
    form: Candidate | None,
    joint: Leaf | None,
    is_read_twice: bool,
    is_listed_with_sure: bool,
    cues: Cues,
) -> Signs:
    """For an item of a list, which one reading has, or both. One that both have is *sure*."""
    return {
        "item" if is_read_twice else "item of the only reading": 1,
        "item in form": 1 + max(form.logprob, _RAREST) / _ITEM_SCALE if form else 0,
        "item in joint": joint.probability if joint else 0,
        "item listed with a sure one": is_listed_with_sure,
        "item that the form passed over": is_read_twice and not form and cues.is_short,
    }


def of_option(slot: Slot, option: Alternative, joint: Leaf, cues: Cues) -> Signs:
    """For one value of a closed slot. A text that speaks of a field seldom leaves it null."""
    value = option.value
    return {
        "option's log-probability": math.log(max(option.probability, math.exp(_RAREST))),
        "option chosen": value == joint.value,
        "null despite a cue": cues.anywhere(slot) if value is None else 0,
        "yes or no as worded": cues.polarity(slot) * (2 * value - 1) if type(value) is bool else 0,
    }
