"""Arrays of frameworks that we do not know: DLPack, buffers, and adapters from other packages."""

import array
import ctypes
import gc
import mmap
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from operators import kernels

import mobula


class Exporter:
    """It has nothing but DLPack."""

    def __init__(self, inner, is_old=False):
        self.inner, self.is_old = inner, is_old

    def __dlpack__(self, **options):
        if self.is_old and options:
            raise TypeError("takes no keywords")
        return self.inner.__dlpack__(**options)

    def __dlpack_device__(self):
        return 1, 0


@pytest.mark.parametrize(
    "make",
    [
        lambda values: array.array("f", values),
        lambda values: (ctypes.c_float * 3)(*values),
        lambda values: memoryview(array.array("f", np.repeat(values, 2)))[::2],
    ],
)
def test_a_buffer_is_read_and_written(make):
    x, out = make([1, 2, 3]), make([0, 0, 0])
    kernels.mul(3, x, x, out)
    assert list(out) == [1, 4, 9]


def test_bytes_are_read_only_and_a_mapping_can_be_closed_afterwards():
    with mmap.mmap(-1, 2) as out:
        kernels.mul(2, b"\2\3", bytearray(b"\4\5"), out)
        assert out[:] == bytes([8, 15])
    with pytest.raises(ValueError, match="'out' is read-only"):
        kernels.mul(1, b"a", b"a", b"a")


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("place", [np.s_[:], np.s_[::-1, 1::2], np.s_[:0], np.s_[1, 1, ...]])
def test_dlpack_is_read_written_and_released(is_old, place):
    x, out = np.arange(12.0).reshape(3, 4), np.zeros((3, 4))
    expected, view = out.copy(), out[place]
    expected[place] = x[place] ** 2
    kernels.mul(view.size, Exporter(x[place], is_old), x[place], Exporter(view, is_old))
    assert_array_equal(out, expected)
    watch, view = weakref.ref(view), None
    gc.collect()
    assert watch() is None


@pytest.mark.needs("torch")
def test_dlpack_carries_bfloat16_and_its_refusals():
    import torch

    x, out = torch.tensor([[1.5, 3], [0, 0]], dtype=torch.bfloat16)
    kernels.mul(2, *map(Exporter, (x, x, out)))
    assert out.tolist() == [2.25, 9]
    with pytest.raises(ValueError, match=r"'x' cannot be exported through DLPack: .*gradient"):
        kernels.exp(1, Exporter(torch.ones(1, requires_grad=True)), out)


def test_what_is_no_array_or_must_not_be_written_is_refused():
    x = np.ones(1, np.float32)
    with pytest.raises(ValueError, match=r"'y' (is read-only|cannot be exported)"):
        kernels.exp(1, x, Exporter(np.frombuffer(bytes(4), np.float32)))
    with pytest.raises(TypeError, match="complex128"):
        kernels.exp(1, Exporter(x.astype(complex)), x)
    for value in (np.float32(1), ctypes.c_float(1), ctypes.pointer(ctypes.c_float()), Exporter):
        with pytest.raises(TypeError, match="'x' must be an array"):
            kernels.exp(1, value, x)


def test_a_gpus_dlpack_runs_the_gpus_kernel(emulator):
    from mobula_ops._memory import foreign

    class OnGpu(Exporter):
        def __dlpack__(self, stream, **options):
            assert stream == 1
            capsule = self.inner.__dlpack__()
            foreign._Tensor.from_address(
                foreign.capsule_pointer(capsule, b"dltensor")
            ).device_type = 2
            return capsule

        def __dlpack_device__(self):
            return 2, 0

    kernel = mobula.load_source("MOBULA_KERNEL f_kernel(int n, int* y) { *y = USING_CUDA; }").f
    out = np.zeros(4, np.int32)
    kernel(1, OnGpu(out))
    assert out[0] == 1
    with pytest.raises(ValueError, match="on a GPU and not contiguous"):
        kernel(1, OnGpu(out[::2]))


def test_another_package_adds_an_adapter_and_a_broken_one_is_named(python, write):
    write("toy-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: toy\nVersion: 1\n")
    entries = "[mobula_ops.adapters]\ntoy = toy_glue:ADAPTER\nbroken = nowhere:ADAPTER\n"
    write("toy-1.dist-info/entry_points.txt", entries)
    write("toy.py", "class Array:\n    def __init__(self, data): self.data, self.pull = data, None")
    write(
        "toy_glue.py",
        """
        import mobula, toy

        class Adapter(mobula.glue.HostAdapter):
            name, array_type = "Toy", toy.Array
            def view(self, array): return array.data
            def wrap(self, values): return toy.Array(values)
            def record(self, step, inputs):
                outputs = [self.wrap(y) for y in step.forward([x.data for x in inputs])]
                outputs[0].pull = lambda dy: step.backward([dy], [True] * len(inputs))
                return outputs

        ADAPTER = Adapter()
        """,
    )
    script = """
        import sys, numpy as np, mobula, toy
        from operators import Mul, kernels
        x = toy.Array(np.array([2.0, 3.0]))
        print("toy_glue" in sys.modules, end=" ")
        y = Mul(x, x)
        kernels.mul(2, y, x, y)
        print(y.data, y.pull(1)[0])
        sys.modules.update(dict.fromkeys(["torch", "mxnet", "jax", "megengine"]))
        report = mobula.testing.check(mobula.op.register(type("Copy", (), {
            "infer_shape": lambda self, s: (s, s), "forward": lambda self, x: x})), x.data)
        print(report["Toy on cpu"].outcome, report["broken"].outcome)
    """
    assert python(script) == "False [ 8. 27.] [2. 3.]\npassed skipped"
    assert "The adapter for broken is ignored" in python.stderr
