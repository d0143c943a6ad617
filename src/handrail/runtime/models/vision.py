"""Turns image files into a model's inputs, with the model's own processor."""

import io
import threading
from collections.abc import Sequence
from typing import Any

from handrail.errors import RequestError
from handrail.runtime.models.source import ModelSource, one_line

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
_PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")


class Vision:
    """A model's image processor, which is loaded on first use. Safe to share by threads."""

    def __init__(self, source: ModelSource, token_id: int) -> None:
        self.token_id = token_id  # each of these in a prompt stands for a patch of an image
        self._source = source
        self._processor: Any = None
        self._lock = threading.Lock()

    @classmethod
    def of(cls, source: ModelSource, config: Any) -> "Vision | None":
        """None for a model that reads only text."""
        from transformers.utils import cached_file

        token_id = getattr(config, "image_token_id", None)
        if source.gguf or token_id is None or not getattr(config, "vision_config", None):
            return None
        options = {"_raise_exceptions_for_missing_entries": False}
        found = any(cached_file(source.location, name, **options) for name in _PROCESSOR_FILES)
        return cls(source, token_id) if found else None

    @property
    def processor(self) -> Any:
        from transformers import AutoProcessor

        with self._lock:
            try:
                self._processor = self._processor or AutoProcessor.from_pretrained(
                    self._source.location, trust_remote_code=self._source.trust_remote_code
                )
            except Exception as error:  # such as for a package that is missing
                reason = f"this model's image processor cannot be loaded: {one_line(error)}"
                raise RequestError(reason) from error
        return self._processor

    @property
    def placeholder(self) -> str:
        """What the chat template writes for an image."""
        return str(self.processor.image_token)

    def expansion(self, image: Any) -> str:
        """The text that takes the place of this image's placeholder."""
        tokens = self.inputs([image])["input_ids"][0]
        return str(self.processor.tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

    def inputs(self, images: Sequence[Any]) -> dict[str, Any]:
        """The processor's output for a prompt of these images alone."""
        processor, text = self.processor, self.placeholder * len(images)
        with self._lock:  # a call sets the tokenizer's padding
            return dict(
                processor(
                    text=[text], images=[[*images]], add_special_tokens=False, return_tensors="pt"
                )
            )


def open_image(data: bytes) -> Any:
    """Reads only the file's header, so that its size can be checked first."""
    from PIL import Image

    return Image.open(io.BytesIO(data), formats=_FORMATS)


def upright_rgb(image: Any) -> Any:
    """The pixels as a viewer shows them: turned as the camera was, and on white."""
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # a plain conversion would clip all but the darkest to white
        image = image.point(lambda level: level / 257)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
