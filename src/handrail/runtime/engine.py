"""The decode loop. Whatever goes wrong with one request ends that request alone."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from time import perf_counter
from typing import TypeAlias

import torch

from handrail.errors import GrammarError, MatcherError, RequestError
from handrail.limits import Limits
from handrail.matching.compiler import Compiler, Grammar
from handrail.runtime.assist.choosing import Priors
from handrail.runtime.cache.pages import PAGE_SIZE, PagePool, pages_for
from handrail.runtime.compiling import CompileQueue
from handrail.runtime.config import EngineConfig
from handrail.runtime.decoding import Decoding, Surroundings
from handrail.runtime.fairness import TimeLedger
from handrail.runtime.gates import real_tokens
from handrail.runtime.lexicon import Lexicon
from handrail.runtime.messages import EngineStats, Images, Output, Request
from handrail.runtime.models.info import load_model_info
from handrail.runtime.models.loading import load_runner
from handrail.runtime.probes import Fork
from handrail.runtime.rounds import Round
from handrail.runtime.run_ahead import RunAhead
from handrail.runtime.runners.images import ImageRunner
from handrail.runtime.runners.interface import Query, Readout, Span
from handrail.runtime.scheduler import Scheduler
from handrail.runtime.sizing import batch_limits, find_device

log = logging.getLogger(__name__)

_TURN_SECONDS = 0.05  # of one step, that a job gets to read an image, or to start its requests
_RECENT_SECONDS = 2  # for which a step counts as the longest
_CONTEXT_WEIGHT = 1024  # tokens of context, that make a token cost about twice as much
_LONGEST_DRAFT = 32

Work: TypeAlias = Decoding | Fork[Decoding]
Shares = list[tuple[Work, int]]  # who is in a pass, and with how many tokens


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
        """Load the model. The context is cut to what the KV cache can hold."""
        limits = limits or Limits()
        self.config = config
        self.info = load_model_info(config.model, config.trust_remote_code, config.max_context)
        self.max_running, max_batch_tokens, self._cheap_tokens = batch_limits(config)
        self._max_batch_tokens = max_batch_tokens
        self.runner = load_runner(config, self.info.context_length)
        self.context_length = min(self.info.context_length, self.runner.page_count * PAGE_SIZE)
        if self.context_length < self.info.context_length:
            log.warning("kv_cache_bytes limits the context to %d tokens", self.context_length)
        if config.reserve_cache:
            self.runner.reserve(self.max_running * pages_for(self.context_length))
        vocabulary = self.info.vocabulary
        self._shared = Surroundings(
            vocabulary,
            real_tokens(vocabulary),
            self.context_length,
            limits,
            config.forced_tokens,
            Lexicon(vocabulary),
            Priors(),
        )
        self._scheduler: Scheduler[Work] = Scheduler(
            PagePool(self.runner.page_count),
            self.runner.copy_page,
            max_running=self.max_running,
            max_batch_tokens=max_batch_tokens,
            quantum=2 * self._cheap_tokens,
        )
        self._ledger = TimeLedger(self._cheap_tokens)
        is_on_gpu = find_device(config.device).type == "cuda"
        self._ahead = RunAhead(
            self._scheduler, self.context_length, is_on_gpu and self.runner.takes_drafts
        )
        self.compiler = Compiler(vocabulary, limits)
        self._compiling: CompileQueue[Decoding] = CompileQueue(self.compiler, wake)
        self._decodings: dict[str, Decoding] = {}
        self._unstarted: dict[Decoding, Future[Grammar] | None] = {}  # each with its grammar
        self._rounds: dict[Decoding, Round[Decoding]] = {}  # of each inquiry that is open
        self._changed: dict[Decoding, None] = {}
        self._totals = EngineStats(kv_pages=self.runner.page_count)
        self._longest_until = 0.0

    def add(self, request: Request) -> None:
        """Queues a request, in place of any with its id. A refusal comes out of `step`."""
        self.abort(request.id)
        shared = self._shared
        scope = request.cache_scope if self.config.prefix_cache else object()
        if request.images is not None:  # the tokens of an image say nothing of what it shows
            scope = scope, request.images.digest
        decoding = Decoding(request, shared, scope)
        decoding.job = request.job
        last = next(reversed(self._decodings.values()), None)
        if request.index and last and last.request.prompt == request.prompt:
            decoding.leader = last.leader or last
        self._decodings[request.id] = decoding
        with self._contained(decoding, "admission"):
            request.params.check(shared.vocabulary, shared.limits)
            request.params.check_prompt(request.prompt, shared.vocabulary, self.context_length)
            if request.images is not None and not isinstance(self.runner, ImageRunner):
                raise RequestError("images are not supported for this architecture", "messages")
            if request.constraint is None:
                self._unstarted[decoding] = None
            else:
                self._compiling.add(request.constraint, decoding)

    def abort(self, request_id: str) -> None:
        if (decoding := self._decodings.pop(request_id, None)) is not None:
            decoding.finished = True
            self._changed.pop(decoding, None)
            self._remove(decoding)

    @property
    def busy(self) -> bool:
        """Whether `step` has something to do now."""
        queued = self._scheduler.running or self._scheduler.waiting
        return bool(self._changed or self._unstarted or queued) or self._compiling.has_results

    def wait(self) -> None:
        """Blocks while the only requests are waiting for their constraints to be compiled."""
        if not self.busy:
            self._compiling.wait()

    def step(self) -> list[Output]:
        """Runs one forward pass, and returns what is new for each request."""
        began = perf_counter()
        for decoding, grammar in self._compiling.results(self._ledger.owed_to_newcomer):
            decoding.timings.compile = perf_counter() - decoding.arrived
            self._unstarted[decoding] = grammar
        jobs = self._scheduler.jobs().union(decoding.job for decoding in self._unstarted)
        resting = self._ledger.resting(jobs)
        self._start_requests(resting)
        shares = self._shares(resting)
        if resting and not shares and not self._ledger.spent:  # all others wait for those who rest
            shares = self._shares({})
        if shares:
            self._draft(shares)
            self._run(self._ahead.narrow(shares))
        self._ledger.settle(jobs)
        outputs = [self._output(decoding) for decoding in list(self._changed)]
        self._changed.clear()
        self._note_step(began)
        return [output for output in outputs if output is not None]

    def running_ids(self) -> list[str]:
        """The requests that the next `step` may work on."""
        beyond = set(self._scheduler.far_back())
        return [key for key, decoding in self._decodings.items() if decoding not in beyond]

    def stats(self) -> EngineStats:
        pool, running = self._scheduler.pool, len(set(map(_owner, self._scheduler.running)))
        return replace(
            self._totals,
            waiting=len(self._decodings) - running,
            running=running,
            kv_pages_used=pool.count - pool.available,
            preemptions=self._scheduler.preemptions,
            compiler=self.compiler.cache_info(),
        )

    def close(self) -> None:
        for request_id in list(self._decodings):
            self.abort(request_id)
        self._compiling.close()

    def _note_step(self, began: float) -> None:
        now = perf_counter()
        if now - began > self._totals.longest_step or began > self._longest_until:
            self._totals.longest_step, self._longest_until = now - began, now + _RECENT_SECONDS

    def _start_requests(self, resting: Mapping[Hashable, int]) -> None:
        """A start fills masks for forced tokens, so many starts may take several steps."""
        for decoding, grammar in list(self._unstarted.items()):
            job = decoding.job
            if job not in resting and self._ledger.spent[job] < _TURN_SECONDS:
                del self._unstarted[decoding]
                with self._contained(decoding, "compile" if grammar else "admission"):
                    decoding.start(grammar.result() if grammar else None)
                    self._enqueue(decoding)

    def _shares(self, resting: Mapping[Hashable, int]) -> Shares:
        shares = self._scheduler.schedule(resting)
        if isinstance(self.runner, ImageRunner):
            shares += self._read_images(self.runner, resting)
        for work, _ in shares:
            timings, arrived = _owner(work).timings, _owner(work).arrived
            timings.queue = timings.queue or perf_counter() - arrived - timings.compile
        return shares

    def _read_images(self, runner: ImageRunner, resting: Mapping[Hashable, int]) -> Shares:
        """Gives one prompt's images a turn. Once they are read, a pass stores them in one go."""
        unread = [work for work in self._scheduler.running if work.computed < work.given]
        work = min(unread, key=lambda work: _images(work) is not runner.images, default=None)
        if work is None or work.job in resting or (images := _images(work)) is None:
            return []
        began = self._ledger.wall_clock()
        is_read = runner.read_on(images, work.tokens, _TURN_SECONDS)
        self._ledger.spent[work.job] += self._ledger.wall_clock() - began
        return [(work, work.given - work.computed)] if is_read else []

    def _draft(self, shares: Shares) -> None:
        """Shares out what the pass can take at little cost, so the fuller it is the less.

        A job with more sequences than another takes no drafts away from that one.
        """
        sizes = Counter(work.job for work, _ in shares)
        smallest = min(sizes.values())
        takers = [(work, count) for work, count in shares if sizes[work.job] == smallest]
        spare = (self._max_batch_tokens - sum(count for _, count in shares)) // len(takers)
        most, worth = min(spare, _LONGEST_DRAFT), self._cheap_tokens / len(takers)
        may_draft = most > 0 and worth >= 2 and self.config.drafts and self.runner.takes_drafts
        for work, count in takers if may_draft else ():
            if isinstance(work, Decoding) and count == work.pending:
                with self._contained(work, "draft"):
                    work.propose(self._scheduler.room_after(work, most), worth)

    def _run(self, shares: Shares, retried: bool = False) -> None:
        """Runs one pass. If it fails, runs its halves, until one request is left to blame."""
        shares = [(work, count) for work, count in shares if not _owner(work).finished]
        if not shares:
            return
        spans = [_span(work, count) for work, count in shares]
        self._totals.steps += 1
        try:
            readouts = iter(self._pass([work for work, _ in shares], spans))
        except Exception as error:
            if retried and len(shares) == 1:
                self._fail(_owner(shares[0][0]), "forward pass", error)
                if torch.cuda.is_initialized():
                    torch.cuda.synchronize()  # raises if the GPU is lost to this process
                return
        else:
            for (work, count), span in zip(shares, spans, strict=True):
                self._consume(work, count, list(islice(readouts, span.wanted)))
            return
        for half in (shares[: len(shares) // 2], shares[len(shares) // 2 :]):
            self._run(half, retried=True)

    def _pass(self, works: list[Work], spans: list[Span]) -> list[Readout]:
        """Runs the model, and charges its time to the jobs by their tokens, contexts and rows."""
        ledger, queries, tokens = self._ledger, list[Query](), 0
        weights: defaultdict[Hashable, float] = defaultdict(float)
        began = ledger.wall_clock()
        was_under_way = self._ahead.start(self.runner, spans)
        asked = ledger.wall_clock()
        for work, span in zip(works, spans, strict=True):
            queries += self._queries(work, span.wanted)
            weights[work.job] += len(span.tokens) * (1 + span.start / _CONTEXT_WEIGHT) + span.wanted
            tokens += len(span.tokens) if work.demand else 0
        masks_time = ledger.wall_clock() - asked
        readouts = self._ahead.sample(self.runner, spans, queries)
        seconds = ledger.wall_clock() - began
        if not was_under_way:
            ledger.note_pass(seconds, tokens)
        ledger.charge_pass(seconds - masks_time, weights, free=self._scheduler.opening)
        return readouts

    def _queries(self, work: Work, rows: int) -> Sequence[Query]:
        began = self._ledger.own_clock()
        try:
            return work.queries(rows) if rows else ()
        except Exception as error:
            self._fail(_owner(work), "mask", error)
            return [Query()] * rows
        finally:
            self._ledger.spent[work.job] += self._ledger.own_clock() - began

    def _consume(self, work: Work, count: int, readouts: list[Readout]) -> None:
        decoding = _owner(work)
        if decoding.finished:
            return
        self._scheduler.advance(work, count)
        with self._contained(decoding, "decode step"):
            work.consume(readouts)
            if isinstance(work, Decoding):
                self._scheduler.advance(work, work.confirmed())
            elif work.is_answered:
                self._scheduler.remove(work)

    def _inquire(self, decoding: Decoding) -> None:
        """Takes a request's inquiry as far as it goes without another pass."""
        while decoding.has_inquiry():
            assert decoding.inquiry is not None
            last = self._rounds.get(decoding)
            if last is not None and not last.is_answered:
                return
            self._scheduler.remove(decoding)  # which leaves its pages for the forks to find
            try:
                if last is None:
                    probes = next(decoding.inquiry)
                else:
                    probes = decoding.inquiry.send(last.readouts())
            except StopIteration as end:
                self._rounds.pop(decoding, None)
                decoding.revise(end.value)
                self._enqueue(decoding, first=True)
            else:
                self._rounds[decoding] = Round(probes, decoding)
                for fork in reversed(self._rounds[decoding].forks):
                    self._enqueue(fork, first=True)

    def _enqueue(self, work: Work, first: bool = False) -> None:
        images = _images(work)
        work.job, work.given = _owner(work).job, images.length if images else 0
        self._scheduler.add(work, first)

    def _remove(self, decoding: Decoding) -> None:
        self._scheduler.remove(decoding)
        if (last := self._rounds.pop(decoding, None)) is not None:
            for fork in last.forks:
                self._scheduler.remove(fork)
        self._unstarted.pop(decoding, None)
        request = decoding.request
        if request.constraint is not None:
            self._compiling.discard(request.constraint, decoding)
        if request.images is not None and isinstance(self.runner, ImageRunner):
            others = (each for each in self._decodings.values() if not each.finished)
            self.runner.stop_reading(unless=(each.request.images for each in others))

    def _output(self, decoding: Decoding) -> Output | None:
        try:
            output = decoding.take_output()
        except Exception as error:
            self._fail(decoding, "detokenizer", error)
            output = decoding.take_output()
        if output is not None:
            self._totals.generated_tokens += len(output.token_ids)
        if decoding.finished:
            del self._decodings[decoding.request.id]
            self._totals.prompt_tokens += len(decoding.request.prompt)
            self._totals.cached_tokens += decoding.reused or 0
            self._totals.forced_tokens += decoding.timings.forced_tokens
        return output

    @contextmanager
    def _contained(self, decoding: Decoding, stage: str) -> Iterator[None]:
        """A block of one request's work, which bears its faults and is charged its time."""
        self._changed[decoding] = None
        began = self._ledger.own_clock()
        try:
            yield
            self._inquire(decoding)
        except Exception as error:
            self._fail(decoding, stage, error)
        if decoding.finished:
            self._remove(decoding)
        self._ledger.spent[decoding.job] += self._ledger.own_clock() - began

    def _fail(self, decoding: Decoding, stage: str, error: Exception) -> None:
        if isinstance(error, GrammarError | MatcherError):
            refusal = RequestError(str(error), "constraint")
        elif isinstance(error, RequestError):
            refusal = error
        else:
            log.error("request %s failed in its %s", decoding.request.id, stage, exc_info=error)
            refusal = RequestError(f"the {stage} failed: {type(error).__name__}", status=500)
        decoding.fail(refusal)
        self._changed[decoding] = None
        self._remove(decoding)


def _owner(work: Work) -> Decoding:
    return work.parent if isinstance(work, Fork) else work


def _span(work: Work, count: int) -> Span:
    start, pages = work.computed, [page.number for page in work.pages]
    tokens, images = work.tokens[start : start + count], _images(work)
    tokens += work.draft if isinstance(work, Decoding) else []
    return Span(tokens, start, pages, work.rows_wanted(count), work.tokens, work.scope, images)


def _images(work: Work) -> Images | None:
    """A fork has its parent's images if it begins as the parent does."""
    request = _owner(work).request
    if (images := request.images) is None or not isinstance(work, Fork):
        return images
    return images if work.tokens[: images.length] == request.prompt[: images.length] else None
