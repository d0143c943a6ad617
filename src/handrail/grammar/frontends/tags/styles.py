"""The content styles: each model family's spelling of a JSON value, as a table."""

from dataclasses import dataclass

from handrail.grammar.frontends.schema import (
    ALL,
    ARRAY,
    BOOLEAN,
    INTEGER,
    NULL,
    NUMBER,
    OBJECT,
    STRING,
)


@dataclass(frozen=True)
class Markup:
    """A member is `opener` KEY head VALUE `closer`, and a string VALUE is raw text."""

    opener: str
    heads: tuple[tuple[str, int], ...]
    """Each way to lead from the key to the value, with the JSON types that it announces."""
    closer: str
    """`{key}` stands for the member's key."""
    key_closer: str = ""
    """Comes between the key and the head, with whitespace after it."""
    item_heads: tuple[tuple[str, int], ...] = ()
    """The same for an array item. Without these, nested values are JSON."""
    reserved: str = '<>"'
    """Characters that no key holds."""
    padded: bool = True
    """Whitespace may surround a value that is not a string."""
    templated: bool = False
    """As Jinja prints it: a string may stand on its own lines, and constants may be Python's."""


def _heads(template: str, **kinds: int) -> tuple[tuple[str, int], ...]:
    return tuple((template.format(label), mask) for label, mask in kinds.items())


def _deepseek(name: str) -> Markup:
    heads = _heads('" string="{}">', true=STRING, false=ALL & ~STRING)
    return Markup(f'<{name} name="', heads, f"</{name}>")


_COHERE_TYPES = {"raw": STRING, "json": NULL | BOOLEAN | NUMBER, "dict": OBJECT, "list": ARRAY}
MINIMAX = "]<]minimax[>["  # stands before each of its tags

MARKUPS = {
    "qwen_xml": Markup("<parameter=", ((">", ALL),), "</parameter>", templated=True),
    "minimax_xml": Markup('<parameter name="', (('">', ALL),), "</parameter>"),
    "minimax_m3_xml": Markup(
        f"{MINIMAX}<",
        ((">", ALL),),
        MINIMAX + "</{key}>",
        item_heads=((f"{MINIMAX}<item>", ALL),),
        reserved='<>"/',
        padded=False,
    ),
    "deepseek_xml": _deepseek("｜DSML｜parameter"),
    "deepseek_v4_1_xml": _deepseek("｜DSML｜ parameter"),
    "glm_xml": Markup("<arg_key>", (("<arg_value>", ALL),), "</arg_value>", "</arg_key>"),
    "cohere_xml": Markup(
        '<cofl:value name="',
        _heads('" type="{}">', **_COHERE_TYPES),
        "</cofl:value>",
        item_heads=_heads('<cofl:value type="{}">', **_COHERE_TYPES),
        reserved='<>"&',
    ),
    "kimi_k3_xml": Markup(
        '<|open|>argument key="',
        _heads(
            '" type="{}"<|sep|>',
            string=STRING,
            number=NUMBER,
            integer=INTEGER,
            boolean=BOOLEAN,
            null=NULL,
            array=ARRAY,
            object=OBJECT,
        ),
        "<|close|>argument<|sep|>",
        reserved='<>"&',
    ),
}
GEMMA_QUOTE = '<|"|>'
STYLES = ("json", *MARKUPS, "gemma", "pythonic")
