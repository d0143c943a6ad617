"""Parses a GGUF file's header once in a process, and quickly.

The `gguf` package takes seconds over a vocabulary, and transformers has it start again for the
configuration, for the tokenizer and for the weights.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGUFReader, GGUFValueType


class _QuickReader(GGUFReader):
    """Reads a list of numbers or of strings in one go, where its parent recurses for each item."""

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != GGUFValueType.ARRAY or self.byte_order != "I":
            return super()._get_field_parts(orig_offs, raw_type)
        data = np.asarray(self.data)
        memory = data.data
        item_type, count = struct.unpack_from("<IQ", memory, orig_offs)
        at, items = orig_offs + 12, []
        if item_type == GGUFValueType.STRING:
            for _ in range(count):
                (length,) = struct.unpack_from("<Q", memory, at)
                at += 8 + length
                items.append(data[at - length : at])
        elif (number := self.gguf_scalar_to_np.get(item_type)) is not None:
            numbers = np.frombuffer(data, number, count, at)
            at, items = at + numbers.nbytes, list(numbers[:, None])
        else:
            return super()._get_field_parts(orig_offs, raw_type)
        types = [GGUFValueType.ARRAY, GGUFValueType(item_type)]
        return at - orig_offs, items, list(range(count)), types


def open_gguf(file: Path) -> GGUFReader:
    status = file.stat()
    return _open(file, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=1)
def _open(file: Path, *_version: int) -> GGUFReader:
    try:
        return _QuickReader(file)
    except (ValueError, IndexError, OverflowError, struct.error) as error:
        raise ValueError(f"{file.name} is cut short or damaged ({error})") from error


@contextmanager
def shared_with_transformers() -> Iterator[None]:
    """transformers takes no reader as an argument, but looks the class up at each call."""
    original = gguf.GGUFReader
    vars(gguf)["GGUFReader"] = lambda file: open_gguf(Path(file))
    try:
        yield
    finally:
        vars(gguf)["GGUFReader"] = original
