"""Mistakes that would pass without a word give a warning. An error would break working programs."""

import numpy as np
import pytest
from operators import operator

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
    ],
)
def test_a_misspelt_member_is_pointed_out(member, value, meant):
    with pytest.warns(mobula.MobulaWarning, match=f"Sample.{member} .* Did you mean `{meant}`"):
        operator(lambda self, x: x, **{member: value})


def test_an_authors_own_members_are_not():
    own = {"saved": None, "scales": (1,), "num_inputs": 2, "hidden_size": 8, "outputs": 1}
    methods = dict.fromkeys(["save", "backward_x", "infer"], lambda self: None)
    assert operator(lambda self, x: x, lambda self, dy: dy, **own, **methods).hidden_size == 8


SCATTER = """
template <typename T>
MOBULA_KERNEL count_kernel(int n, T* total) {
  parfor(n, [&](int) { atomic_add(1, total); });
}
"""


@pytest.mark.parametrize(
    "compiler", ["g++", pytest.param("clang++", marks=pytest.mark.needs("clang++"))]
)
@pytest.mark.parametrize("dtype", [np.float16, mobula.bfloat16])
def test_atomic_add_into_16_bits_warns_also_from_the_cache(compiler, dtype):
    with mobula.config.TempConfig(CXX=compiler):
        for _ in range(2):
            total = np.zeros(1, dtype)
            with pytest.warns(mobula.MobulaWarning, match="<string>:4: atomic_add rounds a 16-bit"):
                mobula.load_source(SCATTER).count(7, total)
            assert mobula.testing.to_numpy(total) == 7


@pytest.mark.needs("nvcc")
def test_it_warns_for_a_gpu_too():
    with pytest.warns(mobula.MobulaWarning, match="<string>:4: atomic_add rounds a 16-bit"):
        mobula.load_source(SCATTER).count.build("cuda", ["half"], arch="sm_90")


def test_check_warns_of_a_dtype_that_does_not_compile():
    relu = mobula.load_source("""
    template <typename T>
    MOBULA_KERNEL relu_kernel(int n, const T* x, T* y) {
      parfor(n, [&](int i) { y[i] = x[i] > 0 ? x[i] : 0; });
    }""").relu
    op = operator(lambda self, x: relu(mobula.size(x), x, self.y))
    with pytest.warns(
        mobula.MobulaWarning, match="(?s)Sample does not compile for b?float16.*error"
    ):
        mobula.testing.check(op, np.array([-1.5, 2.0]))
