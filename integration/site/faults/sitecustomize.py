"""In every process of a test server, makes the masks of one regex fail after its first token."""

from handrail.hosts.guard import RequestGuard
from handrail.hosts.patching import wrap


def fill(original, guard, array, row):
    if getattr(guard.grammar.constraint, "source", "") == "fault [0-9]{20}" and guard.token_count:
        raise RuntimeError("a fault injected by the tests")
    original(guard, array, row)


wrap(RequestGuard, "_fill", fill)
