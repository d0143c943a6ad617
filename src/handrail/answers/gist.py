"""Two ways to tell which of many labels a text is about, without the model's having to name it.

*Likeness*: the model is asked for the text's topic, and for that of each label's own words. Where
the two rows of logits depart from a blank text's in the same direction, they mean much the same.

*Fit*: how likely the text's first words are under each label as a heading (Min et al. 2022, "Noisy
channel language model prompting"). It is not swayed by how common or how long a label is.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from handrail.answers.procedures import Setting, opening_for, said
from handrail.pipeline.admission import Admission
from handrail.pipeline.job import Job
from handrail.runtime.cache.pages import common_prefix
from handrail.runtime.probes import Inquiry, Probe, scoring
from handrail.runtime.runners.interface import Query

_EXAMPLES = {
    "late delivery": "My parcel was meant to come on Monday and there is still no sign of it.",
    "pet policy": "Could I bring my dog along on the train?",
    "app crashing": "The app shuts down each time I open the camera",
    "upgrade price": "How much would it be for the bigger room?",
}
_HEADINGS = "".join(f"Subject: {topic}\nMessage: {text}\n\n" for topic, text in _EXAMPLES.items())
_LEAD = "Label:"
_COMPARED = 2048  # logits of a row, spread evenly over the vocabulary
# All in tokens.
_LONGEST_TEXT = 256
_LONGEST_LABEL = 48
_FIRST_WORDS = 20


class Gist(NamedTuple):
    """The prompt that asks for a topic: the tokens before a text, and those after it."""

    head: list[int]
    tail: list[int]

    @staticmethod
    def planned(admission: Admission, job: Job, instructions: str) -> "Gist | None":
        """None if the context is too short for it."""
        examples = [
            message
            for topic, text in _EXAMPLES.items()
            for message in (*said("user", text), *said("assistant", f"{_LEAD} {topic}"))
        ]
        needed = len(admission.vocabulary.encode(instructions + _HEADINGS))
        if 2 * needed + _LONGEST_TEXT > admission.context_length:
            return None
        first, second = (
            opening_for(admission, job, [*said("system", instructions), *examples, *asked]).tokens
            for asked in (said("user", "a"), said("user", "b"))
        )
        at = common_prefix(first, second)
        return Gist(first[:at], first[at + 1 :] + admission.vocabulary.encode(_LEAD))

    def asking(self, tokens: Sequence[int]) -> list[int]:
        return [*self.head, *tokens[:_LONGEST_TEXT], *self.tail]

    def row(self, tokens: Sequence[int], setting: Setting) -> Probe:
        """It takes from others' prompts no more than the head, so it tells nothing of them."""
        size = setting.shared.vocabulary.model_size
        query = Query(scale="model", scored=range(0, size, max(1, size // _COMPARED)))
        return Probe(self.asking(tokens), [query], (len(self.head),))

    def likeness(
        self, row: Sequence[float], labels: Sequence[str], setting: Setting
    ) -> Inquiry[np.ndarray]:
        """A correlation for each label with the text, whose `row` has been read."""
        shared, scope = setting
        spelt = [shared.vocabulary.encode(text)[:_LONGEST_LABEL] for text in ("", *labels)]
        probes = [self.row(tokens, setting) for tokens in spelt]
        blank, *others = yield from shared.priors.scores(scope, probes)
        with np.errstate(invalid="ignore"):  # a model may rule some tokens out
            shifts = np.nan_to_num(np.array([row, *others]) - blank, posinf=0, neginf=0)
        shifts -= shifts.mean(axis=1, keepdims=True)
        shifts /= np.linalg.norm(shifts, axis=1, keepdims=True) + 1e-9
        return np.asarray(shifts[1:] @ shifts[0])


def fit(text: str, labels: Sequence[str], setting: Setting) -> Inquiry[np.ndarray]:
    """Log-probabilities, scaled down for a longer text, whose tokens all tell much the same."""
    encode = setting.shared.vocabulary.encode
    words = encode(" " + text[: 20 * _FIRST_WORDS].strip())[:_FIRST_WORDS]
    head, tail = encode(_HEADINGS + "Subject:"), encode("\nMessage:")
    headings = [head + encode(" " + label)[:_LONGEST_LABEL] + tail for label in labels]
    answers = yield [scoring(heading, words) for heading in headings]
    totals = [sum(readout.scores[0] for readout in readouts) for readouts in answers]
    return np.array(totals) / math.sqrt(len(words))
