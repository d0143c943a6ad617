"""Exact, fast structured output for language models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from handrail import _compiled, constraints  # noqa: F401
from handrail.errors import (
    BudgetError,
    GrammarError,
    HandrailError,
    MatcherError,
    OutputError,
    RequestError,
    VocabularyError,
    WorkLimitError,
)
from handrail.grammar.frontends.schema.options import JsonOptions
from handrail.grammar.frontends.schema.quotes import Quote
from handrail.limits import Limits
from handrail.matching.bitmask import allocate_bitmask, apply_bitmask
from handrail.matching.compiler import Compiler, Grammar
from handrail.matching.constraint import Constraint
from handrail.matching.explain import Mismatch, explain
from handrail.matching.matcher import Matcher, fill_bitmasks, fill_draft_bitmasks
from handrail.matching.sample import sample
from handrail.vocabulary import Vocabulary

if TYPE_CHECKING:
    from handrail.llm import LLM as LLM
    from handrail.llm import Classification as Classification
    from handrail.llm import Extraction as Extraction
    from handrail.llm import Prompt as Prompt
    from handrail.llm import Steered as Steered
    from handrail.sampling import SamplingParams

__version__ = "0.1.0"

__all__ = [
    "BudgetError",
    "Compiler",
    "Constraint",
    "Grammar",
    "GrammarError",
    "HandrailError",
    "JsonOptions",
    "Limits",
    "Matcher",
    "MatcherError",
    "Mismatch",
    "OutputError",
    "Quote",
    "RequestError",
    "SamplingParams",
    "Vocabulary",
    "VocabularyError",
    "WorkLimitError",
    "allocate_bitmask",
    "apply_bitmask",
    "explain",
    "fill_bitmasks",
    "fill_draft_bitmasks",
    "sample",
]

# Pickles name these by the package, so that they outlive any move of a module.
for _pickled in (Constraint, Grammar, JsonOptions, Limits, Vocabulary):
    _pickled.__module__ = __name__

# Imported on first use: `LLM` needs torch.
_LAZY = {
    "LLM": "handrail.llm",
    "Classification": "handrail.llm",
    "Extraction": "handrail.llm",
    "Prompt": "handrail.llm",
    "Steered": "handrail.llm",
    "SamplingParams": "handrail.sampling",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'handrail' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
