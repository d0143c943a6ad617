"""Every limit, in one place. Each default is set above real use."""

from dataclasses import dataclass, field
from typing import Any

MIB = 1 << 20


def _limit(default: int, meaning: str) -> Any:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class Limits:
    grammar_bytes: int = _limit(8 * MIB, "size of one schema, pattern, grammar or tag")
    grammar_nesting: int = _limit(256, "depth of nesting in one schema, pattern, grammar or tag")
    compile_work: int = _limit(12_000_000, "work to compile one constraint, in steps of 0.1 µs")
    mask_work: int = _limit(5_000_000, "work that a constraint's masks may need, when compiled")
    runaway_work: int = _limit(20_000_000, "work past which one mask or one token is given up")
    grammar_cache_bytes: int = _limit(128 * MIB, "compiled grammars that one compiler keeps")
    mask_cache_bytes: int = _limit(128 * MIB, "partial masks that one compiler's grammars share")
    state_cache_bytes: int = _limit(32 * MIB, "matcher states that one grammar keeps")
    term_cache_bytes: int = _limit(128 * MIB, "automaton states that a process's grammars share")

    connections: int = _limit(8192, "open connections, or as many as the system allows")
    header_bytes: int = _limit(MIB, "size of a request's headers, while they are incomplete")
    body_bytes: int = _limit(16 * MIB, "size of a request body")
    json_nesting: int = _limit(256, "depth of nesting in a request body")
    json_values: int = _limit(1_000_000, "commas and opening brackets in a request body")
    sequences: int = _limit(128, "`n` times the number of prompts in one request")
    logprobs: int = _limit(20, "alternatives reported for each token")
    reply_logprobs: int = _limit(4_000_000, "log probabilities that one reply could come to hold")
    stop_strings: int = _limit(32, "stop strings, and stop patterns, in one request")
    stop_string_chars: int = _limit(1024, "length of one stop string or pattern")
    stop_token_ids: int = _limit(256, "stop token ids in one request")
    messages: int = _limit(8192, "messages in one request")
    tools: int = _limit(1024, "tools in one request")
    images: int = _limit(8, "images in one request")
    image_pixels: int = _limit(64_000_000, "pixels in one image")
    stored_response_bytes: int = _limit(64 * MIB, "responses kept for `previous_response_id`")
    queue_length: int = _limit(1024, "sequences that are waiting or running")
    slow_requests: int = _limit(64, "large bodies, and slow compiles, that wait for their turn")
    stall_seconds: int = _limit(30, "time for which a client may stop sending or reading")
    step_seconds: int = _limit(300, "time for one model step, past which the model is restarted")
    drain_seconds: int = _limit(30, "time that requests get to finish after SIGTERM")
