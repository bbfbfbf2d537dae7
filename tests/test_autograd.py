"""What is particular to the autograd package."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from operators import Affine, Exp, Mul, kernels

import mobula

pytestmark = pytest.mark.needs("autograd")
A, B = np.random.default_rng(0).normal(size=(2, 3))


def test_grad_goes_through_operators_in_numpy_code():
    import autograd
    import autograd.numpy as anp

    gradient = autograd.grad(lambda x: anp.sum(anp.sin(Mul(B, Exp(x))) + Mul(x, x)))(A)
    assert_allclose(gradient, np.cos(B * np.exp(A)) * B * np.exp(A) + 2 * A)
    assert_allclose(autograd.jacobian(Exp)(A), np.diag(np.exp(A)))
    assert autograd.grad(lambda x: Mul(x, x))(3.0) == 6
    assert autograd.grad(lambda k: Mul(np.array(3, np.float32), k))(2.0) == 3


def test_what_autograd_cannot_follow_is_refused():
    import autograd

    with pytest.raises(mobula.OperatorError, match="no second derivative"):
        autograd.grad(autograd.grad(Exp))(1.0)
    with pytest.raises(mobula.OperatorError, match="no forward mode"):
        autograd.make_jvp(Exp)(A)(A)
    with pytest.raises(ValueError, match="is being traced"):
        autograd.grad(lambda k: Affine(A, scale=k).sum())(2.0)
    with pytest.raises(ValueError, match="'x' is being traced"):
        autograd.grad(lambda x: kernels.exp(3, x, A.copy()))(A)
