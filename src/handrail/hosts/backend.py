"""What the serving hosts share: one compiler, and the checks at the door."""

import re
from collections.abc import Iterable
from typing import Any

from handrail import Compiler, Constraint, Grammar, JsonOptions, Vocabulary
from handrail.constraints import Ebnf, MarkerText, Regex, StructuralTag
from handrail.errors import RequestError, VocabularyError
from handrail.grammar.frontends.markers import markers_of
from handrail.hosts.settings import HostError, Settings

ANY_OBJECT = '{"type": "object"}'
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4}))?")


class Backend:
    """Compiles a host's requests for one vocabulary, with the settings of its environment."""

    def __init__(self, vocabulary: Vocabulary, settings: Settings) -> None:
        self.vocabulary = vocabulary
        self.settings = settings
        self._compiler = Compiler(vocabulary, settings.limits)
        self._options = JsonOptions(
            settings.extra_keys, settings.any_order, settings.whitespace, settings.strict_order
        )

    @classmethod
    def for_tokenizer(
        cls,
        tokenizer: Any,
        vocab_size: int | None,
        stop_token_ids: Iterable[int] | None = None,
        defaults: Settings | None = None,
    ) -> "Backend":
        settings = (defaults or Settings()).with_environment()
        try:
            vocabulary = Vocabulary.from_huggingface(tokenizer, vocab_size, stop_token_ids)
        except VocabularyError as error:
            raise HostError(f"Handrail cannot serve this model: {error}") from error
        return cls(vocabulary, settings)

    def clear(self) -> None:
        """Forgets every compiled grammar. Requests in flight keep theirs."""
        self._compiler.clear_cache()

    def compile(self, kind: str, source: Any) -> Grammar:
        """`kind` names a method of `Constraint`, or is "grammar" for EBNF or Lark.

        The hosts write their tool grammars for XGrammar, where a marker token matches as its text.
        So it does here, in a structural tag, and in a regex or EBNF that spells out a marker.
        """
        constraint = Constraint.of(kind, source, self._options, self.settings.strict_tags)
        if isinstance(constraint, StructuralTag) or self._spells_a_marker(constraint):
            constraint = MarkerText(constraint)
        return self._compiler.compile(constraint)

    def frame(self, grammar: Grammar, tag: dict[str, Any]) -> Grammar:
        """The structural tag in which each `EMBEDDED` format is exactly `grammar`.

        A frame names its tokens by id, and none of them may pass for the answer's text.
        """
        framed = StructuralTag.of_tag(tag, self._options, embedded=requested(grammar))
        return self._compiler.compile(framed)

    def check_stop_ids(self, ids: Iterable[int] | None) -> None:
        if ids:
            try:
                self.vocabulary.checked_stop_ids(ids)
            except VocabularyError as error:
                raise RequestError(str(error), "stop_token_ids") from None

    def without_text(self, ids: Iterable[int] | None) -> list[int]:
        """The stop ids that are no part of any text."""
        return [token_id for token_id in ids or () if not self.vocabulary.tokens[token_id]]

    def _spells_a_marker(self, constraint: Constraint) -> bool:
        if not isinstance(constraint, Regex | Ebnf):
            return False
        text = _ESCAPE.sub(lambda m: chr(int(m[1], 16)) if m[1] else "", constraint.source)
        return markers_of(self.vocabulary).occur_in(text)


def requested(grammar: Grammar) -> Constraint:
    """The constraint as the request gave it."""
    constraint = grammar.constraint
    return constraint.body if isinstance(constraint, MarkerText) else constraint


def needs_markers_shown(grammar: Grammar) -> bool:
    """Whether the reply would break its regex or EBNF if the host left special tokens out of it."""
    return grammar.constraint.kind == "marker_text" and requested(grammar).kind != "structural_tag"


def ends_itself(grammar: Grammar) -> bool:
    """Whether a stop string, or a stop id that is text, could only cut this grammar's text."""
    return grammar.constraint.kind in ("json_schema", "choice")
