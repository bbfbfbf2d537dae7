"""What only a real GPU can show. Run with `pytest -m gpu`."""

import pytest
from conftest import ROOT
from gpu_sources import PLAIN
from operators import Mul

import mobula

torch = pytest.importorskip("torch")

pytestmark = [pytest.mark.gpu, pytest.mark.needs("torch on a GPU")]


def full(value, size=1 << 20):
    return torch.full((size,), float(value), device="cuda")


def test_a_side_stream_orders_the_kernel_when_the_cache_is_warm():
    x = full(0)
    Mul(x, x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(500_000_000)
        x.fill_(3)
        y = Mul(x, x)
        assert not torch.cuda.current_stream().query()
        assert set(y.tolist()) == {9}


def test_a_captured_graph_replays_with_new_inputs_and_reports_each_failure():
    x, graph = full(2), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = Mul(x, x)
        PLAIN.fail(4, 1, x)
    for value in (3, 4):
        x.fill_(value)
        graph.replay()
        assert set(y.tolist()) == {value * value}
        with pytest.raises(mobula.KernelError, match=f"element 3 is {value}"):
            Mul(x, x)


def test_a_count_above_2_to_the_31_reaches_the_last_element():
    x = torch.full((2**31 + 77,), 3, dtype=torch.uint8, device="cuda")
    PLAIN.mul(x.numel(), x, x, x)
    assert (x.min().item(), x.max().item()) == (9, 9)


def test_bfloat16_and_strided_tensors_match_torch():
    x = torch.randn(64, 33, device="cuda", dtype=torch.bfloat16).t()
    assert torch.equal(Mul(x, x), x * x)


def test_a_compiled_graph_runs_on_the_gpu():
    x = full(3, 8).requires_grad_()
    torch.compile(lambda v: Mul(v, v + 1).sum(), fullgraph=True)(x).backward()
    assert set(x.grad.tolist()) == {7}


def test_the_example_of_plain_cuda_sums_rows():
    x, out = torch.randn(37, 1001, device="cuda"), full(0, 37)
    mobula.load_file(ROOT / "examples/WarpSum/WarpSum.cpp").row_sums(x, out)
    torch.testing.assert_close(out, x.sum(1), rtol=1e-4, atol=1e-4)


def test_the_arrays_device_is_used_and_the_current_one_is_kept():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x = full(3).to("cuda:1")
    assert (set(Mul(x, x).tolist()), torch.cuda.current_device()) == ({9}, 0)
