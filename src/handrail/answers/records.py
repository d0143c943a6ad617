"""A record while it is put together: JSON whose scalars each know their spelling and evidence."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from handrail.answers.shapes import Shape, literal_of
from handrail.runtime.fields import pointer_to, value_of
from handrail.runtime.messages import Alternative, Field, TextSpan

Node = Any
"""A `Leaf`, or a list or a dict of nodes."""
Path = tuple[str | int, ...]
Change = tuple[Path, Node | None]
"""Puts a node at a path, or with None, leaves out what is there."""


class Leaf(NamedTuple):
    """`literal` is JSON text, so that no number is rounded on the way."""

    literal: str
    probability: float
    span: TextSpan | None = None
    alternatives: Sequence[Alternative] = ()

    @property
    def value(self) -> Any:
        return value_of(self.literal)

    @property
    def is_null(self) -> bool:
        return self.literal == "null"


class _Number(str):
    pass


def read_record(text: str, fields: Sequence[Field]) -> Node:
    """A reply, with what its fields say of each scalar."""
    rated = {field.pointer: field for field in fields}

    def node(value: Any, pointer: str) -> Node:
        if isinstance(value, dict):
            return {key: node(each, pointer + pointer_to([key])) for key, each in value.items()}
        if isinstance(value, list):
            return [node(each, f"{pointer}/{at}") for at, each in enumerate(value)]
        literal = str(value) if isinstance(value, _Number) else literal_of(value)
        return Leaf(literal, *rated[pointer][2:5])

    return node(json.loads(text, parse_int=_Number, parse_float=_Number), "")


def spelt(node: Node, gap: str) -> str:
    """As JSON, with `gap` after each comma and colon."""
    if isinstance(node, dict):
        members = (f"{literal_of(key)}:{gap}{spelt(each, gap)}" for key, each in node.items())
        return "{" + f",{gap}".join(members) + "}"
    if isinstance(node, list):
        return "[" + f",{gap}".join(spelt(each, gap) for each in node) + "]"
    return str(node.literal)


def leaves_of(node: Node, path: Path = ()) -> Iterator[tuple[Path, Leaf]]:
    """The path and the leaf of each scalar, in order."""
    if isinstance(node, Leaf):
        yield path, node
    else:
        for step, member in node.items() if isinstance(node, dict) else enumerate(node):
            yield from leaves_of(member, (*path, step))


def fields_of(node: Node) -> list[Field]:
    return [Field(pointer_to(path), leaf.value, *leaf[1:]) for path, leaf in leaves_of(node)]


def get(node: Node, path: Path) -> Node | None:
    for step in path:
        node = next(iter(node[step : step + 1]), None) if isinstance(step, int) else node.get(step)
    return node


def changed(node: Node, shape: Shape, path: Path, new: Node | None) -> Node:
    """A copy with one change. Keys keep the schema's order."""
    if not path:
        return new
    step, rest = path[0], path[1:]
    member = changed(get(node, (step,)), shape.member(step), rest, new)
    if isinstance(node, list):
        assert isinstance(step, int)
        return [*node[:step], *[member] * (member is not None), *node[step + 1 :]]
    members = node | {step: member}
    order = [*shape.keys, *members] if step not in node else members
    return {key: members[key] for key in order if members.get(key) is not None}


def shifted(node: Node, offset: int) -> Node:
    """With each span `offset` characters later."""
    if isinstance(node, dict):
        return {key: shifted(each, offset) for key, each in node.items()}
    if isinstance(node, list):
        return [shifted(each, offset) for each in node]
    return node._replace(span=node.span and (node.span[0] + offset, node.span[1] + offset))
