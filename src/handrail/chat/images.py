"""The images in a conversation. Nothing is fetched, and no file is opened here."""

import base64
import binascii
import re
import secrets
from collections.abc import Mapping
from typing import Any, NamedTuple

from handrail.errors import RequestError

IMAGE_PARTS = ("image_url", "image")
# Stands for an image in a message's text until the template is applied. No client can guess it.
MARK = str(10**23 + secrets.randbelow(9 * 10**23))
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)


class GivenImage(NamedTuple):
    """The contents of an image file, and the field that held it."""

    data: bytes
    param: str


def image_source(part: Mapping[str, Any]) -> Any:
    """What a part of a message gives as its image, in OpenAI's shape or in transformers'."""
    source = next((part[key] for key in (*IMAGE_PARTS, "url", "path") if key in part), None)
    return source.get("url") if isinstance(source, Mapping) else source


def read_image(source: Any, param: str) -> GivenImage:
    if isinstance(source, bytes):
        return GivenImage(source, param)
    if not (isinstance(source, str) and (head := _DATA_URL.match(source))):
        reason = "must be a data URL (data:image/png;base64,...), since nothing is fetched"
        raise RequestError(reason, param)
    try:
        data = base64.b64decode("".join(source[head.end() :].split()), validate=True)
    except (binascii.Error, ValueError):
        raise RequestError("is not valid base64", param) from None
    return GivenImage(data, param)


def image_part(source: Any, param: str) -> dict[str, Any]:
    """A part of a chat message for another protocol's data URL, checked under its own name."""
    read_image(source, param)
    return {"type": "image_url", "image_url": {"url": source}}


def as_parts(text: str) -> list[dict[str, str]]:
    """A text with marks, as the list of parts that a template for images takes."""
    first, *rest = text.split(MARK)
    parts = [{"type": "text", "text": first}] if first or not rest else []
    for piece in rest:
        parts += [{"type": "image"}] + [{"type": "text", "text": piece}] * bool(piece)
    return parts
