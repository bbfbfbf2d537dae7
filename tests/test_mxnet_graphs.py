"""mx.sym, hybridized Gluon blocks, and exported models."""

import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest
from graph_cases import CASES, RandomMask
from numpy.testing import assert_array_equal
from operators import Affine, Mul, operator

import mobula

if importlib.util.find_spec("mxnet") is None:
    pytest.skip("needs mxnet", allow_module_level=True)
mx = mobula.glue.import_mxnet()

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
MODES = [{}, {"static_alloc": True}, {"static_alloc": True, "static_shape": True}]
each_mode = pytest.mark.parametrize("mode", MODES, ids=["dynamic", "static_alloc", "static_shape"])


def array(x):
    return mx.nd.array(x, dtype=x.dtype)


def hybridized(function, **mode):
    block = mx.gluon.nn.HybridLambda(lambda F, *xs: function(*xs))
    block.hybridize(**mode)
    return block


def check(case, block, rows=3, wrap=lambda x: x):
    inputs = case.inputs(rows)
    arrays = [wrap(array(x)) for x in inputs]
    for k in case.varied:
        arrays[k].attach_grad()
    with mx.autograd.record():
        outputs = mobula.testing.to_tuple(block(*arrays))
        squares = [y * y for y in outputs if y.dtype == np.float32]
    mx.autograd.backward(squares)
    case.check(inputs, outputs, [arrays[k].grad for k in case.varied])


@each_case
@each_mode
def test_a_hybridized_block_is_right_for_each_batch_size(case, mode):
    block = hybridized(case, **mode)
    for rows in (3, 3, 5):
        check(case, block, rows)
    case.check(case.inputs(), mobula.testing.to_tuple(block(*map(array, case.inputs()))))


@each_case
def test_numpy_mode_and_as_block_work_too(case):
    block = case.op.as_block(**case.parameters)
    hybrid = hybridized(type(case)(block, None, case.pattern))
    with mx.np_shape(True), mx.util.np_array(True):
        check(case, hybrid, wrap=lambda x: x.as_np_ndarray())


@each_case
def test_a_symbol_infers_binds_and_adds_gradients(case):
    inputs = case.inputs()
    named = {f"x{k}": array(x) for k, x in enumerate(inputs)}
    graph = mx.sym.Group(case(*map(mx.sym.var, named)))
    expected = case(*inputs)
    assert graph.infer_shape(**{k: x.shape for k, x in named.items()})[1] == [
        y.shape for y in expected
    ]
    assert graph.infer_type(**{k: x.dtype for k, x in named.items()})[1] == [
        y.dtype for y in expected
    ]
    gradients = {f"x{k}": mx.nd.zeros_like(named[f"x{k}"]) for k in case.varied}
    executor = graph.bind(mx.cpu(), named, gradients, grad_req="add")
    for _ in range(2):
        outputs = executor.forward(is_train=True)
        executor.backward(outputs)
    case.check(inputs, outputs, list(gradients.values()))


def test_name_and_scopes_apply_and_the_bracket_settles_the_framework():
    with mx.AttrScope(lr_mult="0.1", ctx_group="a"):
        y = Affine[mx.sym.Symbol](mx.sym.var("x"), scale=mx.nd.array([2, 3]), name="scaled")
    assert (y.name, y.list_arguments()) == ("scaled", ["x"])
    assert y.eval(x=mx.nd.ones(2))[0].asnumpy().tolist() == [2, 3]
    assert Affine(mx.nd.ones(1), scale=2, name="ignored").asscalar() == 2


def test_operators_with_no_inputs_or_no_gradients_know_their_outputs():
    constant = operator(lambda s: 7, lambda s: None, infer_shape=lambda s, i: ([], [(2,)]))
    pair = operator(lambda s, x: (x, -x), infer_shape=lambda s, i: (i, i * 2))
    outputs = mx.sym.Group(pair(constant[mx.sym.Symbol]())).eval()
    assert [y.asnumpy().tolist() for y in outputs] == [[7, 7], [-7, -7]]


@each_mode
def test_a_block_that_runs_twice_before_backward_keeps_each_calls_state(mode):
    def forward(self, x):
        self.mask = mx.nd.random.uniform(shape=x.shape) < 0.5
        return x * self.mask

    on_self = operator(forward, lambda self, dy: dy * self.mask)
    block = hybridized(lambda x: on_self(x) + 2 * RandomMask(x), **mode)
    x = mx.nd.ones(200)
    x.attach_grad()
    for _ in range(2):
        with mx.autograd.record():
            y = block(x) + 4 * block(x)
        y.backward()
        assert_array_equal(x.grad.asnumpy(), y.asnumpy())


def test_weights_get_their_shapes_from_the_operator_and_later_layers_from_its_output():
    def infer_shape(self, in_shape):
        return [in_shape[0], (in_shape[0][1],)], [in_shape[0]]

    scale = operator(
        lambda self, x, weight: x * weight,
        lambda self, dy: (dy * self.X[1], (dy * self.x).sum(axis=0)),
        infer_shape=infer_shape,
    )
    weight = mx.gluon.Parameter("scale_weight", shape=(0,), allow_deferred_init=True)
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Dense(3), scale.as_block(weight=weight), mx.gluon.nn.Dense(1))
    net.initialize(mx.init.Constant(2))
    net.hybridize()
    with mx.autograd.record():
        y = net(mx.nd.ones((5, 1)))
    y.backward()
    assert (y.asnumpy().tolist(), weight.grad().asnumpy().tolist()) == ([[24]] * 5, [20] * 3)


def test_values_are_right_among_mkldnn_layers_when_freed_memory_is_overwritten(python):
    code = """
        import time
        import numpy as np
        import mobula
        mx = mobula.glue.import_mxnet()
        from operators import Mul
        nn = mx.gluon.nn

        @mobula.op.register
        class Slow(Mul):
            def forward(self, a, b):
                time.sleep(0.005)
                super().forward(a, b)

            def backward(self, dy):
                time.sleep(0.005)
                super().backward(dy)

        VIEWS = [
            lambda F, h: h,
            lambda F, h: F.slice_axis(h, axis=1, begin=0, end=16),
            lambda F, h: h.reshape((0, 0, 16, 4)),
            lambda F, h: h.transpose((0, 1, 3, 2)),
            lambda F, h: F.concat(h, h, dim=1),
        ]

        def run(product, layer, view, mode):
            mx.random.seed(0)
            middle = lambda F, h: view(F, product(view(F, h), view(F, h)))
            net = nn.HybridSequential()
            net.add(nn.Conv2D(32, 3, padding=1), *layer(), nn.HybridLambda(middle), *layer())
            net.add(nn.Conv2D(16, 3, padding=1))
            net.initialize(mx.init.Normal(0.1))
            x = mx.nd.random.normal(shape=(2, 16, 8, 8))
            net(x)
            net.hybridize(**mode)
            x.attach_grad()
            with mx.autograd.record():
                y = net(x)
                loss = y * y
            loss.backward()
            return y.asnumpy(), x.grad.asnumpy(), net(x).asnumpy()

        layers = [list, lambda: [nn.BatchNorm()], lambda: [nn.AvgPool2D(3, 1, 1)]]
        for mode in ({"active": False}, {}, {"static_alloc": True, "static_shape": True}):
            for layer in layers:
                for view in VIEWS:
                    expected = run(lambda a, b: a * b, layer, view, {"active": False})
                    for ours, theirs in zip(run(Slow, layer, view, mode), expected):
                        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())
        print("equal")
    """
    assert python(code, env={"MALLOC_PERTURB_": 165}) == "equal"


def export(case, prefix):
    block = hybridized(case)
    block(*map(array, case.inputs()))
    block.export(str(prefix))
    return Path(f"{prefix}-symbol.json")


@pytest.mark.parametrize("first", ["import graph_cases", "mobula.glue.import_mxnet()"])
def test_exported_models_open_in_a_process_that_has_loaded_the_operators(python, tmp_path, first):
    for name, case in CASES.items():
        export(case, tmp_path / name)
    code = f"""
        import mobula
        {first}
        import graph_cases
        mx = mobula.glue.import_mxnet()
        for name, case in graph_cases.CASES.items():
            inputs, file = case.inputs(4), name + "-symbol.json"
            block = mx.gluon.SymbolBlock.imports(file, mx.sym.load(file).list_arguments())
            outputs = block(*(mx.nd.array(x, dtype=x.dtype) for x in inputs))
            case.check(inputs, mobula.testing.to_tuple(outputs))
        print("right")
    """
    assert python(code).endswith("right")


def test_the_stored_model_of_format_1_opens():
    """Never regenerate the fixture: it stands for what users have saved."""
    file = str(Path(__file__).parent / "fixtures/format-1-symbol.json")
    check(CASES["tuple and array"], mx.gluon.SymbolBlock.imports(file, ["data"]))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"operator": "Unheard", "process": "another"}, "needs the operator Unheard"),
        ({"operator": "load", "process": "another"}, "needs the operator load"),
        ({"format": 99}, "Upgrade"),
    ],
)
def test_a_graph_that_cannot_be_served_says_why(change, words):
    graph = json.loads(Affine(mx.sym.var("x")).tojson())
    (attributes,) = [node["attrs"] for node in graph["nodes"] if node["op"] == "Custom"]
    attributes["recipe"] = json.dumps({**json.loads(attributes["recipe"]), **change})
    with pytest.raises(mobula.OperatorError, match=words):
        mx.sym.load_json(json.dumps(graph)).eval(x=mx.nd.ones(1))


def test_a_parameter_that_cannot_be_stored_and_a_wrong_input_are_refused_by_name():
    x = mx.sym.var("x")
    with pytest.raises(TypeError, match="parameter 'scale' holds an object of type object"):
        Affine(x, scale=(1, object()))
    with pytest.raises(TypeError, match="input 'b' must be a symbol"):
        Mul(x, mx.nd.ones(1))


def test_an_error_anywhere_in_the_users_code_reaches_the_caller_and_the_next_call_works(python):
    code = """
        import mobula
        mx = mobula.glue.import_mxnet()
        from operators import Exp, operator

        def run(op, mode):
            block = mx.gluon.nn.HybridLambda(lambda F, x: op(x) + 1)
            block.hybridize(**mode)
            x = mx.nd.zeros(2)
            x.attach_grad()
            with mx.autograd.record():
                y = block(x)
            y.asnumpy()
            y.backward()
            return x.grad.asnumpy().tolist()

        for mode in ({}, {"static_alloc": True, "static_shape": True}):
            for method in ("__init__", "infer_shape", "infer_type", "forward", "backward"):
                members = {"forward": lambda s, x: x, "backward": lambda s, dy: dy}
                members[method] = lambda self, x=None: {}["mine from " + method]
                try:
                    run(operator(**members), mode)
                except Exception as error:
                    assert "mine from " + method in str(error), error
                else:
                    raise SystemExit(method + " did not raise")
                assert run(Exp, mode) == [1, 1]
        print("all raised")
    """
    assert python(code).endswith("all raised")


@pytest.mark.parametrize(
    ("shapes", "words"), [([(None,)], "depends on the data"), ([(1,), (1,)], "num_outputs = 2")]
)
def test_outputs_that_a_graph_cannot_know_are_explained(shapes, words):
    op = operator(lambda s, x: x, lambda s, dy: dy, infer_shape=lambda s, i: (i, shapes))
    with pytest.raises(mobula.OperatorError, match=words):
        op(mx.sym.var("x")).infer_shape(x=(1,))


@pytest.mark.parametrize("shape", [(), (0, 2)])
def test_scalars_and_empty_batches_work_in_numpy_mode(shape):
    with mx.np_shape(True):
        x = mx.nd.full(shape, 3)
        x.attach_grad()
        with mx.autograd.record():
            y = hybridized(lambda v: Mul(v, v))(x)
        y.backward()
        mx.nd.waitall()
        assert_array_equal(x.grad.asnumpy(), np.full(shape, 6))


def test_boolean_and_forward_only_results_can_feed_a_graph_that_is_differentiated():
    positive = operator(lambda s, x: x > 0, infer_type=lambda s, types: (types, [bool]))
    double = operator(lambda s, x: 2 * x)
    block = hybridized(lambda v: v * mx.sym.stop_gradient(double(v)))
    x = mx.nd.array([-1, 3])
    x.attach_grad()
    with mx.autograd.record():
        y = block(x)
    y.backward()
    assert x.grad.asnumpy().tolist() == [-2, 6]
    assert hybridized(positive)(x).asnumpy().tolist() == [False, True]


def test_a_write_that_a_graph_would_lose_raises():
    op = operator(lambda self, x, mean: mean.__iadd__(1))
    with pytest.raises(ValueError, match="writes to an input"):
        hybridized(op)(mx.nd.ones(1), mx.nd.ones(1)).asnumpy()


def test_a_block_may_hold_an_input_as_a_constant():
    block = Affine.as_block(weight=mx.nd.array([2, 3]))
    block.hybridize()
    assert block(mx.nd.ones(2)).asnumpy().tolist() == [2, 3]


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_a_sparse_input_of_a_graph_is_refused_by_name(stype):
    dense = mx.nd.ones((2, 2))
    message = f"Affine\\(\\): input 'bias' is a {stype} array.*cast_storage"
    symbol = Affine(mx.sym.var("x"), None, mx.sym.var("b"))
    with pytest.raises(mobula.MobulaError, match=message):
        symbol.bind(mx.cpu(), [dense, dense.tostype(stype)])
    block = Mul.as_block()
    block.hybridize()
    with pytest.raises(mobula.MobulaError, match=f"is a {stype} array"):
        block(dense.tostype(stype), dense)
    assert block(dense, 2 * dense).sum() == 8
