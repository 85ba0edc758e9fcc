"""The arithmetic that the layers share, against what PyTorch does with memory."""

import itertools

import pytest
import torch

from sednn import strides


@pytest.mark.parametrize("dims", [(2, 3, 4), (2, 1, 4), (2, 0, 4)])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_permuted_array_is_packed_in_that_order(dims, order):
    x = torch.empty(strides.permute(dims, order)).permute(strides.inverse(order))
    assert x.shape == dims
    assert strides.dense_strides(dims, order) == x.stride()
    assert strides.is_packed(dims, x.stride())
    assert x.permute(strides.order_of(dims, x.stride())).is_contiguous()


def test_gaps_and_repeats_are_not_packed():
    x = torch.empty(4, 6)
    for view in (x[:, :5], x[:, ::2], x[0].expand(4, 6), x.as_strided([2, 2], [1, 1])):
        assert not strides.is_packed(view.shape, view.stride())


def test_channels_last_is_pytorchs():
    x = torch.empty(2, 3, 4, 5, memory_format=torch.channels_last)
    assert strides.dense_strides(x.shape, strides.channels_last_order(4)) == x.stride()
