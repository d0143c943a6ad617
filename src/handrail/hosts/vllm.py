"""Serves vLLM's structured outputs. vLLM has no registry of backends, so this patches it."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from weakref import proxy

import torch
from vllm.exceptions import VLLMValidationError
from vllm.logger import init_logger
from vllm.reasoning import ReasoningParserManager
from vllm.sampling_params import SamplingParams
from vllm.v1.engine.detokenizer import IncrementalDetokenizer
from vllm.v1.engine.input_processor import InputProcessor
from vllm.v1.structured_output import StructuredOutputManager, backend_xgrammar
from vllm.v1.structured_output.backend_types import (
    StructuredOutputBackend,
    StructuredOutputGrammar,
    StructuredOutputOptions,
)
from vllm.v1.structured_output.request import get_structured_output_key

from handrail import Grammar, allocate_bitmask
from handrail.errors import GrammarError
from handrail.hosts.backend import ANY_OBJECT, Backend, ends_itself, needs_markers_shown
from handrail.hosts.guard import RequestGuard
from handrail.hosts.patching import replace, wrap
from handrail.hosts.settings import NAME, HostError
from handrail.hosts.stops import StopFinder, without_surplus

logger = init_logger("vllm.handrail")

# For each tokenizer in use in a front end: its backend, and vLLM's structured outputs config.
_front_ends: dict[Any, tuple[Backend, Any]] = {}


def install() -> None:
    """Runs in every process of vLLM. Each meets only the patches of its own classes."""
    wrap(InputProcessor, "__init__", _start_front_end)
    wrap(StructuredOutputManager, "__init__", _start_engine)
    wrap(IncrementalDetokenizer, "from_new_request", _start_detokenizer)
    replace(SamplingParams, "_validate_structured_outputs", _check_request)
    # The HTTP layer asks XGrammar about structural tags and tools; `_check_request` decides.
    replace(backend_xgrammar, "validate_xgrammar_grammar", lambda *args, **kwargs: None)


class HandrailGrammar(StructuredOutputGrammar):
    """One request's guard, under vLLM's names."""

    def __init__(self, guard: RequestGuard) -> None:
        self._guard = guard

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        return self._guard.accept(tokens)

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return self._guard.allowed_prefix(tokens)

    def rollback(self, num_tokens: int) -> None:
        self._guard.rollback(num_tokens)

    def fill_bitmask(self, bitmask: torch.Tensor, batch_index: int) -> None:
        self._guard.fill(bitmask, batch_index)

    def is_terminated(self) -> bool:
        return self._guard.is_terminated

    def reset(self) -> None:
        self._guard.reset()


class HandrailBackend(StructuredOutputBackend):
    def __init__(self, vllm_config: Any, tokenizer: Any, vocab_size: int) -> None:
        super().__init__(vllm_config, tokenizer, vocab_size)
        self._backend = _backend(tokenizer, vocab_size)

    def compile_grammar(
        self,
        request_type: StructuredOutputOptions,
        grammar_spec: str,
        stop_token_ids: set[int] | None = None,
    ) -> HandrailGrammar:
        grammar = _compile(self._backend, request_type, grammar_spec)
        return HandrailGrammar(RequestGuard(grammar, sorted(stop_token_ids or ())))

    def allocate_token_bitmask(self, max_num_seqs: int) -> torch.Tensor:
        return torch.from_numpy(allocate_bitmask(max_num_seqs, self.vocab_size))

    def destroy(self) -> None:
        self._backend.clear()


@lru_cache(maxsize=4)
def _backend(tokenizer: Any, vocab_size: int) -> Backend:
    # vLLM's class for Mistral models wraps that of transformers.
    return Backend.for_tokenizer(
        getattr(tokenizer, "transformers_tokenizer", tokenizer), vocab_size
    )


def _compile(backend: Backend, request_type: StructuredOutputOptions, spec: str) -> Grammar:
    match request_type:
        case StructuredOutputOptions.JSON:
            return backend.compile("json_schema", spec)
        case StructuredOutputOptions.JSON_OBJECT:
            return backend.compile("json_schema", ANY_OBJECT)
        case StructuredOutputOptions.CHOICE:
            return backend.compile("choice", json.loads(spec))
    return backend.compile(request_type.name.lower(), spec)


def _generates_text(model_config: Any) -> bool:
    return model_config.runner_type == "generate" and not model_config.skip_tokenizer_init


def _start_front_end(
    original: Callable[..., None], self: InputProcessor, *args: Any, **kwargs: Any
) -> None:
    """Reads the tokenizer now, so that a failure stops the start and no request waits for it."""
    original(self, *args, **kwargs)
    if _generates_text(self.model_config):
        _backend(self.tokenizer, self.model_config.get_vocab_size())


def _start_engine(
    original: Callable[..., None], self: StructuredOutputManager, *args: Any, **kwargs: Any
) -> None:
    """Puts our backend in the manager, which otherwise picks from a fixed list of its own."""
    original(self, *args, **kwargs)
    config = self.vllm_config
    if (chosen := config.structured_outputs_config.backend) != "auto":
        raise HostError(f"HANDRAIL_VLLM is set, but so is the structured output backend {chosen!r}")
    if not _generates_text(config.model_config):
        return
    backend = HandrailBackend(config, self.tokenizer, config.model_config.get_vocab_size())
    if hasattr(self, "backends"):  # under every name, whatever a front end may have chosen
        self.backends.update(dict.fromkeys([NAME, "xgrammar", "guidance", "outlines"], backend))
    else:
        replace(self, "backend", backend)
    logger.info("Handrail serves structured outputs")


def _check_request(
    self: SamplingParams, model_config: Any, structured_outputs_config: Any, tokenizer: Any
) -> None:
    """Compiles in the front end, where a refusal is a 400 and nothing is queued."""
    request = self.structured_outputs
    if structured_outputs_config is None or request is None:
        return
    if model_config.is_diffusion or tokenizer is None:
        reason = "structured outputs need a tokenizer, and a model that decodes left to right"
        raise VLLMValidationError(reason, parameter="structured_outputs")
    if request.json_object is False:
        raise VLLMValidationError("json_object must be true if set", parameter="structured_outputs")
    backend = _backend(tokenizer, model_config.get_vocab_size())
    try:
        grammar = _compile(backend, *get_structured_output_key(request))
    except (GrammarError, RecursionError) as error:  # vLLM writes the schema out recursively
        raise VLLMValidationError(str(error), parameter="structured_outputs") from None
    request._backend = NAME
    _front_ends[tokenizer] = backend, structured_outputs_config
    if needs_markers_shown(grammar):
        self.skip_special_tokens = self.spaces_between_special_tokens = False
    if ends_itself(grammar):
        self.stop = []
        self.stop_token_ids = backend.without_text(self.stop_token_ids)
        self._all_stop_token_ids = set(backend.without_text(self._all_stop_token_ids))


def _start_detokenizer(original: Callable[..., Any], tokenizer: Any, request: Any) -> Any:
    """Takes over a constrained request's stop strings, which vLLM looks for in its front end."""
    detokenizer, params = original(tokenizer, request), request.sampling_params
    if tokenizer is not None and params.stop and params.structured_outputs is not None:
        detokenizer.stop = []  # it still holds back as much of a stream as a stop may claim
        detokenizer.update = _StopStrings(detokenizer, tokenizer, request).update
    return detokenizer


class _StopStrings:
    """Ends one request at a stop string, but only where its grammar's text is complete."""

    def __init__(self, detokenizer: Any, tokenizer: Any, request: Any) -> None:
        backend, config = _front_ends[tokenizer]
        params = request.sampling_params
        grammar = _compile(backend, *get_structured_output_key(params.structured_outputs))
        self._stops = StopFinder(grammar, params.stop, keep=params.include_stop_str_in_output)
        self._detokenizer: Any = proxy(detokenizer)
        self._update = type(detokenizer).update
        # As in the engine, the grammar begins where a reasoning parser says that thought ends.
        self._reasoner = None
        if config.reasoning_parser and not (config.enable_in_reasoning or request.reasoning_ended):
            kind = ReasoningParserManager.get_reasoning_parser(config.reasoning_parser)
            reasoner = kind(tokenizer=tokenizer, **request.reasoning_parser_kwargs or {})
            prompt = request.prompt_token_ids
            self._ids = [] if prompt is None else list(map(int, prompt))
            if request.reasoning_ended is not None or not reasoner.is_reasoning_end(self._ids):
                self._reasoner = reasoner

    def update(self, tokens: list[int], stop_terminated: bool) -> str | None:
        """Stands in for the detokenizer's method: takes tokens, and returns a stop that matched."""
        detokenizer = self._detokenizer
        for count, token in enumerate(tokens, 1):
            self._update(detokenizer, [token], stop_terminated and count == len(tokens))
            stop = None if self._is_thought(token) else self._stops.find([token])
            if stop and detokenizer.num_output_tokens() > detokenizer.min_tokens:
                detokenizer.output_text = without_surplus(detokenizer.output_text, stop.surplus)
                return stop.matched
        return None

    def _is_thought(self, token: int) -> bool:
        if (reasoner := self._reasoner) is None:
            return False
        self._ids.append(token)
        if not reasoner.is_reasoning_end_streaming(self._ids, [token]):
            return True
        self._reasoner = None
        # A token such as the start of a tool call ends the thought and begins the answer.
        end = getattr(reasoner, "find_reasoning_end", lambda _: None)([token])
        return not (end and end.implicit)
