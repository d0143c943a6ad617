"""Token ids as bytes, with the special and stop ids, read from a tokenizer."""

from handrail.vocabulary.vocabulary import Vocabulary

__all__ = ["Vocabulary"]
