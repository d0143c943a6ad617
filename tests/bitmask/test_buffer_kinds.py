"""Every kind of buffer is either used rightly or refused."""

import array
import ctypes
import mmap
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import handrail

VOCABULARY = handrail.Vocabulary([b"a", *[None] * 38, b"b"], stop_token_ids=1)
GRAMMAR = handrail.Compiler(VOCABULARY).regex("[ab]")
FILLERS = [
    lambda bitmask: GRAMMAR.matcher().fill_bitmask(bitmask, 0),
    lambda bitmask: handrail.fill_bitmasks([GRAMMAR.matcher()], bitmask),
    lambda bitmask: handrail.fill_draft_bitmasks(GRAMMAR.matcher(), [], bitmask),
]


class Pair(ctypes.Structure):
    _fields_ = (("low", ctypes.c_int16), ("high", ctypes.c_int16))


USABLE = {
    "ctypes": lambda: (ctypes.c_int32 * 2)(),
    "ctypes rows": lambda: (ctypes.c_uint32 * 2 * 1)(),
    "array": lambda: array.array("i", [0, 0]),
    "memoryview": lambda: memoryview(bytearray(8)).cast("i", (1, 2)),
    "mmap": lambda: memoryview(mmap.mmap(-1, 8)).cast("I"),
    "reversed rows": lambda: np.zeros((3, 2), np.int32)[::-3],
}
UNUSABLE = {
    "ctypes scalar": ctypes.c_int32(),
    "ctypes pointer": ctypes.pointer(ctypes.c_int32()),
    "ctypes pointers": (ctypes.POINTER(ctypes.c_int32) * 2)(),
    "ctypes structures": (Pair * 2)(),
    "ctypes cube": (ctypes.c_int32 * 2 * 2 * 2)(),
    "ctypes narrow": (ctypes.c_int32 * 1)(),
    "ctypes empty": (ctypes.c_int32 * 0)(),
    "ctypes null": (ctypes.c_int32 * 2).from_address(0),
    "big-endian": np.zeros(2, ">i4"),
    "objects": np.zeros(2, object),
    "dates": np.zeros(2, "datetime64[s]"),
    "numpy scalar": np.int32(0),
    "no dimensions": np.zeros((), np.int32),
    "unaligned": np.frombuffer(bytearray(9), np.int32, offset=1),
    "read-only": memoryview(bytes(8)).cast("i"),
    "broadcast": torch.zeros(2, dtype=torch.int32).expand(3, 2),
    "bytes": bytearray(8),
    "sparse": torch.zeros(1, 2, dtype=torch.int32).to_sparse(),
    "like a tensor": SimpleNamespace(
        is_cpu=True, dtype=torch.int32, shape=(2,), stride=lambda: (1,), data_ptr=lambda: 8
    ),
}


@pytest.mark.parametrize("fill", FILLERS)
@pytest.mark.parametrize("kind", USABLE)
def test_a_buffer_of_int32_is_filled_and_applied(kind, fill):
    bitmask, logits = USABLE[kind](), (ctypes.c_float * 40)()
    fill(bitmask)
    assert np.asarray(bitmask).ravel().tolist() == [1, 128]
    handrail.apply_bitmask(logits, bitmask)
    assert list(logits) == [0, *[-np.inf] * 38, 0]


@pytest.mark.parametrize("fill", FILLERS)
@pytest.mark.parametrize("kind", UNUSABLE)
def test_any_other_buffer_is_refused(kind, fill):
    with pytest.raises((TypeError, ValueError)):
        fill(UNUSABLE[kind])
    with pytest.raises((TypeError, ValueError)):
        handrail.apply_bitmask(UNUSABLE[kind], handrail.allocate_bitmask(1, 40))
