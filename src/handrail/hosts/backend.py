"""What the serving hosts share: one compiler, and the checks at the door."""

from collections.abc import Iterable
from typing import Any

from handrail import Compiler, Constraint, Grammar, JsonOptions, Vocabulary
from handrail.errors import RequestError, VocabularyError
from handrail.hosts.settings import HostError, Settings

ANY_OBJECT = '{"type": "object"}'


class Backend:
    def __init__(self, vocabulary: Vocabulary, settings: Settings) -> None:
        self.vocabulary = vocabulary
        self.settings = settings
        self._compiler = Compiler(vocabulary, settings.limits)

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
        settings = self.settings
        options = JsonOptions(
            settings.extra_keys, settings.any_order, settings.whitespace, settings.strict_order
        )
        return self._compiler.compile(Constraint.of(kind, source, options, settings.strict_tags))

    def check_stop_ids(self, ids: Iterable[int] | None) -> None:
        if ids:
            try:
                self.vocabulary.checked_stop_ids(ids)
            except VocabularyError as error:
                raise RequestError(str(error), "stop_token_ids") from None

    def drops_stop_strings(self, grammar: Grammar) -> bool:
        """Hosts stop at a string without asking the grammar, and call the cut reply complete."""
        return ends_itself(grammar) or not self.settings.keep_stop_strings

    def without_text(self, ids: Iterable[int] | None) -> list[int]:
        """The stop ids that are no part of any text."""
        return [token_id for token_id in ids or () if not self.vocabulary.tokens[token_id]]


def ends_itself(grammar: Grammar) -> bool:
    """Whether a stop string, or a stop id that is text, could only cut this grammar's text."""
    return grammar.constraint.kind in ("json_schema", "choice")
