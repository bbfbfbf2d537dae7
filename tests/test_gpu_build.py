"""The real nvcc compiles and links, which needs no GPU."""

import logging
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from gpu_sources import PLAIN, TOGETHER

import mobula
from mobula.op_library import LIBRARY_DIR
from mobula_ops._build.gpu_toolchain import find_nvcc
from mobula_ops._loading.sources import Kernels
from mobula_ops._source.source import make_source

needs_nvcc = pytest.mark.needs("nvcc")


@pytest.fixture
def resources(caplog, tmp_path):
    """Builds a kernel afresh, and gives what ptxas says of its entry."""

    def build(kernel, dtype="float"):
        source = kernel._units.source
        folders = [folder for _, folder in source.folders]
        verbose = Kernels(make_source(source.text, source.path, ["-Xptxas=-v"], folders))
        choices = {t.name: 4 if t.value_type else dtype for t in kernel._signature.templates}
        caplog.clear()
        with mobula.config.TempConfig(CACHE_DIR=tmp_path), caplog.at_level(logging.WARNING):
            getattr(verbose, kernel.__name__).build("cuda", choices, arch="sm_90")
        assert "warning" not in caplog.text
        assert "bytes spill" in caplog.text
        spills = sum(map(int, re.findall(r"(\d+) bytes spill", caplog.text)))
        return spills, [int(size) for size in re.findall(r"(\d+) bytes smem", caplog.text)]

    return build


def shipped_kernels():
    """Those of each example and library operator: gpu_kernels.cpp if it has one, else all."""
    for folder in sorted([*Path(LIBRARY_DIR).iterdir(), *(ROOT / "examples").iterdir()]):
        for path in [*folder.glob("gpu_kernels.cpp")] or sorted(folder.glob("*.cpp")):
            for name, kernel in vars(mobula.load_file(path)).items():
                if kernel._signature.is_kernel or kernel._signature.takes_stream:
                    yield pytest.param(kernel, id=f"{folder.name}.{name}")


@needs_nvcc
@pytest.mark.parametrize("dtype", ["float", "half"])
@pytest.mark.parametrize("kernel", list(shipped_kernels()))
def test_shipped_kernels_build_without_warnings_or_spills(resources, kernel, dtype):
    assert resources(kernel, dtype)[0] == 0


@needs_nvcc
@pytest.mark.parametrize(
    ("kernel", "dtype", "has_barrier"),
    [
        (PLAIN.formula, "half", False),
        (PLAIN.formula, "bfloat16", False),
        (PLAIN.old_style, "half", False),
        (PLAIN.histogram, "bfloat16", False),
        (PLAIN.histogram, "int8_t", False),
        (PLAIN.fail, "float", False),
        (TOGETHER.apart, "float", False),
        (TOGETHER.rotate, "float", True),
        (TOGETHER.rows, "half", True),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_shared_memory_tells_which_kernels_reach_a_barrier(resources, kernel, dtype, has_barrier):
    _, entries = resources(kernel, dtype)
    # Newer GPUs reserve a kilobyte, which must not tip the balance.
    assert {size >= 4096 if has_barrier else size + 1024 < 4096 for size in entries} == {True}


@needs_nvcc
def test_host_code_in_a_kernel_is_a_compile_error_with_advice():
    text = """int host_only(int x) { return x; }
        MOBULA_DEVICE int helper(int x) { return host_only(x); }
        MOBULA_KERNEL f_kernel(int n, int* out) { out[0] = helper(n); }"""
    with pytest.raises(mobula.CompileError, match=r"(?s)<string>\(2\): error.*#if !USING_CUDA"):
        mobula.load_source(text).f.build("cuda", arch="sm_90")


@needs_nvcc
@pytest.mark.parametrize(("call", "name"), [("act(n)", "act"), ("std::array{1}.at(n)", "at")])
def test_constexpr_code_that_nvcc_would_drop_is_refused(call, name):
    text = f"""int leak(int x) {{ return x / 9; }}
        constexpr int act(int x) {{ return x > 0 ? x : leak(x); }}
        MOBULA_KERNEL f_kernel(int n, int* out) {{ out[0] = {call}; }}"""
    with pytest.raises(mobula.CompileError, match=rf'(?s)<string>\(3\).*"{name}".*MOBULA_DEVICE'):
        mobula.load_source(text).f.build("cuda", arch="sm_90")


@needs_nvcc
def test_the_architecture_is_in_the_key_and_an_unknown_one_is_explained():
    PLAIN.mul.build("cuda", ["float"], arch="sm_90")
    again = mobula.load_source(PLAIN.mul._units.source.text).mul
    with mobula.config.TempConfig(NO_COMPILE=True):
        again.build("cuda", ["float"], arch="sm_90")
        with pytest.raises(mobula.CompileError, match="not in the cache"):
            again.build("cuda", ["float"], arch="sm_89")
    with pytest.raises(mobula.CompileError, match="does not know this GPU"):
        again.build("cuda", ["float"], arch="sm_11")
    with pytest.raises(ValueError, match="not an architecture for cuda"):
        again.build("cuda", ["float"], arch="90; ls")


@needs_nvcc
@pytest.mark.skipif(bool(mobula.utils.list_gpus()), reason="the stand-in's memory is not a GPU's")
def test_a_real_library_loads_and_says_what_a_missing_driver_means(emulator):
    x = emulator.asarray(np.ones(1, np.float32))
    with (
        mobula.config.TempConfig(NVCC="nvcc"),
        pytest.raises(mobula.KernelError, match=r"CUDA error 35: .* update the driver"),
    ):
        PLAIN.mul(1, x, x, x)


def test_nvcc_is_looked_for_in_order_and_its_absence_says_what_to_do(write, tmp_path, monkeypatch):
    places = ["named/nvcc", "home/bin/nvcc", "path/nvcc", "site/nvidia/cu13/bin/nvcc"]
    named, *others = paths = [write(place, "") for place in places]
    for path in paths:
        path.chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("CUDA_PATH", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site"), *sys.path])
    assert find_nvcc(str(named), "") == str(named)
    for path in others:
        assert find_nvcc("nvcc", "") == str(path)
        path.unlink()
    with pytest.raises(mobula.CompileError, match=r"not found in /nowhere.*pip install.*CUDA_HOME"):
        find_nvcc("nvcc", "/nowhere")


def test_a_cache_path_that_nvcc_would_give_to_a_shell_is_refused(emulator, tmp_path):
    with (
        mobula.config.TempConfig(CACHE_DIR=tmp_path / "$(x)"),
        pytest.raises(mobula.CompileError, match="cannot work safely"),
    ):
        TOGETHER.apart.build("cuda", ["int"], arch="sm_80")


@pytest.mark.needs("hipcc")
@pytest.mark.parametrize("dtype", ["float", "half"])
@pytest.mark.parametrize("kernel", [*shipped_kernels(), PLAIN.formula, TOGETHER.rows])
def test_hipcc_builds_the_same_sources(kernel, dtype, tmp_path):
    choices = {t.name: 4 if t.value_type else dtype for t in kernel._signature.templates}
    fresh = getattr(Kernels(kernel._units.source), kernel.__name__)
    with mobula.config.TempConfig(GPU_BACKEND="hip", CACHE_DIR=tmp_path):
        fresh.build("cuda", choices, arch="gfx90a")
    (library,) = tmp_path.rglob("*.so")
    assert b"gfx90a" in library.read_bytes()
