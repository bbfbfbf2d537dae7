"""The real nvcc compiles and links, which needs no GPU."""

import logging
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from gpu_sources import GROUPS, PLAIN, TOGETHER

import mobula
from mobula.op_library import LIBRARY_DIR
from mobula_ops._build.gpu_toolchain import find_nvcc, gpu_settings, gpu_toolchain
from mobula_ops._build.library import Request, load_library
from mobula_ops._build.toolchain import current_settings
from mobula_ops._build.wrapper import make_entry
from mobula_ops._dtypes import CPP_TYPES

needs_nvcc = pytest.mark.needs("nvcc")


def build_together(source, wanted, architecture):
    """One library with each (signature, dtype), since nvcc takes seconds to start."""
    gpu = gpu_settings(current_settings(), architecture)
    entries = tuple(
        make_entry(signature, [template_value(t, dtype) for t in signature.templates])
        for signature, dtype in wanted
    )
    load_library(Request(source, entries, (), gpu_toolchain(gpu), "the kernels"))


@needs_nvcc
def test_groups_shuffle_and_need_no_barrier(resources):
    wanted = [(kernel._signature, "half") for kernel in vars(GROUPS).values()]
    spills, shared_bytes = resources(GROUPS._mobula_unit.source, wanted)
    assert spills == 0
    assert len(shared_bytes) >= len(wanted)
    assert max(shared_bytes) < 4096


def template_value(template, dtype):
    if template.value_type:
        return 1 if template.value_type.element == "bool" else 4
    # Sum's partial sums, and the warps' maps, are never 16-bit.
    return CPP_TYPES["double" if template.name in "SG" else dtype][1]


@pytest.fixture
def resources(caplog, tmp_path):
    """Builds kernels afresh, and gives what ptxas says of their entries."""

    def build(source, wanted):
        with mobula.config.TempConfig(CACHE_DIR=tmp_path), caplog.at_level(logging.WARNING):
            build_together(source._replace(flags=("-Xptxas=-v",)), wanted, "sm_90")
        assert "warning" not in caplog.text
        assert "bytes spill" in caplog.text
        spills = sum(map(int, re.findall(r"(\d+) bytes spill", caplog.text)))
        return spills, [int(size) for size in re.findall(r"(\d+) bytes smem", caplog.text)]

    return build


def shipped_sources():
    """Those of each example and library operator: gpu_kernels.cpp if it has one, else all."""
    common = Path(LIBRARY_DIR, "common")
    for folder in sorted([*Path(LIBRARY_DIR).iterdir(), *(ROOT / "examples").iterdir()]):
        for path in [*folder.glob("gpu_kernels.cpp")] or sorted(folder.glob("*.cpp")):
            units = mobula.load_file(path, include_dirs=[common])._mobula_unit
            found = [
                s
                for s in units["cuda"].contents.signatures.values()
                if s.is_kernel or s.takes_stream
            ]
            for dtype, marks in (("half", ()), ("float", pytest.mark.slow)):
                # The library calls an accumulator's type A, and never makes that 16 bits wide.
                wanted = [
                    (s, "float" if "A" in [t.name for t in s.templates] else dtype) for s in found
                ]
                title = f"{folder.name}/{path.name}, {dtype}"
                yield pytest.param(units.source, wanted, id=title, marks=marks)


@needs_nvcc
@pytest.mark.parametrize(("source", "wanted"), list(shipped_sources()))
def test_shipped_kernels_build_without_warnings_or_spills(resources, source, wanted):
    assert resources(source, wanted)[0] == 0


@needs_nvcc
@pytest.mark.parametrize(
    ("kernels", "names", "has_barrier"),
    [
        (
            PLAIN,
            "formula:half formula:bfloat16 old_style:half histogram:bfloat16 histogram:int8_t "
            "fail:float",
            False,
        ),
        (TOGETHER, "apart:float", False),
        (TOGETHER, "rotate:float rows:half", True),
    ],
    ids=["plain", "beside a barrier", "with a barrier"],
)
@pytest.mark.slow
def test_shared_memory_tells_which_kernels_reach_a_barrier(resources, kernels, names, has_barrier):
    pairs = (name.split(":") for name in names.split())
    wanted = [(getattr(kernels, name)._signature, dtype) for name, dtype in pairs]
    _, entries = resources(kernels._mobula_unit.source, wanted)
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
@pytest.mark.slow
def test_constexpr_code_that_nvcc_would_drop_is_refused(call, name):
    text = f"""int leak(int x) {{ return x / 9; }}
        constexpr int act(int x) {{ return x > 0 ? x : leak(x); }}
        MOBULA_KERNEL f_kernel(int n, int* out) {{ out[0] = {call}; }}"""
    with pytest.raises(mobula.CompileError, match=rf'(?s)<string>\(3\).*"{name}".*MOBULA_DEVICE'):
        mobula.load_source(text).f.build("cuda", arch="sm_90")


@needs_nvcc
@pytest.mark.slow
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
@pytest.mark.parametrize(("source", "wanted"), list(shipped_sources()))
def test_hipcc_builds_the_same_sources(source, wanted, tmp_path):
    with mobula.config.TempConfig(GPU_BACKEND="hip", CACHE_DIR=tmp_path):
        build_together(source, wanted, "gfx90a")
    (library,) = tmp_path.rglob("*.so")
    assert b"gfx90a" in library.read_bytes()
