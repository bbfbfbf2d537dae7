"""torch.library, torch.compile, torch.export and meta tensors."""

from pathlib import Path

import numpy as np
import pytest
from conftest import has_torch_before
from graph_cases import CASES, Leaky, RandomMask
from operators import Affine, Mul, kernels, operator

import mobula

torch = pytest.importorskip("torch")

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def tensors_of(case, inputs):
    return [torch.tensor(x, requires_grad=k in case.varied) for k, x in enumerate(inputs)]


def check(case, function, rows=3):
    inputs = case.inputs(rows)
    tensors = tensors_of(case, inputs)
    outputs = function(*tensors)
    loss = sum((y * y).sum() for y in outputs if y.is_floating_point())
    case.check(inputs, outputs, torch.autograd.grad(loss, [tensors[k] for k in case.varied]))


class Holder(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


@each_case
def test_the_library_operator_passes_opcheck(case):
    from torch.fx.experimental.proxy_tensor import make_fx

    tensors = tensors_of(case, case.inputs())
    graph = make_fx(lambda *xs: case(*xs))(*tensors).graph
    packet = getattr(torch.ops.mobula, case.op.__name__)
    (node,) = [x for x in graph.nodes if getattr(x.target, "overloadpacket", None) is packet]
    assert node.target is not packet.default
    values = dict(zip(graph.find_nodes(op="placeholder"), tensors, strict=True))
    args = torch.fx.node.map_arg(node.args, values.get)
    assert {*torch.library.opcheck(node.target, args, dict(node.kwargs)).values()} == {"SUCCESS"}


@each_case
def test_one_whole_graph_serves_every_batch_size(case):
    compiled = torch.compile(lambda *xs: case(*xs), fullgraph=True, dynamic=True)
    check(case, compiled, rows=6)
    with torch.compiler.set_stance("fail_on_recompile"):
        check(case, compiled, rows=7)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="torch 2.16 has removed it")
def test_jit_trace_is_refused_by_name():
    with pytest.raises(mobula.OperatorError, match=r"cannot record Product\. Use torch\.export"):
        torch.jit.trace(lambda x: Mul(x, x), torch.ones(2))


def test_the_very_first_call_may_be_inside_the_compiled_function(python):
    code = """
        import mobula, torch
        pool = lambda x, rois: mobula.op.ROIAlign(x * 2, rois, (1, 1), 1.0, 1).sum()
        x = torch.ones(1, 1, 2, 2, requires_grad=True)
        torch.compile(pool, fullgraph=True)(x, torch.tensor([[0.0, 0, 0, 1, 1]])).backward()
        print(x.grad.flatten().tolist())
    """
    assert python(code) == str([0.5] * 4)


@pytest.mark.parametrize(
    "values", [[k / 8 for k in range(1, 13)], range(2, 14)], ids=["float", "int"]
)
def test_a_parameter_may_change_more_often_than_torch_would_recompile(values):
    compiled = torch.compile(lambda x, slope: Leaky(x, slope), fullgraph=True)
    for slope in values:
        x = torch.tensor([-2.0, 3.0], requires_grad=True)
        y = compiled(x, slope)
        y.sum().backward()
        assert (y.tolist(), x.grad.tolist()) == ([-2 * slope, 3], [slope, 1])


def test_a_changing_parameter_may_decide_the_shape_or_be_checked_for_its_type():
    pool = lambda x, rois, side, scale: mobula.op.ROIAlign(x, rois, (side, 2), scale, 1)  # noqa: E731
    compiled = torch.compile(pool, fullgraph=True, backend="aot_eager")
    inputs = [torch.tensor(x) for x in CASES["ROIAlign"].inputs()]
    for parameters in ((2, 1.0), (3, 0.5), (4, 0.25), (3, 1.0)):
        assert torch.equal(compiled(*inputs, *parameters), pool(*inputs, *parameters))


def test_an_edited_operator_is_not_served_from_torchs_cache(python, write, tmp_path):
    text = """
        import mobula
        @mobula.op.register
        class Tile:
            def infer_shape(self, in_shape): return in_shape, [(COPIES, *in_shape[0])]
            def forward(self, x): return x * COPIES
    """
    code = """
        import torch, mobula, pathlib, sys
        compiled = torch.compile(lambda x: mobula.op.Tile(x).sum(), fullgraph=True)
        for copies in sys.argv[1]:
            text = pathlib.Path("template").read_text().replace("COPIES", copies)
            pathlib.Path("Tile/Tile.py").write_text(text)
            mobula.op.load("Tile")
            print(compiled(torch.ones(1)).item())
    """
    write("template", text)
    write("Tile/Tile.py", "")
    assert python(code, "23").split() == ["4.0", "9.0"]
    assert python(code, "4") == "16.0"


def test_an_output_may_be_changed_in_place_in_a_compiled_function():
    x = torch.tensor([-1.0, 2.0], requires_grad=True)
    torch.compile(lambda v: Mul(v, v * v).relu_().sum(), fullgraph=True)(x).backward()
    assert x.grad.tolist() == [0, 12]


def test_random_masks_in_hidden_outputs_reach_backward_and_are_not_merged():
    x = torch.ones(200, requires_grad=True)
    y = torch.compile(lambda v: RandomMask(v) + 2 * RandomMask(v), fullgraph=True)(x)
    y.sum().backward()
    assert torch.equal(x.grad, y)
    assert set(y.tolist()) == {0, 1, 2, 3}


@pytest.mark.parametrize("reads_it", [False, True])
def test_random_state_on_self_raises_if_backward_reads_it(reads_it):
    def forward(self, x):
        self.noise = torch.rand_like(x)
        return x + self.noise

    op = operator(forward, lambda self, dy: dy + 0 * self.noise if reads_it else dy)
    x = torch.ones(9, requires_grad=True)
    y = torch.compile(lambda v: op(v).sum(), fullgraph=True, backend="aot_eager")(x)
    if reads_it:
        with pytest.raises(mobula.OperatorError, match=r"reads self\.noise.*hidden_outputs"):
            y.backward()
    else:
        y.backward()
        assert x.grad.tolist() == [1] * 9


@pytest.mark.parametrize("waits", [None, False, "built in"])
def test_only_a_class_that_may_wait_for_the_gpu_is_kept_out_of_cuda_graphs(waits):
    from torch._dynamo.backends.common import aot_autograd

    members, nodes = {"waits_for_gpu": False} if waits is False else {}, []
    op = operator(lambda self, x: 2 * x, lambda self, dy: 2 * dy, **members)
    op = mobula.op.Softmax if waits else op
    backend = aot_autograd(fw_compiler=lambda graph, _: nodes.extend(graph.graph.nodes) or graph)
    torch.compile(lambda v: op(v), backend=backend)(torch.ones(4).requires_grad_()).sum().backward()
    ours = [x.target for x in nodes if str(x.target).startswith(("mobula.", "mobula_ops.back"))]
    assert {x.namespace for x in ours} == {"mobula", "mobula_ops"}
    assert {torch.Tag.cudagraph_unsafe in x.tags for x in ours} == {waits is None}


def test_a_bare_kernel_call_is_a_graph_break_with_the_right_result():
    def function(x):
        out = torch.zeros_like(x)
        kernels.mul(3, x + 1, x, out)
        return out + 1

    assert torch.compile(function)(torch.arange(3.0)).tolist() == [1, 3, 7]


def test_what_a_graph_cannot_hold_is_refused():
    with pytest.raises(TypeError, match="parameter 'scale' holds an object of type function"):
        Affine(torch.ones(2, device="meta"), scale=[lambda: 1])
    writes = operator(lambda self, x: x.add_(1))
    with pytest.raises(mobula.OperatorError, match="writes to an input"):
        torch.vmap(writes)(torch.ones(2, 2))


@each_case
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_runs_and_trains_on_another_batch_size(case, strict):
    if strict and case is CASES["tuple and array"]:
        pytest.skip("strict export turns any NumPy constant into a fake tensor, also without us")
    inputs = tuple(map(torch.tensor, case.inputs()))
    shapes = [{0: torch.export.Dim.AUTO} for _ in inputs]
    program = torch.export.export(
        Holder(case), inputs, dynamic_shapes=(tuple(shapes),), strict=strict
    )
    check(case, program.module(), rows=6)


@pytest.mark.parametrize("imports", ["graph_cases, torch", "torch, graph_cases"])
def test_saved_programs_open_in_a_process_that_has_loaded_the_operators(python, tmp_path, imports):
    for name, case in CASES.items():
        program = torch.export.export(Holder(case), tuple(map(torch.tensor, case.inputs())))
        torch.export.save(program, tmp_path / f"{name}.pt2")
    code = f"""
        import {imports}
        for name, case in graph_cases.CASES.items():
            inputs = case.inputs(seed=1)
            module = torch.export.load(name + ".pt2").module()
            case.check(inputs, module(*map(torch.tensor, inputs)))
        print("right")
    """
    assert python(code) == "right"


@pytest.mark.skipif(has_torch_before(2, 11), reason="torch cannot read a later torch's archive")
def test_the_stored_program_of_format_1_opens():
    """Never regenerate the fixture: it stands for what users have saved."""
    program = torch.export.load(Path(__file__).parent / "fixtures/format-1.pt2")
    check(CASES["tuple and array"], program.module())


def test_a_program_whose_operator_has_changed_shape_says_so(python, tmp_path):
    program = torch.export.export(Holder(Mul), (torch.ones(2), torch.ones(2)))
    torch.export.save(program, tmp_path / "old.pt2")
    code = """
        import torch, mobula
        @mobula.op.register
        class Product:
            def infer_shape(self, in_shape): return in_shape, [(1,)]
            def forward(self, a, b): return a @ b
        torch.export.load("old.pt2").module()(torch.ones(2), torch.ones(2))
    """
    python(code, status=1)
    assert "Product now gives the outputs" in python.stderr


@each_case
def test_meta_tensors_get_shapes_dtypes_and_gradients(case):
    real = tensors_of(case, case.inputs())
    meta = [x.detach().to("meta").requires_grad_(x.requires_grad) for x in real]
    outputs = case(*meta)
    outputs[0].sum().backward()
    assert [(y.shape, y.dtype) for y in outputs] == [(y.shape, y.dtype) for y in case(*real)]
    assert (outputs[0].device.type, meta[0].grad.shape) == ("meta", real[0].shape)


@mobula.op.register
class Positives:
    def infer_shape(self, in_shape):
        return in_shape, [(None,)]

    def forward(self, x):
        return x[x > 0]

    def backward(self, dy):
        self.dx = 0
        self.dx[self.x > 0] = dy


@pytest.mark.parametrize("mode", ["compile", "export"])
def test_an_outputs_size_may_depend_on_the_data(mode):
    model = Holder(lambda x: Affine(Positives(x), scale=2))
    if mode == "compile":
        traced = torch.compile(model, fullgraph=True)
    else:
        traced = torch.export.export(model, (torch.ones(3),)).module()
    for values in ([1.0, -2, 3], [-1.0, -2, 3], [-1.0, -2, -3]):
        x = torch.tensor(values, requires_grad=True)
        y = traced(x)
        y.sum().backward()
        assert y.tolist() == [2 * v for v in values if v > 0]
        assert x.grad.tolist() == [2 * (v > 0) for v in values]
    with pytest.raises(mobula.OperatorError, match="needs real data"):
        Positives(torch.ones(3, device="meta"))


def test_parameters_come_back_from_a_graph_as_they_went_in():
    seen = []
    op = operator(lambda self, x: x, __init__=lambda self, *values: seen.append(values))
    values = (None, True, 2**70, -0.0, float("inf"), 'é"', (1, [2, (3,)]), {(1, 2): {"tuple": 3}})
    values += (np.float16(1.5), np.dtype("i2"), np.float32, np.bool_, np.eye(2, dtype=bool))
    values += (torch.bfloat16, torch.Size([2, 3]), torch.ones(2))
    torch.vmap(lambda x: op(x, *values))(torch.ones(1, 1))
    assert repr(seen[-1]) == repr(values)


def test_parameters_keep_their_types_through_torch_compile():
    seen = []
    op = operator(lambda self, x: x, __init__=lambda self, *values: seen.append(values))
    values = (
        np.float32,
        np.dtype("i4"),
        (np.ones(2), [None]),
        np.int64(2),
        torch.Size([2]),
        {"a": 1},
    )
    torch.compile(lambda x: op(x, *values), fullgraph=True, backend="aot_eager")(torch.ones(1))
    assert repr(seen[-1]) == repr(values)


def test_a_parameter_that_a_graph_cannot_store_breaks_the_graph():
    op = operator(lambda s, x: s.f(x), __init__=lambda s, f: setattr(s, "f", f))
    compiled = torch.compile(lambda x: op(x + 1, lambda v: 2 * v), backend="aot_eager")
    assert compiled(torch.ones(1)).item() == 4


def test_a_test_of_a_parameters_type_gives_the_same_shape_when_it_turns_symbolic():
    op = operator(
        lambda self, x: x,
        __init__=lambda self, k: setattr(self, "shape", (k, k) if isinstance(k, int) else (k,)),
        infer_shape=lambda self, shapes: (shapes, [self.shape]),
    )
    compiled = torch.compile(lambda x, k: op(x, k), fullgraph=True, backend="aot_eager")
    assert [compiled(torch.ones(1), k).shape for k in (2, 3, 4)] == [(2, 2), (3, 3), (4, 4)]


TorchDropout = operator(
    lambda self, x: (x * (mask := torch.rand_like(x) < 0.5), mask),
    lambda self, dy: dy * self.Y[1],
    infer_shape=lambda self, shapes: (shapes, shapes * 2),
    hidden_outputs=1,
)


def test_compiled_checkpointing_replays_a_random_mask():
    from torch.utils.checkpoint import checkpoint

    x = torch.ones(100, requires_grad=True)
    function = lambda v: checkpoint(TorchDropout, v, use_reentrant=False)  # noqa: E731
    y = torch.compile(function, fullgraph=True)(x)
    y.sum().backward()
    assert torch.equal(x.grad, y)


def test_vmap_follows_its_setting_for_randomness():
    x = torch.ones(2, 100)
    assert torch.equal(*torch.vmap(TorchDropout, randomness="same")(x))
    assert not torch.equal(*torch.vmap(TorchDropout, randomness="different")(x))
    with pytest.raises(mobula.OperatorError, match="is random"):
        torch.vmap(TorchDropout)(x)


@pytest.mark.parametrize("writes", [False, True])
def test_a_kernel_input_without_const_is_refused_only_if_it_really_changes(writes):
    def forward(self, x):
        kernels.mul(2, x, x, self.y)
        kernels.mul(2 * writes, x, x, x)

    op = operator(forward, lambda self, dy: 2 * self.x * dy)
    gradient = torch.func.grad(lambda v: op(v * 1).sum())
    if writes:
        with pytest.raises(mobula.OperatorError, match="writes to an input"):
            gradient(torch.tensor([2.0, 3]))
    else:
        assert gradient(torch.tensor([2.0, 3])).tolist() == [4, 6]


def test_the_array_helpers_compile_without_a_graph_break(python):
    code = """
        import mobula, torch

        mobula.testing.to_numpy(torch.ones(1))

        @torch.compile(backend="eager", fullgraph=True)
        def function(x):
            return mobula.matmul(x, x) + mobula.zeros(mobula.size(x), like=x).view(2, 2)

        print(function(torch.ones(2, 2)).tolist())
    """
    assert python(code) == "[[2.0, 2.0], [2.0, 2.0]]"
