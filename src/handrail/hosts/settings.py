"""Settings for hosts, which pass no options of ours: `HANDRAIL_*` environment variables."""

import os
import re
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from pydantic import PositiveInt, TypeAdapter, ValidationError

from handrail.errors import HandrailError
from handrail.limits import Limits


class HostError(HandrailError, RuntimeError):
    """Handrail cannot run in this host. Not a `ValueError`, which LMDeploy would swallow."""


def setting(name: str, kind: Any, default: Any) -> Any:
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
    whitespace: Literal["flexible", "compact", "spaced"] = "flexible"
    extra_keys: bool = False
    any_order: bool = False
    strict_tags: bool = False
    keep_stop_strings: bool = False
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
    if _release(oldest) <= _release(version) <= _release(newest):
        return
    if not setting("any_host_version", bool, False):
        supported = oldest if oldest == newest else f"{oldest} to {newest}"
        raise HostError(
            f"Handrail supports {host} {supported}, not {version}. "
            "Set HANDRAIL_ANY_HOST_VERSION=1 to try it anyway."
        )


def _release(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:2]]
