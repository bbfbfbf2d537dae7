"""A dispatch mode sees an eager call as one operation, and the call behaves as it always does."""

import functools

import pytest
from operators import Affine, SameShape

import mobula

torch = pytest.importorskip("torch")
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts  # noqa: E402

cube = mobula.elementwise(
    "template <typename T> MOBULA_DEVICE T third_power(T x) { return x * x * x; }"
)
twice = mobula.from_kernel(
    "MOBULA_KERNEL twice_kernel(int64_t n, float* x) { parfor(n, [&](int64_t i) { x[i] *= 2; }); }",
    "x[n] -> x",
)
runs = []


@mobula.op.register
class RandomSlope(SameShape):
    """No graph can hold it, since it keeps random state, which it gets from autograd."""

    def __init__(self, note=None):
        pass

    def forward(self, x):
        runs.append(x)
        with torch.enable_grad(), torch.autograd.graph.save_on_cpu():  # Not a checkpoint's hooks.
            leaf = x.detach().requires_grad_()
            y = leaf * torch.rand_like(x)
            (self.slope,) = torch.autograd.grad(y.sum(), leaf)
        return y.detach()

    def backward(self, dy):
        return dy * self.slope


@mobula.op.register
class Ones:
    def infer_shape(self, in_shape):
        return [], [(2,)]

    def forward(self):
        return 1


class Log(TorchDispatchMode):
    def __init__(self, change=lambda x: x):
        super().__init__()
        self.ours, self.change = [], change

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "mobula":
            self.ours.append(function)
            self.last = functools.partial(function, *args, **(kwargs or {}))
            args = self.change(args[0]), *args[1:]
        return function(*args, **(kwargs or {}))

    @property
    def names(self):
        return [function.overloadpacket.__name__ for function in self.ours]


def leaf():
    return torch.tensor([1.0, 2.0], requires_grad=True)


def test_a_mode_sees_each_kind_of_operator_once():
    x, written = leaf(), torch.ones(2)
    with Log() as log:
        y = Affine(cube(x), scale=torch.tensor(2.0))
        ones = Ones[torch.Tensor]()
        assert twice(written) is written
        y.sum().backward()
    assert log.names == ["third_power", "Affine", "Ones", "twice"]
    assert [z.tolist() for z in (y, x.grad, ones, written)] == [[2, 16], [6, 24], [1, 1], [2, 2]]
    assert written._version > 0


@pytest.mark.parametrize("note", [None, object()], ids=["plain", "not plain"])
def test_a_call_that_no_graph_could_hold_still_works(note):
    x = leaf()
    with Log() as log:
        y = RandomSlope(x, note)
        y.sum().backward()
    assert log.names == ([] if note else ["RandomSlope"])
    torch.testing.assert_close(x.grad * x, y)


def test_a_mode_may_replace_the_inputs_or_repeat_the_call_later():
    with Log(lambda x: x.double().repeat(2)) as log:
        y = cube(leaf().detach())
    assert (y.dtype, y.tolist()) == (torch.float64, [1, 8, 1, 8])
    assert log.last().tolist() == [1, 8]


def test_higher_derivatives_and_forward_mode_work_under_a_mode():
    x = leaf()
    with Log():
        (slope,) = torch.autograd.grad(cube(x).sum(), x, create_graph=True)
        slope.sum().backward()
        with torch.autograd.forward_ad.dual_level():
            y = cube(torch.autograd.forward_ad.make_dual(x, torch.ones(2)))
            tangent = torch.autograd.forward_ad.unpack_dual(y).tangent
    assert (x.grad.tolist(), tangent.tolist()) == ([6, 12], [3, 12])


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_selective_checkpoint_keeps_a_result_or_computes_it_again(is_kept):
    x = leaf()
    with Log() as log:
        RandomSlope(x)
    contexts = functools.partial(create_selective_checkpoint_contexts, log.ours * is_kept)
    runs.clear()
    y = checkpoint(lambda x: cube(RandomSlope(x)), x, use_reentrant=False, context_fn=contexts)
    y.sum().backward()
    assert len(runs) == 2 - is_kept
    torch.testing.assert_close(x.grad * x, 3 * y)
