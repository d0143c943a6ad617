"""The decode loop. Whatever goes wrong with one request ends that request alone."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from time import perf_counter

import numpy as np
import torch

from handrail.errors import GrammarError, MatcherError, RequestError
from handrail.limits import Limits
from handrail.matching.bitmask import allocate_bitmask
from handrail.matching.compiler import Compiler
from handrail.runtime.cache.pages import PAGE_SIZE, PagePool, pages_for
from handrail.runtime.compiling import CompileQueue
from handrail.runtime.config import EngineConfig
from handrail.runtime.generation import Generation, Surroundings
from handrail.runtime.messages import EngineStats, Output, Request
from handrail.runtime.models.info import load_model_info
from handrail.runtime.models.loading import load_runner
from handrail.runtime.runners.interface import Batch, Span
from handrail.runtime.scheduler import Scheduler

log = logging.getLogger(__name__)

Plan = list[tuple[Generation, int]]


class Engine:
    """A model that answers many requests at once, a `step` at a time. One thread drives it.

    `wake` is called from another thread when a constraint has been compiled, which makes an idle
    engine `busy`.
    """

    def __init__(
        self,
        config: EngineConfig,
        limits: Limits | None = None,
        wake: Callable[[], object] | None = None,
    ) -> None:
        limits = limits or Limits()
        self.config = config
        self.info = load_model_info(config.model, config.trust_remote_code, config.max_context)
        self.runner = load_runner(config, self.info.context_length)
        self.context_length = min(self.info.context_length, self.runner.page_count * PAGE_SIZE)
        if self.context_length < self.info.context_length:
            log.warning("kv_cache_bytes limits the context to %d tokens", self.context_length)
        if config.reserve_cache:
            self.runner.reserve(config.max_running * pages_for(self.context_length))
        vocabulary = self.info.vocabulary
        blank = {token for token, piece in enumerate(vocabulary.tokens) if not piece}
        blank.difference_update(vocabulary.special_names, vocabulary.stop_token_ids)
        self._shared = Surroundings(
            vocabulary,
            np.fromiter(blank, np.intp),
            self.context_length,
            limits,
            config.forced_tokens,
        )
        self._scheduler: Scheduler[Generation] = Scheduler(
            PagePool(self.runner.page_count),
            self.runner.copy_page,
            max_running=config.max_running,
            max_batch_tokens=config.max_batch_tokens,
            prefix_cache=config.prefix_cache,
        )
        self.compiler = Compiler(vocabulary, limits)
        self._compiling: CompileQueue[Generation] = CompileQueue(self.compiler, wake)
        self._generations: dict[str, Generation] = {}
        self._changed: dict[Generation, None] = {}
        self._totals = EngineStats(kv_pages=self.runner.page_count)

    def add(self, request: Request) -> None:
        """Queues a request, in place of any with its id. A refusal comes out of `step`."""
        self.abort(request.id)
        shared = self._shared
        generation = self._generations[request.id] = Generation(request, shared)
        with self._contained(generation, "admission"):
            request.params.check(shared.vocabulary, shared.limits)
            request.params.check_prompt(request.prompt, shared.vocabulary, self.context_length)
            if request.constraint is None:
                generation.start(None)
                self._scheduler.add(generation)
            else:
                self._compiling.add(request.constraint, generation)

    def abort(self, request_id: str) -> None:
        if (generation := self._generations.pop(request_id, None)) is not None:
            generation.finished = True
            self._changed.pop(generation, None)
            self._scheduler.remove(generation)

    @property
    def busy(self) -> bool:
        """Whether `step` has something to do now."""
        queued = self._changed or self._scheduler.running or self._scheduler.waiting
        return bool(queued) or self._compiling.has_results

    def wait(self) -> None:
        """Blocks while the only requests are waiting for their constraints to be compiled."""
        if not self.busy:
            self._compiling.wait()

    def step(self) -> list[Output]:
        """Runs one forward pass, and returns what is new for each request."""
        for generation, future in self._compiling.results():
            if not generation.finished:
                with self._contained(generation, "compile"):
                    generation.timings.compile = perf_counter() - generation.arrived
                    generation.start(future.result())
                    self._scheduler.add(generation)
        if plan := self._scheduler.schedule():
            for generation, _ in plan:
                timings = generation.timings
                timings.queue = (
                    timings.queue or perf_counter() - generation.arrived - timings.compile
                )
            self._run(plan)
        outputs = [self._output(generation) for generation in list(self._changed)]
        self._changed.clear()
        return [output for output in outputs if output is not None]

    def running_ids(self) -> list[str]:
        """The requests that the next `step` may work on."""
        beyond = set(islice(self._scheduler.waiting, self.config.max_running, None))
        return [key for key, generation in self._generations.items() if generation not in beyond]

    def stats(self) -> EngineStats:
        pool, running = self._scheduler.pool, len(self._scheduler.running)
        return replace(
            self._totals,
            waiting=len(self._generations) - running,
            running=running,
            kv_pages_used=pool.count - pool.available,
            preemptions=self._scheduler.preemptions,
            compiler=self.compiler.cache_info(),
        )

    def close(self) -> None:
        for request_id in list(self._generations):
            self.abort(request_id)
        self._compiling.close()

    def _run(self, plan: Plan, retried: bool = False) -> None:
        """Runs the plan. If the pass fails, runs its halves, until one request is left to blame."""
        spans = [
            Span(
                generation.tokens[generation.computed : generation.computed + count],
                generation.computed,
                [page.number for page in generation.pages],
                generation.rows_wanted(count),
            )
            for generation, count in plan
        ]
        self._totals.steps += 1
        try:
            rows = self.runner.forward(Batch(spans), self._masks(plan, spans))
        except Exception as error:
            if retried and len(plan) == 1:
                self._fail(plan[0][0], "forward pass", error)
                if torch.cuda.is_initialized():
                    torch.cuda.synchronize()  # raises if the GPU is lost to this process
                return
        else:
            first = 0
            for (generation, count), span in zip(plan, spans, strict=True):
                self._scheduler.advance(generation, count)
                with self._contained(generation, "decode step"):
                    generation.consume(rows[first : first + span.wanted])
                first += span.wanted
            return
        for half in filter(None, (plan[: len(plan) // 2], plan[len(plan) // 2 :])):
            self._run(half, retried=True)

    def _masks(self, plan: Plan, spans: list[Span]) -> np.ndarray | None:
        needs = [
            generation.needed_logits
            for (generation, _), span in zip(plan, spans, strict=True)
            for _ in range(span.wanted)
        ]
        if not self.config.allowed_rows or all(mask is None for mask in needs):
            return None
        masks = allocate_bitmask(len(needs), self.info.vocabulary.size)
        for row, mask in enumerate(needs):
            if mask is not None:
                masks[row] = mask
        return masks

    def _output(self, generation: Generation) -> Output | None:
        try:
            output = generation.take_output()
        except Exception as error:
            self._fail(generation, "detokenizer", error)
            output = generation.take_output()
        if output is not None:
            self._totals.generated_tokens += len(output.token_ids)
        if generation.finished:
            del self._generations[generation.request.id]
            self._totals.prompt_tokens += len(generation.request.prompt)
            self._totals.cached_tokens += generation.reused or 0
            self._totals.forced_tokens += generation.timings.forced_tokens
        return output

    @contextmanager
    def _contained(self, generation: Generation, stage: str) -> Iterator[None]:
        self._changed[generation] = None
        try:
            yield
        except Exception as error:
            self._fail(generation, stage, error)
        if generation.finished:
            self._scheduler.remove(generation)

    def _fail(self, generation: Generation, stage: str, error: Exception) -> None:
        if isinstance(error, GrammarError | MatcherError):
            refusal = RequestError(str(error), "constraint")
        elif isinstance(error, RequestError):
            refusal = error
        else:
            log.error("request %s failed in its %s", generation.request.id, stage, exc_info=error)
            refusal = RequestError(f"the {stage} failed: {type(error).__name__}", status=500)
        generation.fail(refusal)
        self._changed[generation] = None
        self._scheduler.remove(generation)
