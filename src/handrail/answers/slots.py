"""The places of a record that are read one by one."""

from collections.abc import Iterator
from dataclasses import dataclass

from handrail.answers.records import Node
from handrail.answers.shapes import Shape
from handrail.runtime.assist.source import words_of

_LONGEST_DESCRIPTION = 200  # characters
# Of the objects of an outline.
_MOST_KEYS = 32
_DEEPEST = 4


@dataclass(frozen=True, eq=False)
class Slot:
    """A scalar that is in no list, or a list of texts. It may be left out if it `is_optional`."""

    path: tuple[str, ...]
    shape: Shape
    is_optional: bool

    @property
    def may_be_absent(self) -> bool:
        return self.is_optional or self.shape.is_nullable

    @property
    def line(self) -> str:
        """How a form asks for it."""
        name = " ".join(word for key in self.path for word in words_of(key)) or "value"
        description = self.shape.description[:_LONGEST_DESCRIPTION]
        return f"{description} ({name}):" if description else f"{name.capitalize()}:"


def slots_of(
    node: Node, shape: Shape, path: tuple[str, ...] = (), is_optional: bool = False
) -> Iterator[Slot]:
    """The slots of the objects that a record has, whether or not it has values for them."""
    if isinstance(node, dict):
        for key in shape.keys:
            member = shape.member(key)
            yield from slots_of(node.get(key), member, (*path, key), not shape.requires(key))
    elif shape.kind != "other" and (shape.kind == "list" or not isinstance(node, list)):
        yield Slot(path, shape, is_optional)


def outline_of(shape: Shape, depth: int = 0) -> Node | None:
    """A record's objects with nothing in them, if slots alone can fill it in."""
    is_open = isinstance(shape.schema.get("additionalProperties"), dict)
    if is_open or shape.is_nullable or not 0 < len(shape.keys) <= _MOST_KEYS or depth == _DEEPEST:
        return None
    outline = {}
    for key in shape.keys:
        member = shape.member(key)
        is_label = member.has_many_options and shape.requires(key) and not member.is_nullable
        if member.kind in ("closed", "other") and not is_label:
            outline[key] = outline_of(member, depth + 1) if shape.requires(key) else None
            if outline[key] is None:
                return None
    return outline
