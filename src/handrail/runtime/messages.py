"""What goes into the engine and what comes out. All of it pickles, and none of it needs torch."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from handrail.errors import HandrailError, RequestError
from handrail.sampling import SamplingParams

if TYPE_CHECKING:
    from handrail.matching.constraint import Constraint

FinishReason = Literal["stop", "length", "error"]
TextSpan = tuple[int, int]


class ModelError(HandrailError):
    """A model cannot be loaded, or cannot be run correctly."""


class Images(NamedTuple):
    """The image files of a prompt, all of whose tokens lie within its first `length`."""

    files: tuple[bytes, ...]
    digest: bytes
    length: int


@dataclass
class Request:
    """One sequence to generate. `params.n` is the caller's to fan out, with an `index` each.

    To resume a request on another engine, pass the tokens it has `generated` and the number of
    characters that were sent for them.

    The engine's time is shared equally among values of `job`, however many requests each has.

    Cached prefixes are shared only within one `cache_scope`, and, if there are `reuse_points`,
    only at those lengths of the prompt.

    For `assist`: `user_text` is the last message of the user, and `heal` says that the prompt is
    text that may break off inside a token.

    A `procedure` answers in the model's stead, once the prompt has been read. It is called with
    the request, its grammar, the engine's `Surroundings` and the cache scope, and is an inquiry.
    """

    id: str
    prompt: list[int]
    params: SamplingParams
    constraint: Constraint | None = None
    index: int = 0
    generated: list[int] = field(default_factory=list)
    sent_chars: int = 0
    cache_scope: str | None = None
    reuse_points: tuple[int, ...] | None = None
    images: Images | None = None
    user_text: str = ""
    heal: bool = False
    job: str = ""
    procedure: Callable[..., Generator[Any, Any, Output]] | None = None


class Logprob(NamedTuple):
    """A token's log-probability before biases and temperature, and by default before the mask."""

    token_id: int
    logprob: float
    top: list[tuple[int, float]]


class TokenChoice(NamedTuple):
    """Whether the grammar or the model picked a token, and how many tokens the mask allowed."""

    forced: bool
    allowed: int


class Alternative(NamedTuple):
    """One option of a closed value."""

    value: Any
    probability: float


class Field(NamedTuple):
    """One scalar of a reply. `span` is where the user's last message says it, in characters.

    `alternatives` are the options of a closed value, the best first. In a reply that calls tools,
    `call` counts the calls, and `pointer` leads into that one's arguments.
    """

    pointer: str
    value: Any
    probability: float
    span: TextSpan | None = None
    alternatives: Sequence[Alternative] = ()
    call: int | None = None

    def as_json(self) -> dict[str, Any]:
        spelt = self._asdict() | {"alternatives": [each._asdict() for each in self.alternatives]}
        return {key: value for key, value in spelt.items() if key != "call" or value is not None}


@dataclass
class Timings:
    """Where a request's time went, in seconds. `first_token` and `total` count from its arrival."""

    compile: float = 0.0
    queue: float = 0.0
    first_token: float = 0.0
    total: float = 0.0
    mask: float = 0.0
    masks: int = 0
    forced_tokens: int = 0
    drafted_tokens: int = 0  # that a pass confirmed
    preemptions: int = 0


@dataclass
class Output:
    """What is new for one request since its last `Output`."""

    id: str
    token_ids: list[int] = field(default_factory=list)
    text: str = ""
    logprobs: list[Logprob] = field(default_factory=list)
    prompt_logprobs: list[Logprob | None] | None = None
    choices: list[TokenChoice] = field(default_factory=list)
    fields: list[Field] = field(default_factory=list)
    finish_reason: FinishReason | None = None
    stop_reason: str | int | None = None
    error: RequestError | None = None
    steered: bool = False
    cached_tokens: int = 0
    timings: Timings | None = None


@dataclass
class EngineStats:
    """Current levels, then totals since the engine started."""

    waiting: int = 0
    running: int = 0
    kv_pages: int = 0
    kv_pages_used: int = 0
    longest_step: float = 0.0  # in seconds, among recent ones
    prompt_tokens: int = 0
    cached_tokens: int = 0
    generated_tokens: int = 0
    forced_tokens: int = 0
    steps: int = 0
    preemptions: int = 0
    compiler: dict[str, int] = field(default_factory=dict)
