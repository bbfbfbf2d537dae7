"""A torch call that is repeated skips most checks, and must still give what the first one would."""

import pytest
from native_operators import CASES, samples
from signature_operators import rms_norm

import mobula

torch = pytest.importorskip("torch")
close = torch.testing.assert_close
each_kernel = pytest.mark.parametrize("name", ["a derived gradient", "a backward kernel"])
each_declared = pytest.mark.parametrize(
    "case", [x for x in CASES.values() if x.kind != "class"], ids=lambda x: x.op.__name__
)


def leaves():
    return [torch.tensor(x, requires_grad=True) for x in samples()]


def warmed(op, **parameters):
    """Fresh inputs, for an operator that has run forward and backward on others like them."""
    for _ in range(2):
        (y := op(*leaves(), **parameters)).backward(torch.ones_like(y))
    return leaves()


def agree(y, expected, inputs, dy):
    close(y, expected)
    close(*(torch.autograd.grad(z, inputs, dy) for z in (y, expected)))


@each_kernel
def test_each_call_has_its_own_parameters(name):
    (op, reference, _), (x, w) = CASES[name], leaves()
    factors = [2.0, 3, 2.0, True, 3, 2.0]
    for y, k in [(op(x, w, k=k), k) for k in factors]:
        agree(y, k * reference(torch, x, w), (x, w), x.detach())
    ones = torch.ones(1, 1), torch.ones(1)
    assert [op(*ones, k=k).signbit().item() for k in (0.0, -0.0)] == [False, True]


@each_declared
def test_each_node_gives_the_gradients_that_it_needs_whatever_their_layout(case):
    x, w = warmed(case.op)
    for dy in (x.detach(), x.detach().T.contiguous().T, torch.ones(()).expand_as(x)) * 2:
        for given in ((x, w), (x.detach(), w), (x, w.detach())):
            wanted = [leaf for leaf in given if leaf.requires_grad]
            agree(case.op(*given), case.reference(torch, *given), wanted, dy)


def test_an_optional_input_may_be_left_out_beside_a_parameter_and_a_hidden_output():
    x, w = warmed(rms_norm, eps=0.25)
    expected = torch.nn.functional.rms_norm(x, w.shape, w, eps=0.25)
    agree(rms_norm(x, w, eps=0.25), expected, (x, w), x.detach())
    with pytest.raises(TypeError, match="input 'w' was given twice"):
        rms_norm(x, w, w=1.0)


@each_declared
def test_a_saved_input_that_has_shrunk_or_changed_is_still_noticed(case):
    x, w = warmed(case.op)
    y, dy = case.op(x, w), torch.ones_like(x)
    w.data = torch.ones(1)
    with pytest.raises(mobula.OperatorError, match="the saved input 'w' was"):
        y.backward(dy)
    x, w = leaves()
    y = case.op(x, w)
    x.detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward(dy)


@each_declared
def test_a_second_backward_pass_needs_the_graph_to_be_kept(case):
    x, w = warmed(case.op)
    y, dy = case.op(x, w), torch.ones_like(x)
    y.backward(dy, retain_graph=True)
    y.backward(dy)
    close(x.grad, 2 * torch.autograd.grad(case.reference(torch, x, w), x, dy)[0])
    with pytest.raises(mobula.OperatorError, match="a second time"):
        y.backward(dy)


def test_debug_mode_still_checks_a_call_that_has_been_repeated():
    text = "MOBULA_KERNEL half_kernel(int n, const float* x, float* y) { y[0] = x[0]; }"
    op, x = mobula.from_kernel(text, "x[n] -> y[n]", overwrites=["y"]), torch.ones(2)
    assert [op(x)[0].item() for _ in range(2)] == [1, 1]
    with mobula.config.TempConfig(DEBUG=True), pytest.raises(mobula.KernelError, match="overwr"):
        op(x)
