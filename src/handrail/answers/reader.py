"""The procedure of an extraction, as it runs in the engine."""

import json
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from handrail.answers import settling
from handrail.answers.cues import SHORT, Cues
from handrail.answers.form import MOST_ITEMS, Candidate, Form
from handrail.answers.gist import Gist
from handrail.answers.grounding import grounded, without_repeats
from handrail.answers.joint import read_jointly
from handrail.answers.labels import Labeller, Question, lead
from handrail.answers.parts import additions
from handrail.answers.procedures import Opening, Setting
from handrail.answers.records import (
    Change,
    Leaf,
    Node,
    Path,
    changed,
    fields_of,
    get,
    leaves_of,
    read_record,
    shifted,
    spelt,
)
from handrail.answers.rows import mended_rows
from handrail.answers.shapes import Shape
from handrail.answers.slots import Slot, outline_of, slots_of
from handrail.matching.compiler import Grammar
from handrail.matching.constraint import JsonSchema
from handrail.runtime.decoding import Surroundings
from handrail.runtime.messages import Output, Request
from handrail.runtime.probes import Inquiry, together

_MOST_SLOTS = 128
_AT_ONCE = 32  # slots
_SURE = 0.7  # the probability of every value, from which the form needs no second opinion
_CHUNK = 64  # bytes that a matcher takes in one step

Readings = dict[Slot, list[Candidate]]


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
    gist: Gist | None

    def __call__(
        self, request: Request, grammar: Grammar, shared: Surroundings, scope: Hashable
    ) -> Inquiry[Output]:
        reader = _Reader(request, grammar, self, Setting(shared, scope))
        record, first = yield from reader.read(self.parts[0])
        is_steered = first is not None and first.steered
        for part in self.parts[1:]:  # one at a time, so that the cache need hold no more
            other, reply = yield from reader.read(part)
            record = reader.revised(record, additions(record, other))
            is_steered |= reply is not None and reply.steered
        text, fields = spelt(record, reader.gap), fields_of(record)
        if first and not reader.fits(record):  # the grammar takes only the model's own spelling
            text, fields = first.text, first.fields
        output = Output(request.id, shared.vocabulary.encode(text), text, fields=fields)
        return replace(output, steered=is_steered, finish_reason="length" if is_steered else "stop")


class _Apart(NamedTuple):
    """What the slots gave, each read on its own."""

    form: Readings
    labels: dict[Path, Node | None]


class _Reader:
    def __init__(
        self, request: Request, grammar: Grammar, plan: Extracting, setting: Setting
    ) -> None:
        constraint = request.constraint
        assert isinstance(constraint, JsonSchema)
        schema = json.loads(constraint.source)
        self._request, self._grammar, self._plan, self._setting = request, grammar, plan, setting
        self._shape = Shape.of(schema, schema)
        self._outline = outline_of(self._shape)
        self.gap = "" if constraint.options.whitespace == "compact" else " "

    def read(self, part: Part) -> Inquiry[tuple[Node, Output | None]]:
        """A valid record of one part, and its joint reading, if it needed one."""
        request = replace(
            self._request,
            prompt=part.joint.tokens,
            reuse_points=part.joint.reuse_points,
            user_text=part.text,
            procedure=None,
        )
        apart = None
        if self._outline is not None:
            slots = self._slots(self._outline)
            apart = yield from self._read_apart(part, request, slots)
            changes = settling.settled(None, apart.form, Cues(part.text, slots))
            record = self._changed(self._outline, [*changes, *apart.labels.items()])
            if _is_sure(record, apart.form, part.text) and self._fits_limit(record):
                return shifted(record, part.start), None
        yield from part.joint.read()
        reply = yield from read_jointly(request, self._grammar, self._setting)
        record = read_record(reply.text, reply.fields)
        record = self.revised(record, without_repeats(record))
        record = self.revised(record, grounded(record, self._shape, part.text))
        slots = self._slots(record)
        if apart is None:
            asked = [
                s for s in slots if s.shape.kind != "closed" or _is_judged(get(record, s.path))
            ]
            apart = yield from self._read_apart(part, request, asked)
        record = self.revised(record, _settled(record, slots, apart, part.text))
        record = self.revised(record, mended_rows(record, self._shape, part.text))
        return shifted(record, part.start), reply

    def revised(self, record: Node, changes: Iterable[Change]) -> Node:
        """The record with all the changes, or if that is not valid, with those that keep it so."""
        changes = list(changes)
        whole = self._changed(record, changes)
        if not changes or self.fits(whole):
            return whole
        if half := len(changes) // 2:
            return self.revised(self.revised(record, changes[:half]), changes[half:])
        return record

    def fits(self, record: Node) -> bool:
        matcher, text = self._grammar.matcher(), spelt(record, self.gap).encode(errors="replace")
        chunks = (text[at : at + _CHUNK] for at in range(0, len(text), _CHUNK))
        return all(map(matcher.accept_text, chunks)) and bool(matcher.is_complete)

    def _fits_limit(self, record: Node) -> bool:
        length = len(self._setting.shared.vocabulary.encode(spelt(record, self.gap)))
        return length < (self._request.params.max_tokens or 0) and self.fits(record)

    def _changed(self, record: Node, changes: Iterable[Change]) -> Node:
        for path, new in changes:
            record = changed(record, self._shape, path, new)
        return record

    def _slots(self, record: Node) -> list[Slot]:
        return list(islice(slots_of(record, self._shape), _MOST_SLOTS))

    def _read_apart(self, part: Part, request: Request, slots: list[Slot]) -> Inquiry[_Apart]:
        form = yield from self._read_form(part, slots)
        return _Apart(form, (yield from self._label(part, request, slots)))

    def _read_form(self, part: Part, slots: list[Slot]) -> Inquiry[Readings]:
        form = Form(part.form.tokens, part.text, self._setting.shared.vocabulary)
        slots = [slot for slot in slots if slot.shape.kind != "closed"]
        found: list[list[Candidate]] = []
        if slots:
            yield from part.form.read()
        for start in range(0, len(slots), _AT_ONCE):
            found += yield from together(list(map(form.read, slots[start : start + _AT_ONCE])))
        return dict(zip(slots, found, strict=True))

    def _label(
        self, part: Part, request: Request, slots: list[Slot]
    ) -> Inquiry[dict[Path, Node | None]]:
        """Rates the options of each slot that has many, as `classify` would."""
        changes = []
        if slots := [slot for slot in slots if slot.shape.has_many_options]:
            yield from together([part.joint.read(), self._plan.blank.read()])
        for slot in slots:
            labeller = Labeller(request, self._plan.blank.tokens, self._plan.gist, self._setting)
            question = Question("", list(map(str, slot.shape.options)))
            shares = yield from labeller.probabilities(question, lead(("label", *slot.path)[-1]))
            changes.append(settling.rated(slot, slot.shape.options, shares))
        return dict(changes)


def _is_sure(record: Node, readings: Readings, text: str) -> bool:
    """Whether the form may stand alone. It may miss the items of a list that is long or strewn."""
    for slot, candidates in readings.items():
        is_plain = 0 < len(candidates) < MOST_ITEMS and len(text) <= SHORT
        if slot.shape.kind == "list" and not is_plain:
            return False
    return all(leaf.alternatives or leaf.probability >= _SURE for _, leaf in leaves_of(record))


def _is_judged(node: Node | None) -> bool:
    """Whether it is a value that the text does not spell out."""
    return isinstance(node, Leaf) and not (node.is_null or node.span)


def _settled(joint: Node, slots: list[Slot], apart: _Apart, text: str) -> Iterator[Change]:
    """A list that is longer than the form reads stays as the joint reading has it."""
    cues, form = Cues(text, slots), {}
    for slot, candidates in apart.form.items():
        if not (isinstance(own := get(joint, slot.path), list) and len(own) > MOST_ITEMS):
            form[slot] = candidates
    yield from settling.settled(joint, form, cues)
    yield from apart.labels.items()
    for slot in slots:
        own = get(joint, slot.path)
        is_closed = slot.shape.kind == "closed" and slot.path not in apart.labels
        if is_closed and isinstance(own, Leaf) and own.alternatives:
            yield settling.reweighed(slot, own, cues)
