"""What every runner takes and returns. Logits never leave a runner."""

from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np

from handrail.runtime.cache.pages import PAGE_SIZE
from handrail.runtime.messages import Images

NO_TOKEN = -1


class Span(NamedTuple):
    """New tokens of one sequence. The logits after the last `wanted` of them are computed.

    `history` begins with all its tokens up to the end of these. With its cache `scope`, it names
    any state that a runner keeps outside the pages.
    """

    tokens: list[int]
    start: int
    pages: list[int]
    wanted: int
    history: Sequence[int] = ()
    scope: Hashable = None
    images: Images | None = None
    shift: int = 0  # added to the positions that the model sees, after an image


class Batch:
    """Spans packed end to end, so that prompts and replies share one pass over the weights."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans = spans
        tokens: list[int] = []
        positions: list[int] = []
        slots: list[int] = []
        wanted: list[int] = []
        for span in spans:
            places = range(span.start, span.start + len(span.tokens))
            tokens += span.tokens
            positions += places
            slots += [span.pages[at // PAGE_SIZE] * PAGE_SIZE + at % PAGE_SIZE for at in places]
            wanted += range(len(tokens) - span.wanted, len(tokens))
        self.tokens = np.array(tokens, np.int32)
        self.positions = np.array(positions, np.int32)
        self.slots = np.array(slots, np.int32)
        self.wanted = np.array(wanted, np.int32)

    def shifted_positions(self) -> np.ndarray:
        """The positions that the model sees."""
        if not any(shifts := [span.shift for span in self.spans]):
            return self.positions
        return self.positions + np.repeat(shifts, [len(span.tokens) for span in self.spans])


class Draw(NamedTuple):
    """How to choose one token. The steps apply in this order, after the mask.

    The logit of each id in `repeated` is divided by `repetition_penalty` if it is positive, and
    multiplied by it if not. `biases` are added at the ids in `biased`. Neither list repeats an id.
    A `temperature` of 0 takes the best token. Otherwise min_p, top_k (0 is off) and top_p filter
    the tokens, and `uniform`, from [0, 1), is the only source of chance.
    """

    temperature: float = 0.0
    min_p: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    uniform: float = 0.0
    repetition_penalty: float = 1.0
    repeated: np.ndarray | None = None
    biased: np.ndarray | None = None
    biases: np.ndarray | None = None


class Query(NamedTuple):
    """What is asked of one row of logits.

    `mask` is one row of a bitmask, at least as wide as the logits, or None for all tokens.
    `scale` asks for log-probabilities, from the logits before any bias or temperature: of the
    drawn token, of the tokens in `scored`, and of the `top` likeliest. They sum to one over all of
    the "model"'s tokens, or over those that the "mask" allows, and the others are then at -inf.
    """

    mask: np.ndarray | None = None
    draw: Draw | None = None
    scale: Literal["model", "mask"] | None = None
    scored: Sequence[int] = ()
    top: int = 0


class Readout(NamedTuple):
    """The answer to a `Query`.

    Logits that are not finite, or a mask that allows none, spoil their own row and no other:
    its token is `NO_TOKEN`, and its `logprob` NaN. Without a draw, the token is `NO_TOKEN` too.
    """

    token: int = NO_TOKEN
    logprob: float = 0.0
    scores: Sequence[float] = ()
    top: Sequence[tuple[int, float]] = ()  # best first, ties by id, and none at -inf


class Runner(Protocol):
    """A model and its KV cache. A pass has two phases, so that masks are filled while it runs."""

    page_count: int
    takes_drafts: bool  # whether it costs nothing to take back the last tokens of a pass

    def reserve(self, pages: int) -> None:
        """Touches the first `pages` pages, so that no request waits for the system to map them."""
        ...

    def copy_page(self, source: int, target: int) -> None: ...

    def start(self, batch: Batch) -> None:
        """Starts a forward pass. It need not wait for the device."""
        ...

    def sample(self, queries: Sequence[Query]) -> list[Readout]:
        """Ends the pass, and answers one query for each of its wanted rows, of which there may
        be none. A row's answer does not depend on the other queries."""
        ...
