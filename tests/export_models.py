"""Stores models of the operators of exported_ops.py, as a user would, and checks them elsewhere.

Usage: export_models.py store|serve aoti|onnx|jax
`store` needs the toolkit and the folder Ops. `serve` needs only the package `demo`.
"""

import sys
from pathlib import Path

import numpy as np

W = np.array([1, -2, 3, 0.5], "f4")


def model(op, x, w):
    """It has a default, a bool template, a length and a number from the batch, and a formula."""
    y = op.scale(x + 1, w, alpha=0.1)
    sums, _ = op.pool(y.reshape(-1), k=4, Doubles=True)
    return op.blend(op.LayerNorm(y, w), w), op.blend(sums, 3.0, share=2)


def reference(x, w):
    y = 0.1 * (x + 1) ** 2 * w
    normal = (y - y.mean(1, keepdims=True)) / (y.var(1, keepdims=True) + 1e-5) ** 0.5
    return normal * w + 0.25 * w * w, 2 * y.sum(1) + 18


def in_torch():
    """Gives a model, its inputs and its dynamic shapes."""
    import torch

    import mobula

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.w = torch.nn.Parameter(torch.tensor(W))
            self.register_buffer("rate", torch.tensor(0.5))

        def forward(self, x, at):
            op, stepped = mobula.op, x.clone()
            op.step(stepped, op.scale(x, self.w.detach(), alpha=x.shape[0]), rate=self.rate)
            op.step(stepped, x, rate=0.25)
            return *model(op, x, self.w), stepped, *op.rank(op.take(x[0], at))

    inputs = torch.ones(3, 4), torch.tensor([0, 1])
    return Model().eval(), inputs, ({0: torch.export.Dim("n")}, {})


def check_torch_model(run):
    for rows in (2, 3000):
        x = np.random.default_rng(0).normal(size=(rows, 4)).astype("f4")
        found = run(x, np.array([3, 1]))
        ranks = (x[0, 3] > x[0, 1], x[0, 1] > x[0, 3])
        stepped = 0.75 * x - 0.5 * rows * x * x * W
        expected = *reference(x, W), stepped, x[0, [3, 1]], np.array(ranks, "i8")
        for y, z in zip(found, expected, strict=True):
            assert (y.shape, y.dtype) == (z.shape, z.dtype)
            np.testing.assert_allclose(y, z, rtol=1e-4, atol=1e-4)
    try:
        run(x, np.array([3, 4]))
    except Exception as error:
        print("refused:", error)


def store_aoti():
    import torch

    module, inputs, shapes = in_torch()
    program = torch.export.export(module, inputs, dynamic_shapes=shapes)
    quick = {"cpp.vec_isa_ok": True, "aot_inductor.precompile_headers": False}
    with torch.inference_mode():
        torch._inductor.aoti_compile_and_package(
            program, package_path="model.pt2", inductor_configs=quick
        )


def serve_aoti():
    import torch._inductor.codecache  # torch 2.10 forgets to.

    package = torch._inductor.aoti_load_package("model.pt2")
    check_torch_model(lambda *given: [y.numpy() for y in package(*map(torch.tensor, given))])


def store_onnx():
    import torch

    import mobula

    module, inputs, shapes = in_torch()
    table = {}
    for name in ("scale", "pool", "blend", "LayerNorm", "step", "take", "rank"):
        table |= getattr(mobula.op, name).onnx_translation()
    options = {"custom_translation_table": table, "verbose": False, "opset_version": 18}
    program = torch.onnx.export(module, inputs, dynamic_shapes=shapes, **options)
    program.model.ir_version = 8  # ONNX Runtime before 1.18 reads no later one.
    program.save("model.onnx")


def serve_onnx():
    import demo
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(demo.LIBRARY)
    session = onnxruntime.InferenceSession("model.onnx", options, ["CPUExecutionProvider"])
    check_torch_model(lambda x, at: session.run(None, {"x": x, "at": at}))


def store_jax():
    import jax.export

    import mobula

    def function(x, w, at):
        stepped = mobula.op.step(*[jax.lax.stop_gradient(x)] * 2, rate=0.25)
        each = jax.vmap(mobula.op.scale, (0, None))(x, w)
        return *model(mobula.op, x, w), stepped, each, mobula.op.take(w, at)

    shapes = jax.export.symbolic_shape("n, 4"), (4,), (1,)
    with jax.enable_x64() if hasattr(jax, "enable_x64") else jax.experimental.enable_x64():
        inputs = map(jax.ShapeDtypeStruct, shapes, ("f4", "f4", "i8"))
        stored = jax.export.export(jax.jit(function))(*inputs).serialize(vjp_order=1)
    Path("model.jax").write_bytes(stored)


def serve_jax():
    import jax.export

    def plain(x, w, at):
        return *reference(x, w), jax.lax.stop_gradient(0.75 * x), 0.5 * x * x * w, w[at]

    def gradients(function, x):
        total = lambda x, w: sum((y**2).mean() for y in function(x, w, np.array([2])))  # noqa: E731
        return jax.grad(total, (0, 1))(x, W)

    jax.config.update("jax_enable_x64", True)
    stored = jax.export.deserialize(bytearray(Path("model.jax").read_bytes())).call
    for rows in (2, 3000):
        x = np.random.default_rng(0).normal(size=(rows, 4)).astype("f4")
        found, expected = ((*f(x, W, np.array([2])), *gradients(f, x)) for f in (stored, plain))
        for y, z in zip(found, expected, strict=True):
            np.testing.assert_allclose(y, z, rtol=1e-3, atol=1e-3)
    try:
        jax.block_until_ready(stored(x, W, np.array([4])))
    except Exception as error:
        print("refused:", error)


if __name__ == "__main__":
    task, host = sys.argv[1:]
    if task == "store":
        __import__("mobula").op.load("Ops")
    else:
        __import__("demo")
    globals()[f"{task}_{host}"]()
