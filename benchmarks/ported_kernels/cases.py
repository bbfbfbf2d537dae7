"""The inputs of each ported kernel, and the same work in plain PyTorch."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import mobula

_TILE = 16


class Port(NamedTuple):
    name: str
    in_torch: Callable[..., Tensor]
    # Takes a scale, by which the work grows.
    draw: Callable[[int], list[Tensor]]
    parameters: dict[str, int]

    def with_all_outputs(self) -> Any:
        text = Path(__file__).with_name(f"{self.name}.cpp").read_text()
        return mobula.from_kernel(text, text.partition("\n")[0].removeprefix("// "), publish=False)

    def operator(self) -> Callable[..., Tensor]:
        """It gives only the first output. Any other is a table or an index."""
        op = self.with_all_outputs()

        def first_output(*inputs: Tensor, **parameters: int) -> Tensor:
            if self.name == "ctc":  # torch's gradient is right only after a log_softmax.
                inputs = inputs[0].log_softmax(2), inputs[1]
            outputs = op(*inputs, **parameters)
            return outputs[0] if isinstance(outputs, tuple) else outputs

        return first_output


PORTS: dict[str, Port] = {}


def port(draw: Callable[[int], list[Tensor]], **parameters: int) -> Callable[[Any], Port]:
    return lambda f: PORTS.setdefault(f.__name__, Port(f.__name__, f, draw, parameters))


def normal(*shapes: Any) -> list[Tensor]:
    return [torch.randn(shape) for shape in shapes]


@port(lambda scale: normal((16 * scale, 512, 32, 2), (512, 32, 2)))
def rope(x: Tensor, turns: Tensor) -> Tensor:
    return torch.view_as_real(torch.view_as_complex(x) * torch.view_as_complex(turns))


def _points_and_groups(scale: int) -> list[Tensor]:
    groups = torch.randint(1024, (4 * scale, 256, 32), dtype=torch.int32)
    return [torch.randn(4 * scale, 32, 1024), groups]


@port(_points_and_groups)
def group_points(features: Tensor, groups: Tensor) -> Tensor:
    batch, channels, _ = features.shape
    places = groups.long().view(batch, 1, -1).expand(-1, channels, -1)
    return features.gather(2, places).unflatten(2, groups.shape[1:])


@port(lambda scale: normal(*[(2 * scale, 2048, 3)] * 2))
def chamfer(points: Tensor, others: Tensor) -> Tensor:
    with torch.no_grad():
        nearest = torch.cdist(points, others).argmin(2, keepdim=True)
    return (points - others.take_along_dim(nearest, 1)).square().sum(2)


def _sequences(scale: int) -> list[Tensor]:
    steps = 256 * scale
    u, delta, b, c, d = normal(*[(2, 128, steps)] * 2, *[(2, steps, 16)] * 2, 128)
    return [u, delta, -torch.rand(128, 16), b, c, d]


@port(_sequences)
def selective_scan(u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    delta, state, results = F.softplus(delta), torch.zeros(()), []
    by_step = delta[..., None].unbind(2), (delta * u)[..., None].unbind(2)
    for step, signal, into, out_of in zip(*by_step, b.split(1, 1), c.split(1, 1), strict=True):
        state = torch.exp(step * a) * state + signal * into
        results.append((state * out_of).sum(2))
    return torch.stack(results, 2) + d[:, None] * u


def _gaussians(scale: int, side: int = 128) -> list[Tensor]:
    """The last two arrays list the Gaussians that lie near each tile."""
    count, starts = 1000 * scale, torch.arange(0, side, _TILE)
    centres = torch.rand(count, 2) * side
    middles = torch.cartesian_prod(starts, starts).flip(1) + _TILE / 2
    is_near = (centres - middles[:, None]).abs().amax(2) < 20
    conics = torch.tensor([0.05, 0, 0.05]) + torch.rand(count, 3) / 100
    lists = F.pad(is_near.sum(1).cumsum(0), (1, 0)), is_near.nonzero()[:, 1].contiguous()
    return [centres, conics, torch.rand(count), torch.rand(count, 3), *lists]


@port(_gaussians, H=128, W=128)
def splat(*inputs: Tensor, H: int, W: int) -> Tensor:
    centres, conics, opacities, colours, starts, order = inputs
    rows, columns = torch.cartesian_prod(*[torch.arange(_TILE)] * 2)[:, :, None].unbind(1)
    corners = itertools.product(range(0, H, _TILE), range(0, W, _TILE))
    tiles = []
    for (top, left), near in zip(corners, order.tensor_split(starts[1:-1]), strict=True):
        (x, y), (xx, xy, yy) = centres[near].T, conics[near].T
        across, down = x - (left + columns), y - (top + rows)
        power = -0.5 * (xx * across * across + yy * down * down) - xy * across * down
        alpha = (opacities[near] * power.exp()).clamp(max=0.99)
        alpha = alpha.where(alpha >= 1 / 255, 0)
        light = (1 - alpha).cumprod(1)
        tiles.append((alpha / (1 - alpha) * light.where(light >= 1e-4, 0)) @ colours[near])
    image = torch.stack(tiles).view(H // _TILE, W // _TILE, _TILE, _TILE, 3)
    return image.transpose(1, 2).reshape(H, W, 3)


@port(lambda scale: [torch.randn(200, 8 * scale, 32), torch.randint(1, 32, (8 * scale, 40))])
def ctc(scores: Tensor, labels: Tensor) -> Tensor:
    lengths = [[count] * len(labels) for count in (len(scores), labels.shape[1])]
    return F.ctc_loss(scores.log_softmax(2), labels, *lengths, reduction="none")


@port(lambda scale: normal((2 * scale, 32, 64, 64), (4, 4)), up=2, down=1, pad=2)
def upfirdn(x: Tensor, taps: Tensor, up: int, down: int, pad: int) -> Tensor:
    batch, channels, height, width = x.shape
    spread = F.pad(x.view(batch, channels, height, 1, width, 1), (0, up - 1, 0, 0, 0, up - 1))
    spread = spread.view(batch, channels, height * up, width * up)
    return F.conv2d(spread, taps.expand(channels, 1, -1, -1), None, down, pad, groups=channels)


@port(lambda scale: normal(*[(scale, 4, 512, 64)] * 3))
def attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(queries, keys, values)


@port(lambda scale: [torch.randn(128 * scale, 128), torch.rand(128 * scale, 128) / 5], steps=100)
def heat(start: Tensor, speed: Tensor, steps: int) -> Tensor:
    frames = [start]
    for _ in range(steps):
        u = frames[-1]
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        inside = u[1:-1, 1:-1]
        frames.append(F.pad(inside + speed[1:-1, 1:-1] * (around - 4 * inside), (1, 1, 1, 1)))
    return torch.stack(frames)


@port(lambda scale: [-torch.rand(256), *normal(256, *[(4, 256 * scale, 256)] * 2)])
def wkv(decay: Tensor, bonus: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """With keys as small as these, it need not guard against overflow."""
    above, below, results = torch.zeros(()), torch.zeros(()), []
    weights, kept, extra = keys.exp(), decay.exp(), bonus.exp()
    for weight, term in zip(weights.unbind(1), (weights * values).unbind(1), strict=True):
        results.append((above + extra * term) / (below + extra * weight))
        above, below = kept * above + term, kept * below + weight
    return torch.stack(results, 1)


@port(lambda scale: normal(*[(2 * scale, 32, 48, 64)] * 2), reach=4)
def correlation(first: Tensor, second: Tensor, reach: int) -> Tensor:
    padded, (height, width), side = F.pad(second, [reach] * 4), first.shape[2:], 2 * reach + 1
    shifts = itertools.product(range(side), repeat=2)
    planes = [(first * padded[..., i : i + height, j : j + width]).mean(1) for i, j in shifts]
    return torch.stack(planes, 1).unflatten(1, (side, side))


@port(lambda scale: [torch.rand(32, 128 * scale, 128)])
def soft_dtw(costs: Tensor) -> Tensor:
    """It goes along the table's diagonals, whose cells are independent."""
    batch, n, m = costs.shape
    skewed = F.pad(costs, (0, n), value=1e9).flatten(1)[:, :-n].view(batch, n, n + m - 1)
    last = torch.full((batch, n + 1), 1e9, dtype=costs.dtype)
    earlier = F.pad(last[:, 1:], (1, 0))
    for diagonal in skewed.unbind(2):
        choices = torch.stack([earlier[:, :-1], last[:, :-1], last[:, 1:]])
        earlier, last = last, F.pad(diagonal - (-choices).logsumexp(0), (1, 0), value=1e9)
    return last[:, -1]
