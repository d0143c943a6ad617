"""`handrail serve`: serves a model over HTTP."""

import argparse
import ipaddress
import os
import re
import sys
from dataclasses import fields
from pathlib import Path

from handrail.chat import reasoning_parsers, tool_call_parsers
from handrail.cli.constraint_file import add_json_options, json_options
from handrail.errors import HandrailError
from handrail.grammar.frontends.schema.options import GENERATION_OPTIONS
from handrail.limits import Limits
from handrail.runtime.config import DEFAULT_MODEL, add_engine_arguments, engine_config

KEY_VARIABLE = "HANDRAIL_API_KEY"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The options of `handrail serve`, with one for each field of `Limits`."""
    parser.usage = "%(prog)s [MODEL] [options]"
    parser.epilog = (
        "Point an OpenAI client at http://HOST:PORT/v1, or an Anthropic client or a browser at "
        'http://HOST:PORT, and ask for the model "default".'
    )
    parser.add_argument(
        "model",
        nargs="?",
        default=DEFAULT_MODEL,
        metavar="MODEL",
        help="a hub id, a folder or a GGUF file (default: %(default)s)",
    )
    add = parser.add_argument_group("access").add_argument
    add("--host", default="127.0.0.1", help="address to listen on (default: %(default)s)")
    add("--port", type=int, default=8000, help="0 picks a free one (default: %(default)s)")
    add("--api-key", metavar="KEY", help=f"guards all but /health (default: ${KEY_VARIABLE})")
    add("--allow-open-access", action="store_true", help="listen beyond loopback with no key")
    add(
        "--allow-origin",
        action="append",
        default=[],
        type=_origin,
        metavar="ORIGIN",
        help="let web pages from here call the server: https://app.example, or *; repeat it",
    )
    add("--trust-clients", action="store_true", help="share any cached prefix between requests")
    add("--served-model-name", metavar="NAME", help="the model's name for clients (default: MODEL)")
    add("--log-level", choices=["info", "warning", "error"], default="info", help="default: info")

    group = parser.add_argument_group("constraints (a request may override all but the last)")
    add_json_options(group, GENERATION_OPTIONS)
    group.add_argument(
        "--strict-tags", action="store_true", help="refuse a null or missing schema in a tag"
    )

    add = parser.add_argument_group("chat (default: from the model's chat template)").add_argument
    add("--tool-call-parser", metavar="NAME", help="one of " + ", ".join(tool_call_parsers()))
    add("--reasoning-parser", metavar="NAME", help="one of " + ", ".join(reasoning_parsers()))
    add("--chat-template", type=Path, metavar="FILE", help="a Jinja template to use instead")

    add_engine_arguments(parser)
    add = parser.add_argument_group("limits").add_argument
    for limit in fields(Limits):
        add(
            f"--limit-{limit.name.replace('_', '-')}",
            type=_positive,
            default=limit.default,
            metavar="N",
            help=f"{limit.metadata['help']} (default: %(default)s)",
        )


def run(args: argparse.Namespace) -> int:
    """Refuse unsafe access settings before the slow imports, then serve until stopped."""
    if sys.platform == "win32":
        raise HandrailError("the server needs Unix: on Windows, run it in WSL or Docker")
    api_key = os.environ.get(KEY_VARIABLE) if args.api_key is None else args.api_key
    if api_key is not None and not api_key.strip():
        raise HandrailError(f"the API key is empty: see --api-key and ${KEY_VARIABLE}")
    if api_key is None and not args.allow_open_access:
        advice = f"set --api-key or ${KEY_VARIABLE}, or pass --allow-open-access"
        if not _is_loopback(args.host):
            raise HandrailError(
                f"anyone who can reach {args.host!r} could use this server: {advice}"
            )
        if "*" in args.allow_origin:
            raise HandrailError(f"any web page that you open could use this server: {advice}")
    try:
        template = args.chat_template and args.chat_template.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise HandrailError(f"--chat-template: {error}") from None

    from handrail.server.launch import serve
    from handrail.server.logs import start_logging
    from handrail.server.settings import Defaults, ServerSettings

    start_logging(args.log_level)
    settings = ServerSettings(
        engine=engine_config(args),
        limits=Limits(**{f.name: getattr(args, f"limit_{f.name}") for f in fields(Limits)}),
        host=args.host,
        port=args.port,
        api_key=api_key and api_key.strip(),
        allowed_origins=tuple(args.allow_origin),
        defaults=Defaults(
            json_options(args),
            args.strict_tags,
            args.served_model_name or args.model,
            args.trust_clients,
        ),
        tool_call_parser=args.tool_call_parser,
        reasoning_parser=args.reasoning_parser,
        chat_template=template,
    )
    serve(settings)
    return 0


def _positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**63:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _origin(text: str) -> str:
    """As a browser spells it in its `Origin` header."""
    origin = text.lower().removesuffix("/")
    if origin != "*" and not re.fullmatch(r"[a-z][\w+.-]*://[^/?#*\s]+", origin):
        raise argparse.ArgumentTypeError(f"{text!r} is not an origin, such as https://app.example")
    return re.sub(r"^(http://.+):80$|^(https://.+):443$", r"\1\2", origin)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
