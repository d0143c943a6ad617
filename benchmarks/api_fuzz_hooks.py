"""Hooks for api_fuzz.py.

A body with dozens of random fields nearly always fails the first check. So most bodies keep only
a few of their fields, on top of a request that is known to work.
"""

import random
from typing import Any

import schemathesis

MESSAGES = [{"role": "user", "content": "Hello"}]
WORKING: dict[str, dict[str, Any]] = {
    "/v1/chat/completions": {"messages": MESSAGES, "max_tokens": 8},
    "/v1/completions": {"prompt": "Hello", "max_tokens": 8},
    "/v1/responses": {"input": "Hello", "max_output_tokens": 16},
    "/v1/messages": {"messages": MESSAGES, "max_tokens": 8},
    "/v1/messages/count_tokens": {"messages": MESSAGES},
}


@schemathesis.hook
def map_body(context: Any, body: Any) -> Any:
    chance = random.Random(ascii(body))
    if not isinstance(body, dict) or chance.random() < 0.2:
        return body
    given = [name for name in body if body[name] is not None]
    kept = chance.sample(given, min(len(given), chance.randint(1, 4)))
    return WORKING.get(context.operation.path, {}) | {name: body[name] for name in kept}
