"""Wherever a framework runs forward again, backward gets forward's random numbers, or an error."""

import functools

import numpy as np
import pytest
from operators import SameShape

import mobula

torch = pytest.importorskip("torch")
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts  # noqa: E402

dropout = mobula.op.Dropout


@mobula.op.register
class OwnDropout(SameShape):
    """Draws from torch's generator itself."""

    hidden_outputs = 1

    def infer_shape(self, in_shape):
        return in_shape, [in_shape[0]] * 2

    def forward(self, x):
        mask = 2.0 * (torch.rand_like(x) < 0.5)
        return x * mask, mask

    def backward(self, dy):
        return dy * self.Y[1]


def noisy(x):
    """The random operator's own backward never runs."""
    ones = torch.ones_like(x)
    return x * dropout(ones)


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def assert_gradient_has_forwards_mask(function):
    """The function must compute sin(drop(exp(x)))."""
    results = []
    for _ in range(2):
        x = torch.zeros(8, 32, requires_grad=True)
        y = function(x)
        y.sum().backward()
        np.testing.assert_allclose(x.grad, (y != 0) * 2 * np.cos(2), rtol=1e-5)
        results.append(y)
    assert not torch.equal(*results)


def block(drop):
    return lambda x: drop(x.exp()).sin()


def refusal(reason):
    return pytest.raises(Exception, match=f"{reason}.*`seed=`")


@pytest.mark.parametrize("drop", [dropout, OwnDropout, noisy], ids=lambda f: f.__name__)
@pytest.mark.parametrize(
    "setting",
    [{"activation_memory_budget": b} for b in (0, 0.1, 0.5)] + [{"aggressive_recomputation": True}],
    ids=str,
)
def test_a_memory_budget_keeps_or_replays_each_draw(drop, setting):
    with torch._functorch.config.patch(setting):
        assert_gradient_has_forwards_mask(
            torch.compile(block(drop), backend="aot_eager_decomp_partition", fullgraph=True)
        )


@pytest.mark.parametrize("budget", [0, 0.1])
def test_inductor_does_so_beside_a_draw_of_its_own(budget):
    def function(x):
        return torch.rand_like(x).floor() + block(dropout)(x)

    with torch._functorch.config.patch(activation_memory_budget=budget):
        assert_gradient_has_forwards_mask(torch.compile(function, fullgraph=True))


@pytest.mark.parametrize("drop", [dropout, noisy], ids=lambda f: f.__name__)
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_must_preserve_the_generator_unless_it_is_compiled(drop, is_reentrant):
    def checkpointed(preserves, function=None):
        options = {"use_reentrant": is_reentrant, "preserve_rng_state": preserves}
        return lambda x: checkpoint(function or block(drop), x, **options)

    assert_gradient_has_forwards_mask(checkpointed(True))
    with refusal("a checkpoint with preserve_rng_state=False"):
        assert_gradient_has_forwards_mask(checkpointed(False))
    compiled = torch.compile(block(drop), backend="aot_eager", fullgraph=True)
    with refusal("a checkpoint with preserve_rng_state=False"):
        assert_gradient_has_forwards_mask(checkpointed(False, compiled))
    assert_gradient_has_forwards_mask(
        torch.compile(checkpointed(False), backend="aot_eager", fullgraph=True)
    )


def test_a_selective_checkpoint_that_skips_an_earlier_draw_is_refused():
    def function(x):
        return torch.rand_like(x).floor() + block(dropout)(x)

    def checkpointed(*kept):
        contexts = functools.partial(create_selective_checkpoint_contexts, [*kept])
        return lambda x: checkpoint(function, x, use_reentrant=False, context_fn=contexts)

    assert_gradient_has_forwards_mask(checkpointed())
    assert_gradient_has_forwards_mask(checkpointed(torch.ops.aten.randint.low))
    with refusal("a selective checkpoint"):
        assert_gradient_has_forwards_mask(checkpointed(torch.ops.aten.rand_like.default))


def in_cond(function):
    return lambda x, *others: torch.cond(x.sum() < 1, function, lambda v, *_: v + 1, (x, *others))


@pytest.mark.parametrize("drop", [dropout, OwnDropout, noisy], ids=lambda f: f.__name__)
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_cond_refuses_backward_through_a_draw_in_a_branch(drop, backend):
    function = torch.compile(in_cond(block(drop)), backend=backend, fullgraph=True)
    assert 0.3 < (function(torch.zeros(8, 32)) == 0).float().mean() < 0.7
    with refusal("torch.cond"):
        assert_gradient_has_forwards_mask(function)


def test_cond_takes_a_seed_from_outside_and_a_class_that_is_not_random():
    def branch(x, seed):
        return dropout(mobula.op.Softmax(x[..., None])[..., 0] * x.exp(), seed=seed).sin()

    def function(x):
        return in_cond(branch)(x, torch.randint(2**62, ()))

    assert_gradient_has_forwards_mask(torch.compile(function, backend="aot_eager", fullgraph=True))


def test_a_compiled_vmap_gives_each_item_the_same_numbers_or_refuses():
    def run(operator):
        function = torch.vmap(operator, randomness="same")
        return torch.compile(function, backend="aot_eager", fullgraph=True)(torch.ones(2, 64))

    assert torch.equal(*run(lambda x: mobula.op.Softmax(dropout(x))))
    with pytest.raises(mobula.OperatorError, match="OwnDropout draws from torch's generator"):
        run(OwnDropout)


@pytest.mark.needs("mxnet")
@pytest.mark.parametrize("is_forced", [False, True])
def test_mxnets_mirroring_keeps_the_seed(monkeypatch, is_forced):
    mx = mobula.glue.import_mxnet()
    monkeypatch.setenv("MXNET_BACKWARD_DO_MIRROR", str(int(not is_forced)))
    with mx.AttrScope(__force_mirroring__=str(is_forced)):
        symbol = mx.sym.sin(dropout(mx.sym.exp(mx.sym.var("x"))))
    gradient = mx.nd.zeros(256)
    executor = symbol.bind(mx.cpu(), [mx.nd.zeros(256)], [gradient])
    assert "custom_mirror" in executor.debug_str()
    y = executor.forward(is_train=True)[0].asnumpy()
    executor.backward(mx.nd.ones(256))
    np.testing.assert_allclose(gradient.asnumpy(), (y != 0) * 2 * np.cos(2), rtol=1e-5)


@pytest.mark.needs("jax")
def test_jax_checkpoint_draws_from_the_same_key():
    import jax

    function = jax.checkpoint(lambda x, key: jax.numpy.sin(dropout(jax.numpy.exp(x), seed=key)))
    y, pullback = jax.vjp(lambda x: function(x, jax.random.key(0)), np.zeros(256, np.float32))
    np.testing.assert_allclose(pullback(np.ones_like(y))[0], (y != 0) * 2 * np.cos(2), rtol=1e-5)
