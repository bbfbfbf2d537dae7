"""Eager PyTorch keeps an output for backward, unless the class declares that it need not."""

import contextlib
import functools
import weakref

import pytest
from operators import SameShape

import mobula

pytestmark = pytest.mark.needs("torch")


class Exp(SameShape):
    def forward(self, x):
        self.y = x.exp()


def of_output(instance, dy):
    return dy * instance.y


def logged(method):
    return functools.wraps(method)(lambda *arguments: method(*arguments))


def leaves_a_closure(self, x):
    self.later = lambda: self.y
    return x.exp()


def leaves_itself(self, x):
    self.parts = [self]
    return x.exp()


def leaves_a_method(self, x):
    self.later = self.output
    return x.exp()


def renames_itself(self, dy):
    me = self
    return dy * me.y


class Reading(Exp):
    backward = of_output


class Deferring(Reading):
    def backward(self, dy):
        return super().backward(dy)


def exp_with(backward, **members):
    return type("ExpVariant", (Exp,), {"backward": backward, **members})


READERS = {
    "y": Reading,
    "Y": exp_with(lambda this, dy: dy * this.Y[0]),
    "super": Deferring,
    "function": exp_with(lambda self, dy: of_output(self, dy)),
    "decorator": exp_with(logged(of_output)),
    "partialmethod": exp_with(functools.partialmethod(of_output)),
    "another name": exp_with(renames_itself),
    "getattr": exp_with(lambda self, dy, name="y": dy * getattr(self, name)),
    "dunder": exp_with(lambda self, dy: dy * self.__getattribute__("y")),
    "locals": exp_with(lambda self, dy: dy * locals()["self"].y),
    "comprehension": exp_with(lambda self, dy: [dy * self.Y[k] for k in range(1)]),
    "choice": exp_with(lambda self, dy: dy * (self if dy.dim() else dy).y),
    "method": exp_with(lambda self, dy: self.helper(dy), helper=of_output),
    "static": exp_with(lambda self, dy: self.helper(self, dy), helper=staticmethod(of_output)),
    "property": exp_with(lambda self, dy: dy * self.out, out=property(lambda self: self.y)),
    "closure": exp_with(lambda self, dy: dy * self.later(), forward=leaves_a_closure),
    "state": exp_with(lambda self, dy: dy * self.parts[0].y, forward=leaves_itself),
    "stored method": exp_with(
        lambda self, dy: dy * self.later(), forward=leaves_a_method, output=lambda self: self.y
    ),
}
THROUGH_STATE = ("closure", "state", "stored method")
BLIND = {
    "x": exp_with(lambda self, dy: dy * self.x.exp()),
    "comprehension": exp_with(lambda self, dy: [dy * self.X[k].exp() for k in range(1)]),
    "method": exp_with(lambda self, dy: dy * self.slope(), slope=lambda self: self.x.exp()),
}


def is_kept_with_right_derivatives(op):
    torch = pytest.importorskip("torch")
    x = torch.tensor([0.5, -1.0], requires_grad=True)
    y = op(x)
    storage, total = weakref.ref(y.untyped_storage()), y.sum()
    del y
    is_kept = storage() is not None
    (first,) = torch.autograd.grad(total, x, create_graph=True)
    torch.testing.assert_close([first, *torch.autograd.grad(first.sum(), x)], [x.exp()] * 2)
    return is_kept


@pytest.mark.parametrize("way", [way for way in READERS if way not in THROUGH_STATE])
def test_an_output_that_backward_may_read_is_kept(way):
    assert is_kept_with_right_derivatives(mobula.op.register(READERS[way]))


@pytest.mark.parametrize("way", THROUGH_STATE)
def test_also_if_the_way_to_it_lies_in_forwards_state(way):
    x = pytest.importorskip("torch").tensor([0.5, -1.0], requires_grad=True)
    mobula.op.register(READERS[way])(x).sum().backward()
    assert x.grad.equal(x.exp())


@pytest.mark.parametrize("way", BLIND)
def test_an_output_is_released_only_if_the_class_says_so(way):
    assert is_kept_with_right_derivatives(mobula.op.register(BLIND[way]))
    declaring = type("Declaring", (BLIND[way],), {"saves_outputs": False})
    assert not is_kept_with_right_derivatives(mobula.op.register(declaring))
    insisting = type("Insisting", (BLIND[way],), {"saves_outputs": True})
    assert is_kept_with_right_derivatives(mobula.op.register(insisting))


def test_a_backward_that_is_put_in_later_finds_the_output():
    cls = exp_with(lambda self, dy: dy)
    op = mobula.op.register(cls)
    cls.backward = of_output
    assert is_kept_with_right_derivatives(op)


class ExpAndSquare:
    """Its backward reads the first output and the input, but not the second output."""

    def infer_shape(self, in_shape):
        return in_shape, [in_shape[0]] * 2

    def forward(self, x):
        return x.exp(), x * x

    def backward(self, of_exp, of_square):
        return of_exp * self.Y[0] + 2 * of_square * self.x


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("has_hooks", [False, True])
def test_only_a_changed_output_that_backward_reads_is_an_error(create_graph, has_hooks):
    import torch

    x = torch.tensor([0.5, -1.0], requires_grad=True)
    with torch.autograd.graph.save_on_cpu() if has_hooks else contextlib.nullcontext():
        exp, square = mobula.op.register(ExpAndSquare)(x)
    total = exp.sum() + square.mul_(3).sum()
    for _ in range(2):
        (slope,) = torch.autograd.grad(total, x, retain_graph=True, create_graph=create_graph)
        torch.testing.assert_close(slope, x.exp() + 6 * x)
    if create_graph:
        (curvature,) = torch.autograd.grad(slope.sum(), x, retain_graph=True)
        torch.testing.assert_close(curvature, x.exp() + 6)
    exp.add_(1)
    with pytest.raises(RuntimeError, match="reads its output 0, which has changed"):
        torch.autograd.grad(exp.sum(), x)


def test_a_changed_input_is_still_an_error_beside_a_changed_output():
    import torch

    x = torch.ones(2, requires_grad=True) * 1
    _, square = mobula.op.register(ExpAndSquare)(x)
    square.mul_(3), x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        square.sum().backward()
