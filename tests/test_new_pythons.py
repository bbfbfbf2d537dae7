"""What Python 3.14 has changed: how it counts references, and when it evaluates annotations."""

import sys
import weakref

import numpy as np
import pytest
from operators import SameShape

import mobula
from mobula.testing import to_numpy


def in_a_closure(array):
    return lambda: array


def in_a_paused_frame(array):
    def frame(local):
        while True:
            yield local

    return frame(array).__next__


def as_a_view(array):
    return in_a_closure(array[...])


@pytest.mark.parametrize("keep", [in_a_closure, in_a_paused_frame, as_a_view])
@pytest.mark.parametrize("is_returned", [False, True])
def test_a_result_that_forward_keeps_a_reference_to_is_not_shared(framework, keep, is_returned):
    if "mxnet" in framework.name and keep is as_a_view and not is_returned:
        pytest.skip("MXNet does not tell who else has a view of an array")
    kept = []

    @mobula.op.register
    class Doubled(SameShape):
        def forward(self, x):
            if is_returned:
                y = x + x
                kept.append(keep(y))
                return y
            self.y = x + x
            kept.append(keep(self.y))

    y = Doubled(framework.array([1, 2]))
    y[:] = 0
    assert to_numpy(kept[0]()).tolist() == [2, 4]


@pytest.mark.parametrize("is_returned", [False, True])
def test_a_result_that_nothing_else_holds_is_not_copied(is_returned):
    made = []

    @mobula.op.register
    class Doubled(SameShape):
        def forward(self, x):
            y = np.add(x, x, out=None if is_returned else self.y)
            made.append(weakref.ref(y))
            return y if is_returned else None

    assert Doubled(np.ones(2)) is made[0]()


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs annotations that are evaluated late")
def test_annotations_may_use_names_that_only_a_type_checker_imports():
    @mobula.op.register
    class Scaled(mobula.OperatorBase):
        cached: Tensor  # noqa: F821

        def __init__(self, scale: Real = 2):  # noqa: F821
            self.scale = scale

        def infer_shape(self, in_shape: Shapes):  # noqa: F821
            return in_shape, in_shape

        def forward(self, x: Tensor) -> Tensor:  # noqa: F821
            return x * self.scale

        def backward(self, dy: Tensor) -> Tensor:  # noqa: F821
            return dy * self.scale

    def reference(x: Tensor, scale: Real):  # noqa: F821
        return x * scale

    y, pullback = mobula.vjp(Scaled, np.ones(1), scale=3)
    assert (y, *pullback(np.ones(1))) == (3, 3)
    report = mobula.testing.check(Scaled, np.ones(2), reference=reference, scale=3)
    assert report["reference"].outcome == "passed"
