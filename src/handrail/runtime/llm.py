"""`OutputError` under the name that earlier releases document."""

from handrail.errors import OutputError

__all__ = ["OutputError"]
