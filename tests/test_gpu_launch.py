"""Geometry, streams, devices and guards, against the emulator's log."""

import ctypes
import os

import numpy as np
import pytest
from gpu_sources import PLAIN, TOGETHER
from hypothesis import given
from hypothesis import strategies as st
from operators import Mul

import mobula

geometry = mobula.load_source("""
#include <mobula/gpu/geometry.h>
namespace gpu = mobula_detail::gpu;
MOBULA_FUNC void lay_out(uint64_t most, int processors, bool has_barrier, int* out) {
  const gpu::Geometry shape = gpu::geometry(most, processors, has_barrier);
  out[0] = shape.blocks, out[1] = shape.block, out[2] = shape.threads;
}
MOBULA_FUNC int64_t last_index(int64_t n, int threads, int id) {
  int64_t last = -1;
  const auto body = [&](int64_t i) { last = i; };
  gpu::grid_stride<int64_t>(n, threads, id, body);
  return last;
}
""")


@given(st.integers(1, 2**64 - 1) | st.integers(1, 70_000), st.integers(1, 1000), st.booleans())
def test_the_geometry_is_legal_and_wastes_less_than_a_block(most, processors, has_barrier):
    out = np.zeros(3, np.int32)
    geometry.lay_out(most, processors, has_barrier, out)
    blocks, block, threads = out.tolist()
    assert 1 <= threads <= most
    assert (blocks - 1) * block < threads <= blocks * block
    assert block <= 512
    assert blocks == 1 if has_barrier else threads >= min(most, 2048 * processors)


@given(st.integers(0, 2**36), st.integers(2**20, 2**31 - 1), st.integers(0, 2**20 - 1))
def test_the_stride_reaches_the_end_of_a_64_bit_count(n, threads, thread):
    assert geometry.last_index(n, threads, thread) == max(
        range(thread, n, threads)[-1:], default=-1
    )


def ones(cupy, device=0, size=4):
    with cupy.cuda.Device(device):
        return cupy.asarray(np.ones(size, np.float32))


def test_a_launch_goes_to_the_arrays_device_and_its_current_stream_without_waiting(
    emulator, launch_log
):
    x = ones(emulator, device=2, size=300)
    emulator.current.streams.update({0: 10, 2: 12})
    PLAIN.mul(300, x, x, x)
    emulator.current.streams[2] = 22
    assert Mul(x, x).device.id == 2
    launches = [f"launch 2 x 256 on device 2, stream {stream}" for stream in (12, 22)]
    assert launch_log()[:3] == ["device 2", launches[0], "device 0"]
    assert launch_log()[3:] == ["device 2", launches[1], "with separate inputs", "device 0"]


def test_inputs_count_as_separate_only_if_no_output_shares_any_of_their_memory(
    emulator, launch_log
):
    x = ones(emulator, size=9)
    for start, is_separate in ((4, True), (0, False)):
        PLAIN.mul(4, x[:4], x[:4], x[start : start + 4])
        assert (launch_log()[-1] == "with separate inputs") is is_separate
    PLAIN.mul(1, x[:4], x[5:], x[3:5])
    assert launch_log()[-1].startswith("launch")


def test_a_call_whose_output_is_empty_launches_nothing(emulator, launch_log):
    x = ones(emulator)
    PLAIN.mul(0, x, x, x[:0])
    assert launch_log() == []


def test_debug_mode_and_private_streams_wait(emulator, launch_log, monkeypatch):
    x = ones(emulator)
    with mobula.config.TempConfig(DEBUG=True):
        PLAIN.mul(4, x, x, x)
    monkeypatch.setattr("mobula_ops.glue.cupy_adapter.ADAPTER.has_private_streams", True)
    PLAIN.mul(4, x, x, x)
    assert launch_log()[1::2] == ["wait for stream 0"] * 2


def test_a_kernel_whose_threads_join_their_values_still_gets_many_blocks(emulator, launch_log):
    x, place = emulator.asarray(np.arange(2000, dtype="f4") % 1500), emulator.zeros(1, np.int32)
    TOGETHER.argmax(2000, x, place)
    assert launch_log()[0] == "launch 8 x 256 on device 0, stream 0"
    assert place.tolist() == [1499]


def test_a_strided_output_is_written_back(emulator):
    x = 3 * ones(emulator)
    PLAIN.mul(2, x[::2], x[::2], x[1::2])
    assert x.tolist() == [3, 9, 3, 9]


def test_a_runtime_error_raises(emulator):
    x = ones(emulator, device=9)
    with pytest.raises(mobula.KernelError, match=r"mul\(\): CUDA error 101: invalid device"):
        PLAIN.mul(4, x, x, x)


def test_a_failure_that_lands_after_its_call_is_raised_by_the_next_one(
    emulator, monkeypatch, launch_log
):
    with monkeypatch.context() as still_running:
        still_running.setattr("mobula_ops._kernels.reports.raise_pending", lambda: None)
        PLAIN.fail(4, 1, ones(emulator))
        PLAIN.fail(4, 2, ones(emulator))
    with pytest.raises(mobula.KernelError, match=r"an earlier one: <string>:28: .*element 3"):
        PLAIN.on_host(np.ones(1, np.float32))
    assert PLAIN.on_host(np.ones(1, np.float32)) == 1
    assert launch_log()[-1] == "wait for all"


def test_the_last_kernels_failure_fails_the_program_and_never_a_forked_child(emulator, python):
    code = """
        import os, sys
        from unittest import mock
        sys.path.insert(0, sys.argv[1])
        import cupy, mobula, numpy as np
        from gpu_sources import PLAIN

        mobula.config.NVCC = os.path.join(sys.argv[1], "nvcc")
        mock.patch("mobula_ops._memory.driver.architecture", lambda number: "sm_90").start()
        with mock.patch("mobula_ops._kernels.reports.raise_pending"):
            PLAIN.fail(4, 1, cupy.asarray(np.ones(4, np.float32)))
        if not os.fork():
            print(PLAIN.on_host(np.ones(1, np.float32)))
            sys.exit()
        print(os.wait()[1] or "")
    """
    assert float(python.finish(python.start(code, os.path.dirname(emulator.__file__)), 1)) == 1
    assert python.stderr.count("KernelError: A GPU kernel failed") == 1


@pytest.fixture
def under_xla(emulator, python):
    """Runs some code in which XLA's CPU runs the GPU's kernels."""
    # It has no stream, so the handler must not ask for one.
    start = """
        import sys
        import jax, mobula
        from mobula_ops._memory import driver
        from mobula_ops.glue.jax import ffi

        mobula.config.NVCC, driver.architecture = sys.argv[1], lambda number: "sm_90"
        ffi.PLATFORMS["cpu"] = "cpu", ffi.PLATFORMS["cuda"][1]
        handler, keep = ffi._handler()
        ffi._handler = lambda: (handler, lambda *words: keep(*words[:4], False, words[5]))
    """
    return lambda code: python(
        start + code, os.path.join(os.path.dirname(emulator.__file__), "nvcc")
    )


@pytest.mark.needs("jax")
def test_a_failure_under_jit_is_raised_though_no_python_runs(under_xla):
    code = """
        from gpu_sources import TAKE

        step = jax.jit(mobula.from_kernel(TAKE, "x[m], at[n] -> y[n]"))
        for middle in (99, 1):
            try:
                print(step(jax.numpy.arange(3.0), jax.numpy.array([2, middle, 0])).tolist())
            except jax.errors.JaxRuntimeError as error:
                print(error)
    """
    failure, result = under_xla(code).splitlines()
    assert failure.endswith("(99 vs. 3): bad index")
    assert result == "[2.0, 1.0, 0.0]"


@pytest.mark.needs("jax")
def test_xla_runs_a_gradient_whose_tapes_a_parameter_sizes_without_python(under_xla):
    code = """
        from gpu_sources import BOUNDED, chain_operator

        op, x = chain_operator(BOUNDED["a parameter"]), jax.numpy.zeros((300, 1))
        for steps in (3, 500):
            gradient = jax.jit(jax.grad(lambda x: op(x, steps=steps).sum()))
            print("callback" in gradient.lower(x).as_text(), *{*gradient(x).ravel().tolist()})
    """
    assert under_xla(code).splitlines() == ["False 3.0", "False 500.0"]


def test_mixed_devices_name_both_parameters(emulator):
    first, second = ones(emulator), ones(emulator, device=1)
    with pytest.raises(ValueError, match="'out' is on cuda:1, but 'a' is on cuda:0"):
        PLAIN.mul(4, first, first, second)
    with pytest.raises(ValueError, match="'b' is on cpu, but 'a' is on cuda:0"):
        PLAIN.mul(4, first, first.get(), first)
    with pytest.raises(ValueError, match="'a' is on cuda:0 and 'b' is on cuda:1"):
        Mul(first, second)


def test_a_host_function_takes_device_memory_only_if_it_asks_for_the_stream(emulator):
    x = ones(emulator)
    with pytest.raises(ValueError, match=r"on_host\(\) is a MOBULA_FUNC.*`Stream stream`"):
        PLAIN.on_host(x)
    emulator.current.streams[0] = 77
    assert (PLAIN.launcher(x), PLAIN.launcher(x=x.get())) == (77, 0)


def test_host_structs_and_differing_declarations_are_refused(emulator):
    kernels = mobula.load_source("""struct Pair { int a, b; };
        MOBULA_KERNEL paired_kernel(int n, Pair* p, float* x) {}
        #if USING_CUDA
        MOBULA_KERNEL other_kernel(int64_t n, float* x) {}
        #else
        MOBULA_KERNEL other_kernel(int n, float* x) {}
        #endif""")
    fields = [("a", ctypes.c_int), ("b", ctypes.c_int)]
    mobula.glue.register_cstruct("Pair", type("Pair", (ctypes.Structure,), {"_fields_": fields}))
    with pytest.raises(ValueError, match="'p' points to a struct in host memory"):
        kernels.paired(1, (1, 2), ones(emulator))
    with pytest.raises(mobula.CompileError, match="other parameters for cuda"):
        kernels.other(1, ones(emulator))


def test_cupy_has_vjp_like_numpy(emulator):
    y, pullback = mobula.vjp(Mul, 2 * ones(emulator), 3 * ones(emulator))
    results = [y, *pullback(1)]
    assert [(type(x), x[0]) for x in results] == [(emulator.ndarray, v) for v in (6, 3, 2)]
