"""What a call costs, and how fast plain kernels run, beside the other ways to write a kernel."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import sources
import torch
from timing import Row, against_best, median_seconds

import mobula

kernels = mobula.load_source(sources.MUL + sources.MUL_BACKWARD + sources.GELU)
mul = mobula.from_kernel(
    kernels.mul, "a[*n], b[*n] -> out[*n]", backward=kernels.mul_backward, overwrites=("out",)
)
formula = mobula.elementwise(
    "template <typename T> MOBULA_DEVICE T product(T a, T b) { return a * b; }"
)


@mobula.op.register
class Mul:
    def infer_shape(self, in_shape: Any) -> Any:
        return in_shape, [in_shape[0]]

    def forward(self: Any, a: Any, b: Any) -> None:
        kernels.mul(mobula.size(a), a, b, self.y)

    def backward(self: Any, dy: Any) -> Any:
        return dy * self.X[1], dy * self.X[0]


def per_call(statements: Mapping[str, str], names: dict[str, Any], count: int) -> dict[str, float]:
    timers = {key: timeit.Timer(text, globals=names) for key, text in statements.items()}
    for timer in timers.values():
        timer.timeit(1000)
    runs = {key: (lambda timer=timer: timer.timeit(count)) for key, timer in timers.items()}
    return {key: seconds / count for key, seconds in median_seconds(runs, rounds=31).items()}


def agree(found: Any, expected: Any, tolerance: float = 0) -> None:
    values = map(mobula.testing.to_numpy, (found, expected))
    np.testing.assert_allclose(*values, rtol=tolerance, atol=tolerance)


def kernel_calls(a: Any, b: Any, out: Any, peers: Mapping[str, Any]) -> dict[str, float]:
    names = {"a": a, "b": b, "out": out, "mul": kernels.mul}
    statements = {"ours": "mul(16, a, b, out)"}
    for k, (peer, function) in enumerate(peers.items()):
        names[f"peer{k}"], statements[peer] = function, f"peer{k}(a, b, out)"
    for statement in statements.values():
        out[:] = 0
        exec(statement, names)
        agree(out, a * b)
    return per_call(statements, names, 20_000)


def numpy_call(name: str) -> Iterator[Row]:
    import numba

    arrays = np.random.default_rng(0).normal(size=(3, 16)).astype(np.float32)
    peers = {"Numba": numba.njit(sources.python_mul(range))}
    yield against_best(name, kernel_calls(*arrays, peers), 1)


@functools.cache
def compiled_peers() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        return {"tvm-ffi": sources.tvm_mul(first), "torch extension": sources.torch_mul(second)}


def torch_call(name: str) -> Iterator[Row]:
    peers = compiled_peers()
    times = kernel_calls(*(torch.randn(16) for _ in range(3)), peers)
    for peer, target in zip(peers, (1, 0.8), strict=True):
        yield Row(name, times["ours"], peer, times[peer], target)


def torch_operator(name: str) -> Iterator[Row]:
    @torch.library.custom_op("benchmark::mul", mutates_args=())
    def peer(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(a)
        kernels.mul(a.numel(), a, b, out)
        return out

    peer.register_autograd(
        lambda ctx, dy: tuple(dy * x for x in ctx.saved_tensors[::-1]),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    a, b, dy = (torch.randn(24, requires_grad=k < 2) for k in range(3))
    for function in (mul, formula, Mul, peer):
        agree(function(a, b), a * b)
        agree(torch.autograd.grad(function(a, b), (a, b), dy)[0], dy * b)
    names = {"peer": peer, "a": a, "b": b, "dy": dy, "grad": torch.autograd.grad}
    with_backward = "grad({}(a, b), (a, b), dy)"
    for title, ours, form, target in (
        (f"{name}, `from_kernel`", mul, "{}(a, b)", 2),
        (f"{name}, `from_kernel`, with backward", mul, with_backward, 1),
        (f"{name}, a formula", formula, "{}(a, b)", 2),
        (f"{name}, a formula, with backward", formula, with_backward, None),
        (f"{name}, a class", Mul, "{}(a, b)", 1.5),
        (f"{name}, a class, with backward", Mul, with_backward, 1.2),
    ):
        statements = {"ours": form.format("ours"), "`custom_op`": form.format("peer")}
        yield against_best(title, per_call(statements, {**names, "ours": ours}, 1000), target)


def chain(name: str) -> Iterator[Row]:
    """Twenty recorded calls and one backward pass, as in a small model's step."""
    scaled = mobula.from_kernel(sources.SCALED_MUL, "a[*n], b[*n] -> out[*n]", overwrites=("out",))
    a, b, dy = (0.9 + 0.2 * torch.rand(24) for _ in range(3))
    inputs = a.requires_grad_(), b.requires_grad_()

    def step(function: Callable[..., Any], **parameters: Any) -> Any:
        y = a
        for _ in range(20):
            y = function(y, b, **parameters)
        return torch.autograd.grad(y, inputs, dy)

    names = {"step": step, "mul": mul, "scaled": scaled, "torch": torch}
    for title, ours in ((name, "step(mul)"), (f"{name}, with a parameter", "step(scaled, k=1.0)")):
        for found, expected in zip(eval(ours, names), step(torch.mul), strict=True):
            agree(found, expected, 1e-5)
        statements = {"ours": ours, "`torch.mul`": "step(torch.mul)"}
        yield against_best(title, per_call(statements, names, 50), 1 / 1.6)


@contextlib.contextmanager
def busy_machine() -> Iterator[None]:
    """Keeps every CPU occupied with another process."""
    with contextlib.ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(process.kill)
        yield


def small_calls(name: str) -> Iterator[Row]:
    """Waking a thread costs most when that thread must wait for a CPU."""
    norm = mobula.from_kernel(sources.LAYER_NORM, "x[*n, c], w[c] -> y[*n, c]", publish=False)
    a, b, out = np.random.default_rng(0).normal(size=(3, 16)).astype(np.float32)
    x, w = torch.randn(16, 2, 16, requires_grad=True), torch.randn(16)
    dy, mapped = torch.randn_like(x), torch.vmap(norm, (0, None))

    def repeated(call: Callable[[], Any], count: int, threads: int) -> Any:
        with mobula.config.TempConfig(HOST_NUM_THREADS=threads):
            return [call() for _ in range(count)][-1]

    for title, call, count in (
        ("a kernel", lambda: kernels.mul(16, a, b, out) or out.copy(), 20_000),
        ("a derived gradient", lambda: torch.autograd.grad(norm(x, w), x, dy)[0], 500),
        ("`vmap`", lambda: mapped(x.detach(), w), 200),
    ):
        runs = {
            key: functools.partial(repeated, call, count, threads)
            for key, threads in (("ours", 2), ("one thread", 1))
        }
        agree(*(run() for run in runs.values()), 1e-5)
        with busy_machine():
            times = median_seconds(runs, rounds=15)
        yield against_best(f"{name}, {title}", {k: t / count for k, t in times.items()}, 0.8)


def mxnet_operator(name: str) -> Iterator[Row]:
    mx = mobula.glue.import_mxnet()

    class Peer(mx.operator.CustomOp):
        def forward(self, in_data: Any, out_data: Any, **_: Any) -> None:
            kernels.mul(in_data[0].size, *in_data, *out_data)

    @mx.operator.register("benchmark_mul")
    class Properties(mx.operator.CustomOpProp):
        def list_arguments(self) -> list[str]:
            return ["a", "b"]

        def create_operator(self, *_: Any) -> Peer:
            return Peer()

    a, b = mx.nd.random.normal(shape=16), mx.nd.random.normal(shape=16)
    a.attach_grad(), b.attach_grad()
    names = {"Mul": Mul, "Custom": mx.nd.Custom, "a": a, "b": b}
    calls = {"ours": "Mul(a, b)", "`CustomOp`": "Custom(a, b, op_type='benchmark_mul')"}
    with mx.autograd.record():
        for call in calls.values():
            agree(eval(call, names), a.asnumpy() * b.asnumpy())
        times = per_call({k: f"{call}.wait_to_read()" for k, call in calls.items()}, names, 100)
    yield against_best(name, times, 2.5)


def throughput(name: str, runs: Mapping[str, Callable[[], Any]], out: Any, expected: Any) -> Row:
    for run in runs.values():
        out[:] = 0
        result = run()
        agree(out if result is None else result, expected, 1e-5)
    return against_best(name, median_seconds(runs, rounds=25, pause=0.05), 1)


def product(name: str) -> Iterator[Row]:
    import numba

    a, b, out = arrays = [np.random.default_rng(k).random(1 << 24, np.float32) for k in range(3)]
    x, y, z = map(torch.from_numpy, arrays)
    parallel = numba.njit(sources.python_mul(numba.prange), parallel=True)
    runs = {
        "ours": lambda: kernels.mul(a.size, a, b, out),
        "NumPy": lambda: np.multiply(a, b, out),
        "torch": lambda: torch.mul(x, y, out=z),
        "parallel Numba": lambda: parallel(a, b, out),
    }
    yield throughput(name, runs, out, a * b)


def gelu(name: str) -> Iterator[Row]:
    import numba

    scale, cubic, half, one = np.float32([math.sqrt(2 / math.pi), 0.044715, 0.5, 1])

    @numba.njit(parallel=True, fastmath=True)
    def with_numba(x: Any, out: Any) -> None:
        for i in numba.prange(x.size):
            out[i] = half * x[i] * (one + np.tanh(scale * (x[i] + cubic * x[i] * x[i] * x[i])))

    @torch.compile
    def compiled(x: Any, out: Any) -> None:
        out.copy_(torch.nn.functional.gelu(x, approximate="tanh"))

    x, out = torch.randn(1 << 22), torch.empty(1 << 22)
    arrays, expected = (x.numpy(), out.numpy()), torch.nn.functional.gelu(x, approximate="tanh")
    for peer, run in (
        ("parallel Numba, `fastmath`", lambda: with_numba(*arrays)),
        ("`torch.compile`", lambda: compiled(x, out)),
    ):
        runs = {"ours": lambda: kernels.gelu(x.numel(), x, out), peer: run}
        yield throughput(name, runs, out, expected)


CASES = {
    "Kernel call, NumPy": numpy_call,
    "Kernel call, torch": torch_call,
    "Operator call, torch": torch_operator,
    "A chain of 20 calls with backward, torch": chain,
    "Small calls on two threads of a busy machine": small_calls,
    "Operator call, MXNet": mxnet_operator,
    "`a * b`, 16M": product,
    "tanh-GELU, 4M": gelu,
}


def measure(is_chosen: Callable[[str], bool]) -> Iterator[Row]:
    for name in filter(is_chosen, CASES):
        yield from CASES[name](name)
