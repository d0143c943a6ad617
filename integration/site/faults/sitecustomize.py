"""In every process of a test server, makes the masks of one regex fail after its first token."""

from handrail.hosts.guide import Guide
from handrail.hosts.patching import wrap


def fill(original, guide, array, row):
    if guide.grammar.constraint.source == "fault [0-9]{20}" and guide._matcher.token_count:
        raise RuntimeError("a fault injected by the tests")
    original(guide, array, row)


wrap(Guide, "_fill", fill)
