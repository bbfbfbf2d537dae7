"""The GPU's targets, each beside its peer. With --rehearse, the same code runs on the CPU."""

from __future__ import annotations

import argparse
import functools
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import library
import sources
import torch
import torch.nn.functional as F
from checking import agree, passes
from ported_kernels.cases import PORTS, Port
from timing import HEADING, against_best, median_seconds, shown

import mobula

Run = Callable[[], Sequence[torch.Tensor]]
PRODUCT = "template <typename T> MOBULA_DEVICE T product(T a, T b) { return a * b; }"

# The library's cases are this many times as large as on a CPU, so that they fill a GPU.
SCALE = 8
AS_FAST_AS_TORCHVISION = ("ROIAlign", "ROIAlign with backward", "DeformConv2D with backward", "NMS")
# Sums that fit in shared memory, sums that do not, short rows, and rows that are not aligned.
BROADCASTS = (
    ((64, 64, 64, 64), (64, 1, 1)),
    ((4096, 4096), (4096,)),
    ((262144, 50), (262144, 1)),
    ((131072, 131), (131,)),
)


class Case(NamedTuple):
    ours: Run
    # Each gives the results that ours must give. The quickest is reported.
    peers: Mapping[str, Run]
    target: float | None
    # What is timed against ours, if that is not the peers.
    rivals: Mapping[str, Callable[[], object]] | None = None
    repeats: int = 10
    # How many results in a million may differ, where rounding decides which side of a kink it is.
    kinks: int = 0
    # Reduces the results to what the check compares.
    summary: Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]] = list


def against_copy(ours: Any, reference: Any, inputs: Sequence[torch.Tensor]) -> Case:
    """The copy moves as many bytes as reading the inputs and writing the output does."""
    moved = sum(x.nbytes for x in inputs) + inputs[0].nbytes
    source = torch.randn(moved // 8)
    copy = functools.partial(torch.empty_like(source).copy_, source)
    peers = {"torch": lambda: [reference(*inputs)]}
    return Case(lambda: [ours(*inputs)], peers, 0.9, {"a copy": copy})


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

    return Case(ours, {"`torch.mul`": lambda: [torch.mul(a, b, out=other)]}, 1, repeats=1000)


def with_backward(
    ours: Any, peer: Any, name: str, inputs: Sequence[torch.Tensor], target: float | None = None
) -> Case:
    dy = torch.randn_like(peer(*inputs))
    inputs = [x.requires_grad_(x.is_floating_point()) for x in inputs]
    return Case(passes(ours, inputs, dy), {name: passes(peer, inputs, dy)}, target, kinks=100)


def broadcast(op: Any, *shapes: tuple[int, ...]) -> Case:
    return with_backward(op, torch.mul, "torch", [*map(torch.randn, shapes)])


def attention() -> Case:
    op = mobula.from_kernel(sources.DEFORMABLE_ATTENTION, sources.ATTENTION_SIGNATURE)
    inputs = [torch.randn(8, 64, 64, 32), torch.rand(4096, 8, 16, 2), torch.rand(4096, 8, 16)]
    return with_backward(op, sources.attend_by_grid_sample, "`grid_sample`", inputs, 2)


def softmax() -> Case:
    op = mobula.from_kernel(
        sources.SOFTMAX_IN_FOUR_CALLS, "x[*n, c] -> y[*n, c]", overwrites=("y",), publish=False
    )
    return with_backward(op, lambda x: x.softmax(-1), "torch", [torch.randn(8192, 1024)])


def plain_layer_norm(shape: tuple[int, int]) -> Case:
    kernel = mobula.load_file(Path(__file__).with_name("plain_rows.cpp")).layer_norm
    op = mobula.from_kernel(kernel, "x[n, c], w[c], b[c] -> y[n, c]", publish=False)
    inputs = [torch.randn(x) for x in (shape, shape[1], shape[1])]
    return with_backward(op, lambda x, w, b: F.layer_norm(x, w.shape, w, b), "torch", inputs)


def ported(port: Port, scale: int) -> Case:
    ours, peer = (functools.partial(f, **port.parameters) for f in (port.operator(), port.in_torch))
    return with_backward(ours, peer, "torch", port.draw(scale))


def pasted_swish() -> Case:
    kernel = mobula.load_file(Path(__file__).with_name("pasted.cu")).swish
    op = mobula.from_kernel(
        kernel, "x[n] -> y[n]", grid="(n + 255) // 256", block=256, publish=False
    )
    return with_backward(op, F.silu, "torch", [torch.randn(1 << 24)])


def pasted_normalise() -> Case:
    kernel = mobula.load_file(Path(__file__).with_name("pasted.cu")).normalise
    op = mobula.from_kernel(
        kernel, "x[n, c] -> y[n, c]", grid="(n + 3) // 4", block=128, publish=False
    )
    return with_backward(
        op, lambda x: F.rms_norm(x, (512,), eps=0), "torch", [torch.randn(8192, 512)]
    )


def built_in(name: str, scale: int) -> Case:
    case = library.CASES[name](scale)
    ours = case.passes(case.ours, case.inputs)
    # The AVX2 setting means nothing to a GPU.
    peers = {k: case.passes(f, case.inputs) for k, f in case.peers.items() if "AVX2" not in k}
    target = 1 if name in AS_FAST_AS_TORCHVISION else None
    return Case(ours, peers, target, kinks=case.kinks, summary=case.summary)


def cases(scale: int) -> dict[str, Callable[[], Case]]:
    formula = mobula.elementwise(PRODUCT)
    kernel = mobula.from_kernel(sources.MUL, "a[*n], b[*n] -> out[*n]", overwrites=("out",))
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
        "Derived softmax with backward": softmax,
        **{
            f"Plain LayerNorm with backward, {shape}": functools.partial(plain_layer_norm, shape)
            for shape in ((8192 * scale, 1024), (512 * scale, 4096), (scale, 1 << 20))
        },
        **{
            f"Ported `{name}` with backward": functools.partial(ported, port, scale)
            for name, port in PORTS.items()
            if name != "soft_dtw"  # nvcc refuses its arrays of a run-time length.
        },
        "Pasted CUDA with backward, independent threads": pasted_swish,
        "Pasted CUDA with backward, shuffles": pasted_normalise,
        **{name: functools.partial(built_in, name, scale) for name in library.CASES},
    }


def built(make: Callable[[], Case], device: str) -> Case:
    with torch.device(device):
        case = make()
        case.ours()  # This builds the kernels, and makes any tensor that was left for later.
    return case


def seconds_each(case: Case, is_rehearsal: bool) -> dict[str, float]:
    repeats = 1 if is_rehearsal else case.repeats

    def batch(function: Callable[[], object]) -> None:
        for _ in range(repeats):
            function()
        if not is_rehearsal:
            torch.cuda.synchronize()

    functions = {"ours": case.ours, **(case.rivals or case.peers)}
    runs = {name: functools.partial(batch, function) for name, function in functions.items()}
    times = median_seconds(runs, rounds=1 if is_rehearsal else 11)
    return {name: seconds / repeats for name, seconds in times.items()}


def print_profile(run: Run) -> None:
    """Lists the GPU's work in one run, the longest first."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run()
        torch.cuda.synchronize()
    events = [event for event in profile.key_averages() if event.device_time_total]
    for event in sorted(events, key=lambda event: -event.device_time_total)[:6]:
        print(f"    {shown(event.device_time_total / 1e6)} in {event.count} of {event.key[:90]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the rows whose names hold one of these")
    parser.add_argument("--rehearse", action="store_true", help="its times then mean nothing")
    parser.add_argument("--profile", action="store_true", help="list our kernels under each row")
    options = parser.parse_args()
    if not (options.rehearse or torch.cuda.is_available()):
        sys.exit("PyTorch sees no GPU.")
    print("A rehearsal" if options.rehearse else torch.cuda.get_device_name(), flush=True)
    # Both sides compute in float32. cuDNN would round to 10 bits.
    torch.backends.cudnn.allow_tf32 = False
    device, scale = ("cpu", 1) if options.rehearse else ("cuda", SCALE)
    # The compilers run side by side. Nothing is timed until they have ended.
    with ThreadPoolExecutor(16) as pool:
        futures = {
            name: pool.submit(built, make, device)
            for name, make in cases(scale).items()
            if any(word in name for word in options.words or [""])
        }
    print(HEADING)
    has_failed = False
    for name, future in futures.items():
        try:
            case = future.result()
            for peer in case.peers.values():
                agree(name, case.summary(case.ours()), case.summary(peer()), case.kinks)
            print(against_best(name, seconds_each(case, options.rehearse), case.target), flush=True)
            if options.profile:
                print_profile(case.ours)
        except (Exception, SystemExit):
            has_failed = True
            print(f"{name} failed:\n{traceback.format_exc()}", flush=True)
    sys.exit(int(has_failed))


if __name__ == "__main__":
    main()
