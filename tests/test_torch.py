import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from operators import Affine, Exp, Mul, SumAndDifference, kernels, operator

import mobula

pytestmark = pytest.mark.usefixtures("both_paths")

torch = pytest.importorskip("torch")

MODIFIED = "modified by an inplace operation"


def leaf(*values):
    return torch.tensor(values or (0.5, -1.0, 2.0), dtype=torch.float64, requires_grad=True)


def keeps_output(self, x):
    self.y = x.exp()
    self.kept = self.y


KeepsOutput = operator(keeps_output, lambda self, dy: dy * self.kept)


def test_torchs_own_gradcheck_passes():
    assert torch.autograd.gradcheck(lambda a, b: Affine(Mul(Exp(a), b), b, a, 3), (leaf(), leaf()))


def test_a_parameters_gradient_accumulates_over_backward_passes():
    weight = torch.nn.Parameter(torch.tensor([1.0, 2.0]))
    for _ in range(3):
        Mul(weight, torch.tensor([3.0, 4.0])).sum().backward()
    assert weight.grad.tolist() == [9, 12]


def test_each_use_in_a_graph_has_its_own_state():
    x = leaf()
    Affine(Affine(x, scale=2), scale=5).sum().backward()
    assert x.grad.tolist() == [10] * 3


def test_retain_graph_allows_a_second_backward_and_its_absence_forbids_one():
    x = leaf()
    y = Mul(x, x).sum()
    y.backward(retain_graph=True)
    y.backward()
    assert torch.equal(x.grad, 4 * x)
    with pytest.raises(RuntimeError, match="backward through the graph a second time"):
        y.backward()


def test_an_unused_output_counts_as_zero_and_an_integer_one_has_no_gradient():
    a, b = leaf(), leaf()
    _, count, difference = SumAndDifference(a, b)
    difference.sum().backward()
    assert (a.grad.tolist(), b.grad.tolist(), count.requires_grad) == ([1] * 3, [-1] * 3, False)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_nothing_is_recorded_without_grad_mode(mode):
    x = leaf()
    with mode():
        y = Mul(x, x)
    assert not y.requires_grad
    assert torch.equal(y, x * x)


@pytest.mark.parametrize("op", [lambda x: Mul(x, x * x), lambda x: Affine(x, x * x)])
def test_an_output_can_be_changed_in_place_if_backward_does_not_read_it(op):
    x = leaf()
    op(x).relu_().sum().backward()
    assert torch.equal(x.grad, 3 * x * x * (x > 0))


def test_changing_an_output_does_not_reach_the_state_that_held_it():
    x = leaf()
    KeepsOutput(x).mul_(2).sum().backward()
    torch.testing.assert_close(x.grad, 2 * x.exp())


CHANGES = {
    "torch": lambda t: t.detach().add_(1),
    "kernel": lambda t: kernels.mul(3, t, t, t),
    "kernel on a strided view": lambda t: kernels.mul(2, t[::2], t[::2], t[::2]),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("what", ["input", "output", "state", "saved by torch"])
def test_changing_what_backward_needs_raises_the_usual_error(what, change):
    def remembers(self, x):
        self.kept = SimpleNamespace(parts={"x": [x]})
        return x * x

    x = leaf() * 1
    y = {
        "input": lambda: Mul(x, x),
        "output": lambda: Exp(x),
        "state": lambda: operator(remembers, lambda s, dy: dy * s.kept.parts["x"][0] * 2, saves=())(
            x
        ),
        "saved by torch": x.sin,
    }[what]()
    with torch.no_grad():
        change(y if what == "output" else x)
    with pytest.raises(RuntimeError, match=MODIFIED):
        y.sum().backward()


def test_a_running_statistic_that_backward_ignores_may_change():
    def forward(self, x):
        self.count += 1
        return 2 * x

    op = operator(
        forward, lambda s, dy: 2 * dy, __init__=lambda s, count: setattr(s, "count", count)
    )
    x, count = leaf(), torch.zeros(1)
    op(op(x, count), count).sum().backward()
    assert (x.grad.tolist(), count.item()) == ([4] * 3, 2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_forward_mode_and_tracing_a_bare_kernel_raise_instead_of_dropping_it():
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError):
        Exp(torch.autograd.forward_ad.make_dual(torch.ones(2), torch.ones(2)))

    def square(x):
        out = torch.empty_like(x)
        kernels.mul(2, x, x, out)
        return out

    if hasattr(torch.jit, "trace"):  # torch 2.16 has removed it.
        with pytest.raises(ValueError, match="being traced"):
            torch.jit.trace(square, torch.ones(2))


def test_zero_and_sparse_gradients_arrive_dense():
    x = leaf()
    (torch.sgn(Mul(x, x)) + x).sum().backward()
    assert x.grad.tolist() == [1] * 3
    table = torch.full((2, 1), 3.0, requires_grad=True)
    torch.nn.functional.embedding(torch.tensor([1]), Mul(table, table), sparse=True).backward()
    assert table.grad.tolist() == [[0], [6]]


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_gives_the_same_gradient(use_reentrant):
    from torch.utils.checkpoint import checkpoint

    x = leaf()
    checkpoint(lambda v: Mul(Exp(v), v), x, use_reentrant=use_reentrant).sum().backward()
    torch.testing.assert_close(x.grad, x.exp() * (1 + x))


def memory_of(tensor):
    return weakref.ref(tensor.untyped_storage())


def test_what_is_not_saved_is_released_after_forward_and_the_rest_after_backward():
    x = leaf() + 1
    y = Exp(x)
    loss = Affine(y, torch.ones(3)).sum()
    of_input, of_output = memory_of(x), memory_of(y)
    del x, y
    assert of_input() is None
    assert of_output() is not None
    loss.backward()
    assert of_output() is None


@pytest.mark.parametrize("runs_backward", [False, True])
@pytest.mark.parametrize("op", [Exp, KeepsOutput, lambda x: Affine(x, x), lambda x: Mul(x, x)])
def test_steps_leave_nothing_behind_without_the_garbage_collector(op, runs_backward):
    x = leaf()

    def step():
        y = op(x * 1)
        if runs_backward:
            y.sum().backward()
        return memory_of(y)

    step()
    gc.collect()
    gc.disable()
    try:
        before = len(gc.get_objects())
        assert not any(step()() is not None for _ in range(200))
        assert len(gc.get_objects()) - before < 20
    finally:
        gc.enable()


def test_an_output_that_borrows_memory_is_copied():
    scratch = np.zeros(3, np.float32)

    def forward(self, x):
        scratch[:] = x.numpy()
        self.y.data = torch.from_numpy(scratch)

    op = operator(forward)
    assert [y.tolist() for y in (op(torch.ones(3)), op(torch.zeros(3)))] == [[1] * 3, [0] * 3]


def test_inference_is_asked_anew_on_every_call():
    def init(self, dtype=None, copies=1):
        self.copies = copies
        if dtype:
            self.infer_type = lambda types: (types, [dtype])

    def infer_shape(self, shapes):
        return shapes, [(self.copies, 1)]

    op, x = operator(lambda self, x: x, __init__=init, infer_shape=infer_shape), torch.ones(1)
    results = [op(x), op(x, "f8"), op(x, "i4"), op(x, copies=2), op(x)]
    assert [(y.element_size(), y.is_floating_point(), len(y)) for y in results] == [
        *((4, True, 1), (8, True, 1), (4, False, 1), (4, True, 2), (4, True, 1))
    ]
    op(torch.ones(1, dtype=torch.uint8))
    with pytest.raises(TypeError, match="uint4"):
        op(torch.ones(1, dtype=torch.uint8).view(torch.uint4))


def test_selective_checkpointing_may_cache_every_result():
    from torch.utils import checkpoint

    def contexts():
        policy = checkpoint.CheckpointPolicy.MUST_SAVE
        return checkpoint.create_selective_checkpoint_contexts(lambda *_, **__: policy)

    x, triple = leaf(), operator(lambda self, x: 3 * x, lambda self, dy: 3 * dy, saves=())
    y = checkpoint.checkpoint(
        lambda v: triple(Mul(v, v)).sin(), x, use_reentrant=False, context_fn=contexts
    )
    y.sum().backward()
    torch.testing.assert_close(x.grad, 6 * x * (3 * x * x).cos())


def test_tracing_only_the_backward_pass_is_right_or_refused():
    from torch.fx.experimental.proxy_tensor import make_fx

    def traced(backward):
        x = leaf()
        y = operator(lambda self, x: x * x, backward)(x)
        return make_fx(lambda dy: torch.autograd.grad(y, x, dy)[0])(torch.ones_like(x))

    def writes(self, dy):
        self.dx = 2 * self.x * dy

    replay = traced(writes)
    results = [replay(torch.full((3,), k, dtype=torch.float64)) for k in (2, 3)]
    assert [result.tolist() for result in results] == [[2, -4, 8], [3, -6, 12]]
    kernels.mul(3, *[leaf().detach() for _ in range(3)])
    with pytest.raises(mobula.ArgumentValueError, match="make_fx cannot see a kernel"):
        traced(lambda self, dy: kernels.mul(3, dy, self.x, self.dx))


@pytest.mark.parametrize("turned", [(), (0,), (1,), (0, 1)])
@pytest.mark.parametrize("batches", [((), ()), ((1,), (1,)), ((1, 1), ()), ((), (1,)), ((2,), ())])
def test_onednns_products_are_numpys(turned, batches, monkeypatch):
    if not torch.backends.mkldnn.is_available():
        pytest.skip("needs oneDNN")
    monkeypatch.setattr("mobula_ops.glue.torch.products._prefers_onednn", lambda: True)
    monkeypatch.setattr("mobula_ops.glue.torch.products._LEAST_WORK", 0)
    random = np.random.default_rng(0)
    shapes = (*batches[0], 33, 50), (*batches[1], 50, 71)
    a, b = (random.integers(-9, 9, shape).astype(np.float32) for shape in shapes)
    a[..., 3, 4], b[..., 7, 8] = np.nan, 2.0**100
    b[..., :7, 8] = b[..., 8:, 8] = 0
    tensors = [torch.tensor(x) for x in (a, b)]
    tensors = [x.mT.contiguous().mT if k in turned else x for k, x in enumerate(tensors)]
    with torch.no_grad():
        found = mobula.matmul(*tensors)
    torch.testing.assert_close(found, torch.tensor(a @ b), rtol=0, atol=0, equal_nan=True)
    assert mobula.matmul(tensors[0].requires_grad_(), tensors[1]).requires_grad
