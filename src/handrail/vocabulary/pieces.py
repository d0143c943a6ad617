"""The two ways in which tokenizers write a token's bytes as a printable piece."""

import re
from collections.abc import Callable, Collection

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_SHIFTED = sorted(set(range(0x100)) - set(_PRINTABLE))

# Byte-level BPE writes the unprintable bytes, in order, as U+0100 and up.
_TO_LATIN_1 = {byte: byte for byte in _PRINTABLE} | dict(enumerate(_SHIFTED, 0x100))
_BYTE_PIECE = re.compile(r"<0x[0-9A-Fa-f]{2}>")


def byte_level(piece: str) -> bytes:
    try:
        return piece.translate(_TO_LATIN_1).encode("latin-1")
    except UnicodeEncodeError:  # outside the byte alphabet, so it stands for itself
        return piece.encode()


def sentencepiece(piece: str) -> bytes:
    if is_byte_fallback(piece):
        return bytes.fromhex(piece[3:5])
    return piece.replace("▁", " ").encode()


def is_byte_fallback(piece: str) -> bool:
    return _BYTE_PIECE.fullmatch(piece) is not None


def decoder_for(pieces: Collection[str], declared_byte_level: bool) -> Callable[[str], bytes]:
    """Goes by how the pieces write a space, since a declared decoder is sometimes wrong."""
    text = "".join(pieces)
    lead = text.count("Ġ") - text.count("▁")
    return byte_level if lead > 0 or (lead == 0 and declared_byte_level) else sentencepiece
