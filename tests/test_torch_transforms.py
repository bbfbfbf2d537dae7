"""torch.func, second derivatives, autocast, modules and distributed training."""

import copy
import io
import sys

import numpy as np
import pytest
from conftest import ROOT
from graph_cases import CASES, Leaky, RandomMask
from operators import Affine, Exp, Mul, SameShape, SumAndDifference, operator

import mobula

torch = pytest.importorskip("torch")

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def loss_of(case):
    def loss(*inputs):
        outputs = case(*inputs)
        return sum((y * y).sum() for y in outputs if y.is_floating_point()), outputs

    return loss


@each_case
@pytest.mark.parametrize("transform", ["grad", "jacrev"])
def test_functional_gradients_are_right(case, transform):
    inputs = case.inputs()
    function = getattr(torch.func, transform)(loss_of(case), tuple(case.varied), has_aux=True)
    gradients, outputs = function(*map(torch.tensor, inputs))
    case.check(inputs, outputs, gradients)


@each_case
def test_vmap_gives_each_samples_outputs_and_gradients(case):
    samples = [case.inputs(seed=seed) for seed in range(3)]
    batch = [torch.tensor(np.stack(column, axis=-1)) for column in zip(*samples, strict=True)]
    per_sample = torch.func.grad(loss_of(case), tuple(case.varied), has_aux=True)
    gradients, _ = torch.vmap(per_sample, in_dims=-1)(*batch)
    outputs = torch.vmap(lambda *xs: case(*xs), in_dims=-1)(*batch)
    for k, inputs in enumerate(samples):
        case.check(inputs, [y[k] for y in outputs], [gradient[k] for gradient in gradients])


def test_vmap_takes_unbatched_inputs_nests_records_and_may_be_empty():
    x, w = torch.randn(2, 3, 4), torch.randn(4, requires_grad=True)
    nested = torch.vmap(torch.vmap(Mul, in_dims=(0, None)), in_dims=(0, None))
    nested(x, w).sum().backward()
    torch.testing.assert_close(w.grad, x.sum((0, 1)))
    assert nested(x[:0], w).shape == (0, 3, 4)


def test_vjp_and_a_whole_jacobian():
    x = torch.tensor([1.0, -2.0])
    y, pullback = torch.func.vjp(lambda v: Mul(v, v), x)
    assert (y.tolist(), pullback(torch.ones(2))[0].tolist()) == ([1, 4], [2, -4])
    assert torch.func.jacrev(lambda v: Leaky(v, 0.5))(x).tolist() == [[1, 0], [0, 0.5]]


def test_each_sample_keeps_its_own_random_mask():
    loss = lambda v: ((y := RandomMask(v)).sum(), y)  # noqa: E731
    gradients, y = torch.vmap(torch.func.grad(loss, has_aux=True))(torch.ones(2, 100))
    assert torch.equal(gradients, y)
    assert not torch.equal(y[0], y[1])


def test_per_sample_gradients_compile():
    x = torch.randn(3, 4)
    per_sample = torch.vmap(torch.func.grad(lambda v: Mul(v, v).sum()))
    torch.testing.assert_close(
        torch.compile(per_sample, fullgraph=True, backend="aot_eager")(x), 2 * x
    )


def cube(backward, **members):
    def forward(self, x):
        self.is_positive, self.shape = x > 0, x.shape
        return x * x * x

    return operator(forward, backward, **members)


def into_the_buffer(self, dy):
    self.dx[:] = dy * self.x
    self.dx *= 2 * self.x
    self.assign(self.dx, "add", dy * self.x**2)


Times = operator(lambda s, a, b: Mul(a, b), lambda s, dy: (Times(dy, s.X[1]), Times(dy, s.X[0])))
TWICE_DIFFERENTIABLE = {
    "torch operations": cube(lambda self, dy: 3 * self.x**2 * dy),
    "its own output": Exp,
    "other operators": cube(lambda self, dy: 3 * Times(Times(self.x, self.x), dy)),
    "the buffer": cube(into_the_buffer),
    "a mask and a shape": cube(
        lambda s, dy: (dy * 3 * s.x * torch.where(s.is_positive, s.x.abs(), -s.x.abs())).view(
            s.shape
        )
    ),
    "constants": cube(
        lambda s, dy: s.three.to(dy) * dy.new_ones(3) * (s.x**2 + torch.zeros_like(dy)) * dy,
        __init__=lambda self: setattr(self, "three", torch.tensor(3.0)),
    ),
    "several outputs": lambda x: Times(*SumAndDifference(x, Exp(x))[::2]),
}


@pytest.mark.parametrize("op", TWICE_DIFFERENTIABLE.values(), ids=TWICE_DIFFERENTIABLE)
def test_second_derivatives_pass_gradgradcheck(op):
    x = torch.tensor([0.5, -1.0, 1.5], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(op, (x,))


def test_higher_derivatives_and_functional_hessians_are_right():
    x = torch.tensor([0.5, -1.0], requires_grad=True)
    y = Times(Exp(x), x)
    for order in (1, 2, 3):
        (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        torch.testing.assert_close(y, (x + order) * x.exp())
    hessian = torch.func.jacrev(torch.func.jacrev(lambda v: Times(Exp(v), v).sum()))(x)
    torch.testing.assert_close(hessian, torch.diag((x + 2) * x.exp()))


def keeps(what):
    def forward(self, x):
        self.kept = what(x)
        return x * x

    return operator(forward, lambda self, dy: 2 * dy * self.kept, saves=(), saves_outputs=False)


def square(slope):
    return operator(lambda self, x: x * x, lambda self, dy: 2 * dy * slope(self.x))


ONCE_DIFFERENTIABLE = {
    "kernel": lambda x: Mul(x, x),
    "tensor on self": keeps(lambda x: x + 0),
    "float on self": keeps(lambda x: x.item()),
    "hidden output": operator(
        lambda self, x: (x * x, 2 * x),
        lambda self, dy: dy * self.Y[1],
        infer_shape=lambda self, shapes: (shapes, shapes * 2),
        hidden_outputs=1,
    ),
    "item": square(lambda x: x.item()),
    "numpy": square(lambda x: torch.from_numpy(x.detach().numpy())),
    "new_tensor": square(lambda x: x.new_tensor(x)),
    "data": square(lambda x: x.data),
    "no_grad": square(torch.no_grad()(lambda x: x + 0)),
    "an operator without one": square(lambda x: Mul(x, torch.ones(1))),
}


@pytest.mark.parametrize("op", ONCE_DIFFERENTIABLE.values(), ids=ONCE_DIFFERENTIABLE)
def test_any_other_second_derivative_raises_even_beside_a_term_that_has_one(op):
    x = torch.tensor([1.5], requires_grad=True)
    (gradient,) = torch.autograd.grad(op(x).sum(), x, create_graph=True)
    assert gradient.item() == 3
    if op is ONCE_DIFFERENTIABLE["an operator without one"]:
        (gradient,) = torch.autograd.grad(gradient.sum(), x, create_graph=True)
        assert gradient.item() == 2
    with pytest.raises(mobula.OperatorError, match="no second derivative"):
        torch.autograd.grad((gradient * x).sum(), x)


@pytest.mark.parametrize("name", ["kernel", "tensor on self", "hidden output", "item", "no_grad"])
def test_it_raises_under_torch_func_too(name):
    first = torch.func.grad(lambda v: ONCE_DIFFERENTIABLE[name](v).sum())
    assert first(torch.tensor([1.5])).item() == 3
    with pytest.raises(mobula.OperatorError, match="no second derivative"):
        torch.func.grad(lambda v: (first(v) * v).sum())(torch.tensor([1.5]))


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    ("declared", "expected"),
    [(False, "float32 float32"), (True, "bfloat16 bfloat16"), (("a",), "bfloat16 float32")],
)
def test_autocast_gives_float32_unless_the_operator_takes_16_bits(declared, expected, is_compiled):
    seen = []

    def forward(self, a, b):
        seen.append(" ".join(str((x @ x.T).dtype)[6:] for x in (a, b)))
        return a * b

    op = operator(forward, lambda self, dy: (dy * self.X[1], dy * self.X[0]), takes_16_bit=declared)
    function = lambda x: op(x @ torch.eye(2), x)  # noqa: E731
    if is_compiled:
        torch.compiler.reset()
        function = torch.compile(function, fullgraph=True, backend="aot_eager")
    x = torch.tensor([[1.0, 2.0]], requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        y = function(x)
    y.sum().backward()
    assert (seen, str(y.dtype)[6:], x.grad.tolist()) == ([expected], expected.split()[0], [[2, 4]])


@each_case
@pytest.mark.parametrize("mode", ["checkpoint", "channels last", "inference_mode", "module"])
def test_eager_variations_change_nothing(case, mode):
    from torch.utils.checkpoint import checkpoint

    inputs = case.inputs()
    tensors = [torch.tensor(x, requires_grad=k in case.varied) for k, x in enumerate(inputs)]
    if mode == "inference_mode":
        with torch.inference_mode():
            return case.check(inputs, case(*(x.clone() for x in tensors)))
    loss = loss_of(case)
    if mode == "checkpoint":
        total, outputs = checkpoint(loss, *tensors, use_reentrant=False)
    elif mode == "module":
        module = case.op.as_module(**case.parameters)
        total, outputs = loss_of(type(case)(module, None, case.pattern))(*tensors)
    else:
        last = [x.movedim(1, -1).contiguous().movedim(-1, 1) if x.dim() > 1 else x for x in tensors]
        total, outputs = loss(*last)
    case.check(inputs, outputs, torch.autograd.grad(total, [tensors[k] for k in case.varied]))


def test_a_module_owns_its_tensors_and_can_be_saved_and_compiled():
    module = Affine.as_module(weight=torch.nn.Parameter(torch.ones(2)), bias=torch.ones(2), scale=3)
    assert repr(module) == "OperatorModule(Affine, scale=3, weight, bias)"
    torch.save(copy.deepcopy(module).double(), file := io.BytesIO())
    module = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    y = torch.compile(module, fullgraph=True, backend="aot_eager")(torch.ones(2).double())
    y.sum().backward()
    assert (y.tolist(), module.weight.grad.tolist()) == ([4, 4], [3, 3])
    assert list(module.state_dict()) == ["weight", "bias"]


def test_two_processes_on_one_cold_cache_match_one_process(python, tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command += ["--local-addr=127.0.0.1", str(ROOT / "examples/distributed.py")]
    env = {"MOBULA_CACHE_DIR": tmp_path / "cache", "GLOO_SOCKET_IFNAME": "lo"}
    printed = python(f"import subprocess; subprocess.run({command!r}, check=True)", env=env)
    assert printed.count("2 processes match one") == 3
    assert len(list(tmp_path.rglob("*.so"))) == 4


def test_a_second_derivative_allows_a_change_to_an_unread_output_and_runs_under_vmap():
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    y = square(lambda x: x)(x)

    def row(v):
        return torch.autograd.grad(y, x, v, create_graph=True)[0]

    jacobian = torch.vmap(row)(torch.eye(2))
    y.relu_()
    assert torch.autograd.grad(jacobian.sum() + y.sum(), x)[0].tolist() == [4, 6]


def test_backward_runs_once_for_an_output_that_also_feeds_its_own_gradient():
    x = torch.zeros(1, requires_grad=True)
    y = operator(lambda self, x: x.exp(), lambda self, dy: dy.clamp(-1, 1) * self.y)(x)
    (gradient,) = torch.autograd.grad(y, x, create_graph=True)
    assert torch.autograd.grad(y + gradient, x)[0].item() == 1


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_make_fx_records_the_operator(pre_dispatch):
    from torch.fx.experimental.proxy_tensor import make_fx

    graph = make_fx(lambda x: Mul(x, x), pre_dispatch=pre_dispatch)(torch.ones(2))
    assert graph(torch.full((2,), 3.0)).tolist() == [9, 9]


@pytest.mark.parametrize("name", ["class", "None", "Ellipsis", "NoneType", "name", "_dir", "2 é"])
def test_an_operator_may_have_a_name_that_torch_or_python_reserves(name):
    members = {"forward": lambda self, x: 2 * x, "backward": lambda self, dy: 2 * dy}
    twice = mobula.op.register(name)(type("Twice", (SameShape,), members))
    assert torch.func.grad(lambda x: twice(x).sum())(torch.ones(1)) == 2
    assert torch.compile(twice, backend="aot_eager", fullgraph=True)(torch.ones(1)) == 2
