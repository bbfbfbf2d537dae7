"""Operators that say that they write to an input: by a signature's bare name, or by `mutates`."""

import re
from pathlib import Path

import numpy as np
import pytest
from conftest import has_torch_before
from numpy.testing import assert_array_equal
from signature_operators import exchange, kernels, momentum, momentum_formula

import mobula
from mobula.testing import to_numpy

ON_GPU_TOO = True


@mobula.op.register
class Descend(mobula.OperatorBase):
    """Returns nothing."""

    mutates = ("p", "v")

    def __init__(self, lr=0.5):
        self.lr = lr

    def infer_shape(self, in_shape):
        return [in_shape[0]] * 3, []

    def forward(self, p, g, v):
        kernels.momentum(mobula.size(p), p, g, v, self.lr)


@mobula.op.register
class Tally(mobula.OperatorBase):
    """Adds x to each of any number of totals with the framework's functions, and returns -x."""

    mutates = ("totals",)

    def infer_shape(self, in_shape):
        return in_shape, [in_shape[0]]

    def forward(self, x, *totals):
        for total in totals:
            total += x
        return -x


STEPS = pytest.mark.parametrize("step", [momentum, Descend], ids=["signature", "class"])
P, G, V = np.float32([[8, 6, 4], [2, 4, 2], [4, 4, 8]])
NEW_P, NEW_V = momentum_formula(P, G, V)


def raises(words, kind=mobula.MobulaError):
    return pytest.raises(kind, match=re.escape(words))


@STEPS
@pytest.mark.parametrize("is_debug", [False, True])
def test_the_callers_arrays_change(framework, step, is_debug):
    p, g, v = map(framework.array, (P, G, V))
    with mobula.config.TempConfig(DEBUG=is_debug):
        result = step(p, g, v)
    assert_array_equal([*map(to_numpy, (p, g, v))], [NEW_P, G, NEW_V])
    if step is Descend:
        assert result is None
    else:
        assert (result[0] is p, result[1] is v) == (True, True)
        assert_array_equal([*map(to_numpy, result)], [NEW_P, NEW_V])


def test_new_outputs_and_written_inputs_mix(framework):
    cell, x, total = map(framework.array, (P, G, V))
    old, new = exchange(cell, x)
    assert_array_equal([*map(to_numpy, (old, new, cell))], [P, G, G])
    assert_array_equal(to_numpy(Tally(x, cell, total)), -G)
    assert_array_equal([*map(to_numpy, (cell, total))], [2 * G, V + G])


@STEPS
def test_two_written_inputs_may_not_overlap_and_a_read_one_is_copied(framework, step):
    memory = framework.array([1, 2, 4, 8])
    with raises("'p' and 'v' overlap, and both are written in place", ValueError):
        step(memory[:3], framework.array(G), memory[1:])
    assert to_numpy(memory).tolist() == [1, 2, 4, 8]
    step(memory[1:], memory[:3], framework.array(V))
    assert_array_equal(to_numpy(memory)[1:], momentum_formula([2, 4, 8], [1, 2, 4], V)[0])


def test_the_same_array_may_be_read_and_written():
    x = P.copy()
    assert_array_equal([Tally(x, x), x], [-P, 2 * P])


@STEPS
def test_strided_and_interleaved_views_are_written_through(step):
    table = np.stack([P, G, V], axis=1)
    step(*table[::-1].T)
    assert_array_equal(table.T, [NEW_P, G, NEW_V])
    step(*np.zeros((3, 0, 2)))


def test_a_strided_array_with_merged_axes_is_written_through():
    text = """MOBULA_KERNEL number_kernel(View<int64_t, 1> x) {
      parfor(x.size(), [&](int i) { x(i) = i; });
    }"""
    table = np.zeros((3, 2), "i8")
    mobula.from_kernel(text, "x[*n] -> x")(table.T)
    assert table.tolist() == [[0, 3], [1, 4], [2, 5]]


@STEPS
def test_an_array_that_cannot_be_written_is_refused_before_any_is_changed(step):
    p, fixed = P.copy(), V.copy()
    fixed.flags.writeable = False
    with raises("input 'v' is read-only"):
        step(p, G, fixed)
    with raises("several elements at one address"):
        step(p, G, np.lib.stride_tricks.as_strided(V.copy(), strides=(0,)))
    with raises("writes to 'p', 'v' in place, so it has no gradient"):
        mobula.vjp(step, p, G, V.copy())
    assert_array_equal(p, P)


def test_debug_mode_writes_once_even_when_it_repeats_forward():
    looks_unwritten = np.full(1, 0xA5, "u1")
    cell = looks_unwritten.copy()
    op = mobula.from_kernel(
        kernels.exchange, "cell[n], x[n] -> old[n], cell", overwrites="old", publish=False
    )
    with mobula.config.TempConfig(DEBUG=True):
        old, _ = op(cell, np.uint8([1]))
    assert (old, cell) == (looks_unwritten, 1)


@STEPS
def test_check_compares_the_new_values_and_leaves_the_samples_alone(step):
    p = P.copy()
    mobula.testing.check(step, p, G, V, reference=momentum_formula)
    assert_array_equal(p, P)
    with raises("output 1 is", AssertionError):
        mobula.testing.check(step, p, G, V, reference=lambda p, g, v: (NEW_P, v))


def test_declarations_that_do_not_fit_are_refused():
    with raises("Wrong.mutates must list inputs of forward"):
        mobula.op.register(type("Wrong", (Descend._authored,), {"mutates": ("q",)}))
    with raises("takes neither `backward`"):
        mobula.from_kernel(kernels.momentum, "p[n], g[n], v[n] -> p, v", backward=kernels.top)


def test_a_derived_class_writes_in_place_too():
    class Halved(momentum):
        def forward(self, p, g, v):
            return super().forward(p, g / 2, v)

    p, v = P.copy(), V.copy()
    results = mobula.op.register(Halved)(p, 2 * G, v)
    assert_array_equal([p, v, *results], [NEW_P, NEW_V] * 2)


@pytest.mark.needs("mxnet")
@STEPS
def test_mxnet_refuses_by_name_to_record_it_or_to_put_it_in_a_graph(step):
    mx = mobula.glue.import_mxnet()
    p, g, v = map(mx.nd.array, (P, G, V))
    block = step.as_block()
    with mx.autograd.record():
        with raises(f"{step.__name__} writes to 'p', 'v' in place, so it has no gradient"):
            step(p, g, v)
        with mx.autograd.pause():
            block(p, g, v)
    block.hybridize()
    with raises(f"{step.__name__} writes to 'p', 'v' in place, which an MXNet graph does not"):
        block(p, g, v)
    assert_array_equal(p.asnumpy(), NEW_P)


@pytest.mark.needs("jax")
def test_jax_gets_new_arrays():
    import jax

    p, g, v = map(jax.numpy.asarray, (P, G, V))
    for step in (momentum, jax.jit(momentum), jax.vmap(momentum)):
        assert_array_equal([*step(p, g, v), p, v], [NEW_P, NEW_V, P, V])
    with pytest.raises(Exception, match="in place, so it has no gradient"):
        jax.grad(lambda g: momentum(p, g, v)[0].sum())(g)
    with raises("Descend writes to 'p', 'v' in place, which JAX's arrays do not allow"):
        Descend(p, g, v)


@pytest.mark.needs("torch")
class TestTorch:
    @pytest.fixture
    def torch(self):
        import torch

        torch.compiler.reset()
        return torch

    @pytest.fixture(params=["eager", "aot_eager", "inductor", "export", "functional export"])
    def prepared(self, request, torch):
        """Takes a function and sample arguments, and gives the function as this mode runs it."""

        def prepare(function, *samples):
            samples = tuple(x.clone() for x in samples)
            if "export" in request.param:
                holder = type("Holder", (torch.nn.Module,), {"forward": lambda _, *x: function(*x)})
                program = torch.export.export(holder(), samples)
                return (
                    program if request.param == "export" else program.run_decompositions()
                ).module()
            if request.param == "eager":
                return function
            return torch.compile(function, backend=request.param, fullgraph=True, dynamic=True)

        return prepare

    @STEPS
    def test_every_mode_orders_reads_and_writes_and_moves_versions(self, torch, prepared, step):
        def train(p, g, v):
            before = -p
            step(p, g, v)
            between = -p
            step(p[1:], g[1:], v[1:], lr=2)
            return before, between

        p, g, v = map(torch.tensor, (P, G, V))
        run = prepared(train, p, g, v)
        assert_array_equal(run(p, g, v), [-P, -NEW_P])
        expected = np.stack([NEW_P, NEW_V])
        expected[:, 1:] = momentum_formula(NEW_P[1:], G[1:], NEW_V[1:], lr=2)
        assert_array_equal([p, v], expected)
        assert (p._version > 0, g._version > 0, v._version > 0) == (True, False, True)

    def test_every_mode_mixes_new_outputs_with_written_inputs(self, torch, prepared):
        def function(cell, x, total):
            old, new = exchange(cell, x)
            new.add_(1)
            return old, Tally(x, cell, total)

        cell, x, total = map(torch.tensor, (P, G, V))
        results = prepared(function, cell, x, total)(cell, x, total)
        assert_array_equal([*results, cell, total], [P, -G, 2 * G + 1, V + G])

    def test_compiled_overlaps_follow_the_same_rules(self, torch):
        memory, v = torch.tensor([1.0, 2, 4, 8]), torch.tensor(V)
        torch.compile(lambda m, v: momentum(m[1:], m[:3], v), fullgraph=True)(memory, v)
        assert_array_equal(memory[1:], momentum_formula([2, 4, 8], [1, 2, 4], V)[0])
        with pytest.raises(Exception, match="both are written in place"):
            torch.compile(lambda m, g: momentum(m[1:], g, m[:3]), fullgraph=True)(memory, v)

    @STEPS
    def test_a_gradient_is_refused_and_an_earlier_one_is_not_corrupted(self, torch, step):
        p, g, v = torch.nn.Parameter(torch.tensor(P)), torch.tensor(G), torch.tensor(V)
        for run in (step, torch.compile(step, fullgraph=True)):
            with pytest.raises(Exception, match=r"no gradient\. But 'p' requires one"):
                run(p, g, v)
        with torch.autograd.forward_ad.dual_level(), raises("'g' has a tangent"):
            step(p.detach(), torch.autograd.forward_ad.make_dual(g, g), v)
        with raises("in place, which torch.func does not allow"):
            torch.vmap(step)(p.detach(), g, v)
        assert_array_equal(p.detach(), P)
        for run in (step, torch.compile(step, fullgraph=True)):
            loss = (p * p).sum()
            with torch.no_grad():
                run(p, g, v)
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                loss.backward()

    @STEPS
    @pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
    def test_autocast_and_inference_mode_leave_written_inputs_alone(self, torch, step, dtype):
        with torch.inference_mode(), torch.autocast("cpu"):
            p, g, v = (torch.tensor(x, dtype=getattr(torch, dtype)) for x in (P, G, V))
            step(p, g, v)
        assert_array_equal(p.float(), NEW_P)

    def test_the_schema_names_the_inputs_and_parameters_and_can_be_called(self, torch):
        from torch.fx.experimental.proxy_tensor import make_fx

        p, g, v = map(torch.tensor, (P, G, V))
        graph = make_fx(lambda *xs: momentum(*xs, lr=0.25))(p.clone(), g, v.clone()).graph
        (node,) = [x for x in graph.nodes if x.op == "call_function"]
        assert node.kwargs == {"lr": 0.25}
        assert "(Tensor(a0!) p, Tensor g, Tensor(a2!) v, " in str(node.target._schema)
        for rest in (node.args[3:], ()):
            report = torch.library.opcheck(node.target, (p, g, v, *rest), node.kwargs)
            assert {*report.values()} == {"SUCCESS"}
        torch.ops.mobula.momentum(p, g, v)
        assert_array_equal(p, NEW_P)
        x = torch.ones(3, requires_grad=True)
        torch.ops.mobula.slide(x, k=2, gain=3).sum().backward()
        assert x.grad.tolist() == [3, 6, 3]
        mobula.op.load("Softmax")
        assert torch.ops.mobula.Softmax(torch.zeros(1, 2), axis=1)[0].tolist() == [[0.5, 0.5]]

    def test_a_redefined_operator_may_have_another_schema(self, torch):
        text = "MOBULA_KERNEL cell_kernel(int n, {}) {{ {}; }}".format
        first = mobula.from_kernel(text("const float* x, float* y", "*y = *x + 1"), "x[n] -> y[n]")
        old = torch.compile(lambda x: first(x), fullgraph=True)
        assert old(torch.ones(1)) == 2
        second = mobula.from_kernel(text("float* x, int by = 1", "*x += by"), "x[n] -> x")
        x = torch.ones(1)
        torch.compile(lambda x: second(x, by=4), fullgraph=True)(x)
        assert (x, old(x)) == (5, 6)
        with raises("does not fit the overload"):
            torch.ops.mobula.cell(x)

    @pytest.mark.skipif(has_torch_before(2, 11), reason="torch cannot read a later torch's archive")
    def test_the_stored_program_with_named_overloads_opens(self, torch):
        """Never regenerate the fixture: it stands for what users have saved."""
        program = torch.export.load(Path(__file__).parent / "fixtures/named-overloads.pt2")
        p, g, v = map(torch.tensor, (P, G, V))
        y = program.module()(p, g, v)
        expected = momentum_formula(*momentum_formula(P, G, V, lr=2)[:1], G, NEW_V)
        assert_array_equal([p, v], expected)
        assert_array_equal(y, 3 * (expected[0][1:] + expected[0][:-1]))
