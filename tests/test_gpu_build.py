"""The real nvcc compiles and links, which needs no GPU."""

import logging
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from gpu_sources import GROUPS, PLAIN, ROWS, TOGETHER

import mobula
from mobula.op_library import LIBRARY_DIR
from mobula_ops._build.forward import read_forward
from mobula_ops._build.gpu_toolchain import find_nvcc, gpu_settings, gpu_toolchain
from mobula_ops._build.library import load_library
from mobula_ops._build.request import Function, Request
from mobula_ops._build.resources import resources_of
from mobula_ops._build.toolchain import current_settings
from mobula_ops._dtypes import CPP_TYPES
from mobula_ops._front_ends.declared.generated import GENERAL, Variant

needs_nvcc = pytest.mark.needs("nvcc")


def together(source, wanted, architecture="sm_90"):
    """One library with each (signature, dtype), since nvcc takes seconds to start."""
    gpu = gpu_settings(current_settings(), architecture)
    functions = [
        Function(signature, [template_value(t, dtype) for t in signature.templates])
        for signature, dtype in wanted
    ]
    return Request(source, functions, (), gpu, gpu_toolchain(gpu), "the kernels")


@needs_nvcc
def test_groups_shuffle_and_need_no_barrier(resources):
    wanted = [(kernel._signature, "half") for kernel in vars(GROUPS).values()]
    functions = resources(GROUPS._mobula_unit.source, wanted)
    assert len(functions) >= len(wanted)
    assert not any(x.runs_as_one_block or x.spilled_bytes for x in functions)


@needs_nvcc
@pytest.mark.parametrize("number", ["USING_CUDA * 7", "(__CUDA_ARCH__ > 0) * 7"])
def test_a_kernel_and_its_gradient_are_read_as_the_gpus_compiler_sees_them(number, tmp_path):
    text = f"MOBULA_KERNEL f_kernel(int n, const float* x, float* y) {{ *y = *x * ({number}); }}"
    forward = mobula.from_kernel(text, "x[n] -> y[]")._mobula_declared.forward
    gpu = gpu_settings(current_settings(), "sm_90")
    request = forward.kernel._units["cuda"].request([forward.kernel._signature], (), gpu)
    assert "* 7.0f" in read_forward(request, tmp_path)[0].text
    assert "* 7.0f" in Variant(forward, (), 0, gpu).generated(GENERAL).text


def template_value(template, dtype):
    if template.value_type:
        return 1 if template.value_type.element == "bool" else 4
    # Sum's partial sums, and the warps' maps, are never 16-bit.
    return CPP_TYPES["double" if template.name in "SG" else dtype][1]


@pytest.fixture
def resources(caplog, tmp_path):
    """Builds kernels, and gives what ptxas says of their entries. The PTX is left in tmp_path."""

    def build(source, wanted, element=None):
        flags = (*source.flags, f"--keep-dir={tmp_path}", "--keep")
        with caplog.at_level(logging.WARNING):
            request = together(source._replace(flags=flags), wanted)
            functions = resources_of(request._replace(element=element))
        assert caplog.text == ""
        assert functions
        return functions

    return build


def accesses(folder):
    """For each entry in the PTX, its loads from global memory and its stores there, in order."""
    entries = (folder / "mobula_wrapper.ptx").read_text().split(".entry ")[1:]
    return [re.findall(r"\b(?:ld|st|atom|red)\.(?:global|shared)\S*", entry) for entry in entries]


UNCOUNTED = mobula.load_source("""template <typename T> MOBULA_KERNEL grow_kernel(int n, T* y) {
  while (*y < 9) parfor(n, [&](int i) { y[i] += 1; });
}""")
PACKS = r"\.(v4\.[fub]32|v2\.[fub]64)$"


@needs_nvcc
def test_a_formula_moves_16_bytes_at_once_and_sums_in_shared_memory(resources, tmp_path):
    formula = mobula.elementwise(
        "template <typename T> MOBULA_DEVICE T f(T a, T b) { return a * b; }"
    )
    kernel = formula._mobula_declared.formula.kernel(4, ("whole", "repeated"), (), (0, 1))
    units = kernel._units
    functions = resources(units.source, [(kernel._signature, "bfloat16")], units._element)
    assert not any(x.runs_as_one_block or x.local_bytes for x in functions)
    for found in accesses(tmp_path):
        kinds = [x.split(".")[0] for x in found if "global" in x and re.search(PACKS, x)]
        # nvcc may give the loop a second version, for a `b` that is the same along each row.
        assert (kinds.count("ld"), kinds.count("st")) in ((3, 1), (3 + 2, 1 + 1))
        assert "atom.shared.add.f64" in found


@needs_nvcc
def test_the_path_of_a_failure_has_no_fence(resources, tmp_path):
    """With one, each atomic addition would wait for a reply."""
    resources(PLAIN._mobula_unit.source, [(PLAIN.fail._signature, "float")])
    code = (tmp_path / "mobula_wrapper.ptx").read_text()
    assert "st.release.sys" in code
    assert not re.search(r"membar|fence", code)


@needs_nvcc
def test_loops_keep_several_loads_in_flight_and_layer_norm_needs_no_local_memory(
    resources, tmp_path
):
    """ptxas moves a read-only load, which is marked `nc`, ahead of earlier iterations' stores."""
    sources = runpy.run_path(str(ROOT / "benchmarks/sources.py"))
    kernels = mobula.load_source(sources["MUL"] + sources["LAYER_NORM"])
    wanted = [(kernel._signature, "float") for kernel in (kernels.mul, kernels.layer_norm)]
    functions = resources(kernels._mobula_unit.source, wanted)
    names = [re.search(r"\d((?:mul|layer_norm)_kernel)I", x.symbol)[1] for x in functions]
    assert sorted(names) == ["layer_norm_kernel"] * 2 + ["mul_kernel"] * 2
    assert not any(x.local_bytes or x.spilled_bytes for x in functions)
    counts = sorted(found.count("ld.global.nc.f32") for found in accesses(tmp_path))
    assert counts[:2] == [0, 0]
    assert counts[2] >= 8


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
            for dtype in ("half", "float"):
                # A source that compiles for half has passed the harder test.
                marks = () if dtype == "half" else pytest.mark.slow
                # The library calls an accumulator's type A, and never makes that 16 bits wide.
                wanted = [
                    (s, "float" if "A" in [t.name for t in s.templates] else dtype) for s in found
                ]
                title = f"{folder.name}/{path.name}, {dtype}"
                yield pytest.param(units.source, wanted, id=title, marks=marks)


@needs_nvcc
@pytest.mark.parametrize(("source", "wanted"), list(shipped_sources()))
def test_shipped_kernels_build_without_warnings_or_spills(resources, source, wanted):
    functions = resources(source, wanted)
    # One kernel needs a few more registers for its bounds checks than a thread has.
    assert max(x.spilled_bytes for x in functions) <= (64 if "DeformPSROI" in source.path else 0)
    if "DeformConv2D" in source.path:
        # With 80 registers a thread, a multiprocessor holds 768 threads of its 2048. Locating the
        # samples is the one step that does not pass over their channels.
        others = [x for x in functions if "locate" not in x.symbol]
        # The bounds checks of `slopes` take it to 96.
        assert all(x.registers <= (96 if "slopes" in x.symbol else 80) for x in others)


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
        (ROWS, "shift:half sum_picked:float sum_picked:double", False),
        (TOGETHER, "apart:float partial:float rotate:float argmax:half rows:half", False),
        (UNCOUNTED, "grow:float", True),
    ],
    ids=["plain", "shared rows", "beside a barrier", "with a barrier"],
)
def test_shared_memory_tells_which_kernels_reach_a_barrier(resources, kernels, names, has_barrier):
    pairs = (name.split(":") for name in names.split())
    wanted = [(getattr(kernels, name)._signature, dtype) for name, dtype in pairs]
    entries = [x.shared_bytes for x in resources(kernels._mobula_unit.source, wanted)]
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
def test_a_clash_such_as_a_new_glibcs_with_cudas_headers_gets_advice():
    text = """extern "C" double inverse_root(double);
        extern "C" double inverse_root(double) noexcept(true);
        MOBULA_KERNEL f_kernel(int n, int* out) { out[0] = n; }"""
    with pytest.raises(mobula.CompileError, match="newer glibc"):
        mobula.load_source(text).f.build("cuda", arch="sm_90")


@needs_nvcc
@pytest.mark.parametrize(("name", "most"), [("RMSNorm, 1024", 96), ("broadcast formula", 48)])
def test_the_models_table_has_the_registers_of_a_kernel_and_of_its_gradient(name, most):
    command = [sys.executable, ROOT / "tests/gpu_model.py", name]
    table = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    registers = re.findall(r"\| 1\.0\d \|.*\| (\d+) \| 0 \|$", table, re.M)
    assert [int(x) <= most for x in registers] == [True, True]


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


@needs_nvcc
def test_inspect_gives_the_resources_and_warns_of_a_single_block(command, write):
    write(
        "Two/Two.cpp",
        """
        MOBULA_KERNEL waits_kernel(int n, float* y) {
          while (*y < 9) parfor(n, [&](int i) { y[i] += 1; });
        }
        template <typename T>
        MOBULA_KERNEL indexes_kernel(int n, const int* k, T* y) {
          T table[50];
          for (int j = 0; j < n; ++j) table[k[j]] = y[j];
          y[0] = table[k[0]];
        }""",
    )
    text = command("inspect", "Two", "--cuda", "sm_80")
    waits, indexes = text.split("\nkernel ")[1:]
    assert text.startswith("for sm_80")
    assert re.search(
        r"0 bytes spilled, 0 bytes of local.*\n.*as one block.*line 3, a loop round a barrier",
        waits,
    )
    assert re.search(r"indexes<float32>\n.* 200 bytes of local memory, \d+ bytes of sh.*$", indexes)


@needs_nvcc
@pytest.mark.parametrize(("supported", "works"), [((99, 0), True), ((11, 8), False)])
def test_the_doctor_compares_nvcc_with_the_driver(monkeypatch, supported, works):
    from mobula_ops._cli import doctor

    monkeypatch.setattr("mobula_ops._memory.driver.cuda_version", lambda: supported)
    if works:
        assert doctor._cuda().endswith("the driver supports CUDA 99.0")
    else:
        with pytest.raises(mobula.CompileError, match=r"(?s)CUDA 11\.8.*an nvcc of CUDA 11"):
            doctor._cuda()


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
        load_library(together(source, wanted, "gfx90a"))
    (library,) = tmp_path.rglob("*.so")
    assert b"gfx90a" in library.read_bytes()


@needs_nvcc
def test_inspect_names_a_gradients_loop_that_runs_on_one_thread(command, write):
    write(
        "Top/Top.cpp",
        """
        MOBULA_KERNEL top_kernel(int n, const float* x, float* y) {
          float top = 0;
          parfor(n, [&](int i) { top = std::max(top, x[i]); });
          parfor(n, [&](int i) { y[i] = x[i] - top; });
        }""",
    )
    write("Top/Top.py", "import mobula\nmobula.from_kernel(mobula.func.top, 'x[n] -> y[n]')")
    forward, backward = command("inspect", "Top", "--cuda", "sm_90").split("gradient of")
    assert "warning" not in forward
    assert re.findall("warning: (.*), because", backward) == ["a loop runs on one thread at line 4"]
