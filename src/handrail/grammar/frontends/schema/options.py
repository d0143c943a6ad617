"""The options that say which of a schema's valid texts are generated."""

from dataclasses import dataclass, replace
from typing import Any

from handrail.errors import GrammarError

WHITESPACE = ("flexible", "adaptive", "compact", "spaced")


@dataclass(frozen=True)
class JsonOptions:
    """Give each new field a default: pickles that were made without it then take that."""

    extra_keys: bool = False
    """Allow keys that a schema does not declare."""
    any_order: bool = False
    """Let an object's keys come in any order."""
    whitespace: str = "flexible"
    strict_order: bool = False
    """Keep optional keys in their declared order too. `any_order` overrides it."""
    infer_types: bool = False
    """Give a schema without `type` the type that its keywords are about."""

    def __post_init__(self) -> None:
        if self.whitespace not in WHITESPACE:
            known = ", ".join(WHITESPACE)
            raise GrammarError(f"whitespace is one of {known}, not {self.whitespace!r}")

    def updated(self, **fields: Any) -> "JsonOptions":
        """A copy with the fields that are given and are not None."""
        given = {name: value for name, value in fields.items() if value is not None}
        return replace(self, **given) if given else self


DEFAULT_OPTIONS = JsonOptions()
GENERATION_OPTIONS = JsonOptions(whitespace="adaptive", infer_types=True)
"""The defaults wherever Handrail itself runs the model."""
