"""The GPU's targets, each beside its peer. With --rehearse, the same code runs on the CPU."""

from __future__ import annotations

import argparse
import functools
import sys
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import sources
import torch
import torch.nn.functional as F
from checking import agree, passes
from timing import HEADING, against_best, median_seconds

import mobula

Run = Callable[[], Sequence[torch.Tensor]]
PRODUCT = "template <typename T> MOBULA_DEVICE T product(T a, T b) { return a * b; }"

BUILD_SECONDS = 70
# Sums that fit in shared memory, sums that do not, short rows, and rows that are not aligned.
BROADCASTS = (
    ((64, 64, 64, 64), (64, 1, 1)),
    ((4096, 4096), (4096,)),
    ((262144, 50), (262144, 1)),
    ((131072, 131), (131,)),
)


class Case(NamedTuple):
    ours: Run
    # It gives the results that ours must give.
    reference: Run
    peer: str
    target: float | None
    # What is timed against ours, if that is not the reference.
    rival: Callable[[], object] | None = None
    repeats: int = 10
    # How many results in a million may differ, where rounding decides which side of a kink it is.
    kinks: int = 0


def against_copy(ours: Any, reference: Any, inputs: Sequence[torch.Tensor]) -> Case:
    """The copy moves as many bytes as reading the inputs and writing the output does."""
    moved = sum(x.nbytes for x in inputs) + inputs[0].nbytes
    source = torch.randn(moved // 8)
    copy = functools.partial(torch.empty_like(source).copy_, source)
    return Case(lambda: [ours(*inputs)], lambda: [reference(*inputs)], "a copy", 0.9, copy)


def product(op: Any, dtype: torch.dtype, shape: tuple[int, ...] = (8192, 8192)) -> Case:
    inputs = torch.randn(8192, 8192, dtype=dtype), torch.randn(shape, dtype=dtype)
    return against_copy(op, torch.mul, inputs)


def layer_norm() -> Case:
    op = mobula.from_kernel(sources.LAYER_NORM, "x[*n, c], w[c] -> y[*n, c]", overwrites=("y",))
    inputs = torch.randn(65536, 1024), torch.randn(1024)
    return against_copy(op, lambda x, w: F.layer_norm(x, (1024,), w), inputs)


def kernel_call() -> Case:
    mul = mobula.load_source(sources.MUL).mul
    a, b, out, other = (torch.randn(16) for _ in range(4))

    def ours() -> list[torch.Tensor]:
        mul(16, a, b, out)
        return [out]

    return Case(ours, lambda: [torch.mul(a, b, out=other)], "`torch.mul`", 1, repeats=1000)


def with_backward(
    ours: Any, peer: Any, name: str, inputs: Sequence[torch.Tensor], target: float | None
) -> Case:
    dy = torch.randn_like(peer(*inputs))
    inputs = [x.requires_grad_() for x in inputs]
    return Case(passes(ours, inputs, dy), passes(peer, inputs, dy), name, target, kinks=100)


def broadcast(op: Any, *shapes: tuple[int, ...]) -> Case:
    return with_backward(op, torch.mul, "torch", [*map(torch.randn, shapes)], None)


def attention() -> Case:
    op = mobula.from_kernel(sources.DEFORMABLE_ATTENTION, sources.ATTENTION_SIGNATURE)
    inputs = [torch.randn(8, 64, 64, 32), torch.rand(4096, 8, 16, 2), torch.rand(4096, 8, 16)]
    return with_backward(op, sources.attend_by_grid_sample, "`grid_sample`", inputs, 2)


def built_in(name: str) -> Case:
    from library import CASES  # It needs torchvision.

    case = CASES[name](1)
    ours, peer = (case.passes(f, case.inputs) for f in (case.ours, case.peers["torchvision"]))
    return Case(ours, peer, "torchvision", 1, kinks=case.kinks)


def cases() -> dict[str, Callable[[], Case]]:
    formula = mobula.elementwise(PRODUCT)
    kernel = mobula.from_kernel(sources.MUL, "a[*n], b[*n] -> out[*n]", overwrites=("out",))
    library = ("ROIAlign", "ROIAlign with backward", "DeformConv2D with backward", "NMS")
    return {
        "A formula `a * b`, 64M float32": lambda: product(formula, torch.float32),
        "The same in bfloat16": lambda: product(formula, torch.bfloat16),
        "The same with a broadcast row": lambda: product(formula, torch.float32, (8192,)),
        "A kernel `a * b`, 64M float32": lambda: product(kernel, torch.float32),
        "LayerNorm with groups, 64M float32": layer_norm,
        "A kernel call": kernel_call,
        **{
            f"A formula with backward, {a} by {b}": functools.partial(broadcast, formula, a, b)
            for a, b in BROADCASTS
        },
        "Derived deformable attention with backward": attention,
        **{name: functools.partial(built_in, name) for name in library},
    }


def checked(name: str, make: Callable[[], Case], device: str) -> Case:
    """Builds the case's kernels and checks its results."""
    with torch.device(device):
        case = make()
        case.ours()  # This makes any tensor that the case has left for later.
    agree(name, case.ours(), case.reference(), case.kinks)
    return case


def seconds_each(case: Case, is_rehearsal: bool) -> dict[str, float]:
    repeats = 1 if is_rehearsal else case.repeats

    def batch(function: Callable[[], object]) -> None:
        for _ in range(repeats):
            function()
        if not is_rehearsal:
            torch.cuda.synchronize()

    functions = {"ours": case.ours, case.peer: case.rival or case.reference}
    runs = {name: functools.partial(batch, function) for name, function in functions.items()}
    times = median_seconds(runs, rounds=1 if is_rehearsal else 21)
    return {name: seconds / repeats for name, seconds in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="its times then mean nothing")
    is_rehearsal = parser.parse_args().rehearse
    if not (is_rehearsal or torch.cuda.is_available()):
        sys.exit("PyTorch sees no GPU.")
    print("A rehearsal" if is_rehearsal else torch.cuda.get_device_name(), flush=True)
    device, has_failed = "cpu" if is_rehearsal else "cuda", False
    # The compilers run side by side. Nothing is timed until they end, or have had their time.
    pool = ThreadPoolExecutor(16)
    futures = {name: pool.submit(checked, name, make, device) for name, make in cases().items()}
    wait(futures.values(), BUILD_SECONDS)
    print(HEADING)
    for name, future in sorted(futures.items(), key=lambda item: not item[1].done()):
        try:
            case = future.result()
            print(against_best(name, seconds_each(case, is_rehearsal), case.target), flush=True)
        except (Exception, SystemExit):
            has_failed = True
            print(f"{name} failed:\n{traceback.format_exc()}", flush=True)
    sys.exit(int(has_failed))


if __name__ == "__main__":
    main()
