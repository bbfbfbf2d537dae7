"""The GPU targets, each beside its peer: `python benchmarks/gpu.py`."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable

import torch
from timing import median_seconds

import mobula

kernels = mobula.load_source("""
template <typename T>
MOBULA_KERNEL mul_kernel(const int64_t n, const T* a, const T* b, T* out) {
  parfor(n, [&](int64_t i) { out[i] = a[i] * b[i]; });
}""")


def speed_ratio(ours: Callable[[], object], peer: Callable[[], object], repeats: int) -> float:
    def batch(function: Callable[[], object]) -> Callable[[], None]:
        def run() -> None:
            for _ in range(repeats):
                function()
            torch.cuda.synchronize()

        return run

    times = median_seconds({"ours": batch(ours), "peer": batch(peer)})
    return times["peer"] / times["ours"]


def product_ratio(size: int, peer: Callable[..., object], repeats: int) -> float:
    a, b, out = torch.randn(3, size, device="cuda")
    kernels.mul(size, a, b, out)
    torch.testing.assert_close(out, a * b)
    return speed_ratio(lambda: kernels.mul(size, a, b, out), lambda: peer(a, b, out), repeats)


def roi_align_ratios() -> dict[str, float]:
    import torchvision
    from library import CASES

    case = CASES["ROIAlign"](1)
    data, rois, seed = (x.cuda() for x in (*case.inputs, case.out_gradient))
    data.requires_grad_()

    def forward(operator: Callable[..., torch.Tensor]) -> Callable[[], torch.Tensor]:
        return lambda: operator(data, rois, (7, 7), 1 / 16, 2)

    def both(operator: Callable[..., torch.Tensor]) -> Callable[[], torch.Tensor]:
        return lambda: torch.autograd.grad(forward(operator)(), data, seed)[0]

    ratios = {}
    for name, make in (("forward", forward), ("forward + backward", both)):
        ours, peer = make(mobula.op.ROIAlign), make(torchvision.ops.roi_align)
        torch.testing.assert_close(ours(), peer(), rtol=1e-3, atol=1e-3)
        ratios[name] = speed_ratio(ours, peer, 20)
    return ratios


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU.")
    print(torch.cuda.get_device_name())
    # The product moves three arrays, and the copy two.
    share = 1.5 * product_ratio(1 << 26, lambda a, b, out: out.copy_(a), 10)
    print(f"a * b on 64M floats: {share:.0%} of copy bandwidth (target 90%)")
    launch = product_ratio(16, lambda a, b, out: torch.mul(a, b, out=out), 1000)
    print(f"a launch: {launch:.2f} times as fast as torch.mul (target 1)")
    if importlib.util.find_spec("torchvision") is None:
        sys.exit("ROIAlign's benchmark needs torchvision.")
    for name, ratio in roi_align_ratios().items():
        print(f"ROIAlign {name}: {ratio:.2f} times as fast as torchvision (target 1)")


if __name__ == "__main__":
    main()
