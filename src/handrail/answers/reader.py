"""The procedure of an extraction, as it runs in the engine."""

import json
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from handrail.answers import settling
from handrail.answers.cues import Cues
from handrail.answers.form import MOST_ITEMS, Candidate, Form, Slot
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
from handrail.matching.compiler import Grammar
from handrail.matching.constraint import JsonSchema
from handrail.runtime.decoding import Surroundings
from handrail.runtime.messages import Output, Request
from handrail.runtime.probes import Inquiry, together

_MOST_SLOTS = 128
_AT_ONCE = 32  # slots
_DEEPEST = 4  # objects within objects, that the form fills in alone
_SHORT = 600  # characters of a text whose lists the form may read alone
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


class _Reader:
    def __init__(
        self, request: Request, grammar: Grammar, plan: Extracting, setting: Setting
    ) -> None:
        constraint = request.constraint
        assert isinstance(constraint, JsonSchema)
        schema = json.loads(constraint.source)
        self._request, self._grammar, self._plan, self._setting = request, grammar, plan, setting
        self._shape = Shape.of(schema, schema)
        self._outline = _outline(self._shape)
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
        readings: Readings = {}
        labelled: dict[Path, Node | None] = {}
        if self._outline is not None:
            slots = self._slots(self._outline)
            readings = yield from self._read_form(part, slots)
            labelled = yield from self._label(part, request, slots)
            changes = [*settling.settled(None, readings, Cues(part.text, slots))]
            record = self._changed(self._outline, [*changes, *labelled.items()])
            if _is_sure(record, readings, part.text) and self._fits_limit(record):
                return shifted(record, part.start), None
        yield from part.joint.read()
        reply = yield from read_jointly(request, self._grammar, self._setting)
        record = read_record(reply.text, reply.fields)
        record = self.revised(record, without_repeats(record))
        record = self.revised(record, grounded(record, self._shape, part.text))
        slots = self._slots(record)
        cues = Cues(part.text, slots)
        closed = {slot: get(record, slot.path) for slot in slots if slot.shape.kind == "closed"}
        if self._outline is None:
            readings = yield from self._read_form(part, slots)
            unsaid = [s for s, leaf in closed.items() if leaf and not (leaf.is_null or leaf.span)]
            labelled = yield from self._label(part, request, unsaid)
        readings = {s: each for s, each in readings.items() if not _is_long(get(record, s.path))}
        changes = [*settling.settled(record, readings, cues), *labelled.items()]
        for slot, leaf in closed.items():
            if slot.path not in labelled and isinstance(leaf, Leaf) and leaf.alternatives:
                changes.append(settling.reweighed(slot, leaf, cues))
        record = self.revised(record, changes)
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
        return list(islice(_slots(record, self._shape), _MOST_SLOTS))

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


def _outline(shape: Shape, depth: int = 0) -> Node | None:
    """A record's objects with nothing in them, if slots alone can fill it in."""
    is_open = isinstance(shape.schema.get("additionalProperties"), dict)
    if is_open or shape.is_nullable or not 0 < len(shape.keys) <= _AT_ONCE or depth == _DEEPEST:
        return None
    outline = {}
    for key in shape.keys:
        member = shape.member(key)
        is_label = member.has_many_options and shape.requires(key) and not member.is_nullable
        if member.kind in ("closed", "other") and not is_label:
            outline[key] = _outline(member, depth + 1) if shape.requires(key) else None
            if outline[key] is None:
                return None
    return outline


def _is_sure(record: Node, readings: Readings, text: str) -> bool:
    """Whether the form may stand alone. It may miss the items of a list that is long or strewn."""
    for slot, candidates in readings.items():
        is_plain = 0 < len(candidates) < MOST_ITEMS and len(text) <= _SHORT
        if slot.shape.kind == "list" and not is_plain:
            return False
    return all(leaf.alternatives or leaf.probability >= _SURE for _, leaf in leaves_of(record))


def _is_long(node: Node | None) -> bool:
    return isinstance(node, list) and len(node) > MOST_ITEMS


def _slots(
    node: Node, shape: Shape, path: tuple[str, ...] = (), is_optional: bool = False
) -> Iterator[Slot]:
    """The slots of the objects that a record has, whether or not it has values for them."""
    if isinstance(node, dict):
        for key in shape.keys:
            member = shape.member(key)
            yield from _slots(node.get(key), member, (*path, key), not shape.requires(key))
    elif shape.kind != "other" and (shape.kind == "list" or not isinstance(node, list)):
        yield Slot(path, shape, is_optional)
