"""Random graphs of our operators and a framework's own, in every mode of every framework.

Each graph is also computed in plain NumPy, whose finite differences give the expected gradients.
"""

import functools
import importlib
import random
from dataclasses import dataclass

import numpy as np
import pytest
from frameworks import MegEngine
from numpy.testing import assert_allclose
from operators import Affine, Exp, Mul, SameShape, SumAndDifference

import mobula
from mobula.testing import to_numpy

SHAPE, INPUTS = (2, 3), 3

blend = mobula.elementwise(
    "template <typename T> MOBULA_DEVICE T blend(T a, T b) { return a * a - b; }"
)


@mobula.op.register
class Halve(SameShape):
    """Saves nothing, and changes the gradient that it is given."""

    saves, saves_outputs = (), False

    def forward(self, x):
        return x / 2

    def backward(self, dy):
        dy /= 2
        return dy


@mobula.op.register
class Cube:
    """Passes an array to backward as a hidden output."""

    hidden_outputs, saves = 1, ()

    def infer_shape(self, in_shape):
        return in_shape, [in_shape[0]] * 2

    def forward(self, x):
        return x * x * x, 3 * x * x

    def backward(self, dy):
        return dy * self.Y[1]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


# For each step: its number of arguments, the step itself, and the same in plain NumPy. The step's
# first argument is the framework's tanh.
STEPS = {
    "Mul": (2, lambda _, a, b: [Mul(a, b)], lambda a, b: [a * b]),
    "Exp": (1, lambda tanh, x: [Exp(tanh(x))], lambda x: [np.exp(np.tanh(x))]),
    "Affine": (3, lambda _, *xs: [Affine(*xs, scale=0.5)], lambda x, w, b: [0.5 * x * w + b]),
    "Affine without a weight": (2, lambda _, x, b: [Affine(x, None, b)], lambda x, b: [x + b]),
    "SumAndDifference": (2, lambda _, *xs: SumAndDifference(*xs)[::2], lambda a, b: [a + b, a - b]),
    "blend": (2, lambda _, a, b: [blend(a, b)], lambda a, b: [a * a - b]),
    "Softmax": (1, lambda _, x: [mobula.op.Softmax(x)], lambda x: [softmax(x)]),
    "Halve": (1, lambda _, x: [Halve(x)], lambda x: [x / 2]),
    "Cube": (1, lambda _, x: [Cube(x)], lambda x: [x**3]),
    "tanh": (1, lambda tanh, x: [tanh(x)], lambda x: [np.tanh(x)]),
    "add": (2, lambda _, a, b: [a + b], lambda a, b: [a + b]),
    "multiply": (2, lambda _, a, b: [a * b], lambda a, b: [a * b]),
}


@dataclass
class Graph:
    # Each step's name, and the positions of its arguments among the values so far.
    steps: list
    inputs: list

    def run(self, apply, inputs):
        """The last value and one from the middle. Others may be unused, or used several times."""
        values = list(inputs)
        for name, arguments in self.steps:
            values += apply(name, *[values[k] for k in arguments])
        # Every input takes part, since MXNet refuses a block with an unused one.
        return values[-1] + values[(INPUTS + len(values)) // 2] + sum(inputs[1:], inputs[0])

    def function(self, tanh):
        return lambda *xs: self.run(lambda name, *args: STEPS[name][1](tanh, *args), xs)

    def plain(self, inputs):
        return self.run(lambda name, *args: STEPS[name][2](*args), inputs)

    @functools.cached_property
    def expected(self):
        """The result, and each input's gradient for the sum of its squares."""
        inputs = np.array(self.inputs, np.float64)
        gradients = np.zeros_like(inputs)
        for index in np.ndindex(inputs.shape):
            step = np.zeros_like(inputs)
            step[index] = 1e-6
            above, below = ((self.plain([*xs]) ** 2).sum() for xs in (inputs + step, inputs - step))
            gradients[index] = (above - below) / 2e-6
        return [self.plain([*inputs]), *gradients]

    def check(self, found):
        for values, expected in zip(found, self.expected, strict=True):
            scale = max(np.abs(expected).max(), 1e-3)
            assert_allclose(to_numpy(values), expected, atol=1e-4 * scale, err_msg=str(self.steps))


@functools.cache
def graph(seed):
    choose, steps, count = random.Random(seed), [], INPUTS
    for _ in range(choose.randint(2, 7)):
        name = choose.choice([*STEPS])
        # Recent values are likelier, which gives chains and diamonds.
        weights = [2**k for k in range(count)]
        steps.append((name, choose.choices(range(count), weights, k=STEPS[name][0])))
        count += 2 if name == "SumAndDifference" else 1
    inputs = np.random.default_rng(seed).uniform(-0.8, 0.8, (INPUTS, *SHAPE))
    return Graph(steps, [*inputs.astype(np.float32)])


def check_graphs(prepare, count):
    """Every model is made, and run once, before any is run for the second time."""
    runs = [(graph(seed), prepare(graph(seed))) for seed in range(count)]
    for model, run in [*runs, *runs[::-1]]:
        model.check(run())


def test_numpy():
    for model in map(graph, range(40)):
        assert_allclose(model.function(np.tanh)(*model.inputs), model.expected[0], 1e-4, 1e-4)


@pytest.mark.needs("torch")
@pytest.mark.parametrize(
    ("mode", "count"),
    [
        ("eager", 60),
        ("checkpoint", 20),
        ("func", 20),
        ("vmap", 8),
        ("export", 6),
        ("aot_eager", 8),
        ("inductor", 2),
    ],
)
def test_torch(mode, count):
    import torch
    from torch.utils.checkpoint import checkpoint

    def prepare(model):
        function, inputs = model.function(torch.tanh), [*map(torch.tensor, model.inputs)]

        def loss(*xs):
            y = function(*xs)
            return y.square().sum(), y

        def transformed():
            gradient = torch.func.grad(loss, (0, 1, 2), has_aux=True)
            if mode == "func":
                gradients, y = gradient(*inputs)
                return [y, *gradients]
            gradients, y = torch.vmap(gradient)(*(torch.stack([0 * x, x]) for x in inputs))
            return [batch[1] for batch in (y, *gradients)]

        if mode in ("func", "vmap"):
            return transformed
        call = function
        if mode == "checkpoint":
            call = functools.partial(checkpoint, function, use_reentrant=False)
        elif mode == "export":
            module = type("Model", (torch.nn.Module,), {"forward": lambda _, *xs: function(*xs)})()
            call = torch.export.export(module, tuple(inputs)).module()
        elif mode != "eager":
            call = torch.compile(function, backend=mode, fullgraph=True)

        def run():
            leaves = [x.clone().requires_grad_() for x in inputs]
            y = call(*leaves)
            return [y, *torch.autograd.grad(y.square().sum(), leaves)]

        return run

    torch.compiler.reset()
    mobula.op.load("Softmax")
    check_graphs(prepare, count)


@pytest.mark.needs("mxnet")
@pytest.mark.parametrize("mode", ["imperative", "hybrid", "static_alloc", "static_shape", "symbol"])
def test_mxnet(mode):
    mx = mobula.glue.import_mxnet()

    def prepare(model):
        function, inputs = model.function(lambda x: x.tanh()), [*map(mx.nd.array, model.inputs)]
        if mode == "symbol":
            named = dict(zip("abc", inputs, strict=True))
            gradients = {name: mx.nd.zeros(SHAPE) for name in named}
            executor = function(*map(mx.sym.var, named)).bind(mx.cpu(), named, gradients)

            def run_executor():
                (y,) = executor.forward(is_train=True)
                executor.backward(2 * y)
                return [y, *gradients.values()]

            return run_executor
        block = mx.gluon.nn.HybridLambda(lambda F, *xs: function(*xs))
        block.hybridize(
            mode != "imperative", static_alloc="static" in mode, static_shape=mode == "static_shape"
        )

        def run():
            for x in inputs:
                x.attach_grad()
            with mx.autograd.record():
                y = block(*inputs)
                loss = (y * y).sum()
            loss.backward()
            return [y, *(x.grad for x in inputs)]

        return run

    check_graphs(prepare, 30)


@pytest.mark.needs("jax")
@pytest.mark.parametrize("mode", ["eager", "jit", "vmap", "checkpoint"])
def test_jax(mode):
    import jax

    def prepare(model):
        function = model.function(jax.numpy.tanh)

        def run(*xs):
            y, pullback = jax.vjp(
                jax.checkpoint(function) if mode == "checkpoint" else function, *xs
            )
            return [y, *pullback(2 * y)]

        def mapped(*xs):
            return [y[1] for y in jax.vmap(run)(*(jax.numpy.stack([0 * x, x]) for x in xs))]

        chosen = run if mode == "eager" else jax.jit(mapped if mode == "vmap" else run)
        return functools.partial(chosen, *map(jax.numpy.asarray, model.inputs))

    check_graphs(prepare, 15)


@pytest.mark.needs("autograd")
def test_autograd():
    import autograd
    import autograd.numpy

    def run(model):
        function = model.function(autograd.numpy.tanh)
        pullback, y = autograd.make_vjp(lambda xs: function(*xs))(model.inputs)
        return [y, *pullback(2 * y)]

    check_graphs(lambda model: functools.partial(run, model), 30)


@pytest.mark.needs("megengine")
def test_megengine():
    framework, tanh = MegEngine(), importlib.import_module("megengine.functional").tanh

    def run(model):
        function, inputs = model.function(tanh), [*map(framework.array, model.inputs)]
        y = function(*inputs)
        return [y, *framework.pull_back(function, inputs, 2 * y)]

    check_graphs(lambda model: functools.partial(run, model), 30)
