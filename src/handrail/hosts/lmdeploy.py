"""Guided decoding for LMDeploy's PyTorch engine, which has no hook, so this patches it."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from types import ModuleType
from typing import Any

import torch

from handrail import Grammar, allocate_bitmask, apply_bitmask
from handrail.errors import MatcherError, RequestError
from handrail.hosts.backend import ANY_OBJECT, Backend, ends_itself, needs_markers_shown
from handrail.hosts.guard import RequestGuard, allow_only, logger
from handrail.hosts.patching import replace, wrap
from handrail.hosts.settings import NAME, HostError


def install_in_worker(agent: ModuleType) -> None:
    """In each process that runs the model: masks come from us."""
    replace(agent, "GuidedDecodingManager", GuidedDecodingManager)


def install_in_front_end(async_engine: ModuleType) -> None:
    """In the process that takes requests: we check each one, and then its reply."""
    engine = async_engine.AsyncEngine
    replace(engine, "_build_turbomind", _refuse_turbomind)
    wrap(engine, "_build_pytorch", _start_front_end)
    wrap(engine, "_determine_gen_config", _check_request)
    wrap(engine, "safe_run", _run_checked)
    # That asks XGrammar, and `_check_request` decides.
    replace(async_engine, "ensure_response_format_compilable", lambda response_format: None)


class GuidedDecodingManager:
    """Stands in for LMDeploy's class of this name. Its "processors" are our guards."""

    def __init__(self, tokenizer: Any, vocab_size: int | None) -> None:
        self._backend = Backend.for_tokenizer(tokenizer, vocab_size)
        self.vocab_size = self._backend.vocabulary.size
        tokens = self._backend.vocabulary.tokens[: self._backend.vocabulary.model_size]
        self._alarm = tokens.index(b"\x80") if b"\x80" in tokens else None  # begins no character
        self.processors: dict[int, dict[int, RequestGuard]] = {}

    def get_processors(
        self, session_ctx: list[dict[str, Any]], response_formats: Sequence[Any]
    ) -> dict[int, RequestGuard]:
        guards = {}
        for row, response_format in enumerate(response_formats):
            if _is_constrained(response_format):
                session = self.processors.setdefault(session_ctx[row]["session_id"], {})
                sequence = session_ctx[row]["seq_id"]
                if sequence not in session:
                    session[sequence] = self._start(response_format)
                guards[row] = session[sequence]
        return guards

    def remove_processor(self, session_id: int) -> None:
        self.processors.pop(session_id, None)

    def clear(self) -> None:
        self.processors.clear()

    def allocate_batched_bitmap(self, batch_size: int) -> torch.Tensor:
        return torch.from_numpy(allocate_bitmask(batch_size, self.vocab_size))

    def fill_bitmap(
        self, processor: RequestGuard, guided_bitmask: torch.Tensor, index: int
    ) -> None:
        """After a fault, allows only the alarm token, and after that only a stop.

        A worker cannot fail one request. The front end does, when it meets a token that the
        grammar refuses: see `_run_checked`.
        """
        processor.fill(guided_bitmask, index)
        is_unreported = processor.fault and not isinstance(processor.fault, _Refused)
        if is_unreported and self._alarm is not None:
            allow_only(guided_bitmask[index].numpy(), [self._alarm])

    def apply_batched_bitmap(self, logits: torch.Tensor, guided_bitmask: torch.Tensor) -> None:
        apply_bitmask(logits, guided_bitmask)

    def accept_token(self, processor: RequestGuard, token: int) -> None:
        fault = processor.fault
        # Forks meet illegal drafts, and LMDeploy ignores a refusal, so the guard must remember it.
        if not processor.accept([token]) and processor.fault is fault:
            processor.fault = _Refused(f"the grammar does not allow token {token}")

    def is_terminated(self, processor: RequestGuard) -> bool:
        return processor.is_terminated

    def _start(self, response_format: dict[str, Any]) -> RequestGuard:
        """Runs in the engine's loop, where an exception would end every request."""
        try:
            return _guard(self._backend, response_format)
        except Exception as error:
            logger.error("a request's response_format was refused, so it ends at once: %s", error)
            guard = RequestGuard(self._backend.compile("regex", ""))
            guard.fault = error if response_format["type"] == NAME else _Refused(error)
            return guard


class _Refused(MatcherError):
    """The output already holds a token that the front end will refuse."""


def _guard(backend: Backend, response_format: dict[str, Any]) -> RequestGuard:
    """For a format as `_check_request` leaves it, or as a caller of the bare engine gives it."""
    request = response_format if response_format["type"] == NAME else {}
    grammar = _compile(backend, request.get("format", response_format))
    return RequestGuard(grammar, request.get("stop_token_ids"), request.get("min_tokens", 0))


def _is_constrained(response_format: Any) -> bool:
    return isinstance(response_format, dict) and response_format.get("type", "text") != "text"


def _compile(backend: Backend, response_format: dict[str, Any]) -> Grammar:
    match response_format:
        case {"type": "json_object"}:
            return backend.compile("json_schema", ANY_OBJECT)
        case (
            {"type": "json_schema", "json_schema": {"json_schema": schema}}
            | {"type": "json_schema", "json_schema": {"schema": schema}}
            | {"type": "json_schema", "json_schema": schema}
        ):
            return backend.compile("json_schema", schema)
        case {"type": "regex_schema", "regex_schema": pattern}:
            return backend.compile("regex", pattern)
        case {"type": "structural_tag"}:
            return backend.compile("structural_tag", response_format)
    raise RequestError(
        "expected the type json_object, structural_tag, or json_schema or regex_schema "
        "with a field of that name",
        "response_format",
    )


def _refuse_turbomind(*args: Any, **kwargs: Any) -> None:
    raise HostError(
        "HANDRAIL_LMDEPLOY is set, but TurboMind has XGrammar compiled in: use --backend pytorch"
    )


def _start_front_end(original: Callable[..., Any], engine: Any, *args: Any, **kwargs: Any) -> Any:
    vocab_size = getattr(engine.hf_cfg.get_text_config(), "vocab_size", None)
    engine.handrail_backend = Backend.for_tokenizer(engine.tokenizer.model.model, vocab_size)
    return original(engine, *args, **kwargs)


def _check_request(original: Callable[..., Any], engine: Any, *args: Any, **kwargs: Any) -> Any:
    """Checks LMDeploy's own copy of the generation config. A `ValueError` here is a 400."""
    config, backend = original(engine, *args, **kwargs), engine.handrail_backend
    backend.check_stop_ids(config.stop_token_ids)
    if not _is_constrained(config.response_format):
        return config
    grammar = _compile(backend, config.response_format)
    if needs_markers_shown(grammar):
        config.skip_special_tokens = config.spaces_between_special_tokens = False
    if ends_itself(grammar):
        config.stop_token_ids = backend.without_text(config.stop_token_ids)
    # Only the format reaches the worker's manager, so it carries the rest. A worker that lacks
    # the switch does not know this type, and fails rather than serve it with XGrammar.
    config.response_format = {
        "type": NAME,
        "format": config.response_format,
        "stop_token_ids": config.stop_token_ids,
        "min_tokens": config.max_new_tokens if config.ignore_eos else config.min_new_tokens or 0,
    }
    # With either, LMDeploy would ban a stop token even where nothing else is allowed.
    config.min_new_tokens, config.ignore_eos = None, False
    return config


@asynccontextmanager
async def _run_checked(
    original: Callable[..., Any], engine: Any, *args: Any, **kwargs: Any
) -> AsyncIterator[Any]:
    """Follows a constrained reply in the front end. What is raised in this block is a 500."""
    response_format: Any = getattr(kwargs.get("gen_config"), "response_format", None)
    async with original(engine, *args, **kwargs) as outputs:
        if not _is_constrained(response_format):
            yield outputs
            return
        guard = _guard(engine.handrail_backend, response_format)
        async with aclosing(_checked(outputs, guard)) as checked:
            yield checked


async def _checked(outputs: AsyncIterator[Any], guard: RequestGuard) -> AsyncGenerator[Any, None]:
    async for output in outputs:
        if not guard.accept(output.token_ids):
            raise MatcherError("the engine could not follow this request's grammar")
        yield output
