import importlib.util

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from operators import Affine, Exp, Mul, SumAndDifference, kernels, operator

import mobula

if importlib.util.find_spec("mxnet") is None:
    pytest.skip("needs mxnet", allow_module_level=True)
mx = mobula.glue.import_mxnet()


@pytest.fixture(params=["nd", "np"])
def leaf(request):
    def make(*values, grad_req="write"):
        array = getattr(mx, request.param).array(values)
        array.attach_grad(grad_req)
        return array

    return make


@pytest.mark.parametrize("first", ["write", "add", "null"])
@pytest.mark.parametrize("second", ["write", "add"])
def test_each_grad_req_is_honoured(leaf, first, second):
    a, b = leaf(1, 2, grad_req=first), leaf(3, 4, grad_req=second)
    for _ in range(3):
        with mx.autograd.record():
            y = Mul(a, b)
        y.backward()
    times = {"write": 1, "add": 3}
    assert b.grad.asnumpy().tolist() == [times[second], 2 * times[second]]
    if first != "null":
        assert a.grad.asnumpy().tolist() == [3 * times[first], 4 * times[first]]


def test_an_operator_used_twice_with_an_unused_output_and_a_retained_graph(leaf):
    x = leaf(1, 2, grad_req="add")
    with mx.autograd.record():
        y = SumAndDifference(Affine(Affine(x, scale=2), scale=5), Mul(x, x))[2]
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.asnumpy().tolist() == [2 * (10 - 2), 2 * (10 - 4)]


def test_an_input_can_be_updated_straight_after_backward(leaf):
    x, expected = leaf(1, 2), np.float32([1, 2])
    for _ in range(30):
        with mx.autograd.record():
            y = Affine(Mul(x, x), scale=x.as_nd_ndarray().detach())
        y.backward()
        x -= 0.01 * x.grad
        expected -= 0.01 * 2 * expected * expected
    assert_allclose(x.asnumpy(), expected, rtol=1e-5)


def test_a_kernel_waits_for_pending_reads_and_writes():
    x = mx.nd.ones((300, 300))
    slow = mx.nd.dot(mx.nd.dot(x, x), x)
    reader = slow + mx.nd.dot(slow, x)
    kernels.mul(slow.size, slow, slow, x)
    assert_allclose(x.asnumpy(), 300.0**4, rtol=1e-6)
    assert_allclose(reader.asnumpy(), 300.0**2 + 300.0**3, rtol=1e-6)


def test_an_exception_in_forward_arrives_as_itself_and_recording_goes_on(leaf):
    x = leaf(1, 2)
    with mx.autograd.record():
        with pytest.raises(KeyError, match="mine"):
            operator(lambda self, x: {}["mine"])(x)
        y = Mul(x, x)
    y.backward()
    assert x.grad.asnumpy().tolist() == [2, 4]


def test_a_second_derivative_raises(leaf):
    x = leaf(1, 2)
    with pytest.raises(mx.MXNetError), mx.autograd.record():  # noqa: PT012
        (gradient,) = mx.autograd.grad(Exp(x), [x], create_graph=True)
        (gradient * x.as_nd_ndarray()).backward()
        x.grad.asnumpy()


def test_a_scalar_is_refused_where_mxnet_would_crash_on_its_gradient(leaf):
    total = operator(lambda s, x: x.sum(), lambda s, dy: dy, infer_shape=lambda s, i: (i, [()]))
    x = leaf(1, 2)
    with pytest.raises(mobula.OperatorError, match="set_np"), mx.autograd.record():
        total(x)
    with mx.np_shape(True):
        with mx.autograd.record():
            y = total(x)
        y.backward()
    assert x.grad.asnumpy().tolist() == [1, 1]


@pytest.mark.parametrize("shape", [(2,), (1, 2, 1, 1)])
@pytest.mark.parametrize("cut", [lambda y: y > 0, mx.nd.stop_gradient], ids=["mask", "stop"])
def test_an_output_may_be_used_without_its_gradient(shape, cut):
    forward_only = operator(lambda self, x: x / x)
    x = mx.nd.full(shape, 3)
    x.attach_grad()
    with mx.autograd.record():
        y = x * cut(Exp(x - x)) * cut(forward_only(x))
    y.backward()
    assert_array_equal(x.grad.asnumpy(), np.ones(shape))


def test_a_gluon_block_trains_through_an_operator():
    dense = mx.gluon.nn.Dense(1, use_bias=False, weight_initializer=mx.init.Constant(1))
    dense.initialize()
    trainer = mx.gluon.Trainer(dense.collect_params(), "sgd", {"learning_rate": 0.25})
    for _ in range(3):
        with mx.autograd.record():
            y = dense(mx.nd.ones((1, 1)))
            loss = Mul(y, y)
        loss.backward()
        trainer.step(1)
    assert_array_equal(dense.weight.data().asnumpy(), [[0.125]])


def test_values_are_right_between_convolutions_when_freed_memory_is_overwritten(python):
    code = """
        import time
        import numpy as np
        import mobula
        mx = mobula.glue.import_mxnet()
        from operators import Mul

        @mobula.op.register
        class Slow(Mul):
            def backward(self, dy):
                time.sleep(0.01)
                super().backward(dy)

        def run(product, hybridize):
            mx.random.seed(0)
            layers = [mx.gluon.nn.Conv2D(16, 3, padding=1) for _ in range(2)]
            x = mx.nd.random.normal(shape=(2, 16, 12, 12))
            x.attach_grad()
            for layer in layers:
                layer.initialize()
                layer.hybridize(hybridize)
            with mx.autograd.record():
                h = layers[0](x)
                y = layers[1](product(h, h)) + layers[1](product(h[1:], h[:1]))
            y.backward()
            return y.asnumpy(), x.grad.asnumpy()

        for k in range(16):
            expected = run(lambda a, b: a * b, k % 2 == 0)
            np.testing.assert_allclose(run(Slow, k % 2 == 0), expected, rtol=1e-3, atol=1e-4)
        print("equal")
    """
    assert python(code, env={"MALLOC_PERTURB_": 165}) == "equal"


@pytest.mark.parametrize("ending", ["", "y.backward()", "y.backward(); fork()"])
def test_exit_and_fork_are_clean_with_a_live_graph_or_a_pending_backward(python, tmp_path, ending):
    code = f"""
        import os, time
        import mobula
        mx = mobula.glue.import_mxnet()
        from operators import operator

        # Its first call, and so the compiler, runs on MXNet's own thread.
        cold = mobula.load_source("MOBULA_FUNC int f() {{ return 1; }} // {tmp_path.name}")
        op = operator(lambda self, x: x, lambda self, dy: time.sleep(0.2) or dy * cold.f())

        def fork():
            if (child := os.fork()) == 0:
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0

        x = mx.nd.ones(3)
        x.attach_grad()
        with mx.autograd.record():
            y, other = op(x), op(x)
        {ending}
        print("done")
    """
    # From 3.12, Python itself warns of a fork in a process that has threads.
    assert python(code, env={"PYTHONWARNINGS": "ignore::DeprecationWarning"}) == "done"
    assert python.stderr == ""


@pytest.mark.parametrize("runs_backward", [False, True])
def test_a_dropped_graph_releases_its_calls(runs_backward):
    from mobula.glue.mxnet.imperative import _nodes

    x, before = mx.nd.ones(3), len(_nodes)
    x.attach_grad()
    for _ in range(50):
        with mx.autograd.record():
            y = Exp(x)
        if runs_backward:
            y.backward()
            x.grad.wait_to_read()
    assert len(_nodes) - before <= 3


def test_import_mxnet_works_on_this_numpy_and_leaves_it_as_it_was(python):
    code = """
        import numpy as np
        import mobula
        names = lambda: {k for k, v in vars(np).items() if not isinstance(v, type(np))}
        before = names()
        mx = mobula.glue.import_mxnet()
        x = mx.np.array([1, 2, 3])
        print(x[x > 1].asnumpy(), x.astype(bool).sum().item(), names() == before)
    """
    assert python(code) == "[2. 3.] 3 True"
