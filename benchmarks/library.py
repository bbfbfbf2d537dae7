"""The built-in operators and a formula, each through its public call on torch tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sources
import torch
import torch.nn.functional as F
from checking import agree
from timing import Row, against_best, median_seconds
from torchvision import ops

import mobula

FORMULA = """
template <typename T>
MOBULA_DEVICE T focal(T x, T t, T alpha, T gamma) {
  const T e = math::exp(x < 0 ? x : -x), p = (x < 0 ? e : 1) / (1 + e);
  const T cross_entropy = (x < 0 ? 0 : x) - x * t + math::log1p(e);
  return (alpha * t + (1 - alpha) * (1 - t)) * cross_entropy * math::pow(p + t - 2 * p * t, gamma);
}"""


@dataclass
class Case:
    """Inputs that require a gradient make it a case with backward."""

    inputs: Sequence[torch.Tensor]
    ours: Callable[..., torch.Tensor]
    peers: dict[str, Callable[..., torch.Tensor]]
    target: float | None
    # The peers may have the first input as channels-last, if that is quicker.
    has_layouts: bool = False
    # How many results in a million may differ, where rounding decides which side of a kink it is.
    kinks: int = 0
    # Reduces the results to what the check compares.
    summary: Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]] = list

    def passes(self, function: Callable[..., torch.Tensor], inputs: Sequence[torch.Tensor]) -> Any:
        wanted = [x for x in inputs if x.requires_grad]

        def run() -> Sequence[torch.Tensor]:
            y = function(*inputs)
            return [y, *torch.autograd.grad(y, wanted, self.out_gradient)] if wanted else [y]

        return run

    @functools.cached_property
    def out_gradient(self) -> torch.Tensor:
        return torch.randn(self.ours(*self.inputs).shape)


def randn(*shape: int, wanted: bool = True) -> torch.Tensor:
    return torch.randn(shape, requires_grad=wanted)


def boxes(count: int) -> torch.Tensor:
    """Of 32 to 272 pixels, inside a 1088 x 800 picture."""
    sizes = 32 + 240 * torch.rand(count, 2)
    corners = torch.rand(count, 2) * (torch.tensor([1088, 800]) - sizes)
    return torch.cat([corners, corners + sizes], dim=1)


def rois(count: int, batch: int) -> torch.Tensor:
    return torch.cat([torch.randint(batch, (count, 1)), boxes(count)], dim=1)


def pooling(
    name: str, peer: Any, channels: int, target: float, scale: int, wanted: bool = True
) -> Case:
    arguments = (7, 1 / 16) if "Pool" in name else (7, 1 / 16, 2)
    return Case(
        [randn(2 * scale, channels, 50, 68, wanted=wanted), rois(512 * scale, 2 * scale)],
        lambda *inputs: getattr(mobula.op, name)(*inputs, *arguments),
        {"torchvision": lambda *inputs: peer(*inputs, *arguments)},
        target,
        has_layouts=True,
    )


def focal(ours: Any, target: float, scale: int) -> Case:
    def by_definition(x: Any, t: Any) -> Any:
        p = torch.sigmoid(x)
        return -0.25 * t * (1 - p) ** 2 * F.logsigmoid(x) - 0.75 * (1 - t) * p**2 * F.logsigmoid(-x)

    peers = {
        "torch.compile of torchvision's": torch.compile(ops.sigmoid_focal_loss),
        # Its AVX-512 log1p is several times slower than its AVX2 one on some processors.
        "torch.compile of torchvision's, AVX2": torch.compile(
            ops.sigmoid_focal_loss, options={"cpp.simdlen": 256}
        ),
        "torch.compile of the definition": torch.compile(by_definition),
    }
    inputs = [randn(scale << 22), (torch.rand(scale << 22) < 0.1).float()]
    return Case(inputs, lambda x, t: ours(x, t, alpha=0.25, gamma=2), peers, target)


def iou(scale: int) -> Case:
    def area(d: Any) -> Any:
        return (d[:, 0:1] + d[:, 2:3]) * (d[:, 1:2] + d[:, 3:4])

    def loss(preds: Any, targets: Any) -> Any:
        ours = preds.exp()
        both = area(torch.minimum(ours, targets))
        ratio = both / (area(ours) + area(targets) - both)
        return torch.where((targets > 0).all(1, keepdim=True), -ratio.log(), 0)

    inputs = [randn(scale << 20, 4), 0.1 + 3 * torch.rand(scale << 20, 4)]
    return Case(inputs, mobula.op.IoULoss, {"torch.compile": torch.compile(loss)}, 2, kinks=2)


def warp(name: str, scale: int) -> Case:
    """A turn of about 17 degrees. The peer's time includes making its grid."""
    rows, columns = torch.meshgrid(torch.arange(256.0), torch.arange(256.0), indexing="ij")
    pixels = torch.stack([columns, rows, torch.ones(256, 256)], dim=-1).reshape(-1, 3)
    matrix = torch.tensor([[0.95, -0.3, 45], [0.3, 0.95, -30], [1e-4, 2e-4, 1]]).repeat(
        8 * scale, 1, 1
    )
    matrix = (matrix * (1 + 0.01 * torch.randn(matrix.shape)))[:, : 3 if "Persp" in name else 2]

    def places(geometry: Any) -> Any:
        if geometry.dim() == 4:
            return geometry
        found = (pixels @ geometry.transpose(1, 2)).reshape(len(geometry), 256, 256, -1)
        return found if geometry.shape[1] == 2 else found[..., :2] / found[..., 2:]

    def peer(x: Any, geometry: Any) -> Any:
        return F.grid_sample(x, places(geometry) * (2 / 255) - 1, align_corners=True)

    geometry = (places(matrix) if name == "Remap" else matrix).contiguous().requires_grad_()
    size = {} if name == "Remap" else {"size": 256}
    ours = functools.partial(getattr(mobula.op, name), **size)
    # Smooth, since a gradient at a kink would otherwise swamp the matrix's.
    image = F.interpolate(torch.randn(8 * scale, 32, 16, 16), 256, mode="bicubic").requires_grad_()
    return Case([image, geometry], ours, {"grid_sample": peer}, 1.5, has_layouts=True, kinks=100)


def deform(scale: int) -> Case:
    batch = 2 * scale
    inputs = [
        randn(batch, 64, 56, 56),
        randn(batch, 18, 56, 56),
        randn(64, 64, 3, 3),
        randn(64),
        randn(batch, 9, 56, 56),
    ]
    return Case(
        inputs,
        functools.partial(mobula.op.DeformConv2D, padding=1),
        {"torchvision": lambda *x: ops.deform_conv2d(*x[:4], padding=1, mask=x[4])},
        8,
        kinks=20,
    )


def convolution(scale: int, wanted: bool) -> Case:
    inputs = [
        randn(*shape, wanted=wanted) for shape in ((8 * scale, 64, 56, 56), (64, 64, 3, 3), (64,))
    ]
    peers = {"torch": functools.partial(F.conv2d, padding=1)}
    return Case(
        inputs, functools.partial(mobula.op.Conv2D, padding=1), peers, 0.5, has_layouts=True
    )


def plain(name: str, shape: tuple[int, ...], peer: Any, target: float, **parameters: Any) -> Case:
    ours = functools.partial(getattr(mobula.op, name), **parameters)
    return Case(
        [randn(*shape, wanted=False)], ours, {"torch": peer}, target, has_layouts=len(shape) == 4
    )


def dropout(scale: int) -> Case:
    """Each side has its own random numbers, so the check compares what does not depend on them."""

    def sizes(results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [x.abs().mean() for x in results]

    ours, peer = (functools.partial(f, p=0.3) for f in (mobula.op.Dropout, F.dropout))
    return Case([randn(scale << 22)], ours, {"torch": peer}, 5, kinks=1, summary=sizes)


def norm(name: str, peer: Any, parameters: int, scale: int) -> Case:
    inputs = [randn(4096 * scale, 1024), *(randn(1024) for _ in range(parameters))]
    peers = {"torch": lambda x, *others: peer(x, (1024,), *others)}
    return Case(inputs, getattr(mobula.op, name), peers, 1)


def attention(scale: int) -> Case:
    levels = [(64, 64), (32, 32), (16, 16), (8, 8)]
    inputs = [randn(scale, 5440, 8, 32), torch.tensor(levels)]
    inputs += [torch.rand(scale, 4096, 8, 4, 4, *last, requires_grad=True) for last in ([2], [])]

    def peer(value: Any, _: Any, places: Any, weights: Any) -> Any:
        return sources.attend_at_levels(value, levels, places, weights)

    peers = {"`grid_sample`": peer, "`grid_sample`, compiled": torch.compile(peer)}
    return Case(inputs, mobula.op.DeformAttention, peers, 3, kinks=100)


def position_sensitive(scale: int) -> Case:
    """No box reaches the last row or column, where torchvision's two passes disagree."""
    case = pooling("PSROIPool", ops.ps_roi_pool, 245, 2, scale)
    case.inputs[1][:, 1:] *= 0.95
    return case


def rotated(scale: int) -> Case:
    upright = rois(512 * scale, 2 * scale)
    low, high = 0.5 * upright[:, 1:3] + 200, 0.5 * upright[:, 3:] + 200
    turned = torch.cat([upright[:, :1], (low + high) / 2, high - low, torch.rand(len(low), 1)], 1)
    return Case(
        [randn(2 * scale, 256, 50, 68), turned[turned[:, 0].argsort()]],
        lambda *inputs: mobula.op.ROIAlignRotated(*inputs, 7, 1 / 16, 2, aligned=True),
        {"`grid_sample`": lambda *inputs: sources.align_rotated(*inputs, 7, 1 / 16, 2)},
        None,
        has_layouts=True,
    )


def colours(scale: int) -> Case:
    def peer(x: Any) -> Any:
        red, green, blue = x.split(1, dim=1)
        luma = 0.299 * red + 0.587 * green + 0.114 * blue
        return torch.cat([luma, 0.492 * (blue - luma) + 0.5, 0.877 * (red - luma) + 0.5], dim=1)

    ours = functools.partial(mobula.op.CvtColor, mode="RGB2YUV")
    return Case([randn(8 * scale, 3, 512, 512)], ours, {"torch.compile": torch.compile(peer)}, None)


# Each takes how many times the stated size to make.
CASES: dict[str, Callable[[int], Case]] = {
    "Softmax": lambda k: plain("Softmax", (4096 * k, 1000), lambda x: torch.softmax(x, -1), 1),
    "Sum": lambda k: plain("Sum", (12_000_000 * k,), lambda x: x.sum(0, keepdim=True), 1),
    "Transpose2D": lambda k: plain(
        "Transpose2D", (2048 * k, 2048), lambda x: x.t().contiguous(), 2
    ),
    "Conv2D": lambda k: convolution(k, wanted=False),
    "Conv2D with backward": lambda k: convolution(k, wanted=True),
    "FocalLoss with backward": lambda k: focal(mobula.op.FocalLoss, 3, k),
    "A focal loss formula with backward": lambda k: focal(mobula.elementwise(FORMULA), 2.5, k),
    "IoULoss with backward": iou,
    "ROIAlign": lambda k: pooling("ROIAlign", ops.roi_align, 256, 10, k, wanted=False),
    "ROIAlign with backward": lambda k: pooling("ROIAlign", ops.roi_align, 256, 10, k),
    "ROIPool with backward": lambda k: pooling("ROIPool", ops.roi_pool, 256, 5, k),
    "PSROIAlign with backward": lambda k: pooling("PSROIAlign", ops.ps_roi_align, 245, 2, k),
    "NMS": lambda k: Case(
        [boxes(6000 * k), torch.rand(6000 * k)],
        functools.partial(mobula.op.NMS, iou_threshold=0.7),
        {"torchvision": functools.partial(ops.nms, iou_threshold=0.7)},
        8,
    ),
    "DeformConv2D with backward": deform,
    "Resize": lambda k: plain(
        "Resize",
        (8 * k, 64, 128, 128),
        lambda x: F.interpolate(x, 256, mode="bilinear"),
        1,
        size=256,
    ),
    **{
        f"{name} with backward": functools.partial(warp, name)
        for name in ("Remap", "WarpAffine", "WarpPerspective")
    },
    "Dropout with backward": dropout,
    "LayerNorm with backward": functools.partial(norm, "LayerNorm", F.layer_norm, 2),
    "RMSNorm with backward": functools.partial(norm, "RMSNorm", F.rms_norm, 1),
    "DeformAttention with backward": attention,
    "PSROIPool with backward": position_sensitive,
    "BoxIoU with backward": lambda k: Case(
        [boxes(1000 * k).requires_grad_(), boxes(2000).requires_grad_()],
        mobula.op.BoxIoU,
        {"torchvision": ops.box_iou},
        2,
    ),
    "ROIAlignRotated with backward": rotated,
    "CvtColor with backward": colours,
}


def measure(is_chosen: Callable[[str], bool]) -> Iterator[Row]:
    for name in filter(is_chosen, CASES):
        torch.manual_seed(0)
        case = CASES[name](1)
        runs = {"ours": case.passes(case.ours, case.inputs)}
        for peer, function in case.peers.items():
            runs[peer] = case.passes(function, case.inputs)
            if case.has_layouts:
                first, *others = case.inputs
                moved = first.detach().contiguous(memory_format=torch.channels_last)
                inputs = [moved.requires_grad_(first.requires_grad), *others]
                runs[f"{peer}, channels-last"] = case.passes(function, inputs)
        for peer in list(runs)[1:]:
            agree(name, case.summary(runs["ours"]()), case.summary(runs[peer]()), case.kinks)
        yield against_best(name, median_seconds(runs), case.target)
