"""Lists in the place of the arrays that an operator writes."""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from emulation import emulating
from gpu_model import counted

import mobula
from mobula.testing import to_numpy
from mobula_ops._build.gpu_toolchain import gpu_settings
from mobula_ops._build.toolchain import current_settings
from mobula_ops._dtypes import FLOAT32
from mobula_ops._operators import lists

ON_GPU_TOO = True
SHAPES = [(3,), (2, 5), (0,), (), (70_000,), *[(40, 50)] * 70]
step = mobula.from_kernel(
    """
template <typename T>
MOBULA_KERNEL step_kernel(int64_t n, T* p, const T* g, const T* scale, T lr, int8_t times = 1) {
  parfor(n, [&](int64_t i) {
    CHECK(g[i] < 100) << "too steep";
    p[i] -= lr * times * scale[0] * g[i];
  });
}""",
    "p[*n], g[*n], scale[1] -> p",
    publish=False,
)


def samples(dtype="f4", shapes=SHAPES, seed=0):
    random = np.random.default_rng(seed)
    return [np.asarray(random.integers(-9, 9, shape), dtype) for shape in shapes]


@pytest.fixture
def only_natively():
    with mock.patch.object(lists, "in_order", side_effect=AssertionError("ran in Python")):
        yield


def test_each_item_is_written_and_other_inputs_may_be_shared(framework):
    shapes = SHAPES[:2] if "mxnet" in framework.name else SHAPES
    p, g = samples(shapes=shapes), samples(shapes=shapes, seed=1)
    given, gradients = ([*map(framework.array, x)] for x in (p, g))
    scale = framework.array(np.full(1, 2, "f4"))
    first = step(given, gradients, scale, lr=0.5)
    found = step(tuple(first), gradients, scale, lr=2, times=3)
    assert type(found) is list
    for y, old, slope in zip(found, p, g, strict=True):
        np.testing.assert_array_equal(to_numpy(y), old - 13 * slope)


@pytest.mark.usefixtures("only_natively")
@pytest.mark.parametrize("threads", [1, 3])
def test_one_native_call_serves_mixed_dtypes_and_changing_numbers(threads):
    p, g = (samples("f4", seed=k) + samples("f2", seed=k) + samples("i4", seed=k) for k in (0, 1))
    expected = [x - 7 * y for x, y in zip(p, g, strict=True)]
    scales = [np.ones(1, x.dtype) for x in p]
    with mobula.config.TempConfig(HOST_NUM_THREADS=threads):
        for lr, times in ((1, 1), (2, 3)):
            found = step(p, g, scales, lr=lr, times=times)
    assert all(y is x for y, x in zip(found, p, strict=True))
    for x, y in zip(p, expected, strict=True):
        np.testing.assert_array_equal(x, y)


def test_a_gpu_gives_many_small_items_one_launch():
    with emulating("counting_nvcc") as cupy:
        shapes = [(n,) for n in range(1, 600, 3)]
        p, g = ([*map(cupy.asarray, samples(shapes=shapes, seed=k))] for k in (0, 1))
        expected = [x.get() - y.get() for x, y in zip(p, g, strict=True)]
        found = counted(cupy, lambda: step(p, g, cupy.asarray(np.ones(1, "f4")), lr=1), [])
    assert 1 <= len(found.launches) <= 5
    for x, y in zip(p, expected, strict=True):
        np.testing.assert_array_equal(x.get(), y)


@pytest.mark.needs("nvcc")
def test_nvcc_compiles_the_function_for_many_items():
    settings = gpu_settings(current_settings(), "sm_90")._replace(for_lists=True)
    kernel = step._mobula_declared.forward.kernel
    library, _ = kernel._units["cuda"].compiled(kernel._signature, [FLOAT32], settings)
    assert b"for_each_item" in library.path.read_bytes()


def test_items_that_share_memory_run_in_order_and_strided_ones_are_written():
    x, one = np.ones(6), np.ones(1)
    step([x[:4], x[2:], x[::2]], [np.ones(4), x[:4], np.ones(3)], one, lr=1)
    assert x.tolist() == [-1, 0, -1, 0, 0, 1]


def test_every_item_is_checked_before_any_is_written():
    p, one, frozen = [np.ones(2), np.ones(3)], np.ones(1), np.ones(3)
    frozen.flags.writeable = False
    g = [x.copy() for x in p]
    step([x.copy() for x in p], g, one, lr=1, times=1)
    for text, mistake in {
        "item 1 of the lists.*'g'": lambda: step(p, [g[0], g[0]], one, lr=1),
        "item 1 of the lists.*read-only": lambda: step([p[0], frozen], g, one, lr=1),
        "item 1 of the lists.*float32": lambda: step(p, [g[0], g[1].astype("f4")], one, lr=1),
        "item 1 of 'g' is None": lambda: step(p, [g[0], None], one, lr=1),
        "'p' has 2, 'g' has 1": lambda: step(p, g[:1], one, lr=1),
        "'p', which is written, must be one too": lambda: step(p[0], g, one, lr=1),
        "does not fit int8": lambda: step(p, g, one, lr=1, times=300),
    }.items():
        with pytest.raises(mobula.MobulaError, match=text):
            mistake()
    assert all((x == 1).all() for x in p)
    assert step([], [], one, lr=1) == []


@pytest.mark.usefixtures("only_natively")
def test_a_failed_check_names_its_item():
    g = samples()
    g[30][1, 1] = 100
    with pytest.raises(mobula.KernelError, match=r"(?s)item 30: .*too steep"):
        step(samples(), g, np.ones(1, "f4"), lr=1)


def test_new_outputs_come_as_lists_and_each_item_has_its_own_seed():
    shake = mobula.from_kernel(
        """MOBULA_KERNEL shake_kernel(int n, float* p, float* old, Random r) {
          parfor(n, [&](int i) { old[i] = p[i], p[i] = r.at(i).uniform<float>(); });
        }""",
        "p[n] -> p, old[n]",
        publish=False,
    )
    p, old = shake([np.ones(9, "f4"), np.zeros(9, "f4")])
    assert [x.sum() for x in old] == [9, 0]
    assert (p[0] != p[1]).all()
    np.testing.assert_array_equal(shake(p, seed=[1, 2])[0][1], shake(old[0], seed=2)[0])


def test_a_class_takes_lists_too():
    @mobula.op.register
    class Double:
        mutates = ("x",)

        def forward(self, x):
            x *= 2

        def infer_shape(self, shapes):
            return shapes, []

    arrays = [np.ones(2), np.ones(1)]
    assert Double(arrays) is None
    assert [x.tolist() for x in arrays] == [[2, 2], [2]]


@pytest.mark.needs("torch")
def test_torch_moves_each_version_counter_and_refuses_gradients(request):
    import torch

    p = [torch.nn.Parameter(torch.ones(n)) for n in (2, 3)]
    arguments = p, [torch.ones(2), torch.ones(3)], torch.ones(1)
    squares = [(x * x).sum() for x in p]
    with pytest.raises(mobula.OperatorError, match="no_grad"):
        step(*arguments, lr=1)
    step(torch.ones(1), torch.ones(1), torch.ones(1), lr=1)  # This starts the native launcher.
    request.getfixturevalue("only_natively")
    with torch.no_grad():
        step(*arguments, lr=1)
    for x, square in zip(p, squares, strict=True):
        assert not x.any()
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            square.backward()


@pytest.mark.needs("torch")
def test_a_graph_has_a_node_for_each_item():
    import torch

    function = lambda p, g: step(p, g, torch.ones(1), lr=2)  # noqa: E731
    p, g = ([torch.ones(2), torch.ones(3)] for _ in range(2))
    found = torch.compile(function, backend="aot_eager", fullgraph=True)(p, g)
    assert [x.tolist() for x in p] == [x.tolist() for x in found] == [[-1, -1], [-1, -1, -1]]


@pytest.mark.needs("torch")
def test_the_examples_optimiser_follows_torchs_through_a_schedule_and_a_checkpoint():
    import torch

    with mock.patch.object(sys, "path", [str(Path(__file__).parents[1] / "examples"), *sys.path]):
        from fused_adamw import FusedAdamW

    def trained(kind):
        params = [torch.nn.Parameter(torch.tensor(x)) for x in samples("f8", SHAPES[:4])]
        optimiser = kind(params, lr=0.1, betas=(0.8, 0.9))
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.5)
        for k in range(4):
            optimiser.zero_grad()
            optimiser.step(lambda k=k: sum(p.sin().sum() for p in params[k % 2 :]).backward())
            schedule.step()
            optimiser.load_state_dict(optimiser.state_dict())
        return params

    torch.testing.assert_close(trained(FusedAdamW), trained(torch.optim.AdamW))
