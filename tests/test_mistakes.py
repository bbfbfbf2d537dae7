"""Mistakes that would pass without a word are pointed out."""

import numpy as np
import pytest
from operators import Mul, SameShape, operator

import mobula


@pytest.mark.parametrize(
    ("member", "value", "meant"),
    [
        ("takes_16bit", True, "takes_16_bit"),
        ("save", ("x",), "saves"),
        ("save_outputs", False, "saves_outputs"),
        ("HIDDEN_OUTPUT", 1, "hidden_outputs"),
        ("unchecked_gradient", ("x",), "unchecked_gradients"),
        ("infer_dtype", lambda self, types: None, "infer_type"),
        ("backwards", lambda self, dy: dy, "backward"),
        ("check_input", lambda self, x: None, "check_inputs"),
        ("auto_cast", False, "autocast"),
        ("overwrite", True, "overwrites"),
        ("eval_params", {}, "eval_parameters"),
        ("saevs", (), "saves"),
    ],
)
def test_a_misspelt_member_is_refused(member, value, meant):
    with pytest.raises(mobula.OperatorError, match=f"Sample.{member} .* Did you mean `{meant}`"):
        operator(lambda self, x: x, **{member: value})


def test_an_authors_own_members_are_not():
    own = {"saved": None, "scales": (1,), "num_inputs": 2, "hidden_size": 8, "outputs": 1}
    methods = dict.fromkeys(["save", "backward_x", "infer"], lambda self: None)
    assert operator(lambda self, x: x, lambda self, dy: dy, **own, **methods).hidden_size == 8


@pytest.mark.parametrize(("member", "meant"), [("foward", "forward"), ("backwrad", "backward")])
def test_so_is_one_that_was_meant_to_replace_an_inherited_method(member, meant):
    with pytest.raises(mobula.OperatorError, match=f"Derived.{member} .* Did you mean `{meant}`"):
        mobula.op.register(type("Derived", (Mul._authored,), {member: lambda self, a: a}))


def test_a_member_that_the_class_uses_is_its_own_whatever_it_is_called():
    class Own(SameShape):
        num_output, random = 3, True

        def check_inputs(self, x, least):
            assert x.min() >= least

        def forward(self, x):
            self.check_inputs(x, 0)
            return [x * self.num_output for _ in range(1)]

    assert mobula.op.register(Own)(np.ones(1)) == 3


@pytest.mark.parametrize("kind", ["class", "formula"])
def test_check_inputs_runs_in_any_class(kind):
    def check_inputs(self, x):
        if x.shape != (1,) or x.dtype != np.float64:
            raise ValueError("x is refused")

    formula = "template <typename T> T same(T x) { return x; }"
    parent = operator(lambda self, x: x) if kind == "class" else mobula.elementwise(formula)
    op = mobula.op.register(type("Checked", (parent._authored,), {"check_inputs": check_inputs}))
    assert op(np.ones(1)) == 1
    with pytest.raises(ValueError, match="x is refused"):
        op(np.ones(2))


@pytest.mark.needs("torch")
def test_declarations_count_without_the_base_class():
    import torch

    seen = []
    op = operator(lambda self, x: seen.append(x.shape) or x, autocast=False, batched_inputs=("x",))
    with torch.autocast("cpu"):
        assert op(torch.ones(2, dtype=torch.bfloat16)).dtype == torch.bfloat16
    torch.vmap(op)(torch.ones(3, 2))
    assert seen[-1] == (6,)
    with pytest.raises(mobula.OperatorError, match="no gradient"):
        operator(lambda self, x: x, mutates=("x",))(torch.ones(2, requires_grad=True))


def test_check_warns_of_a_dtype_that_does_not_compile():
    relu = mobula.load_source("""
    template <typename T>
    MOBULA_KERNEL relu_kernel(int n, const T* x, T* y) {
      static_assert(sizeof(T) > 2);
      parfor(n, [&](int i) { y[i] = x[i] > 0 ? x[i] : 0; });
    }""").relu
    op = operator(lambda self, x: relu(mobula.size(x), x, self.y))
    with pytest.warns(
        mobula.MobulaWarning, match="(?s)Sample does not compile for b?float16.*error"
    ):
        mobula.testing.check(op, np.array([-1.5, 2.0]))
