"""Turns a request's sampling parameters and its tokens so far into the next `Draw`."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from handrail.runtime.runners.interface import Draw
from handrail.sampling import SamplingParams

_GREEDY_BELOW = 1e-5


class Sampler:
    """Each place in the reply has its own random number, whether its token is drawn or forced.

    So a reply that is resumed from its tokens, or rewound, goes on as it would have.
    """

    def __init__(
        self, params: SamplingParams, prompt: Sequence[int], index: int, width: int
    ) -> None:
        """`width` is the number of the model's logits."""
        self._params = params
        self.is_greedy = params.temperature < _GREEDY_BELOW or params.top_k == 1
        self._plain = Draw()
        if not self.is_greedy:
            top_k = params.top_k if 0 < params.top_k < width else 0
            self._plain = Draw(params.temperature, params.min_p, top_k, params.top_p)
        seed = None if params.seed is None else (params.seed % (1 << 64), index)
        self._random = np.random.default_rng(seed)
        self._uniforms: list[float] = []
        self._biases = {token: bias for token, bias in params.logit_bias.items() if token < width}
        self._prompt = set(prompt) if params.repetition_penalty != 1 else None
        self._counts: Counter[int] = Counter()
        self._length = 0

    def observe(self, token: int) -> None:
        self._counts[token] += 1
        self._length += 1

    def forget(self, tokens: Sequence[int]) -> None:
        """Undoes `observe` for the reply's last tokens."""
        for token in tokens:
            self._counts[token] -= 1
            if not self._counts[token]:
                del self._counts[token]
        self._length -= len(tokens)

    def next_draw(self) -> Draw:
        params, draw = self._params, self._plain
        if not self.is_greedy:
            while len(self._uniforms) <= self._length:
                self._uniforms += self._random.random(64).tolist()
            draw = draw._replace(uniform=self._uniforms[self._length])
        if self._prompt is not None:
            repeated = np.fromiter(self._prompt.union(self._counts), np.intp)
            draw = draw._replace(repetition_penalty=params.repetition_penalty, repeated=repeated)
        biases = self._biases
        if params.presence_penalty or params.frequency_penalty:
            biases = dict(biases)
            for token, count in self._counts.items():
                penalty = params.presence_penalty + params.frequency_penalty * count
                biases[token] = biases.get(token, 0) - penalty
        if biases:
            values = np.fromiter(biases.values(), np.float32)
            draw = draw._replace(biased=np.fromiter(biases, np.intp), biases=values)
        return draw
