"""What a front end knows besides its source."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from handrail.limits import Limits

if TYPE_CHECKING:
    from handrail.vocabulary import Vocabulary


@dataclass
class Context:
    vocabulary: "Vocabulary"
    limits: Limits = field(default_factory=Limits)
    notes: list[str] = field(default_factory=list)
    """Narrowings and unknown formats, for the user to read."""
    memo: dict[Any, Any] = field(default_factory=dict)
    """What the parts of one constraint share, by the value that it was made from."""
    names_as_text: bool = False
    """Whether special tokens match as text here, so that a schema must shut them out."""
