"""Wording a `RequestError` in the caller's own terms."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from handrail.errors import RequestError
from handrail.limits import Limits


def past_limit(
    what: str, limits: Limits, name: str, param: str | None = None, status: int = 400
) -> RequestError:
    flag = name.replace("_", "-")
    return RequestError(
        f"{what}: the limit is {getattr(limits, name)} (--limit-{flag})", param, status
    )


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and each one that led to it."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def field_of(error: RequestError) -> str:
    """The top-level field that the error names."""
    return re.split(r"\W", error.param or "", maxsplit=1)[0]


def renamed(error: RequestError, field_names: Mapping[str, str]) -> RequestError:
    head = field_of(error)
    if error.param is not None and head in field_names:
        error.param = field_names[head] + error.param[len(head) :]
    return error


@contextmanager
def renaming(field_names: Mapping[str, str]) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        renamed(error, field_names)
        raise
