"""The playground's one static page."""

import base64
import hashlib
import re
from importlib.resources import files

from starlette.responses import HTMLResponse

_PAGE = files("handrail.server").joinpath("playground.html").read_text(encoding="utf-8")


def _source(tag: str) -> str:
    [text] = re.findall(f"<{tag}>(.*?)</{tag}>", _PAGE, re.DOTALL)
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


# The browser runs the page's own script and style alone, and lets them reach only this server.
_POLICY = (
    f"default-src 'none'; script-src {_source('script')}; style-src {_source('style')}; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def playground_page(status: int = 200) -> HTMLResponse:
    return HTMLResponse(_PAGE, status, {"content-security-policy": _POLICY})
