"""Formulas and operators from kernels under JAX, where they run without a callback."""

import numpy as np
import pytest
from native_operators import CASES, declared_rows, formula, samples
from numpy.testing import assert_allclose

import mobula

pytestmark = pytest.mark.needs("jax")
X, W = samples()


@pytest.fixture
def jax():
    import jax

    return jax


def uses(jax):
    """Each takes a function of x and w, and gives another."""

    def loss(f):
        return lambda x, w: (f(x, w) ** 2).sum()

    def grad(f):
        return jax.grad(loss(f), (0, 1))

    def scanned(f):
        return lambda x, w: jax.lax.scan(lambda y, _: (f(y, w) / 2, None), x, length=2)[0]

    def branched(f):
        return lambda x, w: jax.lax.cond(w[0] != 0, f, lambda x, w: x, x, w)

    def jvp(f):
        return lambda x, w: jax.jvp(f, (x, w), (x[::-1], w[::-1]))[1]

    def per_row(f):
        return lambda x, w: jax.vmap(f, (0, None))(x[:, None], w)

    return {
        "plain": lambda f: f,
        "grad": grad,
        "grad of scan": lambda f: grad(scanned(f)),
        "grad of cond": lambda f: grad(branched(f)),
        "grad of checkpoint": lambda f: grad(jax.checkpoint(f)),
        "grad of vmap": lambda f: grad(per_row(f)),
        "vmap of grad": lambda f: per_row(grad(f)),
        "two vmaps": lambda f: lambda x, w: jax.vmap(per_row(f), (None, 1))(x, x.T),
        "second: jvp": jvp,
        "second: grad of jvp": lambda f: grad(jvp(f)),
        "second: grad of grad": lambda f: grad(lambda x, w: grad(f)(x, w)[1]),
        "second: hessian of scan": lambda f: jax.hessian(loss(scanned(f)), 1),
    }


USES = [
    *("plain", "grad", "grad of scan", "grad of cond", "grad of checkpoint", "grad of vmap"),
    *("vmap of grad", "two vmaps", "second: jvp", "second: grad of jvp", "second: grad of grad"),
    "second: hessian of scan",
]


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("name", CASES)
def test_each_transform_agrees_with_jaxs_own_functions(jax, name, use):
    op, reference, kind = CASES[name]
    ours, theirs = (uses(jax)[use](f) for f in (op, lambda x, w: reference(jax.numpy, x, w)))
    x, w = map(jax.numpy.asarray, (X, W))
    if use.startswith("second") and kind != "derived":
        with pytest.raises(mobula.OperatorError, match=r"no (second|forward-mode) derivative"):
            jax.jit(ours)(x, w)
        return
    lowered = jax.jit(ours).lower(x, w)
    assert ("callback" in lowered.as_text()) == (kind == "class")
    expected = jax.tree.leaves(jax.jit(theirs)(x, w))
    for found in (lowered.compile()(x, w), ours(x, w)):
        for a, b in zip(jax.tree.leaves(found), expected, strict=True):
            assert_allclose(a, b, rtol=2e-4, atol=1e-4)


def test_rows_that_are_declared_independent_make_one_callback(jax):
    declared_rows.calls.clear()
    function = jax.grad(lambda x: (declared_rows(x, W) ** 2).sum())
    found = jax.jit(jax.vmap(function))(X[:, None])
    assert_allclose(found[:, 0], function(X), rtol=1e-5)
    assert set(declared_rows.calls) == {X.shape}


def test_a_failed_check_names_the_kernel_and_64_bit_outputs_are_narrowed_with_care(jax):
    text = """MOBULA_KERNEL big_kernel(int n, const float* x, int64_t* y, double* z) {
      parfor(n, [&](int i) { CHECK(x[i] > 0) << "bad"; y[i] = x[i], z[i] = x[i] * x[i]; });
    }"""
    op = mobula.from_kernel(text, "x[n] -> y[n], z[n]", publish=False)
    y, z = jax.jit(op)(np.float32([3]))
    assert (y.dtype, z.dtype, y, z) == (np.int32, np.float32, 3, 9)
    assert jax.jit(jax.grad(lambda x: op(x)[1].sum()))(np.float32([3])) == 6
    for value, words in ((-1, r"big\(\), at <string>:1: .*bad"), (2**40, "does not fit in 32")):
        with pytest.raises(Exception, match=words):
            jax.block_until_ready(jax.jit(op)(np.float32([value])))
    assert jax.grad(lambda x: jax.grad(lambda x: op(x)[1].sum())(x).sum())(np.float32([3])) == 2
    wide = mobula.from_kernel(text.replace("float", "double"), "x[n] -> y[n], z[n]", publish=False)
    with pytest.raises(TypeError, match=r"needs float64.* jax_enable_x64"):
        wide(jax.numpy.ones(1))


def test_calls_of_a_kernel_with_global_scratch_do_not_overlap(jax):
    text = """float scratch[400000];
    MOBULA_KERNEL f_kernel(int n, const float* x, float* y) {
      parfor(n, [&](int i) { scratch[i] = 2 * x[i]; });
      parfor(n, [&](int i) { y[i] = *(volatile float*)&scratch[i]; });
    }"""
    op = mobula.from_kernel(text, "x[n] -> y[n]", publish=False)
    inputs = [jax.numpy.full(400_000, float(k)) for k in range(16)]
    function = jax.jit(lambda inputs: [*map(op, inputs)])
    for _ in range(5):
        assert [(y.min(), y.max()) for y in function(inputs)] == [(2 * k,) * 2 for k in range(16)]


def test_a_class_with_state_works_where_the_items_of_a_batch_take_different_branches(jax):
    @mobula.op.register
    class Square:
        def infer_shape(self, in_shape):
            return in_shape, in_shape

        def forward(self, x):
            self.slope = 2 * x
            return x * x

        def backward(self, dy):
            return dy * self.slope

    gradient = jax.grad(lambda x: jax.lax.cond(x > 0, Square, lambda x: x, x))
    assert jax.jit(jax.vmap(gradient))(np.float32([3, -3])).tolist() == [6, 1]


@pytest.mark.parametrize(("dtype", "rows"), [("bfloat16", 2), ("float32", 0)])
def test_16_bit_and_empty_arrays_and_debug_mode_work(jax, dtype, rows):
    x, w = jax.numpy.ones((rows, 3), dtype), jax.numpy.zeros(3, dtype)
    for is_debug in (False, True):
        with mobula.config.TempConfig(DEBUG=is_debug):
            dw = jax.jit(jax.grad(lambda w: formula(x, w).sum()))(w)
        assert (dw.dtype, dw.tolist()) == (x.dtype, [rows] * 3)


@pytest.mark.needs("nvcc")
def test_a_gradient_is_lowered_for_cuda_with_no_callback(jax, monkeypatch):
    monkeypatch.setattr("mobula_ops._memory.driver.architecture", lambda number: "sm_90")
    op = CASES["a derived gradient"].op
    traced = jax.jit(jax.value_and_grad(lambda x, w: op(x, w).sum())).trace(X, W)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert (text.count("@mobula_plan"), text.count("callback")) == (2, 0)
    assert text != traced.lower().as_text()


def test_results_follow_their_inputs_over_several_devices(python):
    code = """
        import jax, numpy as np
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        from native_operators import CASES, samples
        mesh, (x, w) = Mesh(np.array(jax.devices()), ("rows",)), samples()
        explicit = jax.make_mesh((2,), ("rows",), (jax.sharding.AxisType.Explicit,))

        def split(f):
            return jax.shard_map(f, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P("rows"))

        def grad(f):
            return jax.grad(lambda x, w: (f(x, w) ** 2).sum(), (0, 1))

        def loop(f):
            return lambda x, w: jax.lax.fori_loop(0, 2, lambda _, y: f(y, w), x)

        for op, reference, _ in CASES.values():
            for use in (split, lambda f: grad(split(f)), lambda f: jax.jit(grad(split(loop(f))))):
                pair = (use(f)(x, w) for f in (op, lambda *xs: reference(jax.numpy, *xs)))
                for ours, theirs in zip(*map(jax.tree.leaves, pair)):
                    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
            with jax.set_mesh(explicit):
                found = jax.jit(grad(op))(jax.device_put(x, P("rows")), w)[1]
                by_rows = jax.vmap(lambda row, w: op(row[None], w)[0], (0, None))
                of_batch = jax.jit(grad(by_rows))(jax.device_put(x, P("rows")), w)[1]
            np.testing.assert_allclose([found, of_batch], [grad(op)(x, w)[1]] * 2, rtol=1e-4)
            for place in (jax.devices()[1], NamedSharding(mesh, P("rows"))):
                there = jax.device_put(x, place)
                for f in (op, jax.jit(op), grad(op), jax.jit(grad(op))):
                    for ours, expected in zip(*(jax.tree.leaves(f(a, w)) for a in (there, x))):
                        assert ours.devices() == there.devices()
                        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-5)
        print("done")
    """
    env = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    assert python(code, env=env) == "done"
