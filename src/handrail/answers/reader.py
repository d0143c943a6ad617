"""The procedure of an extraction, as it runs in the engine."""

import json
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from handrail.answers import settling
from handrail.answers.form import Form, Reading, Slot
from handrail.answers.grounding import grounded, without_repeats
from handrail.answers.joint import read_jointly
from handrail.answers.labels import Labeller, Question, lead
from handrail.answers.parts import additions
from handrail.answers.procedures import Opening, Setting
from handrail.answers.records import Change, Node, changed, fields_of, read_record, shifted, spelt
from handrail.answers.shapes import Shape
from handrail.matching.compiler import Grammar
from handrail.matching.constraint import JsonSchema
from handrail.runtime.decoding import Surroundings
from handrail.runtime.messages import Output, Request
from handrail.runtime.probes import Inquiry, together

_FEW = 12  # options. More are rated as labels
_MOST_SLOTS = 128
_AT_ONCE = 32  # slots
_CHUNK = 64  # bytes that a matcher takes in one step


class Part(NamedTuple):
    """A stretch of the text from `start` on, with the prompts of its two readings."""

    start: int
    text: str
    joint: Opening
    form: Opening


@dataclass(frozen=True)
class Extracting:
    """`blank` is the prompt of a joint reading with no text."""

    parts: Sequence[Part]
    blank: Opening

    def __call__(
        self, request: Request, grammar: Grammar, shared: Surroundings, scope: Hashable
    ) -> Inquiry[Output]:
        reader = _Reader(request, grammar, self.blank, Setting(shared, scope))
        record, first = yield from reader.read(self.parts[0])
        is_steered = first.steered
        for part in self.parts[1:]:  # one at a time, so that the cache need hold no more
            other, reply = yield from reader.read(part)
            record = reader.revised(record, additions(record, other))
            is_steered |= reply.steered
        text, fields = spelt(record, reader.gap), fields_of(record)
        if not reader.fits(record):  # the grammar takes no other spelling than the model's own
            text, fields = first.text, first.fields
        output = Output(request.id, shared.vocabulary.encode(text), text, fields=fields)
        return replace(output, steered=is_steered, finish_reason="length" if is_steered else "stop")


class _Reader:
    def __init__(
        self, request: Request, grammar: Grammar, blank: Opening, setting: Setting
    ) -> None:
        constraint = request.constraint
        assert isinstance(constraint, JsonSchema)
        schema = json.loads(constraint.source)
        self._request, self._grammar, self._blank, self._setting = request, grammar, blank, setting
        self._shape = Shape.of(schema, schema)
        self.gap = "" if constraint.options.whitespace == "compact" else " "

    def read(self, part: Part) -> Inquiry[tuple[Node, Output]]:
        """A valid record of one part, and the joint reading that it began as."""
        request = replace(
            self._request, prompt=part.joint.tokens, user_text=part.text, procedure=None
        )
        if part.start:
            yield from part.joint.read()
        reply = yield from read_jointly(request, self._grammar, self._setting)
        record = read_record(reply.text, reply.fields)
        record = self.revised(record, without_repeats(record))
        record = self.revised(record, grounded(record, self._shape, part.text))
        slots = list(islice(_slots(record, self._shape), _MOST_SLOTS))
        few = [slot for slot in slots if len(slot.shape.options) <= _FEW]
        many = [slot for slot in slots if len(slot.shape.options) > _FEW]
        readings = yield from self._read_form(part, few)
        changes = list(settling.settled(record, few, readings))
        if many:
            yield from self._blank.read()
        for slot in many:
            labeller = Labeller(request, self._blank.tokens, self._setting)
            question = Question("", list(map(str, slot.shape.options)))
            shares = yield from labeller.probabilities(question, lead(("label", *slot.path)[-1]))
            changes.append(settling.rated(slot, record, shares))
        return shifted(self.revised(record, changes), part.start), reply

    def _read_form(self, part: Part, slots: list[Slot]) -> Inquiry[list[Reading]]:
        form = Form(part.form.tokens, part.text, self._setting.shared.vocabulary)
        readings: list[Reading] = []
        if slots:
            yield from part.form.read()
        for start in range(0, len(slots), _AT_ONCE):
            readings += yield from together(list(map(form.read, slots[start : start + _AT_ONCE])))
        return readings

    def revised(self, record: Node, changes: Iterable[Change]) -> Node:
        """The record with all the changes, or if that is not valid, with those that keep it so."""
        changes, whole = list(changes), record
        for path, new in changes:
            whole = changed(whole, self._shape, path, new)
        if not changes or self.fits(whole):
            return whole
        if half := len(changes) // 2:
            return self.revised(self.revised(record, changes[:half]), changes[half:])
        return record

    def fits(self, record: Node) -> bool:
        matcher, text = self._grammar.matcher(), spelt(record, self.gap).encode(errors="replace")
        chunks = (text[at : at + _CHUNK] for at in range(0, len(text), _CHUNK))
        return all(map(matcher.accept_text, chunks)) and bool(matcher.is_complete)


def _slots(
    node: Node, shape: Shape, path: tuple[str, ...] = (), is_optional: bool = False
) -> Iterator[Slot]:
    """The scalars of the objects that the joint reading has, whether or not it has them."""
    if isinstance(node, dict):
        for key in shape.keys:
            member = shape.member(key)
            yield from _slots(node.get(key), member, (*path, key), not shape.requires(key))
    elif shape.kind != "other" and not isinstance(node, list):
        yield Slot(path, shape, is_optional)
