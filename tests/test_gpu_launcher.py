"""The native launcher on CUDA tensors. These point to host memory, and the emulator runs them."""

import ctypes

import numpy as np
import pytest
from gpu_sources import PLAIN

import mobula
from mobula_ops._kernels.kernel import Kernel, _native

torch = pytest.importorskip("torch")
from mobula_ops.glue.torch import internals, tensors  # noqa: E402

pytestmark = pytest.mark.skipif(not internals.launcher_functions(), reason="torch is too old")
StreamFunction = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_int64)
)


def on_gpu(array, number=0):
    device = torch.device("cuda", number)
    storage = torch._C._construct_storage_from_data_pointer(array.ctypes.data, device, array.nbytes)
    layout = {"dtype": torch.float32, "size": array.shape, "stride": (1,), "storage_offset": 0}
    return torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(layout, storage)


@pytest.fixture
def streams(emulator, monkeypatch):
    """The current stream of each device. Asking torch for it would need a driver."""
    current = {0: 10, 1: 11}

    @StreamFunction
    def read_stream(_kind, number, result):
        result[0] = current[number]
        return 0

    functions = internals.launcher_functions()
    functions[1] = ctypes.cast(read_stream, ctypes.c_void_p).value
    monkeypatch.setattr(internals, "current_stream", current.get)
    monkeypatch.setattr("mobula_ops._kernels.launcher.pending_readers", [])
    _native.launcher.read_tensors(
        tensors.PLAIN_CLASSES, functions, tensors.guard, internals.FORWARD_LEVEL
    )
    yield current
    tensors._connect(_native.launcher)


@pytest.fixture
def launches(streams, tmp_path, monkeypatch):
    """Gives the launches since it was last called. None of them may go through Python's path."""
    path = tmp_path / "log"
    monkeypatch.setenv("EMULATOR_LOG", str(path))
    monkeypatch.setattr(Kernel, "_launch", None)

    def read():
        lines = path.read_text().splitlines()
        path.unlink()
        return [line.partition(" on ")[2] or line for line in lines if line[:6] != "device"]

    return read


def test_each_call_goes_to_its_tensors_device_and_the_current_stream(streams, launches):
    a, out = np.float32([1, 2, 3]), np.zeros(3, np.float32)
    for number, stream in ((0, 10), (1, 11), (0, 77)):
        streams[number], y = stream, on_gpu(out, number)
        PLAIN.mul(3, on_gpu(a, number), on_gpu(a, number), y)
        assert launches() == [f"device {number}, stream {stream}", "with separate inputs"]
        assert (out.tolist(), y._version) == ([1, 4, 9], 1)
    PLAIN.mul(3, on_gpu(a), on_gpu(out), on_gpu(a))
    assert (a.tolist(), launches()) == ([1, 8, 27], ["device 0, stream 77"])


def test_a_pattern_for_one_device_takes_no_tensor_of_another(launches):
    a = np.ones(3, np.float32)
    PLAIN.mul(3, *[on_gpu(a)] * 3)
    PLAIN.mul(3, *[torch.ones(3)] * 3)
    assert len(launches()) == 1
    for other, place in ((on_gpu(a, 1), "cuda:1"), (torch.ones(3), "cpu")):
        with pytest.raises(ValueError, match=f"'b' is on {place}, but 'a' is on cuda:0"):
            PLAIN.mul(3, on_gpu(a), other, on_gpu(a))


def test_a_failure_is_raised_by_the_next_call(launches):
    x = on_gpu(kept := np.ones(3, np.float32))
    PLAIN.fail(3, 1, x)
    with pytest.raises(mobula.KernelError, match=r"an earlier one: <string>:28: .*element 2"):
        PLAIN.fail(3, 0, x)
    assert kept.all()


def test_an_operators_key_tells_devices_apart_and_respects_their_autocast(streams):
    a, key_of = np.ones(3, np.float32), _native.launcher.key_of_tensors
    places = on_gpu(a), on_gpu(a, 1), torch.ones(3)
    assert len({key_of([x, x]) for x in places} - {None}) == 3
    assert key_of(places[:2]) is key_of(places[::2]) is None
    torch.set_autocast_enabled("cuda", True)
    try:
        assert [key_of([x]) is None for x in places] == [True, True, False]
    finally:
        torch.set_autocast_enabled("cuda", False)
