"""A derived kernel makes its forward kernel's checks, since a GPU reports a failure late."""

import numpy as np
import pytest
from derived_cases import mismatches, operator_for, samples

import mobula

USE = "y(i, 0) = w[index[i]];"
GUARDS = {
    "CHECK": f"CHECK(index[i] < c) << index[i]; {USE}",
    "CHECK_LT, in a helper": f"""
        MOBULA_DEVICE void guard(int k, int64_t c) {{ CHECK_LT(k, c); }}
        ---
        guard(index[i], c); {USE}""",
    "assert": f"assert(index[i] < c); {USE}",
    "throw": "y(i, 0) = w[index[i] >= c ? throw 1 : index[i]];",
    "one check that makes the next safe": f"""
        for (int j = 0; j < c; ++j) {{ CHECK(index[i] < c); CHECK(w[index[i]] < 9); }} {USE}""",
    "another thread's check": f"""
        parfor(1, [&](int) {{ for (int i = 0; i < n; ++i) CHECK(index[i] < c); }});
        __syncthreads();
        parfor(n, [&](int i) {{ {USE} }});""",
}


@pytest.mark.needs("torch")
@pytest.mark.parametrize("text", GUARDS.values(), ids=GUARDS)
def test_backward_stops_at_an_index_that_forward_would_refuse(text):
    import torch

    op, (x, w, index, _) = operator_for(text), samples()
    with mobula.config.TempConfig(HOST_NUM_THREADS=3, USING_OPTIMIZATION=False):
        weights = torch.tensor(w, requires_grad=True)
        total = op(torch.tensor(x), weights, torch.from_numpy(index)).sum()
        total.backward(retain_graph=True)
        assert weights.grad.tolist() == np.bincount(index, minlength=len(w)).tolist()
        index[-1] = 2**30  # torch does not see this change.
        with pytest.raises(mobula.KernelError, match=r"<string>:\d+: (Check|Assertion) failed"):
            total.backward()


@pytest.mark.parametrize(
    ("shown", "ending"),
    [
        ('"row " << i', r"index\[i\] < c \(9 vs. 6\): row 4$"),
        ("y(i, 0)", "to see its message.$"),
        ('std::string("row")', "to see its message.$"),
    ],
)
@pytest.mark.needs("torch")
def test_backward_gives_the_message_if_it_can_be_repeated(shown, ending):
    import torch

    op, (x, w, index, _) = operator_for(f"CHECK_LT(index[i], c) << {shown}; {USE}"), samples()
    with mobula.config.TempConfig(USING_OPTIMIZATION=False):
        y = op(torch.tensor(x), torch.tensor(w, requires_grad=True), torch.from_numpy(index))
        index[-1] = 9  # torch does not see this change.
        with pytest.raises(mobula.KernelError, match=ending):
            y.sum().backward()


@pytest.mark.parametrize("check", ["CHECK(y(i, 0) < 9)", "CHECK_LT(get_thread_num(), 99)"])
def test_a_check_that_cannot_be_repeated_is_left_out(check):
    op = operator_for(f"CHECK(index[i] < c); {USE} {check};")
    with mobula.config.TempConfig(USING_OPTIMIZATION=False):
        assert not mismatches(op, samples()[:3])
    (kernel,) = op._mobula_declared.derived._kernels.values()
    assert kernel._units.source.text.count("fail_check") == 1


@pytest.mark.needs("jax")
def test_jit_of_a_gradient_raises_though_it_needs_no_forward_value():
    import jax

    op, (x, w, index, _) = operator_for(GUARDS["CHECK"]), samples()
    cases = [
        (lambda w, index: op(x.astype("f"), w, index), w.astype("f"), index + 2**30),
        (lambda a, b: mobula.op.Beta(a, b, seed=0), np.float32([-1e20]), np.float32([1])),
    ]
    for function, *inputs in cases:
        with pytest.raises(Exception, match=r"Check failed|needs a shape in"):
            jax.jit(jax.grad(lambda *xs, f=function: f(*xs).sum()))(*inputs).block_until_ready()
