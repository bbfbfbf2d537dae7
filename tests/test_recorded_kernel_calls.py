"""A bare kernel call never drops a gradient silently, nor a misspelt keyword."""

import ctypes

import numpy as np
import pytest

import mobula

pytestmark = pytest.mark.usefixtures("both_paths")

kernels = mobula.load_source("""
template <typename T>
MOBULA_KERNEL scale_kernel(int64_t n, const T* x, T* y, T factor = 2) {
  parfor(n, [&](int64_t i) { y[i] = factor * x[i]; });
}
MOBULA_KERNEL sign_kernel(int64_t n, const float* x, int32_t* y) {
  parfor(n, [&](int64_t i) { y[i] = x[i] > 0; });
}
struct Held { const float* data; };
MOBULA_KERNEL first_kernel(int64_t n, const Held* x, float* y) { y[0] = x->data[0]; }
template <typename T = float, int K = 3>
MOBULA_KERNEL fill_kernel(int64_t n, T* y) { parfor(n, [&](int64_t i) { y[i] = K; }); }
""")


def refusal(subject, reason="requires a gradient"):
    return pytest.raises(mobula.MobulaError, match=f"{subject} {reason}.*operator.*detach")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("kind", ["leaf", "parameter", "computed", "strided"])
def test_torch_refuses_a_tensor_that_it_records_even_in_a_repeated_call(torch, kind):
    leaf = torch.ones(2, requires_grad=True)
    x = {
        "leaf": leaf,
        "parameter": torch.nn.Parameter(torch.ones(2)),
        "computed": leaf * 1,
        "strided": leaf.repeat(2)[::2],
    }[kind]
    for y in (torch.zeros(2), np.zeros(2, np.float32)):
        with torch.no_grad():
            for _ in range(3):
                kernels.scale(2, x, y, 3.0)
        with refusal("'x'"):
            kernels.scale(2, x, y, 5.0)
        assert y.tolist() == [3, 3]


def test_torch_refuses_a_recorded_output_number_or_struct(torch):
    class Held(ctypes.Structure):
        _fields_ = (("data", ctypes.c_void_p),)

    def held(x):
        return Held(mobula.glue.backend.get_var_glue(x).Tensor(x).data_ptr)

    mobula.glue.register_cstruct("Held", Held, held)
    plain, learnt = torch.ones(1), torch.ones(1, requires_grad=True)
    with refusal("'y'"):
        kernels.scale(1, plain, learnt * 1)
    with refusal("'factor'"):
        kernels.scale(1, plain, torch.zeros(1), learnt[0])
    with refusal("in a struct"):
        kernels.first(1, (learnt,), plain)


def test_torch_refuses_a_tangent_even_without_grad_mode(torch):
    x, y = torch.ones(2), torch.zeros(2)
    for _ in range(3):
        kernels.scale(2, x, y)
    with torch.autograd.forward_ad.dual_level(), torch.no_grad():
        kernels.scale(2, x, y, 3.0)
        with refusal("'x'", "has a tangent"):
            kernels.scale(2, torch.autograd.forward_ad.make_dual(x, x), y)
    assert y.tolist() == [3, 3]


def test_torch_allows_integer_results_and_a_functions_own_passes(torch):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            kernels.scale(2, x, y := torch.empty_like(x))
            return y

        backward = jvp = forward

    x, signs = torch.tensor([1.0, -1], requires_grad=True), torch.zeros(2, dtype=torch.int32)
    kernels.sign(2, x, signs)
    Double.apply(x).square().sum().backward()
    assert (signs.tolist(), x.grad.tolist()) == ([1, 0], [8, -8])
    with torch.autograd.forward_ad.dual_level():
        dual = Double.apply(torch.autograd.forward_ad.make_dual(x.detach(), torch.ones(2)))
        assert torch.autograd.forward_ad.unpack_dual(dual).tangent.tolist() == [2, 2]


@pytest.mark.needs("mxnet")
def test_mxnet_refuses_only_arrays_that_lead_to_a_gradient():
    mx = mobula.glue.import_mxnet()
    x, constant = mx.nd.ones(2), mx.nd.ones(2)
    x.attach_grad()
    kernels.scale(2, x, mx.nd.zeros(2))
    with mx.autograd.record():
        as_np = x.as_np_ndarray()
        for recorded in (x, x * constant, as_np, mobula.op.Softmax(x)):
            with refusal("'x'"):
                kernels.scale(2, recorded, mx.nd.zeros(2))
        outputs = mx.nd.zeros_like(x), mx.np.zeros_like(as_np), mx.np.empty_like(as_np)
        for y in outputs:
            for allowed in (constant, constant * 1, x.detach(), mx.nd.stop_gradient(x)):
                kernels.scale(2, allowed, y)
    assert [y.asnumpy().tolist() for y in outputs] == [[2, 2]] * 3


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("jax", "autograd")]
)
def test_a_traced_array_is_refused(name):
    def function(x):
        kernels.scale(1, x, np.zeros(1, np.float32))
        return x.sum()

    with pytest.raises(mobula.MobulaError, match="'x' is being traced"):
        pytest.importorskip(name).grad(function)(np.ones(1, np.float32))


def test_an_unknown_keyword_raises_if_anything_is_left_at_its_default():
    x, y = np.ones(1), np.zeros(1)
    with pytest.raises(TypeError, match=r"no parameter 'factr'.*leaves 'factor'"):
        kernels.scale(1, x, y, factr=3)
    with pytest.raises(TypeError, match=r"no parameter 'k'.*leaves 'K' at"):
        kernels.fill(1, y, k=5)
    assert y == 0
    fill = mobula.load_source(kernels.fill._units.source.text).fill
    with pytest.warns(mobula.MobulaWarning, match="no parameter 'extra'"):
        fill(1, y, K=5, extra=1)
    assert y == 5
