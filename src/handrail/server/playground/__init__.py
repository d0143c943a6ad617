"""The playground: one page, with its styles and ES modules, served as they are written."""

from importlib.resources import files
from pathlib import PurePath

from starlette.responses import HTMLResponse, Response

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript"}
# The page runs and reaches only what this server holds, and cannot turn a string into markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_PAGE = files(__name__).joinpath("index.html").read_bytes()
_ASSETS = {
    f"/playground/{file.name}": (file.read_bytes(), media_type)
    for file in files(__name__).iterdir()
    if (media_type := _MEDIA_TYPES.get(PurePath(file.name).suffix))
}
ASSET_PATHS = frozenset(_ASSETS)
"""A browser sends no key for these, and they hold no data."""


def playground_page(status: int = 200) -> HTMLResponse:
    return HTMLResponse(_PAGE, status, _HEADERS)


def playground_asset(path: str) -> Response:
    content, media_type = _ASSETS[path]
    return Response(content, headers=_HEADERS, media_type=media_type)
