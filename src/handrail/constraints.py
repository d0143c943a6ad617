"""The kinds of node in a constraint's tree. Pickles name them by this module."""

from handrail.matching.composition import (
    FreeText,
    MarkerText,
    Named,
    OneOf,
    Prefixed,
    Repeat,
    Sequence,
    Tag,
    Text,
)
from handrail.matching.constraint import (
    EMBEDDED,
    Choice,
    Ebnf,
    JsonSchema,
    Lark,
    Regex,
    StructuralTag,
)

__all__ = [
    "EMBEDDED",
    "Choice",
    "Ebnf",
    "FreeText",
    "JsonSchema",
    "Lark",
    "MarkerText",
    "Named",
    "OneOf",
    "Prefixed",
    "Regex",
    "Repeat",
    "Sequence",
    "StructuralTag",
    "Tag",
    "Text",
]

for _name in set(__all__) - {"EMBEDDED"}:
    globals()[_name].__module__ = __name__
