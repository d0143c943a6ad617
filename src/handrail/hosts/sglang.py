"""SGLang's grammar backend named `handrail`."""

from collections.abc import Callable
from typing import Any

import torch
from sglang.srt.constrained.base_grammar_backend import (
    BaseGrammarBackend,
    BaseGrammarObject,
    GrammarStats,
    InvalidGrammarObject,
)
from sglang.srt.constrained.grammar_manager import GrammarManager
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarBackend
from sglang.srt.constrained.torch_ops.token_filter_torch_ops import set_token_filter_torch
from sglang.srt.managers.req import Req
from sglang.srt.managers.req_types import FINISH_MATCHED_STR
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.runtime_context import get_parallel, get_serving
from sglang.srt.utils.device import is_pin_memory_available

from handrail import Grammar, apply_bitmask
from handrail.constraints import EMBEDDED
from handrail.errors import GrammarError, RequestError
from handrail.hosts.backend import Backend, ends_itself, needs_markers_shown, requested
from handrail.hosts.guard import RequestGuard, logger
from handrail.hosts.patching import wrap
from handrail.hosts.settings import HostError, Settings
from handrail.hosts.stops import SURPLUS, Stop, StopFinder
from handrail.limits import Limits

_NO_LIMIT = 1 << 60


def create_backend(
    server_args: Any, tokenizer: Any, vocab_size: int, eos_token_ids: set[int] | None
) -> BaseGrammarBackend:
    """SGLang's factory. Runs in each scheduler, and patches in what the interface leaves out."""
    serving = get_serving()
    if serving.constrained_json_whitespace_pattern:
        raise HostError("Handrail takes no whitespace pattern: set HANDRAIL_WHITESPACE instead")
    # Every rank matches by itself. The work that a mask takes depends on what a rank has cached,
    # so a limit on it could end a request on one rank only, and hang the others.
    alone = get_parallel().tp_size == get_parallel().pp_size == 1
    defaults = Settings(
        whitespace="spaced" if serving.constrained_json_disable_any_whitespace else "flexible",
        limits=Limits() if alone else Limits(runaway_work=_NO_LIMIT),
    )
    stop_ids = {*(eos_token_ids or ()), *(tokenizer.additional_stop_token_ids or ())}
    stop_ids |= {tokenizer.eos_token_id} - {None}
    backend = HandrailBackend(
        Backend.for_tokenizer(tokenizer, vocab_size, sorted(stop_ids), defaults)
    )
    wrap(GrammarManager, "process_req_with_grammar", _check_request)
    wrap(GrammarManager, "_apply_request_reasoning_config", _bind_request)
    wrap(Req, "_check_str_based_finish", _stop_at_a_string)
    logger.info("Handrail serves structured outputs")

    # SGLang gives its reasoning wrapper only to its own backends.
    if serving.reasoning_parser:
        parser = ReasoningParser(
            model_type=serving.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer
        )
        if parser.detector.get_think_end_token_ids(tokenizer):
            return ReasonerGrammarBackend(
                backend, parser, tokenizer, enable_strict_thinking=serving.enable_strict_thinking
            )
    return backend


class _Masks:
    """SGLang asks for these of a grammar, and of the backend when a request has none."""

    @staticmethod
    def allocate_vocab_mask(vocab_size: int, batch_size: int, device: Any) -> torch.Tensor:
        shape = (batch_size, (vocab_size + 31) // 32)
        return torch.full(shape, -1, dtype=torch.int32, pin_memory=is_pin_memory_available())

    @staticmethod
    def move_vocab_mask(vocab_mask: torch.Tensor, device: Any) -> torch.Tensor:
        return vocab_mask.to(device, non_blocking=True)

    @staticmethod
    def apply_vocab_mask(logits: torch.Tensor, vocab_mask: torch.Tensor) -> None:
        apply_bitmask(logits, vocab_mask)


class HandrailGrammar(_Masks, BaseGrammarObject):
    """One request's state. SGLang caches one for each constraint, and hands out its copies."""

    def __init__(self, grammar: Grammar, is_cache_hit: bool = False) -> None:
        super().__init__()
        self.guard = RequestGuard(grammar)
        self.stops: StopFinder | None = None
        self.first_token: int | None = None  # its place in the output, which may begin with thought
        self.grammar_stats = GrammarStats(
            dispatch_type=requested(grammar).kind, is_cache_hit=is_cache_hit
        )

    def accept_token(self, token: int) -> None:
        if not self.is_terminated() and not self.try_accept_tokens([token]):
            raise ValueError(str(self.guard.fault or f"the grammar does not allow token {token}"))

    def try_accept_tokens(self, tokens: list[int]) -> bool:
        if self.is_terminated() or not self.guard.accept(tokens):
            return False
        if tokens:
            self.current_token = tokens[-1]
        return True

    def rollback(self, k: int) -> None:
        self.guard.rollback(k)

    def is_terminated(self) -> bool:
        return self.guard.is_terminated

    def fill_vocab_mask(self, vocab_mask: torch.Tensor, idx: int) -> None:
        self.guard.fill(vocab_mask, idx)

    @staticmethod
    def fill_vocab_mask_batched(entries: list[Any], vocab_mask: torch.Tensor) -> None:
        array = vocab_mask.numpy()
        for row, grammar in entries:
            if isinstance(grammar, HandrailGrammar):
                grammar.guard.fill(array, row)
            else:
                grammar.fill_vocab_mask(vocab_mask, row)

    def copy(self) -> "HandrailGrammar":
        return HandrailGrammar(self.guard.grammar, is_cache_hit=True)


class HandrailBackend(_Masks, BaseGrammarBackend):
    """Compiles on SGLang's thread pool. A refusal is an `InvalidGrammarObject`, and so a 400."""

    is_support_token_filter = True
    set_token_filter = staticmethod(set_token_filter_torch)

    def __init__(self, backend: Backend) -> None:
        super().__init__(cache_limit_bytes=backend.settings.limits.grammar_cache_bytes)
        self.backend = backend

    def dispatch_json(self, key_string: str) -> BaseGrammarObject:
        return self._compile("json_schema", "{}" if key_string == "$$ANY$$" else key_string)

    def dispatch_regex(self, key_string: str) -> BaseGrammarObject:
        return self._compile("regex", key_string)

    def dispatch_ebnf(self, key_string: str) -> BaseGrammarObject:
        return self._compile("grammar", key_string)

    def dispatch_structural_tag(self, key_string: str) -> BaseGrammarObject:
        return self._compile("structural_tag", key_string)

    def compile_framed_grammar(
        self, grammar: HandrailGrammar, frame: Callable[[dict], dict]
    ) -> BaseGrammarObject:
        return _grammar_object(self.backend.frame, grammar.guard.grammar, frame(dict(EMBEDDED)))

    def reset(self) -> None:
        super().reset()
        self.backend.clear()

    def _compile(self, kind: str, source: Any) -> BaseGrammarObject:
        return _grammar_object(self.backend.compile, kind, source)


def _grammar_object(compile: Callable[..., Grammar], *arguments: Any) -> BaseGrammarObject:
    try:
        return HandrailGrammar(compile(*arguments))
    except GrammarError as error:
        return InvalidGrammarObject(str(error))


def _ours(request: Req) -> HandrailGrammar | None:
    """The request's grammar, from inside the reasoning wrapper if there is one."""
    grammar = getattr(request.grammar, "grammar", request.grammar)
    return grammar if isinstance(grammar, HandrailGrammar) else None


def _backend_of(manager: GrammarManager) -> Backend:
    """Looks through the reasoning wrapper, if there is one."""
    return getattr(manager.grammar_backend, "grammar_backend", manager.grammar_backend).backend


def _check_request(original: Callable[..., bool], manager: GrammarManager, request: Any) -> bool:
    """Every request passes here before it is queued, whether it has a grammar or not."""
    try:
        _backend_of(manager).check_stop_ids(request.sampling_params.stop_token_ids)
    except RequestError as error:
        request.sampling_params.stop_token_ids = None  # an aborted request still takes one step
        request.set_finish_with_abort(str(error))
        return False
    return original(manager, request)


def _bind_request(original: Callable[..., None], manager: GrammarManager, request: Any) -> None:
    """Gives a request's fresh grammar what SGLang's interface leaves out."""
    original(manager, request)
    if (ours := _ours(request)) is None:
        return
    grammar, params = ours.guard.grammar, request.sampling_params
    backend = _backend_of(manager)
    if ends_itself(grammar):
        params.stop_strs, params.stop_regex_strs = [], []
        params.stop_token_ids = set(backend.without_text(params.stop_token_ids))
    if needs_markers_shown(grammar):
        params.skip_special_tokens = params.spaces_between_special_tokens = False
    if params.stop_strs or params.stop_regex_strs:
        try:
            ours.stops = StopFinder(
                grammar,
                params.stop_strs,
                params.stop_regex_strs,
                keep=params.no_stop_trim,
                min_tokens=params.min_new_tokens,
            )
        except RequestError as error:
            request.set_finish_with_abort(str(error))
    stop_ids = [*grammar.vocabulary.stop_token_ids, *sorted(params.stop_token_ids or ())]
    ours.guard = RequestGuard(grammar, stop_ids, params.min_new_tokens)
    params.min_new_tokens = 0  # SGLang would ban a stop token even where nothing else is allowed


class _Stopped(FINISH_MATCHED_STR):
    """A finish at a stop string, which tells the detokenizer's process what to trim."""

    def __init__(self, stop: Stop) -> None:
        super().__init__(stop.matched)
        self._surplus = stop.surplus

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {SURPLUS: self._surplus}


def _stop_at_a_string(original: Callable[..., bool], request: Req, *args: Any) -> bool:
    """Lets a stop string end a constrained request only where its text is complete."""
    ours = _ours(request)
    if ours is None or ours.stops is None:
        return original(request, *args)
    # The grammar has taken every token so far, except that it lags by one just after a prefill.
    if ours.first_token is None:
        if not ours.guard.token_count:
            return False
        ours.first_token = len(request.output_ids) - ours.guard.token_count
    stop = ours.stops.find(request.output_ids[ours.first_token + ours.stops.token_count :])
    if stop is not None:
        request.finished_reason = _Stopped(stop)
        request.finished_len = ours.first_token + ours.stops.token_count
    return stop is not None
