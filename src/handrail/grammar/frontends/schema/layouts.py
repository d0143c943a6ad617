"""The layouts of JSON, and the adaptive one, which the model chooses and is then held to.

A fixed layout saves decode steps, since its whitespace is forced. But where it masks the line break
that a model wants after `[`, what is left of the probability goes to `]` or to an empty string. So
the adaptive layout leaves a choice just after an opening mark, and forces every other gap:

- The root is compact, or it is spaced. Compact text has no further choices.
- In spaced text, an array or an object is *tight* (`[1, 2]`), *padded* (`[ 1, 2 ]`), or *broken*
  into indented lines. The outermost broken one chooses the unit of indentation.
- An object that needs a key has no choice, since nothing but its layout is at stake. It opens as
  the object around it did, or as the first item of its array did.
"""

from functools import cache, lru_cache
from typing import NamedTuple

from handrail.grammar.frontends.schema.algebra import shapes_of
from handrail.grammar.frontends.schema.nodes import Node, scalars_of
from handrail.grammar.frontends.schema.scalars import ARRAY, OBJECT
from handrail.grammar.frontends.schema.syntax import MAX_INDENT, JsonSyntax, Lowering
from handrail.grammar.terms import NEVER, Lazy, Term, alt, literal, seq, words

TIGHT, PADDED, BROKEN = "", " ", "\n"
UNITS = ("", " ", "  ", "   ", "    ", "\t")


class JsonLayout(NamedTuple):
    """How one array or object is laid out."""

    style: str = TIGHT
    indent: str = ""  # of the lines that its members are on
    unit: str | None = None  # None until something is broken
    objects: str | None = None  # the style that objects inside it are held to, if any

    @property
    def gap(self) -> str:
        """The whitespace after the opening mark."""
        return self.style + self.indent if self.style == BROKEN else self.style

    def inner(self) -> list["JsonLayout"]:
        """The layouts that an array or an object inside this one can have, the tight one first."""
        found = [JsonLayout(style, self.indent, self.unit) for style in (TIGHT, PADDED)]
        for unit in UNITS if self.unit is None else [self.unit]:
            if len(self.indent + unit) <= MAX_INDENT:  # so layouts are finite in number
                found.append(JsonLayout(BROKEN, self.indent + unit, unit))
        return found


class AdaptiveSyntax(JsonSyntax):
    """The marks of one array or object in spaced text, from after its first gap."""

    def __init__(self, layout: JsonLayout) -> None:
        super().__init__("spaced")
        self.inner = layout.inner()
        self.objects = layout.objects
        before_close = layout.gap.removesuffix(layout.unit or "")
        if layout.style == BROKEN:
            self.next_key, self.next_item = literal(f',{layout.gap}"'), literal(f",{layout.gap}")
        else:
            before_close = layout.style
        self.object_close = literal(before_close + "}")
        self.array_close = literal(before_close + "]")

    def contents(self, node: Node, lowering: Lowering, kind: int) -> Term:
        layouts = self.inner
        if kind == OBJECT and all(shape.required for shape in shapes_of(node, OBJECT)):
            layouts = [each for each in layouts if each.style == self.objects] or layouts
        opening = Opening(node, lowering, kind, layouts)
        return NEVER if opening.way_out() is NEVER else opening


_adaptive = cache(AdaptiveSyntax)


class RootSyntax(JsonSyntax):
    """Follows the compact and the spaced text together, until a gap tells them apart."""

    def contents(self, node: Node, lowering: Lowering, kind: int) -> Term:
        both = (json_syntax("compact"), _adaptive(JsonLayout()))
        return alt(syntax.contents(node, lowering, kind) for syntax in both)


class Opening(Lazy):
    """The first gap of an array or an object, and the rest of it in the layout that this picks."""

    name = "layout"

    def __init__(
        self, node: Node, lowering: Lowering, kind: int, layouts: list[JsonLayout]
    ) -> None:
        self.node, self.lowering, self.kind = node, lowering, kind
        self.layouts = {layout.gap.encode(): layout for layout in layouts}
        self._rests: dict[bytes, Term] = {}
        gap = layouts[0].gap.encode()
        self._first = seq(literal(gap), self._rest(gap))

    def _rest(self, gap: bytes) -> Term:
        if gap not in self._rests:
            layout, node = self.layouts[gap], self.node
            styles: tuple[str | None, ...] = (layout.style,)
            if self.kind == ARRAY:  # all three are followed, until the first item picks one
                items = {scalars_of(shape.rest).kinds for shape in shapes_of(node, ARRAY)}
                styles = (TIGHT, PADDED, BROKEN) if items == {OBJECT} else (None,)
            syntaxes = [_adaptive(layout._replace(objects=style)) for style in styles]
            self._rests[gap] = alt(
                self.lowering.containers(node, syntax, self.kind) for syntax in syntaxes
            )
        return self._rests[gap]

    def expand(self) -> Term:
        return alt([self._first, words(sorted(list(self.layouts)[1:]), self._rest)])

    def way_out(self) -> Term:
        return self._first


@lru_cache(maxsize=32)
def json_syntax(whitespace: str = "flexible", max_whitespace: int | None = None) -> JsonSyntax:
    if whitespace == "adaptive" and max_whitespace is None:
        return RootSyntax("spaced")
    return JsonSyntax(whitespace, max_whitespace)
