"""A compiler drops a call whose results are unused, but never the checks before a derivative."""

import numpy as np
import pytest

import mobula

# The check reads an output, so a derived kernel cannot repeat it. The clamp keeps a run that has
# lost the check inside its arrays, so that it fails this test rather than crashing.
GATHER = """
template <typename T>
MOBULA_KERNEL gather_kernel(int64_t n, int64_t m, const T* x, const int32_t* index, T* y) {
  parfor(n, [&](int64_t i) {
    const T value = x[index[i] < m ? index[i] : 0];
    y[i] = index[i] < m ? value * value : T(-1);
    CHECK(y[i] >= 0) << "stray index";
  });
}"""
SCATTER = """
template <typename T>
MOBULA_KERNEL scatter_kernel(int64_t n, int64_t m, const T* x, const int32_t* index, const T* d_y,
                             T* d_x) {
  parfor(n, [&](int64_t i) {
    if (index[i] < m) atomic_add(2 * x[index[i]] * d_y[i], d_x + index[i]);
  });
}"""
SIGNATURE = "x[m], index[*n] -> y[*n]"
derived = mobula.from_kernel(GATHER, SIGNATURE, publish=False)
by_hand = mobula.from_kernel(GATHER, SIGNATURE, backward=SCATTER, publish=False)
gather, scatter = mobula.load_source(GATHER).gather, mobula.load_source(SCATTER).scatter


@mobula.op.register
class CheckedGather:
    mutates, saves_outputs = (), False

    def infer_shape(self, in_shape):
        return in_shape, [in_shape[1]]

    def forward(self, x, index):
        gather(len(index), len(x), x, index, self.y)

    def backward(self, dy):
        x, index = self.X
        dx = mobula.zeros(x.shape, x)
        scatter(len(index), len(x), x, index, dy, dx)
        return dx, 0


OPERATORS = {"derived": derived, "by hand": by_hand, "class": CheckedGather}
X, GOOD, BAD = np.float32([1, 2, 3]), np.int32([2, 0]), np.int32([3, 0])
# The derivatives of x[2] ** 2 + x[0] ** 2.
FIRST, SECOND = [2, 0, 6], np.diag([2, 0, 2]).tolist()
ONLY_DERIVED = {"jacfwd": FIRST, "hessian": SECOND, "jacrev twice": SECOND}


def cases(*first_order):
    usual = [(name, use, FIRST) for name in OPERATORS for use in first_order]
    return usual + [("derived", *item) for item in ONLY_DERIVED.items()]


@pytest.mark.needs("jax")
@pytest.mark.parametrize(
    ("name", "use", "expected"),
    cases("grad", "jacrev", "checkpoint", "scan", "cond", "grad of vmap", "vmap of grad"),
)
def test_jit_keeps_them(name, use, expected):
    import jax

    def loss(x, index):
        return OPERATORS[name](x, index).sum()

    def scanned(x, index):
        return jax.lax.scan(lambda _, k: (None, loss(x, k)), None, index[:, None])[1].sum()

    def by_item(function):
        return lambda x, index: jax.vmap(function, (None, 0))(x, index[:, None]).sum(0)

    uses = {
        "grad": jax.grad(loss),
        "jacrev": jax.jacrev(loss),
        "checkpoint": jax.grad(jax.checkpoint(loss)),
        "scan": jax.grad(scanned),
        "cond": jax.grad(lambda x, index: jax.lax.cond(x[0] > 0, loss, lambda *_: 0.0, x, index)),
        "grad of vmap": jax.grad(by_item(loss)),
        "vmap of grad": by_item(jax.grad(loss)),
        "jacfwd": jax.jacfwd(loss),
        "hessian": jax.hessian(loss),
        "jacrev twice": jax.jacrev(jax.jacrev(loss)),
    }
    function = jax.jit(uses[use])
    assert function(X, GOOD).tolist() == expected
    # A function with a Python callback always runs inline, where JAX raises a ValueError.
    errors = jax.errors.JaxRuntimeError, *[ValueError] * (name == "class")
    with pytest.raises(errors, match="stray index"):
        function(X, BAD).block_until_ready()


@pytest.mark.needs("torch")
@pytest.mark.parametrize(("name", "use", "expected"), cases("grad", "vmap of grad"))
def test_torch_compile_keeps_them(name, use, expected):
    import torch
    from torch.func import hessian, jacfwd, jacrev, vjp

    op = OPERATORS[name]

    def loss(x, index):
        return op(x, index).sum()

    # torch.func.grad calls ones_like on the result, which keeps it alive in all but Inductor.
    def grad(x, index):
        return vjp(lambda x: loss(x, index), x)[1](torch.ones(()))[0]

    uses = {
        "grad": grad,
        "vmap of grad": lambda x, k: torch.vmap(grad, (None, 0))(x, k[:, None]).sum(0),
        "jacfwd": jacfwd(loss),
        "hessian": hessian(loss),
        "jacrev twice": jacrev(jacrev(loss)),
    }
    torch.compiler.reset()
    function = torch.compile(uses[use], backend="aot_eager", fullgraph=True)
    x, good, bad = map(torch.tensor, (X, GOOD, BAD))
    assert function(x, good).tolist() == expected
    with pytest.raises(mobula.KernelError, match="stray index"):
        function(x, bad)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("name", OPERATORS)
def test_a_traced_backward_pass_keeps_them(name):
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    def gradient(x, index):
        return torch.autograd.grad(OPERATORS[name](x, index), x, torch.ones(2))[0]

    x, good, bad = torch.tensor(X, requires_grad=True), torch.tensor(GOOD), torch.tensor(BAD)
    traced = make_fx(gradient)(x, good)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    assert traced(x, good).tolist() == FIRST
    with pytest.raises(mobula.KernelError, match="stray index"):
        traced(x, bad)


@pytest.mark.needs("torch")
def test_forward_mode_that_begins_inside_a_compiled_function_keeps_its_tangent_and_them():
    import torch
    from torch.autograd import forward_ad

    @torch.compile(backend="aot_eager", fullgraph=True)
    def tangent(x, index):
        with forward_ad.dual_level():
            y = derived(forward_ad.make_dual(x, torch.ones(3)), index)
            return forward_ad.unpack_dual(y).tangent

    x, good, bad = map(torch.tensor, (X, GOOD, BAD))
    assert tangent(x, good).tolist() == (2 * X[GOOD]).tolist()
    with pytest.raises(mobula.KernelError, match="stray index"):
        tangent(x, bad)
