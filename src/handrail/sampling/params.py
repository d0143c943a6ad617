"""Sampling parameters and their checks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator as After
from pydantic import BeforeValidator as Before
from pydantic import Field, StrictBool, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from handrail.errors import BudgetError, RequestError, context_overflow
from handrail.limits import Limits
from handrail.sampling.stops import StopScanner
from handrail.vocabulary import Vocabulary

_INT64_MAX = (1 << 63) - 1
_MAX_BIAS = 100.0


def _builtin(value: Any) -> Any:
    """NumPy's numbers as Python's, which alone pass a strict check."""
    return value.item() if isinstance(value, np.generic) else value


def _listed(value: Any) -> Any:
    """One string stands for a list of it. Clients send an empty one to mean none."""
    items = [value] if isinstance(value, str) else value
    return [item for item in items if item != ""] if isinstance(items, _LISTS) else items


def _token_id(key: Any) -> Any:
    """The keys of a JSON object are strings."""
    is_digits = isinstance(key, str) and key.isascii() and key.isdigit() and len(key) < 20
    return int(key) if is_digits else key


def _clamped(bias: float) -> float:
    return max(-_MAX_BIAS, min(_MAX_BIAS, bias))


_LISTS = list | tuple | set | frozenset | range
Integer = Annotated[int, Field(strict=True, ge=-_INT64_MAX - 1, le=_INT64_MAX), Before(_builtin)]
Count = Annotated[Integer, Field(ge=0)]
Real = Annotated[float, Field(strict=True, allow_inf_nan=False), Before(_builtin)]
Share = Annotated[Real, Field(ge=0, le=1)]
Penalty = Annotated[Real, Field(ge=-2, le=2)]
Text = Annotated[str, Field(strict=True, min_length=1)]  # the bound also refuses lone surrogates
Texts = Annotated[Sequence[Text], Before(_listed), After(tuple)]
Biases = Mapping[Annotated[Count, Before(_token_id)], Annotated[Real, After(_clamped)]]


@dataclass(frozen=True, kw_only=True)
class SamplingParams:
    """How to choose tokens and when to stop.

    Construction checks types and ranges. The `check` methods add what depends on a model.
    Each raises a `RequestError` that names the field.
    """

    max_tokens: Count | None = None
    min_tokens: Count = 0
    n: Annotated[Integer, Field(ge=1)] = 1
    temperature: Annotated[Real, Field(ge=0, le=100)] = 1.0
    top_p: Share = 1.0
    top_k: Annotated[Integer, Field(ge=-1)] = 0
    min_p: Share = 0.0
    seed: Integer | None = None
    presence_penalty: Penalty = 0.0
    frequency_penalty: Penalty = 0.0
    repetition_penalty: Annotated[Real, Field(ge=0.001, le=1000)] = 1.0
    logit_bias: Biases = field(default_factory=dict)
    logprobs: Count | None = None
    prompt_logprobs: Count | None = None
    stop: Texts = ()
    stop_regex: Texts = ()
    stop_token_ids: Annotated[Sequence[Count], Before(_listed), After(tuple)] = ()
    ignore_eos: StrictBool = False
    include_stop: StrictBool = False
    skip_special_tokens: StrictBool = True
    keep_special_tokens: Texts = ()
    finish_within_limit: StrictBool = False
    explain_tokens: StrictBool = False
    masked_logprobs: StrictBool = False
    assist: StrictBool = True
    fields: StrictBool = False

    def __post_init__(self) -> None:
        try:
            vars(self).update(_FIELDS.validate_python(vars(self)))
        except ValidationError as error:
            first = error.errors()[0]
            raise RequestError(first["msg"], str(first["loc"][0])) from None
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


_FIELDS: TypeAdapter[Any] = TypeAdapter(TypedDict("Fields", SamplingParams.__annotations__))  # type: ignore[operator]


def _check_ids(ids: Collection[int], size: int, name: str) -> None:
    for token_id in ids:
        if type(token_id) is not int and not isinstance(token_id, np.integer):
            raise RequestError(f"expected an integer, not {type(token_id).__name__}", name)
        if not 0 <= token_id < size:
            raise RequestError(f"token id {token_id} is not in the range 0 to {size - 1}", name)
