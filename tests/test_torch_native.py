"""What works on one of torch's own operators works on each kind of ours."""

import contextlib
import copy
import pickle
import uuid
from pathlib import Path

import numpy as np
import pytest
from conftest import has_torch_before
from native_operators import (
    CASES,
    MIXED,
    SIGNATURE,
    Mixed,
    by_hand,
    declared_rows,
    derived,
    samples,
)

import mobula
from mobula_ops._kernels.remembered import remembered
from mobula_ops._kernels.runner import Runner

torch = pytest.importorskip("torch")
close = torch.testing.assert_close
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
CUBE = "template <typename T> MOBULA_DEVICE T cube(T x, T b = 0) { return x * x * x + b; }"


def leaves():
    return [torch.tensor(x, requires_grad=True) for x in samples()]


def agree(case, use):
    """`use` takes a function of x and w and gives another, whose gradients are compared too."""
    results = []
    for function in (case.op, lambda x, w: case.reference(torch, x, w)):
        inputs = leaves()
        y = use(function)(*inputs)
        results.append([y, *torch.autograd.grad((y * y).sum(), inputs)])
    close(*results)


@each_case
def test_the_profiler_and_grad_fn_show_the_name(case):
    name, (x, w) = case.op.__name__, leaves()
    for _ in range(2):
        assert type(case.op(x, w).grad_fn).__name__ == f"{name}Backward"
        with torch.profiler.profile() as profile:
            case.op(x, w).sum().backward()
            case.op(x.detach(), w.detach())
        names = [event.name for event in profile.events()]
        assert (names.count(name), names.count(f"{name}Backward")) == (2, 1)


class Tagged(torch.Tensor):
    pass


@each_case
def test_a_subclass_survives(case):
    agree(case, lambda f: lambda x, w: f(x.as_subclass(Tagged), w).as_subclass(torch.Tensor))
    x, w = leaves()
    with torch.device("cpu"):
        assert type(case.op(x, w=w.as_subclass(Tagged))) is Tagged


@each_case
def test_a_wrapper_is_unwrapped(case):
    from torch.testing._internal.two_tensor import TwoTensor

    x, w = map(torch.tensor, samples())
    y = case.op(TwoTensor(x, 2 * x), w)
    close([y.a, y.b], [case.reference(torch, k * x, w) for k in (1, 2)])


@each_case
def test_fx_records_a_call_and_its_module_can_be_copied(case):
    def traced(function):
        module = torch.fx.symbolic_trace(lambda x, w: function(x + 1, w))
        return copy.deepcopy(module)

    agree(case, traced)


@each_case
def test_an_exported_graph_has_the_operators_own_schema(case):
    model = case.op.as_module(w=torch.nn.Parameter(leaves()[1]))
    program = torch.export.export(model, (leaves()[0],))
    (node,) = (node for node in program.graph.nodes if node.op == "call_function")
    schema = node.target._schema
    assert ([x.name for x in schema.arguments[:2]], len(schema.returns)) == (["x", "w"], 1)


@pytest.mark.skipif(has_torch_before(2, 11), reason="torch cannot read a later torch's archive")
def test_the_stored_program_of_built_in_operators_opens(python):
    code = """
        import sys, torch, mobula
        mobula.op.Softmax, mobula.elementwise(sys.argv[2])
        x = torch.zeros(2, requires_grad=True)
        (y := torch.export.load(sys.argv[1]).module()(x))[0].backward()
        print(y.tolist(), x.grad.tolist())
    """
    path = Path(__file__).parent / "fixtures/named-classes.pt2"
    assert python(code, path, CUBE) == "[1.125, 1.125] [0.1875, -0.1875]"


@pytest.mark.needs("onnxscript")
def test_onnx_takes_a_translation_or_says_how_to_give_one():
    from onnx.reference import ReferenceEvaluator
    from onnxscript import opset18 as onnx

    def mixed(x, w, k=1.0):
        return onnx.Mul(onnx.Mul(x, onnx.Slice(x, [0], [1], [1])), onnx.Mul(w, float(k)))

    class Model(torch.nn.Module):
        def forward(self, x, w):
            terms = (case.op(x, w, **({"k": 2} if k else {})) for k, case in enumerate(cases))
            return sum(terms) + cases[0].op(0.5, w)

    cases, inputs = [*CASES.values()], [*map(torch.tensor, samples())]
    with pytest.raises(Exception, match=r"waved\.onnx_translation\(function\)"):
        torch.onnx.export(Model().eval(), (*inputs,), verbose=False)
    table = cases[0].op.onnx_translation(lambda x, w: onnx.Sin(onnx.Mul(w, x)))
    for case in cases[1:]:
        table |= case.op.onnx_translation(mixed)
    program = torch.onnx.export(
        Model().eval(), (*inputs,), custom_translation_table=table, verbose=False
    )
    (y,) = ReferenceEvaluator(program.model_proto).run(
        None, dict(zip("xw", samples(), strict=True))
    )
    close(torch.tensor(y), Model()(*inputs))


def test_the_compile_cache_serves_a_graph_until_the_operator_changes(python):
    code = """
        import sys, torch, mobula
        from native_operators import a_class, formula
        from torch._dynamo.utils import counters
        op = mobula.from_kernel(f'''
        MOBULA_KERNEL f_kernel(int n, const float* x, float* y) {{
          parfor(n, [&](int i) {{ y[i] = x[i] * {sys.argv[2]}; }});
        }}''', "x[n] -> y[n]", name=sys.argv[1])
        for _ in range(2):
            torch.compiler.reset()
            x, one = torch.full((1,), 3.0, requires_grad=True), torch.ones(1, 1)
            function = lambda x, one: (op(x), a_class(one, one), formula(one, one))
            torch.compile(function, fullgraph=True)(x, one)[0].backward()
            print(x.grad.item(), counters["aot_autograd"]["autograd_cache_hit"])
    """
    name = f"unseen_{uuid.uuid4().hex}"
    # The first kernel's backward does not read x, so its graph would be wrong for the second.
    for term, slope in (("2", 2.0), ("x[i]", 6.0)):
        assert python(code, name, term) == f"{slope} 0\n{slope} 1"


def test_a_numpy_scalar_may_decide_a_shape_under_compile():
    def model(x, axis, k):
        return mobula.op.Softmax(derived(x, x[0], k=k), axis=axis)

    torch.compiler.reset()
    compiled, x = torch.compile(model, backend="aot_eager"), leaves()[0]
    for axis in (0, 1):
        close(compiled(x, np.int64(axis), np.float32(axis + 2)), model(x, axis, axis + 2))


def per_row(f):
    return lambda x, w: torch.vmap(f, (0, None))(x[:, None], w)


def gradient_of(f, argument):
    return torch.func.grad(lambda x, w: f(x, w).square().sum(), argument)


BATCHES = {
    "rows": per_row,
    "weights": lambda f: lambda x, w: torch.vmap(f, (None, 1))(x, x.T * w[:, None]),
    "nested": lambda f: lambda x, w: torch.vmap(per_row(f), (1, None))(x[:, None] * w[:, None], w),
    "nested over others": lambda f: lambda x, w: torch.vmap(per_row(f), (None, 0))(x, x * w),
    "empty": lambda f: lambda x, w: per_row(f)(x[:0], w),
    "under torch.func.grad": lambda f: (
        lambda x, w: gradient_of(per_row(f), 1)(x.detach(), w.detach()) * x * w
    ),
}


@each_case
@pytest.mark.parametrize("use", BATCHES.values(), ids=BATCHES)
def test_a_batch_agrees_with_torchs_own_functions(case, use):
    agree(case, use)


@each_case
@pytest.mark.parametrize("argument", [0, 1])
def test_each_item_gets_its_own_gradient(case, argument):
    x, w = map(torch.tensor, samples())
    reference = lambda x, w: case.reference(torch, x, w)  # noqa: E731
    close(*(per_row(gradient_of(f, argument))(x, w) for f in (case.op, reference)))


@pytest.mark.parametrize("name", ["a formula", "a derived gradient"])
def test_a_batch_has_forward_mode_and_second_derivatives(name):
    agree(CASES[name], lambda f: per_row(gradient_of(f, 1)))
    agree(CASES[name], lambda f: gradient_of(per_row(f), 1))
    agree(CASES[name], lambda f: lambda *xs: torch.func.jvp(per_row(f), xs, xs)[1])


@pytest.mark.parametrize("op", [derived, by_hand], ids=repr)
def test_a_batch_of_a_kernel_runs_in_native_code(op, monkeypatch):
    calls, (x, w) = [], leaves()
    original = Runner.run
    monkeypatch.setattr(Runner, "run", lambda *args: calls.append(args) or original(*args))
    remembered.cache_clear()
    op(x, w).sum().backward()
    assert len(calls) == 2
    for function in (per_row(op), torch.compile(per_row(op), backend="aot_eager", fullgraph=True)):
        calls.clear()
        function(x, w).sum().backward()
        assert len(calls) <= 2 < len(x)
    calls.clear()
    per_row(gradient_of(op, 1))(x, w)
    assert len(calls) <= 2
    with mobula.config.TempConfig(DEBUG=True):
        close(per_row(op)(x, w)[:, 0], op(x, w))


def test_the_backward_pass_of_a_batch_of_gradients_runs_in_native_code(monkeypatch):
    case, (x, w), calls = CASES["a derived gradient"], leaves(), []
    functions = case.op, lambda x, w: case.reference(torch, x, w)
    ours, theirs = (per_row(gradient_of(f, 1))(x, w).square().sum() for f in functions)
    original = Runner.run
    monkeypatch.setattr(Runner, "run", lambda *args: calls.append(args) or original(*args))
    close(*(torch.autograd.grad(loss, (x, w)) for loss in (ours, theirs)))
    assert not calls


@pytest.mark.parametrize("scratch", ["static float g[99];", "float* const g = new float[99];", ""])
def test_a_large_batch_is_right_even_for_a_kernel_with_global_scratch(scratch):
    text = f"""{scratch}
    MOBULA_KERNEL f_kernel(int n, const float* x, const float* w, float* y) {{
      {"" if scratch else "float g[99];"}
      parfor(n, [&](int i) {{ g[i] = x[i] * *w; }});
      parfor(n, [&](int i) {{ y[i] = 2 * *(volatile float*)&g[i]; }});
    }}"""
    op, x, w = mobula.from_kernel(text, "x[n], w[] -> y[n]"), torch.randn(9999, 99), torch.ones(())
    with mobula.config.TempConfig(HOST_NUM_THREADS=3):
        close(torch.vmap(op, (0, None))(x, w), 2 * x)
    x, w = torch.randn(99, 1, 3, requires_grad=True), leaves()[1]
    results = [torch.vmap(derived, (0, None))(x, w), derived(x, w)]
    close(*([y, *torch.autograd.grad(y.sum(), (x, w))] for y in results))


@pytest.mark.skipif(has_torch_before(2, 11), reason="torch cannot export vmap of any function")
def test_a_batch_can_be_exported():
    class Model(torch.nn.Module):
        def forward(self, x, w):
            return torch.vmap(case.op, (0, None))(x[:, None], w)[:, 0]

    x, w = map(torch.tensor, samples())
    for case in CASES.values():
        program = torch.export.export(Model(), (x, w))
        close(program.module()(2 * x, w), case.reference(torch, 2 * x, w))
    Model.forward = lambda self, x, w: torch.func.grad(lambda x: derived(x, w).sum())(x)
    with pytest.raises(mobula.OperatorError, match=r"cannot record torch\.func's derivative"):
        torch.export.export(Model(), (x, w))


def test_a_failure_in_a_batch_names_the_kernel():
    text = """MOBULA_KERNEL f_kernel(int n, const float* x, float* y) { CHECK(*x > 0) << *x; }"""
    with pytest.raises(mobula.KernelError, match=r"f\(\): <string>:1: .*-2"):
        torch.vmap(mobula.from_kernel(text, "x[n] -> y[n]"))(torch.tensor([[1.0], [-2], [-3]]))


def test_declared_rows_make_one_call_unless_a_star_stands_for_no_axes():
    x, w = leaves()
    declared_rows.calls.clear()
    per_row(declared_rows)(x, w)
    assert declared_rows.calls == [(4, 3)]
    op = mobula.from_kernel(MIXED, SIGNATURE, batched_inputs=("x",), publish=False)
    close(torch.vmap(op, (0, None))(x, w), op(x, w))
    close(per_row(op)(x, w)[:, 0], op(x, w))


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("order", [(0, 2, 3, 1), (3, 1, 0, 2)], ids=str)
def test_keep_layout_keeps_any_dense_order_with_no_copy(order, is_compiled):
    op = mobula.elementwise(CUBE)
    x, dy = (torch.empty_permuted((2, 3, 4, 5), order).normal_() for _ in range(2))
    inputs = x.requires_grad_(), torch.randn(3, 1, 1, requires_grad=True)
    torch.compiler.reset()
    function = torch.compile(op, backend="aot_eager", fullgraph=True) if is_compiled else op
    torch.autograd.grad(function(*inputs), inputs, dy)
    with torch.profiler.profile() as profile:
        found = [y := function(*inputs), *torch.autograd.grad(y, inputs, dy)]
    assert not {"aten::copy_", "aten::clone"} & {x.name for x in profile.events()}
    close(found, [y := x**3 + inputs[1], *torch.autograd.grad(y, inputs, dy)])
    assert found[0].stride() == found[1].stride() == x.stride()
    assert mobula.elementwise(CUBE, keep_layout=False)(x).is_contiguous()
    assert pickle.loads(pickle.dumps(op))(x).stride() == x.stride()


def test_a_result_that_keeps_the_layout_may_be_changed_in_place_like_torchs_own():
    op, x = mobula.elementwise(CUBE), torch.ones(2, 3).T
    weight = torch.ones(3, 2, requires_grad=True)
    with torch.no_grad():
        y = op(x, 0)
    y += weight
    y.sum().backward()
    assert (y.stride(), weight.grad.sum()) == (x.stride(), 6)
    assert not op(x.requires_grad_(), 0).detach_().requires_grad
    close(torch.func.jvp(lambda v: op(v, 0), (x,), (x,))[1], 3 * x)
    close(torch.vmap(lambda v: op(v.T, 0))(torch.ones(4, 2, 3)), torch.ones(4, 3, 2))


def test_a_derived_class_checks_the_shapes_that_the_caller_gave():
    class Checked(mobula.elementwise(CUBE, keep_layout=True)):
        def infer_shape(self, in_shape):
            assert in_shape[0] == (2, 3, 4, 5)
            return super().infer_shape(in_shape)

    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    close(mobula.op.register(Checked)(x), x**3)


def test_an_operator_can_keep_autocast_from_its_inputs():
    x, w = (torch.tensor(x).bfloat16() for x in samples())
    leaving = [
        mobula.elementwise(CUBE, autocast=False),
        mobula.from_kernel(MIXED, SIGNATURE, autocast=False, publish=False),
        mobula.op.register(type("Leaving", (Mixed,), {"autocast": False})),
    ]
    with torch.autocast("cpu", torch.float16):
        assert [op(x, w).dtype for op in (*leaving, derived)] == [x.dtype] * 3 + [torch.float32]
        assert [per_row(op)(x, w).dtype for op in leaving[:2]] == [x.dtype] * 2


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def test_deterministic_mode_gives_atomic_sums_one_thread(both_paths):
    kernels = mobula.load_source("""
        MOBULA_DEVICE void count(float* y) { atomic_add(1.0f, y); }
        MOBULA_KERNEL atomic_kernel(int n, float* y) { if (get_thread_num() < n) count(y); }
        MOBULA_KERNEL plain_kernel(int n, float* y) { y[get_thread_num()] = 1; }""")
    op = mobula.from_kernel(kernels.atomic, "-> y[n]")[torch.Tensor]

    def threads():
        kernels.plain(3, plain := torch.zeros(3))
        return op(n=3).sum(), plain.sum()

    with mobula.config.TempConfig(HOST_NUM_THREADS=3):
        assert threads() == (3, 3)
        with deterministic():
            assert threads() == (1, 3)
        assert threads() == (3, 3)


def test_deterministic_mode_warns_of_atomic_sums_on_a_gpu(emulator, monkeypatch):
    x, w = map(emulator.asarray, samples())
    adapter = mobula._operators.frameworks.adapter_of(x)
    monkeypatch.setattr(adapter, "wants_fixed_order", lambda: True, raising=False)
    _, pullback = mobula.vjp(derived, x, w)
    with pytest.warns(mobula.MobulaWarning, match="adds atomically on the GPU"):
        pullback(1)


@pytest.mark.parametrize("name", ["a formula", "a derived gradient", "a class"])
@pytest.mark.parametrize("setting", ["save_on_cpu", "checkpoint"])
def test_second_derivatives_work_under_saved_tensor_hooks(name, setting):
    from torch.utils.checkpoint import checkpoint

    def penalty(function):
        def run(x, w):
            y = (
                checkpoint(function, x, w, use_reentrant=False)
                if setting == "checkpoint"
                else function(x, w)
            )
            return torch.autograd.grad(y.square().sum(), x, create_graph=True)[0]

        return run

    with (
        torch.autograd.graph.save_on_cpu() if setting == "save_on_cpu" else contextlib.nullcontext()
    ):
        agree(CASES[name], penalty)


def test_distributed_tensors_in_two_processes(python):
    assert python("import distributed_cases; distributed_cases.main()").endswith("done")
