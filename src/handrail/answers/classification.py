"""Closed questions about one input, each answered by a probability for every label."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from handrail.answers.gist import Gist
from handrail.answers.labels import Labeller, Question, lead, yes_or_no
from handrail.answers.procedures import (
    Message,
    Opening,
    Setting,
    opening_for,
    plan_for,
    request_for,
    said,
    user_message,
)
from handrail.answers.shapes import FEW_LABELS
from handrail.errors import RequestError, context_overflow
from handrail.grammar.frontends.schema.options import GENERATION_OPTIONS
from handrail.matching.compiler import Grammar
from handrail.pipeline.admission import Admission, Plan
from handrail.pipeline.job import Conversation, Job
from handrail.pipeline.reply import Completion
from handrail.runtime.decoding import Surroundings
from handrail.runtime.messages import Alternative, Field, Output, Request
from handrail.runtime.probes import Inquiry, together
from handrail.sampling import SamplingParams

MOST_LABELS = 10_000
MOST_QUESTIONS = 400

_CLASSIFY = "Name the topic of the user's text, as JSON."
_DECIDE = "Answer the question about the user's text, as JSON."
_LONGEST_LISTING = 1500  # characters of options that the model is shown
_AT_ONCE = 4  # questions
_MOST_CHECKED = 16  # labels that are each put to the model, where several may apply


@dataclass(frozen=True)
class Classification:
    """`label` is the likeliest, and `labels` are all that apply, the likeliest first."""

    label: str | None
    labels: list[str]
    probabilities: dict[str, float]
    error: RequestError | None = None


def question_of(labels: Sequence[str] | Mapping[str, str], instructions: str | None) -> Question:
    """Checks a caller's labels, which may come with their descriptions."""
    if isinstance(labels, str | bytes | set | frozenset):
        raise RequestError("expected a list of labels, or a dict of their descriptions", "labels")
    names = list(labels)
    descriptions = [each or "" for each in labels.values()] if isinstance(labels, Mapping) else []
    if not all(isinstance(each, str) for each in [*names, *descriptions]):
        raise RequestError("labels and their descriptions are strings", "labels")
    if not 2 <= len(names) <= MOST_LABELS:
        raise RequestError(f"expected 2 to {MOST_LABELS} labels, not {len(names)}", "labels")
    if len(set(names)) < len(names) or not all(map(str.strip, names)):
        raise RequestError("a label is blank, or is given twice", "labels")
    return Question(instructions or _CLASSIFY, names, descriptions if any(descriptions) else ())


def classification_job(document: Any, question: Question, multiple: bool) -> Job:
    planner = partial(plan_questions, [question], multiple=multiple)
    source = Conversation([user_message(document)])
    names = {"messages": "texts"}
    return Job(source, SamplingParams(), None, GENERATION_OPTIONS, names, planner=planner)


def classification_of(completion: Completion, multiple: bool) -> Classification:
    if completion.error is not None:
        return Classification(None, [], {}, completion.error)
    probabilities = dict(completion.fields[0].alternatives)
    ranking = sorted(probabilities, key=lambda label: -probabilities[label])
    applying = [each for each in ranking if probabilities[each] > 0.5] if multiple else ranking[:1]
    return Classification(ranking[0], applying, probabilities)


def plan_questions(
    questions: Sequence[Question], admission: Admission, job: Job, multiple: bool = False
) -> Plan:
    """The reply has a field for each question, whose alternatives are its labels in order.

    One choice stands before the input, where many inputs share it. Other questions stand after
    the input, which they share.
    """
    assert isinstance(job.source, Conversation)
    messages, (first, *others) = job.source.messages, questions
    if others or first.is_bare:
        task, leads = _DECIDE, [_asking(each) for each in questions]
    else:
        task, leads = "\n".join([first.instructions, *_listing(first)]), [lead("label")]
    given = [each["content"] for each in messages[:1] if each["role"] == "system"]
    system = said("system", *given, task)
    request = request_for(admission, job, [*system, *messages[len(given) :]])
    needed = len(request.prompt) + max(len(admission.vocabulary.encode(each)) for each in leads)
    if needed >= admission.context_length:
        raise context_overflow(needed, admission.context_length, "messages")
    blank: list[Message] = [*system, *said("user")]
    is_topic = not (others or first.is_bare or request.images) and len(first.labels) > FEW_LABELS
    instructions = "\n".join([*given, first.instructions])
    gist = Gist.planned(admission, job, instructions) if is_topic else None
    procedure = _Deciding(questions, leads, opening_for(admission, job, blank), gist, multiple)
    return plan_for(job, replace(request, procedure=procedure))


def _listing(question: Question) -> list[str]:
    listing = "The labels: " + ", ".join(question.options)
    return [listing] if len(listing) <= _LONGEST_LISTING else []


def _asking(question: Question) -> str:
    options = {"options": question.options} if _listing(question) else {}
    return lead("answer", question=question.instructions, **options)


@dataclass(frozen=True)
class _Deciding:
    questions: Sequence[Question]
    leads: Sequence[str]
    blank: Opening
    gist: Gist | None
    multiple: bool

    def __call__(
        self, request: Request, grammar: Grammar | None, shared: Surroundings, scope: Hashable
    ) -> Inquiry[Output]:
        labeller = Labeller(request, self.blank.tokens, self.gist, Setting(shared, scope))
        yield from self.blank.read()
        fields: list[Field] = []
        for start in range(0, len(self.questions), _AT_ONCE):
            numbers = range(start, min(start + _AT_ONCE, len(self.questions)))
            fields += yield from together([self._answer(labeller, each) for each in numbers])
        return Output(request.id, fields=fields)

    def _answer(self, labeller: Labeller, number: int) -> Inquiry[Field]:
        question = self.questions[number]
        shares = yield from labeller.probabilities(question, self.leads[number])
        if self.multiple:
            shares = yield from _each_alone(labeller, question, shares)
        alternatives = list(map(Alternative, question.labels, shares))
        return Field(f"/{number}", *alternatives[int(np.argmax(shares))], None, alternatives)


def _each_alone(
    labeller: Labeller, question: Question, shares: list[float]
) -> Inquiry[list[float]]:
    """The probability that each label applies, whatever others do.

    The leaders are each put to the model. A label applies if it is the one best label, or else
    as that answer says, in so far as it is not far behind the best.
    """
    leaders, options = np.argsort(shares)[::-1][:_MOST_CHECKED].tolist(), question.options
    checks = [yes_or_no(f"Is the text about {options[at]}?") for at in leaders]
    answers = yield from together([labeller.probabilities(q, _asking(q)) for q in checks])
    alone = list(shares)
    for at, (yes, _) in zip(leaders, answers, strict=True):
        alone[at] += (1 - shares[at]) * yes * (shares[at] / max(shares)) ** 0.15
    return alone
