"""What a server is started with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from handrail.grammar.frontends.schema.options import JsonOptions
from handrail.limits import Limits
from handrail.runtime.config import EngineConfig

ANY_MODEL = "default"


@dataclass(frozen=True)
class Defaults:
    """What a request's body is read with."""

    json_options: JsonOptions
    strict_tags: bool = False
    model: str = ANY_MODEL
    """The name that the model is served under."""
    trust_clients: bool = False
    sampling: Mapping[str, Any] = field(default_factory=dict)
    """The model's own values for the `SamplingParams` that a request leaves out."""


@dataclass(frozen=True)
class ServerSettings:
    engine: EngineConfig
    limits: Limits
    host: str
    port: int
    api_key: str | None = field(repr=False)
    allowed_origins: tuple[str, ...]
    defaults: Defaults
    tool_call_parser: str | None
    reasoning_parser: str | None
    chat_template: str | None
