from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from adaptation.models.convolution import Convolution, adopt_convolutions


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(pairs(3, 6), pairs(1, 3), pairs(1, 2), pairs(0, 2), st.booleans(), st.integers(1, 3))
def test_outputs_and_gradients_are_those_of_torch(shape, kernel, stride, padding, bias, count):
    torch.manual_seed(0)
    theirs = nn.Conv2d(5, 4, kernel, stride, padding, bias=bias).double()
    adopt_convolutions(ours := deepcopy(theirs))
    assert type(ours) is Convolution
    maps = torch.randn(count, 5, *shape, dtype=torch.float64, requires_grad=True)

    def results(module):
        outputs = module(maps)
        return outputs, *torch.autograd.grad(outputs.sin().sum(), [maps, *module.parameters()])

    torch.testing.assert_close(results(ours), results(theirs))


@pytest.mark.parametrize(
    "unusual", [{"groups": 2}, {"dilation": 2}, {"padding": "same"}, {"padding_mode": "reflect"}]
)
def test_unusual_convolutions_are_left_alone(unusual):
    adopt_convolutions(module := nn.Conv2d(4, 4, 3, **unusual))
    assert type(module) is nn.Conv2d
