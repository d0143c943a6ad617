import importlib
import subprocess
import sys

import numpy as np
import pytest
import torch

from handrail.matching.bitmask import allocate_bitmask, apply_bitmask
from handrail.matching.bitmask_devices import apply_on_device

TORCH_TYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]


def random_mask(rows, words, seed=0):
    """Runs of empty, full, dense, sparse and even words, so that every branch is taken."""
    rng = np.random.default_rng(seed)
    density = np.repeat(rng.choice([0, 1, 0.98, 0.02, 0.5], (rows, words // 6 + 1)), 6 * 32, 1)
    bits = rng.random((rows, words * 32)) < density[:, : words * 32]
    return np.packbits(bits, axis=1, bitorder="little").view(np.int32)


def expected(logits, mask, rows=None):
    result = torch.as_tensor(logits).double().numpy().copy()
    bits = np.unpackbits(np.ascontiguousarray(mask).view(np.uint8), axis=1, bitorder="little")
    for row in range(len(result)) if rows is None else rows:
        allowed = np.zeros(result.shape[1], bool)
        allowed[: bits.shape[1]] = bits[row, : len(allowed)]
        result[row, ~allowed] = -np.inf
    return result


def check(apply, logits, mask, rows=None):
    wanted = expected(logits, mask, rows)
    apply(logits, mask, rows)
    np.testing.assert_array_equal(torch.as_tensor(logits).double().numpy(), wanted)


def test_a_new_bitmask_allows_everything():
    mask = allocate_bitmask(3, 65)
    assert (mask.shape, mask.dtype) == ((3, 3), np.int32)
    assert (mask == -1).all()


@pytest.mark.parametrize("width", [1, 31, 128, 1000, 1280, 1281, 1500])
@pytest.mark.parametrize("dtype", TORCH_TYPES)
def test_tensors_of_each_type_and_width(dtype, width):
    check(apply_bitmask, torch.randn(5, width).to(dtype), torch.from_numpy(random_mask(5, 40)))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_arrays_of_each_type(dtype):
    check(apply_bitmask, np.linspace(-9, 9, 6500, dtype=dtype).reshape(5, -1), random_mask(5, 40))


@pytest.mark.parametrize("share", [0.001, 0.03, 0.09])
@pytest.mark.parametrize("dtype", TORCH_TYPES)
def test_masks_that_forbid_few_tokens(dtype, share):
    bits = np.random.default_rng(0).random((2, 20_000)) > share
    bits[:, 9000:9100] = False
    mask = np.packbits(bits, axis=1, bitorder="little").view(np.int32)
    check(apply_bitmask, torch.randn(2, 20_000).to(dtype), mask)


def test_nan_and_infinity_are_masked_or_kept_like_other_values():
    logits = np.resize(np.array([np.nan, np.inf, -0.0], np.float32), (4, 1280))
    check(apply_bitmask, logits, random_mask(4, 40))


@pytest.mark.parametrize(
    "view", [lambda x: x[::2, :1280], lambda x: x[:4, ::2], lambda x: x.T[:4], lambda x: x[:4, 3:]]
)
@pytest.mark.parametrize("make", [torch.randn, lambda *shape: torch.randn(shape).numpy()])
def test_views_change_only_their_own_elements(make, view):
    whole = make(8, 2000)
    wanted = np.array(whole.tolist())
    mask = random_mask(4, 80)[:, ::2]
    view(wanted)[:] = expected(view(whole), mask)
    apply_bitmask(view(whole), mask)
    np.testing.assert_array_equal(whole, wanted)


def test_reversed_and_record_arrays():
    mask = random_mask(1, 40)
    records = np.ones(1280, [("id", "i4"), ("logit", "f4"), ("p", "f4")])
    for logits in records["logit"], np.ones(1280, np.float32)[::-1]:
        apply_bitmask(logits, mask[0])
        np.testing.assert_array_equal(logits, expected(np.ones((1, 1280)), mask)[0])
    assert (records["p"] == 1).all()


@pytest.mark.parametrize("rows", [[], [3], [2, 0, 2], np.array([1, 3]), torch.tensor([0, 1])])
def test_chosen_rows(rows):
    check(apply_bitmask, torch.randn(6, 1300), random_mask(4, 40), rows)


def test_a_large_batch_is_shared_between_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        check(apply_bitmask, torch.ones(33, 128_000), random_mask(33, 4000))
    finally:
        torch.set_num_threads(threads)


LOGITS, MASK = np.zeros((2, 64), np.float32), allocate_bitmask(2, 64)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.0], MASK), "logits must be a NumPy array or a torch tensor"),
        ((LOGITS, None), "bitmask must be a NumPy array or a torch tensor"),
        ((LOGITS.astype(np.int32), MASK), "not int32"),
        ((LOGITS.astype(">f4"), MASK), "not >f4"),
        ((LOGITS, MASK.astype(np.int64)), "bitmask must be int32"),
        ((LOGITS[None], MASK), "one dimension or two"),
        ((LOGITS, MASK[:1]), "logits has 2 rows, but bitmask has 1"),
        ((LOGITS, MASK[:, :0]), "no columns"),
        ((LOGITS, MASK, [2]), "row 2 is out of range"),
        ((LOGITS, MASK, [-1]), "row -1 is out of range"),
        ((LOGITS, MASK, np.array([True, False])), "row numbers"),
        ((LOGITS, MASK, [0.5]), "row numbers"),
        ((np.broadcast_to(LOGITS[0], (2, 64)), MASK), "writable"),
        ((torch.zeros(64).expand(2, 64), MASK), "writable"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        apply_bitmask(*arguments)


def test_numpy_users_do_not_import_torch():
    program = (
        "import sys, numpy; from handrail.matching.bitmask import *;"
        "apply_bitmask(numpy.zeros(9), allocate_bitmask(1, 9)); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("rows", [None, [2, 0]])
@pytest.mark.parametrize("width", [1000, 1300])
def test_the_path_for_other_accelerators(width, rows):
    check(apply_on_device, torch.randn(3, width).half(), random_mask(3, 40), rows)


@pytest.mark.parametrize("dtype", TORCH_TYPES)
def test_the_triton_kernel(dtype, monkeypatch):
    """Runs on a GPU where there is one, and else under Triton's interpreter."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    monkeypatch.setenv("TRITON_INTERPRET", str(int(device == "cpu")))
    pytest.importorskip("triton")
    kernel = importlib.import_module("handrail.matching.bitmask_triton")

    def apply(logits, mask, rows):
        scores = logits.to(device)
        chosen = None if rows is None else torch.tensor(rows, device=device)
        kernel.apply_with_triton(scores, torch.from_numpy(mask).to(device), chosen)
        logits.copy_(scores)

    mask = random_mask(3, 140)
    check(apply, torch.randn(3, 4200).to(dtype), mask)
    check(apply, torch.randn(3, 4600).to(dtype), mask, [2, 0])
    check(apply, torch.randn(4600, 3).to(dtype).T, mask)
