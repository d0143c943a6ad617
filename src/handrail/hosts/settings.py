"""Settings for hosts, which pass no options of ours: `HANDRAIL_*` environment variables."""

import os
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from packaging.version import InvalidVersion, Version
from pydantic import PositiveInt, TypeAdapter, ValidationError

from handrail.errors import HandrailError
from handrail.limits import Limits

NAME = "handrail"  # of our backend, in each host


class HostError(HandrailError, RuntimeError):
    """Handrail cannot run in this host. Not a `ValueError`, which LMDeploy would swallow."""


def setting(name: str, kind: Any, default: Any) -> Any:
    """The value of `HANDRAIL_<NAME>` as a `kind`, or `default` if that is unset or empty."""
    variable = f"HANDRAIL_{name.upper()}"
    text = os.environ.get(variable)
    if not text:
        return default
    try:
        return TypeAdapter(kind).validate_python(text)
    except ValidationError as error:
        raise HostError(f"{variable}={text!r}: {error.errors()[0]['msg']}") from None


@dataclass(frozen=True)
class Settings:
    whitespace: Literal["flexible", "adaptive", "compact", "spaced"] = "flexible"
    extra_keys: bool = False
    any_order: bool = False
    strict_order: bool = False
    strict_tags: bool = False
    limits: Limits = field(default_factory=Limits)

    def with_environment(self) -> "Settings":
        """These settings, overridden by each variable that is set."""
        limits = {
            each.name: setting(each.name, PositiveInt, getattr(self.limits, each.name))
            for each in fields(Limits)
        }
        options = {
            each.name: setting(each.name, each.type, getattr(self, each.name))
            for each in fields(self)
            if each.name != "limits"
        }
        return Settings(**options, limits=Limits(**limits))


def require_version(host: str, version: str, oldest: str, newest: str) -> None:
    """Refuses a host whose major and minor version are not from `oldest` to `newest`."""
    with suppress(InvalidVersion):  # a build from source may call itself "dev"
        if Version(oldest).release <= Version(version).release[:2] <= Version(newest).release:
            return
    if not setting("any_host_version", bool, False):
        supported = oldest if oldest == newest else f"{oldest} to {newest}"
        raise HostError(
            f"Handrail supports {host} {supported}, not {version}. "
            "Set HANDRAIL_ANY_HOST_VERSION=1 to try it anyway."
        )
