"""Rounding never takes a draw of the library's distributions out of their support."""

import numpy as np
import pytest

import mobula

torch = pytest.importorskip("torch")

COUNT = 4000


@pytest.fixture(params=["float16", "bfloat16", "float32", "float64"])
def dtype(request):
    return getattr(torch, request.param)


def test_uniform_stays_below_high_in_wide_narrow_and_tiny_ranges(dtype):
    info = torch.finfo(dtype)
    ends = [1, -1, 3, -7.5, 0, info.tiny, -info.tiny, info.tiny / 4, info.max, -info.max / 2]
    high = torch.tensor(ends, dtype=dtype).repeat(COUNT, 1)
    low = high
    for _ in range(3):  # The range holds one number, then two, then three.
        low = torch.nextafter(low, torch.full_like(low, -torch.inf))
        y = mobula.op.Uniform(low, high, seed=0)
        assert ((low <= y) & (y < high)).all()
    assert [len(column.unique()) for column in y.T[:4]] == [3] * 4
    zeros = torch.zeros(50_000, dtype=dtype)
    y = mobula.op.Uniform(zeros, zeros + 1, seed=0)
    assert y.max() < 1
    assert abs(y.double().mean() - 0.5) < 0.005
    assert torch.equal(mobula.op.Uniform(high, high), high)


def test_a_draw_that_is_moved_below_high_keeps_its_gradient():
    low = torch.ones(COUNT, requires_grad=True)
    high = torch.nextafter(low.detach(), 2 * low.detach()).requires_grad_()
    mobula.op.Uniform(low, high, seed=0).sum().backward()
    fractions = mobula.op.Uniform(torch.zeros(COUNT), torch.ones(COUNT), seed=0)
    np.testing.assert_allclose(high.grad, fractions)
    np.testing.assert_allclose(low.grad, 1 - fractions, atol=1e-7)


def test_gamma_and_beta_have_finite_logarithms_with_small_parameters(dtype):
    small, ones = torch.full((COUNT,), 0.002, dtype=dtype), torch.ones(COUNT, dtype=dtype)
    assert mobula.op.Gamma(small, ones, seed=0).min() > 0
    assert not mobula.op.Gamma(small, 0 * ones, seed=0).any()
    y = mobula.op.Beta(small, small, seed=0)
    assert 0 < y.min() < y.max() < 1
    assert abs(y.double().mean() - 0.5) < 0.03
