"""Operators that take a seed, on each framework and in each of its graph modes."""

import inspect
import pickle

import numpy as np
import philox
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import mobula
from mobula.testing import check, to_numpy

ON_GPU_TOO = HOSTED_TOO = True

SOURCE = mobula.load_source("""
template <typename T>
MOBULA_KERNEL jitter_kernel(int64_t n, const T* x, Random random, T* y, const T* shift = nullptr) {
  parfor(n, [&](int64_t i) {
    y[i] = x[i] * x[i] * T(random.at(i).uniform<double>()) + (shift ? shift[i] : T(0));
  });
}

template <typename T>
MOBULA_KERNEL slope_kernel(int64_t n, Random random, const T* x, const T* d_y, T* d_x) {
  parfor(n, [&](int64_t i) { d_x[i] = 2 * x[i] * d_y[i] * T(random.at(i).uniform<double>()); });
}

MOBULA_KERNEL walk_kernel(int64_t n, Random random, const double* mean, const double* std,
                          double* y) {
  parfor(n, [&](int64_t i) {
    RandomStream stream = random.split(3).at(i, 2);
    double place = mean[i];
    for (int steps = stream.poisson(4); steps > 0; --steps) {
      if (stream.bernoulli(0.7)) place = math::sin(place) + std[i] * stream.normal<double>();
      place *= stream.gamma(2), place *= stream.beta(2.0, 3);
      place += stream.integer(0, 2) * mean[i];
    }
    y[i] = place;
  });
}

MOBULA_KERNEL gamma_kernel(int64_t n, Random random, const double* a, const double* b, double* y) {
  parfor(n, [&](int64_t i) { y[i] = random.at(i).gamma(a[i]) * b[i]; });
}""")
SIGNATURE = "x[*n], shift[*n] -> y[*n]"
jitter = mobula.from_kernel(SOURCE.jitter, SIGNATURE, name="random_jitter")
by_hand = mobula.from_kernel(SOURCE.jitter, SIGNATURE, name="random_by_hand", backward=SOURCE.slope)


@mobula.op.register
class RandomJitter(mobula.OperatorBase):
    random = True

    def infer_shape(self, in_shape):
        (x,) = in_shape
        return in_shape, [x]

    def forward(self, x, shift=None):
        assert len(self.X) == 1
        SOURCE.jitter(mobula.size(x), x, self.seed, self.y)

    def backward(self, dy):
        SOURCE.slope(mobula.size(dy), self.seed, self.x, dy, self.dx)


@mobula.op.register
class RandomDerived(jitter):
    def infer_shape(self, in_shape):
        assert len(in_shape) == 1
        return super().infer_shape(in_shape)

    def forward(self, x):
        return super().forward(x)

    def backward(self, dy):
        return super().backward(dy)


OPERATORS = [jitter, by_hand, RandomJitter, RandomDerived]
each_kind = pytest.mark.parametrize("op", OPERATORS, ids=lambda op: op.__name__)
kernel_and_class = pytest.mark.parametrize("op", [jitter, RandomJitter], ids=["kernel", "class"])
X = np.linspace(1, 2, 12)
SEED = 2**63 + 5


@each_kind
def test_a_seed_decides_the_values_and_the_gradient(framework, op):
    (y,), (dx,) = framework.differentiate(op, [X], seed=SEED)
    assert_allclose(y, X * X * philox.uniform(SEED, 12), rtol=1e-6)
    assert_allclose(dx, 2 * X * philox.uniform(SEED, 12), rtol=1e-6)


@kernel_and_class
def test_without_a_seed_each_call_draws_one_from_the_framework(framework, op):
    if "jax" in framework.name:
        with pytest.raises(TypeError, match="'seed' is needed on JAX"):
            op(framework.array(X))
        return
    module = framework.mx if "mx" in framework.name else framework.module
    runs = []
    for _ in range(2):
        getattr(module, "manual_seed", module.random.seed)(4)
        runs += [framework.differentiate(op, [X]) for _ in range(2)]
    # For a hosted framework, the outputs and the gradients come from two separate calls.
    for (y,), (dx,) in () if framework.is_hosted else runs:
        assert_allclose(dx * X, 2 * y, rtol=1e-6)
    assert_array_equal(runs[:2], runs[2:])
    assert (runs[0][0][0] != runs[1][0][0]).all()


def test_optional_inputs_vjp_pickles_and_the_signature():
    y, pullback = mobula.vjp(jitter, X, shift=X, seed=np.int32(3))
    assert_allclose(y, X * X * philox.uniform(3, 12) + X)
    assert_allclose(pullback(np.ones(12)), [2 * X * philox.uniform(3, 12), np.ones(12)])
    instance = pickle.loads(pickle.dumps(jitter[np.ndarray](seed=3)))
    assert_array_equal(instance(X, X), y)
    assert str(inspect.signature(jitter)) == "(x, shift=None, *, seed=None)"
    instance = RandomJitter[np.ndarray]()
    assert_allclose(2 * instance(X), instance.backward(in_data=[X]) * X)


@pytest.mark.parametrize("op", [jitter, RandomJitter])
def test_check_holds_the_seed_still(op):
    check(op, X, reference=lambda x, seed: x * x * philox.uniform(seed, 12), seed=9)


def test_a_derived_gradient_repeats_every_kind_of_draw():
    walk = mobula.from_kernel(SOURCE.walk, "mean[n], std[n] -> y[n]", publish=False)
    mobula.testing.gradcheck(walk, [X, X[::-1] / 2], rtol=1e-5)


@pytest.mark.parametrize("shape", [0.01, 0.3, 1, 7.5, 9000, 2e4, 1e8])
def test_a_gamma_draw_moves_with_its_shape_so_as_to_keep_its_quantile(shape):
    gamma = mobula.from_kernel(SOURCE.gamma, "a[n], b[n] -> y[n]", publish=False)
    y, pullback = mobula.vjp(gamma, np.full(300, float(shape)), np.ones(300), seed=1)
    of_shape, of_scale = pullback(np.ones(300))
    step, quantiles = 1e-5 * min(shape, shape**0.5), stats.gamma.cdf(y, shape)
    above, below = (stats.gamma.ppf(quantiles, shape + k * step) for k in (1, -1))
    assert_allclose(of_shape, (above - below) / (2 * step), rtol=1e-4, atol=1e-280)
    assert_array_equal(of_scale, y)


@pytest.mark.parametrize("seed", [-1, 2**64, 0.5, "1", np.zeros(2), np.zeros(3, np.int32)])
def test_a_bad_seed_is_named(framework, seed):
    seed = framework.array(seed) if isinstance(seed, np.ndarray) else seed
    with pytest.raises(mobula.MobulaError, match=r"random_jitter\(\): 'seed' must be"):
        jitter(framework.array(X), seed=seed)


def test_mistakes_in_a_definition_are_named():
    def made(parameters, signature="x[n] -> y[n]", **declarations):
        text = f"MOBULA_KERNEL f_kernel(int n, const float* x, float* y, {parameters}) {{}}"
        return mobula.from_kernel(text, signature, publish=False, **declarations)

    for message, arguments, declarations in (
        ("second Random", ["Random a, Random b"], {}),
        ("cannot have a default", ["Random a = Random(1)"], {}),
        ("leave out 'a'", ["Random a", "x[n], a[2] -> y[n]"], {}),
        ("Rename its own `seed`", ["Random a, int seed"], {}),
        ("cannot have `batched_inputs`", ["Random a"], {"batched_inputs": ["x"]}),
    ):
        with pytest.raises(mobula.MobulaError, match=message):
            made(*arguments, **declarations)
    assert made("Random seed")(np.ones(2, np.float32), seed=1).tolist() == [0, 0]


@pytest.mark.needs("torch")
@kernel_and_class
@pytest.mark.parametrize("mode", ["aot_eager", "inductor", "export", "checkpoint"])
def test_torchs_graphs_draw_anew_for_each_call_and_follow_the_seed(op, mode):
    import torch
    from torch.utils.checkpoint import checkpoint

    class Twice(torch.nn.Module):
        def forward(self, x):
            return torch.stack([op(x), op(x), op(x, seed=SEED)])

    x = torch.tensor(X, requires_grad=True)
    torch.compiler.reset()
    if mode == "export":
        run = torch.export.export(Twice(), (x,)).run_decompositions().module()
    elif mode == "checkpoint":
        run = lambda x: checkpoint(Twice(), x, use_reentrant=False)  # noqa: E731
    else:
        run = torch.compile(Twice(), fullgraph=True, backend=mode)
    torch.manual_seed(1)
    first, second = run(x), run(x)
    torch.manual_seed(1)
    assert torch.equal(run(x), first)
    assert (first[0] != first[1]).all()
    assert (first[:2] != second[:2]).all()
    assert_allclose(second[2].detach(), X * X * philox.uniform(SEED, 12))
    assert_allclose(torch.autograd.grad(first.sum(), x)[0] * X, 2 * first.detach().sum(0))


@pytest.mark.needs("torch")
def test_a_tensor_of_one_integer_is_a_seed():
    import torch

    for seed in (torch.tensor(3), torch.tensor([3])):
        assert_allclose(jitter(torch.tensor(X), seed=seed), X * X * philox.uniform(3, 12))


@pytest.mark.needs("torch")
def test_a_changing_seed_compiles_only_twice():
    import torch

    torch.compiler.reset()
    run = torch.compile(lambda x, k: jitter(x, seed=k), fullgraph=True, backend="aot_eager")
    for seed in (2, 3, 2**40, 5):
        with torch.compiler.set_stance("default" if seed in (2, 3) else "fail_on_recompile"):
            assert_allclose(run(torch.tensor(X), seed), X * X * philox.uniform(seed, 12))


@pytest.mark.needs("torch")
@kernel_and_class
def test_vmap_obeys_its_randomness(op):
    import torch

    x = torch.tensor(X).expand(3, 12)
    same, different = (torch.vmap(op, randomness=mode)(x) for mode in ("same", "different"))
    assert (same[0] == same[1:]).all()
    assert (different[0] != different[1:]).all()
    with pytest.raises(RuntimeError, match="randomness"):
        torch.vmap(op)(x)
    found = torch.vmap(lambda seed: op(x[0], seed=seed))(torch.arange(3))
    assert_allclose(found, [X * X * philox.uniform(seed, 12) for seed in range(3)])
    slope = torch.func.grad_and_value(lambda x: op(x).sum())
    dx, total = torch.vmap(slope, randomness="different")(x)
    assert_allclose((dx * x).sum(1), 2 * total)


@pytest.mark.needs("torch")
def test_forward_mode_and_second_derivatives():
    import torch

    x = torch.tensor(X, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: jitter(x, seed=1), x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda x: jitter(x, seed=1), x)
    gamma = mobula.from_kernel(SOURCE.gamma, "a[n], b[n] -> y[n]", publish=False)
    with pytest.raises(mobula.CompileError, match=r":29: .* only a first derivative"):
        torch.autograd.functional.hessian(lambda a: gamma(a, x.detach()).sum(), x)


@pytest.mark.needs("jax")
@kernel_and_class
def test_jax_takes_keys_and_traced_integers(op):
    import jax

    x, keys = jax.numpy.float32(X), jax.random.split(jax.random.key(0), 3)
    rows = jax.jit(jax.vmap(lambda key: op(x, seed=key)))(keys)
    assert (rows[0] != rows[1:]).all()
    assert_array_equal(op(x, seed=keys[1]), rows[1])
    assert_array_equal(op(x, seed=jax.random.key_data(keys[1])), rows[1])
    dx = jax.jit(jax.grad(lambda x, seed: op(x, seed=seed).sum()))(x, 6)
    assert_allclose(dx, 2 * X * philox.uniform(6, 12), rtol=1e-6)


@pytest.mark.needs("mxnet")
@kernel_and_class
@pytest.mark.parametrize("static", [False, True])
def test_a_hybridized_block_draws_anew_for_each_call_and_follows_the_seed(op, static):
    import mxnet as mx

    class Twice(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            return F.stack(op(x), op(x), op(x, seed=SEED))

    block, x = Twice(), mx.nd.array(X, dtype="float64")
    block.hybridize(static_alloc=static)
    x.attach_grad()
    mx.random.seed(1)
    first, second = to_numpy(block(x)), to_numpy(block(x))
    mx.random.seed(1)
    with mx.autograd.record():
        y = block(x)
    y.backward()
    assert_array_equal(to_numpy(y), first)
    assert (first[0] != first[1]).all()
    assert (first[:2] != second[:2]).all()
    assert_allclose(second[2], X * X * philox.uniform(SEED, 12))
    assert_allclose(to_numpy(x.grad) * X, 2 * first.sum(0))
