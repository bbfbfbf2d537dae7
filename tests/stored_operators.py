"""A call of each operator in fixtures/Kinds1, and the program that stored them all.

`python tests/stored_operators.py FOLDER OUTPUT` stores those calls as pickles and as graphs. FOLDER
is a copy of fixtures/Kinds1 that is deleted afterwards. With `mobula build --run`, and no
arguments, this makes the calls that the folder's bundle holds. Never write those fixtures again.
"""

import functools
import pickle
import sys
from pathlib import Path

import numpy as np
import philox

import mobula

X, W = np.float32([[0.5, -1], [2, 0.25]]), np.float32([3, -2])
# What `uniform` draws for the elements of X, with the seed 7.
DRAWS = philox.uniform(7, X.size).reshape(X.shape)

# The operator, its arguments after x, and its value and derivative at X.
CALLS = [
    ("bent", {}, 2 * X**3, 6 * X**2),
    ("bent", {"w": W}, W * X**3, 3 * W * X**2),
    ("AlsoBent", {"w": 5}, 5 * X**3, 15 * X**2),
    ("BentTwice", {"w": 5}, 10 * X**3, 30 * X**2),
    ("BentBack", {}, 2 * X**3, -np.ones_like(X)),
    ("gained", {}, 3 * X**2, 6 * X),
    ("gained", {"w": W, "gain": 0.5}, W * X**2 / 2, W * X),
    ("GainedTwice", {"half": 2.0}, 4 * X**2, 8 * X),
    ("GainedTenfold", {}, 10 * X**2, 20 * X),
    ("grown", {}, 2 * np.exp(X), 2 * np.exp(X)),
    ("GrownMore", {}, 2 * np.exp(X) + 1, 2 * np.exp(X)),
    ("noisy", {"seed": 7}, X * DRAWS, DRAWS),
    ("NoisyChecked", {"seed": 7}, X * DRAWS, DRAWS),
    ("Stateful", {}, X**2, 2 * X),
]


def calls(operators, w):
    """Each operator and its arguments, with a framework's own array in place of W."""
    for name, arguments, _, _ in CALLS:
        yield getattr(operators, name), {k: w if v is W else v for k, v in arguments.items()}


def on_numpy(operators):
    """The value and the derivative of each call."""
    for op, arguments in calls(operators, W):
        y, pullback = mobula.vjp(op, X, **arguments)
        yield y, pullback(1)[0]


def derivatives(op, x):
    """The first derivative in both modes, and the second."""
    from torch import func, ones_like

    slope = func.grad(lambda x: op(x).sum())
    return slope(x), func.jvp(op, (x,), (ones_like(x),))[1], func.grad(lambda x: slope(x).sum())(x)


def unloaded():
    """Operators that belong to no folder, so that their pickles hold their text."""
    kernels = mobula.load_source((Path(__file__).parent / "fixtures/Kinds1/Kinds1.cpp").read_text())
    declared = {"batched_inputs": ["x"], "takes_16_bit": True, "unchecked_gradients": ["w"]}
    make = functools.partial(mobula.from_kernel, publish=False)
    return {
        "gained": make(kernels.gained, "x[*n, c], w[c] -> y[*n, c]", **declared),
        "noisy": make(kernels.noisy, "x[*n] -> y[*n]", eval_parameters={"seed": 7}),
        "counted": make(kernels.counted, "total[*n] -> total", autocast=False),
    }


def store_torch(operators, output):
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    def export(name, function, *inputs):
        module = type("Model", (torch.nn.Module,), {"forward": lambda self, *xs: function(*xs)})
        program = torch.export.export(module(), inputs)
        for node in program.graph.nodes:  # These name files of the machine that runs this.
            node.meta.pop("stack_trace", None)
        torch.export.save(program, output / name)

    def every_call(x, w, total):
        operators.counted(total, step=2)
        operators.CountedByClass(total)
        return [op(x, **arguments) for op, arguments in calls(operators, w)]

    def gradients(x, w):
        outputs = [op(x, **arguments) for op, arguments in calls(operators, w)]
        return [torch.autograd.grad(y.sum(), x)[0] for y in outputs]

    x, w = torch.tensor(X), torch.tensor(W)
    export("forward.pt2", every_call, x, w, torch.zeros(2))
    export("backward.pt2", make_fx(gradients)(x.clone().requires_grad_(), w), x, w)
    export("higher.pt2", make_fx(lambda x: derivatives(operators.bent, x))(x), x)
    modules = [op.as_module(**arguments) for op, arguments in calls(operators, w)]
    torch.save(modules, output / "modules.pt")


def store_mxnet(operators, output):
    mx = mobula.glue.import_mxnet()
    x, w = mx.sym.var("x"), mx.sym.var("w")
    symbols = [op(x, **arguments) for op, arguments in calls(operators, w)]
    mx.sym.Group(symbols).save(str(output / "symbol.json"))


if __name__ == "__main__" and len(sys.argv) == 3:
    loaded, folder = mobula.op.load(sys.argv[1]).op, Path(sys.argv[2])
    folder.mkdir()
    store_torch(loaded, folder)
    store_mxnet(loaded, folder)
    (folder / "unloaded.pickle").write_bytes(pickle.dumps(unloaded()))
elif __name__ == "__main__":
    import torch

    [*on_numpy(mobula.op)]
    mobula.op.counted(W.copy())
    derivatives(mobula.op.bent, torch.tensor(X))
