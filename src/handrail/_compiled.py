"""Refuses to run from source that has not been compiled."""

from importlib.util import find_spec

_spec = find_spec("handrail.grammar.meter")
if _spec is None or (_spec.origin or "").endswith(".py"):
    raise ImportError("Handrail's engine has not been compiled: install it with `pip install .`")
