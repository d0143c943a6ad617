"""Sampling parameters and their checks."""

import numbers
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from handrail.errors import BudgetError, RequestError, context_overflow
from handrail.limits import Limits
from handrail.sampling.stops import StopScanner
from handrail.vocabulary import Vocabulary

_INT64_MAX = (1 << 63) - 1
_MAX_BIAS = 100.0

_INTEGER_FLOORS = {
    "max_tokens": 0,
    "min_tokens": 0,
    "n": 1,
    "top_k": -1,
    "seed": -_INT64_MAX - 1,
    "logprobs": 0,
    "prompt_logprobs": 0,
}
_OPTIONAL = ("max_tokens", "seed", "logprobs", "prompt_logprobs")
_REAL_RANGES = {
    "temperature": (0, 100),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "presence_penalty": (-2, 2),
    "frequency_penalty": (-2, 2),
    "repetition_penalty": (0.001, 1000),
}
_SWITCHES = (
    "ignore_eos",
    "include_stop",
    "skip_special_tokens",
    "finish_within_limit",
    "explain_tokens",
    "masked_logprobs",
    "assist",
)


@dataclass(frozen=True, kw_only=True)
class SamplingParams:
    """How to choose tokens and when to stop.

    Construction checks types and ranges. The `check` methods add what depends on a model.
    Each raises a `RequestError` that names the field.
    """

    max_tokens: int | None = None
    min_tokens: int = 0
    n: int = 1
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    seed: int | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[Any, float] = field(default_factory=dict)
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    stop: Sequence[str] = ()
    stop_regex: Sequence[str] = ()
    stop_token_ids: Sequence[int] = ()
    ignore_eos: bool = False
    include_stop: bool = False
    skip_special_tokens: bool = True
    keep_special_tokens: Collection[str] = ()
    finish_within_limit: bool = False
    explain_tokens: bool = False
    masked_logprobs: bool = False
    assist: bool = True

    def __post_init__(self) -> None:
        clean: dict[str, Any] = {}
        for name, floor in _INTEGER_FLOORS.items():
            if getattr(self, name) is not None or name not in _OPTIONAL:
                clean[name] = _integer(getattr(self, name), name, floor)
        for name, (low, high) in _REAL_RANGES.items():
            clean[name] = _real(getattr(self, name), name, low, high)
        for name in _SWITCHES:
            if not isinstance(getattr(self, name), bool):
                raise RequestError("must be true or false", name)
        for name in ("stop", "stop_regex", "keep_special_tokens"):
            clean[name] = _texts(getattr(self, name), name)
        ids = _items(self.stop_token_ids, "stop_token_ids")
        clean["stop_token_ids"] = tuple(_integer(i, "stop_token_ids", 0) for i in ids)
        clean["logit_bias"] = _biases(self.logit_bias)
        vars(self).update(clean)
        if self.max_tokens is not None and self.min_tokens > self.max_tokens:
            raise RequestError(f"must not be above max_tokens ({self.max_tokens})", "min_tokens")

    def check(self, vocabulary: Vocabulary, limits: Limits | None = None, prompts: int = 1) -> None:
        """Checks token ids, stop patterns and everything that `limits` bounds."""
        limits = limits or Limits()
        longest_stop = max(map(len, self.stop), default=0)
        longest_pattern = max(map(len, self.stop_regex), default=0)
        for param, what, amount, limit in (
            ("n" if self.n > 1 else "prompt", "sequences", self.n * prompts, "sequences"),
            ("logprobs", "alternatives", self.logprobs or 0, "logprobs"),
            ("prompt_logprobs", "alternatives", self.prompt_logprobs or 0, "logprobs"),
            ("stop", "strings", len(self.stop), "stop_strings"),
            ("stop", "characters", longest_stop, "stop_string_chars"),
            ("stop_regex", "patterns", len(self.stop_regex), "stop_strings"),
            ("stop_regex", "characters", longest_pattern, "stop_string_chars"),
            ("stop_token_ids", "ids", len(self.stop_token_ids), "stop_token_ids"),
        ):
            if amount > (most := getattr(limits, limit)):
                raise RequestError(f"{amount} {what} are past the limit `{limit}` of {most}", param)
        _check_ids(self.stop_token_ids, vocabulary.size, "stop_token_ids")
        _check_ids(self.logit_bias, vocabulary.size, "logit_bias")
        if self.stop_regex:
            StopScanner((), self.stop_regex, limits)

    def check_prompt(
        self,
        prompt: Sequence[int],
        vocabulary: Vocabulary,
        context_length: int,
        param: str = "prompt",
    ) -> None:
        """Checks that the model can read `prompt`, and that the reply fits after it."""
        if not prompt:
            raise RequestError("the prompt has no tokens", param)
        room = context_length - len(prompt)
        if room < (0 if self.max_tokens == 0 else 1):
            raise context_overflow(len(prompt), context_length, param)
        _check_ids(prompt, vocabulary.model_size, param)
        for name in ("max_tokens", "min_tokens"):
            if (getattr(self, name) or 0) > room:
                raise RequestError(
                    f"must be at most {room}: the prompt has {len(prompt)} tokens "
                    f"and the context holds {context_length}",
                    name,
                )

    def check_budget(self, grammar: Any, prompt_length: int, context_length: int) -> None:
        """With `finish_within_limit`, checks that some valid output fits the limit."""
        if grammar is None or not self.finish_within_limit:
            return
        limit = self.token_limit(prompt_length, context_length)
        try:
            grammar.matcher(token_budget=limit)
        except BudgetError as error:
            raise RequestError(
                f"no valid output was found within {limit} tokens; {error.sufficient} are enough",
                "max_tokens",
            ) from None

    def token_limit(self, prompt_length: int, context_length: int) -> int:
        """The most tokens that the reply may have."""
        return context_length - prompt_length if self.max_tokens is None else self.max_tokens


def _integer(value: Any, name: str, floor: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise RequestError(f"expected an integer, not {type(value).__name__}", name)
    if not floor <= int(value) <= _INT64_MAX:
        raise RequestError(f"expected an integer from {floor} to {_INT64_MAX}", name)
    return int(value)


def _real(value: Any, name: str, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise RequestError(f"expected a number, not {type(value).__name__}", name)
    if value < low or not value <= high:  # true for NaN too
        raise RequestError(f"expected a number from {low} to {high}", name)
    return float(value)


def _items(value: Any, name: str) -> Collection[Any]:
    if not isinstance(value, list | tuple | set | frozenset | range):
        raise RequestError(f"expected a list, not {type(value).__name__}", name)
    return value


def _texts(value: Any, name: str) -> tuple[str, ...]:
    """The strings of `value`, less the empty ones, which clients send to mean none."""
    texts = [value] if isinstance(value, str) else _items(value, name)
    for text in texts:
        if not isinstance(text, str):
            raise RequestError(f"expected strings, not {type(text).__name__}", name)
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise RequestError(f"has a lone surrogate at position {error.start}", name) from None
    return tuple(filter(None, texts))


def _biases(biases: Any) -> dict[int, float]:
    if not isinstance(biases, Mapping):
        raise RequestError("expected a map from token ids to numbers", "logit_bias")
    clean = {}
    for key, bias in biases.items():
        if isinstance(key, str):
            if not (key.isascii() and key.isdigit() and len(key) < 20):
                raise RequestError(f"the key {key[:40]!a} is not a token id", "logit_bias")
            key = int(key)
        bias = _real(bias, "logit_bias", -1e300, 1e300)
        clean[_integer(key, "logit_bias", 0)] = max(-_MAX_BIAS, min(_MAX_BIAS, bias))
    return clean


def _check_ids(ids: Collection[int], size: int, name: str) -> None:
    for token_id in ids:
        if not (type(token_id) is int and 0 <= token_id < size):
            if (token_id := _integer(token_id, name, 0)) < size:
                continue
            raise RequestError(f"token id {token_id} is not in the range 0 to {size - 1}", name)
