"""Checks a conversation's images, and makes room for them in its prompt."""

import hashlib
import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from handrail.chat.images import IMAGE_PARTS, GivenImage, image_source
from handrail.errors import RequestError
from handrail.limits import Limits
from handrail.pipeline.job import Conversation, Job
from handrail.pipeline.refusals import past_limit
from handrail.runtime.messages import Images, Request
from handrail.runtime.models.source import one_line
from handrail.runtime.models.vision import Vision, open_image, upright_rgb


def expand(vision: Vision, limits: Limits, prompt: str, images: Sequence[GivenImage]) -> str:
    """The prompt, with as many tokens for each image as the model's processor gives it."""
    if len(images) > limits.images:
        raise past_limit("too many images", limits, "images", images[limits.images].param)
    first, *rest = prompt.split(vision.placeholder)
    if len(rest) != len(images):
        raise RequestError("the chat template has no place for each image", "messages")
    expansions = [_expansion(vision, limits, image) for image in images]
    return first + "".join(map(str.__add__, expansions, rest))


def _expansion(vision: Vision, limits: Limits, given: GivenImage) -> str:
    from PIL import Image

    too_large = past_limit("the image has too many pixels", limits, "image_pixels", given.param)
    try:
        image = open_image(given.data)
        if image.width * image.height > limits.image_pixels:
            raise too_large
        if image.format == "TIFF" and image.is_animated:
            raise RequestError("has several pages: send each as an image", given.param)
        return vision.expansion(upright_rgb(image))
    except RequestError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise RequestError("is not a PNG, JPEG, WebP, GIF, BMP or TIFF file", given.param) from None
    except Exception as error:  # decoders and processors raise all kinds
        raise RequestError(f"cannot be read: {one_line(error)}", given.param) from error


def images_of(vision: Vision, request: Request, given: Sequence[GivenImage]) -> Images:
    if request.params.prompt_logprobs is not None:
        raise RequestError("is not supported with images", "prompt_logprobs")
    prompt = request.prompt
    files = tuple(image.data for image in given)
    digest = hashlib.sha256(b"".join(hashlib.sha256(data).digest() for data in files)).digest()
    length = len(prompt) - prompt[::-1].index(vision.token_id)
    if length == len(prompt):
        raise RequestError("the prompt must not end with an image", "messages")
    return Images(files, digest, length)


def with_local_images(job: Job) -> Job:
    """Reads the images that are given as paths or as Pillow's objects. Never for a server."""
    if not isinstance(job.source, Conversation):
        return job
    messages = list(job.source.messages)
    for at, message in enumerate(messages):
        if isinstance(message, Mapping) and isinstance(parts := message.get("content"), list):
            read = [_local(part, f"messages[{at}].content[{i}]") for i, part in enumerate(parts)]
            messages[at] = {**message, "content": read}
    return replace(job, source=replace(job.source, messages=messages))


def _local(part: Any, param: str) -> Any:
    if not (isinstance(part, Mapping) and part.get("type") in IMAGE_PARTS):
        return part
    source = image_source(part)
    is_path = isinstance(source, str) and not source.startswith("data:") and "://" not in source
    try:
        if is_path or isinstance(source, os.PathLike):
            return {"type": "image", "image": Path(source).expanduser().read_bytes()}
        if hasattr(source, "getexif"):
            upright_rgb(source).save(file := io.BytesIO(), "PNG", compress_level=1)
            return {"type": "image", "image": file.getvalue()}
    except (OSError, ValueError) as error:
        raise RequestError(f"cannot be read: {one_line(error)}", param) from None
    return part
