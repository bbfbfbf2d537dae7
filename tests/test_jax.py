"""What is particular to JAX. test_operators.py has the rules that hold on every framework."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from operators import Affine, Exp, Mul, kernels, operator

import mobula

pytestmark = pytest.mark.needs("jax")
A, B = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)


@pytest.fixture
def jax():
    import jax

    return jax


@pytest.mark.parametrize(
    "order",
    [
        "grad",
        "grad vmap",
        "grad jit vmap jit",
        "vmap sum grad jit",
        "jit checkpoint grad",
        "jacrev",
    ],
)
def test_transforms_compose_as_they_do_for_jaxs_own_functions(jax, order):
    def transformed(function):
        for name in order.split():
            inner = function
            if name == "sum":
                function = lambda *xs, inner=inner: inner(*xs).sum()  # noqa: E731
            else:
                function = getattr(jax, name)(inner)
        return function

    ours = transformed(lambda a, b: Affine(Exp(a), Mul(a, b), scale=2).sum())
    theirs = transformed(lambda a, b: (2 * jax.numpy.exp(a) * a * b).sum())
    inputs = jax.numpy.asarray(A), jax.numpy.asarray(B)
    assert_allclose(ours(*inputs), theirs(*inputs), rtol=1e-5, atol=1e-6)


def test_a_jacobian_and_a_scan_work(jax):
    x = jax.numpy.asarray(A[0])
    assert_allclose(jax.jacrev(Exp)(x), np.diag(np.exp(A[0])), rtol=1e-6)
    cubed = jax.grad(lambda x: jax.lax.scan(lambda y, _: (Mul(y, x), None), x, length=2)[0].sum())
    assert_allclose(cubed(x), 3 * A[0] ** 2, rtol=1e-5)


def test_nothing_writes_into_a_jax_array(jax):
    x, out = jax.numpy.asarray(A), np.empty_like(A)
    kernels.mul(x.size, x, x, out)
    assert_array_equal(out, A * A)
    with pytest.raises(ValueError, match="'out' is a JAX array that must not be changed"):
        kernels.mul(x.size, x, x, x)
    meddling = operator(lambda self, x: x.__imul__(2))
    for function in (meddling, jax.jit(meddling)):
        with pytest.raises(Exception, match="read-only"):
            function(x).block_until_ready()
    assert_array_equal(x, A)


def test_what_jax_cannot_follow_is_refused(jax):
    x = jax.numpy.float32(1)
    for wrapped in (Exp, jax.jit(Exp)):
        with pytest.raises(mobula.OperatorError, match="no second derivative"):
            jax.grad(jax.grad(wrapped))(x)
    with pytest.raises(mobula.OperatorError, match="forward-mode"):
        jax.jvp(Exp, (x,), (x,))
    with pytest.raises(ValueError, match="parameter 'scale' is being traced"):
        jax.grad(lambda k: Affine(x, scale=k))(x)
    with pytest.raises(ValueError, match="'x' is being traced"):
        jax.jit(lambda x: kernels.exp(1, x, np.empty(1, np.float32)))(x)


def test_a_random_mask_on_self_works_at_once_and_is_refused_under_jit(jax):
    def forward(self, x):
        self.mask = np.random.default_rng().integers(0, 2, x.shape)
        return x * self.mask

    dropout = operator(forward, lambda self, dy: dy * self.mask)
    function, x = jax.value_and_grad(lambda x: dropout(x).sum()), jax.numpy.ones(99)
    total, gradient = function(x)
    assert total == gradient.sum()
    with pytest.raises(Exception, match="hidden_outputs"):
        jax.block_until_ready(jax.jit(function)(x))


def test_without_x64_results_are_32_bit_but_hidden_outputs_and_large_integers_are_not_lost(jax):
    def make(offset):
        return operator(
            lambda self, x: (x, offset, 2**40 + 3),
            lambda self, dy, _: dy * (self.Y[2] - 2**40),
            infer_shape=lambda self, shapes: (shapes, shapes * 3),
            infer_type=lambda self, types: (types, ["f8", "i8", "i8"]),
            hidden_outputs=1,
        )

    x = jax.numpy.ones(2)
    for wrap in (lambda function: function, jax.jit):
        assert [y.dtype for y in wrap(make(5))(x)] == [np.float32, np.int32]
        assert_array_equal(wrap(jax.grad(lambda x: make(5)(x)[0].sum()))(x), [3, 3])
        with pytest.raises(Exception, match="does not fit int32"):
            jax.block_until_ready(wrap(make(2**31))(x))


def test_python_floats_are_differentiated_in_the_arrays_dtype(jax):
    x = jax.numpy.float16(3)
    assert jax.grad(lambda k: Mul(k, k))(3.0) == jax.vjp(lambda k: Mul(k, k), 3.0)[1](1.0)[0] == 6
    assert jax.grad(Mul, 1)(x, 2.0) == 3
    assert jax.jit(Mul)(x, 2.0).dtype == np.float16


def test_a_compiled_function_keeps_the_parameters_that_it_was_traced_with(jax):
    def function(x):
        scale = np.ones(3, np.float32)
        y = Affine(x, scale=scale)
        scale[:] = 5
        return y

    assert_array_equal(jax.jit(function)(A), A)


def test_a_weight_that_devices_share_gets_the_sum_of_their_gradients(python):
    code = """
        import jax, mobula, numpy as np
        from jax.sharding import Mesh, PartitionSpec as P
        from operators import Mul
        text = "template <class T> MOBULA_DEVICE T f(T a, T b) { return a * b; }"
        formula = mobula.elementwise(text)
        x, w = np.arange(12, dtype="f4").reshape(4, 3), np.float32([[1, 2, 3]])
        mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("a", "b"))
        for op in (formula, Mul):
            rows = P(("a", "b"))
            ways = [
                jax.shard_map(op, mesh=mesh, in_specs=(rows, P()), out_specs=rows, check_vma=checks)
                for checks in (True, False)
            ]
            ways.append(lambda x, w: jax.pmap(op, in_axes=(0, None))(x[:, None], w))
            for way in ways:
                dx, dw = jax.jit(jax.grad(lambda x, w: way(x, w).sum(), (0, 1)))(x, w)
                print(np.array_equal(dx, 0 * x + w) and np.array_equal(dw[0], x.sum(0)))
    """
    env = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
    assert python(code, env=env).split() == ["True"] * 6


def test_a_loop_of_large_jitted_steps_ends_on_one_cpu(python):
    code = """
        import os
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        import jax
        from operators import Mul
        step, w = jax.jit(jax.grad(lambda w: Mul(w, w).sum())), jax.numpy.ones((512, 512))
        for _ in range(200):
            w = step(w) - w
        print(w.mean())
    """
    assert python(code) == "1.0"


@pytest.mark.parametrize(("dtype", "size"), [("bfloat16", 3), ("float16", 3), ("float32", 0)])
def test_a_jitted_call_takes_16_bit_and_empty_arrays(jax, dtype, size):
    x = jax.numpy.arange(size, dtype=dtype)
    gradient = jax.jit(jax.grad(lambda x: Mul(x, x).sum()))(x)
    assert (gradient.dtype, gradient.tolist()) == (x.dtype, [0, 2, 4][:size])
