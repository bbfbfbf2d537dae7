"""Uses the export of exported_ops.py. test_export_hosts.py runs this without the toolkit."""

import demo
import pytest
import torch


def reference(x, w, b=0, alpha=0.5):
    return alpha * x * x * w + b


def leaves(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


class Model(torch.nn.Module):
    def forward(self, x, w):
        y = demo.scale(x, w, alpha=2)
        return y, demo.pool(y.flatten().float(), k=3)[0]


torch.manual_seed(0)
x, w, b = leaves((4, 3), 3, 3)
torch.testing.assert_close(demo.scale(x.T.contiguous().T, w, b), reference(x, w, b))
assert torch.autograd.gradcheck(demo.scale, (x, w, b))
assert torch.autograd.gradcheck(lambda w: demo.scale(x.detach(), w, alpha=3), (w,))
torch.library.opcheck(torch.ops.demo.scale.default, (x, w, None, 2.0))

for model in (
    torch.compile(Model(), backend="aot_eager", dynamic=True, fullgraph=True),
    torch.export.export(Model(), (x, w), dynamic_shapes=({0: torch.export.Dim("n")}, {})).module(),
):
    (x,) = leaves((7, 3))
    y, sums = model(x, w)
    torch.testing.assert_close(y, expected := reference(x, w, alpha=2))
    torch.testing.assert_close(sums, expected.sum(1).float())
    gradients = [torch.autograd.grad(z.sum(), (x, w)) for z in (sums, expected)]
    torch.testing.assert_close(*gradients)

assert torch.autograd.gradcheck(lambda x, w: demo.blend(w, x, share=3), (x, w))
compiled = torch.compile(demo.blend, backend="aot_eager", fullgraph=True)
torch.testing.assert_close(compiled(x, 2.0), x + 1)
torch.testing.assert_close(demo.LayerNorm(x), torch.nn.functional.layer_norm(x, (3,)))

mapped = torch.vmap(demo.scale, (0, None))(x, w)
torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (mapped, reference(x, w))))


class Numbers(torch.nn.Module):
    def forward(self, x, alpha):
        return (
            demo.pool(x, k=x.shape[0] - 1)[0] + demo.blend(demo.scale(x, x, alpha=alpha), alpha)[0]
        )


shapes = {0: torch.export.Dim("n", min=3, max=99)}, None
compiled = torch.compile(Numbers(), backend="aot_eager", fullgraph=True)
stored = torch.export.export(Numbers(), (torch.ones(5), 2.0), dynamic_shapes=shapes).module()
for model, length, alpha in ((compiled, 5, 2.0), (compiled, 6, 4.0), (stored, 7, 2.0)):
    assert model(torch.ones(length), alpha).item() == length - 1 + alpha + alpha * alpha / 4

p = torch.ones(4, 2)
assert demo.step(column := p[:, 0], torch.arange(4.0), rate=1) is column
assert p.tolist() == [[1, 1], [0, 1], [-1, 1], [-2, 1]]
assert p._version > 0

ones = torch.ones(100, requires_grad=True)
noisy = demo.noise(ones)
assert torch.equal(*torch.autograd.grad(noisy.sum(), ones), noisy)
assert not torch.equal(noisy, demo.noise(ones))
assert torch.equal(demo.noise(ones, seed=2**64 - 1), demo.noise(ones, seed=2**64 - 1))
assert torch.equal(demo.noise(ones, seed=torch.tensor(7)), demo.noise(ones, seed=7))

(dx,) = torch.autograd.grad(demo.scale(x, w).sum(), x, create_graph=True)
for text, mistake in {
    r"scale\(\): 'w\[c\]' has the shape": lambda: demo.scale(x, w[:2]),
    "not exported for this call": lambda: demo.scale(x.half(), w.half()),
    "index 100": lambda: demo.take(ones, torch.tensor([100])),
    "no second derivatives": lambda: dx.sum().backward(),
    "no forward mode": lambda: torch.func.jvp(demo.square, (p,), (p,)),
    "no gradient for a parameter": lambda: demo.scale(x, w, alpha=w[0]),
    "writes in place": lambda: demo.step(ones, ones.detach() + 1, rate=1),
    "may share an address": lambda: demo.step(p[:1].expand(4, 2), p + 1, rate=1),
}.items():
    with pytest.raises((RuntimeError, ValueError), match=text):
        mistake()
print("passed")
