"""What the serving hosts share: one compiler, and the checks at the door."""

from collections.abc import Iterable
from typing import Any

from handrail import Compiler, Constraint, Grammar, JsonOptions, Vocabulary
from handrail.constraints import StructuralTag
from handrail.errors import RequestError, VocabularyError
from handrail.hosts.settings import HostError, Settings

ANY_OBJECT = '{"type": "object"}'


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
        """`kind` names a method of `Constraint`, or is "grammar" for EBNF or Lark."""
        constraint = Constraint.of(kind, source, self._options, self.settings.strict_tags)
        return self._compiler.compile(constraint)

    def frame(self, grammar: Grammar, tag: dict[str, Any]) -> Grammar:
        """The structural tag in which each `EMBEDDED` format is exactly `grammar`."""
        framed = StructuralTag.of_tag(tag, self._options, embedded=grammar.constraint)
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


def ends_itself(grammar: Grammar) -> bool:
    """Whether a stop string, or a stop id that is text, could only cut this grammar's text."""
    return grammar.constraint.kind in ("json_schema", "choice")
