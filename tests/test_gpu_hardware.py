"""What only a real GPU can show, in optimised builds. Run with `scripts/run.py gpu`.

The tests that take `device` also run on the CPU, which checks the tests themselves.
"""

import functools

import cuda_cases
import numpy as np
import pytest
import random_rows
import random_steps
from conftest import ROOT
from derived_cases import CASES as KERNELS
from derived_cases import operator_for, samples
from gpu_model import PORTED, ported, with_rows
from gpu_sources import BOUNDED, GROUPS, PLAIN, TAKE, UNBOUNDED, chain_operator, steps_operator
from library import FIRST, TRAITS
from native_operators import CASES
from operators import Mul
from random_kernels import Writer, depends_on_order

import mobula

torch = pytest.importorskip("torch")
close = torch.testing.assert_close

ON_GPU = [pytest.mark.gpu, pytest.mark.needs("torch on a GPU")]
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
# A class that leaves state makes the host wait when it is in a graph.
STATELESS = {name: case for name, case in CASES.items() if "rows" not in name}
each_case = pytest.mark.parametrize("case", STATELESS.values(), ids=STATELESS)


def on_gpu(test):
    return functools.reduce(lambda marked, mark: mark(marked), ON_GPU, test)


CUDA = pytest.param("cuda", marks=ON_GPU)
# On the CPU such a test compares the CPU with itself, which shows only that its calls are valid.
rehearsed = pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.slow), CUDA], indirect=True
)


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    torch.manual_seed(0)
    return request.param


def with_gradients(function, inputs):
    """The output, and the gradients of the floating-point inputs for a fixed dy."""
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    y = function(*inputs)
    if not y.requires_grad:
        return [y]
    # Every dtype holds these values exactly.
    dy = (torch.arange(y.numel(), device=y.device) % 7 - 2).reshape(y.shape).to(y.dtype)
    return [y.detach(), *torch.autograd.grad(y, [x for x in inputs if x.requires_grad], dy)]


def assert_near(found, expected):
    """Allows the rounding of the found dtype, relative to the largest value."""
    for ours, theirs in zip(found, expected, strict=True):
        share = {torch.float32: 1e-4, torch.bfloat16: 3e-2}.get(ours.dtype, 1e-9)
        bound = share * float(theirs.abs().max())
        close(ours.cpu().double(), theirs.cpu().double(), rtol=0, atol=bound)


def exactly(case, inputs):
    return with_gradients(functools.partial(case.reference, torch), [x.double() for x in inputs])


def rows_and_weights(device, dtype=torch.float32):
    return [torch.rand(shape, device=device).to(dtype) for shape in ((3001, 72), (72,))]


def built_in(name, dtype):
    """The operator with its first sample's parameters, and that sample's inputs on the CPU."""
    arrays, parameters = FIRST[name]
    inputs = [torch.tensor(x, dtype=dtype if x.dtype.kind == "f" else None) for x in arrays]
    return functools.partial(getattr(mobula.op, name), **parameters), inputs


def test_smoke(device):
    x = torch.arange(1000.0, device=device)
    for _ in range(2):
        close(Mul(x, x), x * x)


@pytest.mark.sanitised
@each_dtype
@pytest.mark.parametrize("name", ["a formula", "a derived gradient"])
def test_values_and_gradients_agree_with_torch(device, name, dtype):
    inputs = rows_and_weights(device, dtype)
    assert_near(with_gradients(CASES[name].op, inputs), exactly(CASES[name], inputs))


@pytest.mark.sanitised
@each_dtype
@pytest.mark.parametrize("shape", [(), (5, 1, 1), (131,), (7, 5, 64, 1), (5, 64, 131)], ids=str)
def test_a_formula_sums_a_broadcast_gradient_at_any_alignment(device, shape, dtype):
    x = torch.rand(1 + 7 * 5 * 64 * 131, device=device).to(dtype)[1:].view(7, 5, 64, 131)
    inputs, case = [x, torch.rand(shape, device=device).to(dtype)], CASES["a formula"]
    assert_near(with_gradients(case.op, inputs), exactly(case, inputs))


@pytest.mark.sanitised
@each_dtype
def test_groups_reduce_rows(device, dtype):
    x, out = torch.randn(999, 301, device=device).to(dtype), torch.zeros(999, 4, device=device)
    GROUPS.statistics(len(x), x, out)
    x = x.double()
    assert_near(out.T, [x.sum(1), x.amax(1), x.amin(1), 100 + x.sum(1)])


@pytest.mark.sanitised
@each_dtype
@pytest.mark.parametrize("shape", [(999, 3), (999, 101), (999, 2048), (3, 100_000)], ids=str)
@rehearsed
def test_threads_share_the_rows_of_a_plain_layer_norm(device, shape, dtype):
    op, arrays = with_rows("layer_norm", 2, *shape[::-1])
    inputs = [torch.tensor(x, device=device).to(dtype) for x in arrays]
    exact = [x.double() for x in inputs]
    expected = with_gradients(lambda x, w, b: torch.layer_norm(x, w.shape, w, b), exact)
    assert_near(with_gradients(op, inputs), expected)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=[pytest.mark.sanitised] * (x in cuda_cases.SOME))
        for x in cuda_cases.CASES
    ],
)
@rehearsed
def test_a_pasted_kernel_agrees_with_numpy_and_its_gradient_with_the_cpus(device, name):
    case, arrays = cuda_cases.CASES[name], cuda_cases.inputs(11, 100)
    if case.needs_lockstep and device == "cuda":
        pytest.skip("a warp of a modern GPU need not run in step")
    op, inputs = case.operator(), [*map(torch.tensor, arrays)]
    given = [x.to(device) for x in inputs]
    np.testing.assert_allclose(op(*given).cpu(), case.reference(*arrays), atol=1e-6)
    if not case.refusal:
        assert_near(with_gradients(op, given), with_gradients(op, inputs))


@pytest.mark.parametrize("name", PORTED)
@rehearsed
def test_a_port_and_its_gradient_agree_with_the_cpu(device, name):
    op, arrays, parameters = ported(name)

    def first_output(*inputs):
        return y[0] if isinstance(y := op(*inputs, **parameters), tuple) else y

    inputs = [x.double() if x.is_floating_point() else x for x in map(torch.tensor, arrays)]
    expected = with_gradients(first_output, inputs)
    assert_near(with_gradients(first_output, [x.to(device) for x in inputs]), expected)


@pytest.mark.sanitised
@pytest.mark.parametrize("rows", [40, 9000])
@pytest.mark.parametrize("name", ["nested", "a sum in each step", "an argmax"])
@rehearsed
def test_time_steps_agree_with_the_cpu_in_one_launch_or_in_many(device, name, rows):
    op = functools.partial(steps_operator(name), steps=3)
    inputs = [torch.rand(shape).double() for shape in ((rows, 6), 6)]
    assert_near(with_gradients(op, [x.to(device) for x in inputs]), with_gradients(op, inputs))


@pytest.mark.parametrize("seed", range(8))
@rehearsed
def test_random_rows_agree_with_the_cpu(device, seed):
    op = mobula.from_kernel(random_rows.Writer(seed).kernel(), random_rows.SIGNATURE, publish=False)
    for n, c in random_rows.SHAPES:
        inputs = [torch.rand(shape).double() for shape in ((n, c), c, n)]
        expected = with_gradients(lambda *x: op(*x)[0], inputs)
        assert_near(with_gradients(lambda *x: op(*x)[0], [x.to(device) for x in inputs]), expected)


@pytest.mark.parametrize("seed", range(8))
@rehearsed
def test_random_steps_agree_with_the_cpu(device, seed):
    text = random_steps.KERNEL.format(random_steps.Writer(seed).statements(2))
    op = mobula.from_kernel(text, random_steps.SIGNATURE, publish=False)
    inputs = [torch.rand(shape).double() for shape in ((5000, 3), 3)]
    expected = with_gradients(lambda *x: op(*x, steps=5)[1], inputs)
    assert_near(
        with_gradients(lambda *x: op(*x, steps=5)[1], [x.to(device) for x in inputs]), expected
    )


@pytest.mark.parametrize("name", KERNELS)
@rehearsed
def test_each_derived_construct_agrees_with_the_cpu(device, name):
    op, inputs = operator_for(KERNELS[name]), [*map(torch.tensor, samples(n=90))][:3]
    assert_near(with_gradients(op, [x.to(device) for x in inputs]), with_gradients(op, inputs))


@pytest.mark.parametrize("seed", [k for k in range(20) if not depends_on_order(Writer(k).kernel())])
@rehearsed
def test_a_random_kernel_and_its_gradient_agree_with_the_cpu(device, seed):
    op, inputs = operator_for(Writer(seed).kernel()), [*map(torch.tensor, samples(n=90))][:3]
    assert_near(with_gradients(op, [x.to(device) for x in inputs]), with_gradients(op, inputs))


@pytest.mark.parametrize("name", CASES)
@rehearsed
def test_torchs_transforms_agree_with_its_own_functions(device, name):
    def results(function, x, w):
        gradient = torch.func.grad(lambda x, w: function(x, w).square().sum(), (0, 1))
        found = [*torch.func.vmap(gradient, (0, None))(x, w)]
        if CASES[name].kind == "derived":
            found += torch.func.jvp(gradient, (x[0], w), (x[1], w.flip(0)))[1]
        return found

    x, w = torch.rand(5, 40, 9, device=device), torch.rand(9, device=device)
    reference = functools.partial(CASES[name].reference, torch)
    assert_near(results(CASES[name].op, x, w), results(reference, x.double(), w.double()))


@pytest.mark.parametrize(
    "dtype", [pytest.param(torch.float32, marks=pytest.mark.sanitised), torch.bfloat16], ids=str
)
@pytest.mark.parametrize("name", FIRST)
@rehearsed
def test_a_built_in_operator_agrees_with_the_cpu(device, name, dtype):
    op, inputs = built_in(name, dtype)
    assert_near(with_gradients(op, [x.to(device) for x in inputs]), with_gradients(op, inputs))


def replayed(function, inputs):
    """Captures the function on other values, and gives its results for these."""
    results = with_gradients(function, inputs)
    if not inputs[0].is_cuda:  # A CPU has no graphs, and only rehearses the calls.
        return results
    static, graph = [torch.zeros_like(x) for x in inputs], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = with_gradients(function, static)
    for place, x in zip(static, inputs, strict=True):
        place.copy_(x)
    graph.replay()
    return results


@on_gpu
@each_case
def test_a_cuda_graph_captures_forward_and_backward(case):
    inputs = rows_and_weights("cuda")
    assert_near(replayed(case.op, inputs), exactly(case, inputs))


@pytest.mark.parametrize("name", [x for x in FIRST if not TRAITS[x].has_data_dependent_shape])
@rehearsed
def test_a_cuda_graph_captures_a_built_in_operator(device, name):
    op, inputs = built_in(name, torch.float32)
    inputs = [x.to(device) for x in inputs]
    assert_near(replayed(op, inputs), with_gradients(op, inputs))


@pytest.mark.sanitised
@pytest.mark.parametrize("name", ["a parameter", "a break", "a count from the data"])
@rehearsed
def test_a_cuda_graph_captures_a_gradient_that_needs_tapes(device, name):
    op = functools.partial(chain_operator((BOUNDED | UNBOUNDED)[name]), steps=300)
    x = torch.rand(3000, 50).double()
    assert_near(replayed(op, [x.to(device)]), with_gradients(op, [x]))


@rehearsed
def test_a_cuda_graph_captures_a_sum_that_passes_between_launches(device):
    op = functools.partial(steps_operator("a sum in each step"), steps=3)
    inputs = [torch.rand(shape).double() for shape in ((9000, 6), 6)]
    assert_near(replayed(op, [x.to(device) for x in inputs]), with_gradients(op, inputs))


def assert_right_under_reduce_overhead(device, case):
    torch.compiler.reset()
    function = torch.compile(lambda x, w: case.op(x, w), mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        inputs = rows_and_weights(device)
        assert_near(with_gradients(function, inputs), exactly(case, inputs))


@each_case
def test_reduce_overhead_gives_the_right_values(device, case):
    assert_right_under_reduce_overhead(device, case)


@on_gpu
@each_case
def test_reduce_overhead_records_a_cuda_graph_and_skips_none(case):
    from torch._inductor.cudagraph_trees import get_manager

    counters = torch._dynamo.utils.counters["inductor"]
    skips = counters["cudagraph_skips"]
    assert_right_under_reduce_overhead("cuda", case)
    assert counters["cudagraph_skips"] == skips
    assert [*get_manager(torch.cuda.current_device()).get_roots()]


@on_gpu
@each_case
def test_forward_and_backward_follow_a_side_stream_without_waiting(case):
    inputs = rows_and_weights("cuda")
    with_gradients(case.op, inputs)
    late = [torch.zeros_like(x) for x in inputs]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        with_gradients(case.op, late)  # Allocating for a new stream may wait.
        torch.cuda._sleep(2_000_000_000)
        found = with_gradients(case.op, [x.copy_(y) for x, y in zip(late, inputs, strict=True)])
        assert not stream.query()
    stream.synchronize()
    assert_near(found, exactly(case, inputs))


@pytest.mark.gpu
@pytest.mark.needs("jax on a GPU")
@pytest.mark.parametrize("name", ["a formula", "a derived gradient", "a backward kernel"])
def test_jax_runs_a_kernel_and_its_gradient_on_the_gpu(name):
    import jax

    inputs, case = rows_and_weights("cpu"), CASES[name]
    gradient = jax.jit(jax.grad(lambda x, w: case.op(x, w).sum(), (0, 1)))
    found = gradient(*(jax.numpy.asarray(x.numpy()) for x in inputs))
    inputs = [x.double().requires_grad_() for x in inputs]
    expected = torch.autograd.grad(case.reference(torch, *inputs).sum(), inputs)
    assert_near([torch.tensor(np.array(x)) for x in found], expected)


@pytest.mark.gpu
@pytest.mark.needs("jax on a GPU")
def test_a_check_that_fails_under_jit_is_raised_by_the_next_step_at_the_latest():
    import jax

    step, x = jax.jit(mobula.from_kernel(TAKE, "x[m], at[n] -> y[n]")), jax.numpy.arange(3.0)
    good, bad = jax.numpy.array([2, 1, 0]), jax.numpy.array([0, 99, 2])
    assert step(x, good).tolist() == [2, 1, 0]
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"99 vs. 3.*bad index"):
        [step(x, at).tolist() for at in (bad, good)]
    assert step(x, good).tolist() == [2, 1, 0]


def full(value, size=1 << 20):
    return torch.full((size,), float(value), device="cuda")


@on_gpu
def test_a_captured_graph_replays_with_new_inputs_and_reports_each_failure():
    x, graph = full(2), torch.cuda.CUDAGraph()
    PLAIN.fail(4, 0, Mul(x, x))
    with torch.cuda.graph(graph):
        y = Mul(x, x)
        PLAIN.fail(4, 1, x)
    for value in (3, 4):
        x.fill_(value)
        graph.replay()
        assert set(y.tolist()) == {value * value}
        with pytest.raises(mobula.KernelError, match=f"element 3 is {value}"):
            Mul(x, x)


@on_gpu
def test_a_count_above_2_to_the_31_reaches_the_last_element():
    x = torch.full((2**31 + 77,), 3, dtype=torch.uint8, device="cuda")
    PLAIN.mul(x.numel(), x, x, x)
    assert (x.min().item(), x.max().item()) == (9, 9)


@on_gpu
def test_bfloat16_and_strided_tensors_match_torch():
    x = torch.randn(64, 33, device="cuda", dtype=torch.bfloat16).t()
    assert torch.equal(Mul(x, x), x * x)


@on_gpu
def test_the_example_of_plain_cuda_sums_rows():
    x, out = torch.randn(37, 1001, device="cuda"), full(0, 37)
    mobula.load_file(ROOT / "examples/WarpSum/WarpSum.cpp").row_sums(x, out)
    torch.testing.assert_close(out, x.sum(1), rtol=1e-4, atol=1e-4)


@on_gpu
def test_the_arrays_device_is_used_and_the_current_one_is_kept():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x = full(3).to("cuda:1")
    assert (set(Mul(x, x).tolist()), torch.cuda.current_device()) == ({9}, 0)
