"""A matcher writes straight to a tensor's memory, so its layout is checked first."""

import pytest
import torch

import handrail

VOCABULARY = handrail.Vocabulary([b"a", *[None] * 38, b"b"], stop_token_ids=1)
GRAMMAR = handrail.Compiler(VOCABULARY).regex("[ab]")


def test_only_the_row_of_a_view_is_written():
    whole = torch.full((5, 5), 7, dtype=torch.int32)
    GRAMMAR.matcher().fill_bitmask(whole[1::2, 1:4], 1)
    GRAMMAR.matcher().fill_bitmask(whole[0, 3:])
    assert whole.tolist() == [[7, 7, 7, 1, 128], [7] * 5, [7] * 5, [7, 1, 128, 0, 7], [7] * 5]


@pytest.mark.parametrize(
    ("tensor", "error"),
    [
        (torch.zeros(2, 2), TypeError),
        (torch.zeros(2, 2, dtype=torch.int32, device="meta"), TypeError),
        (torch.zeros(2, 2, dtype=torch.int32).T, ValueError),
        (torch.zeros(1, 2, 2, dtype=torch.int32), ValueError),
        (torch.zeros(2, 1, dtype=torch.int32), ValueError),
        (torch.zeros(0, 2, dtype=torch.int32), IndexError),
    ],
)
def test_an_unfit_tensor_is_refused(tensor, error):
    with pytest.raises(error):
        GRAMMAR.matcher().fill_bitmask(tensor, 0)
