"""Bundles: `mobula build`, and loading what it made with no compiler."""

import json
import platform
import re
import shutil
import subprocess
import zipfile

import pytest
from conftest import ROOT
from test_package import pip

from mobula_ops._build.toolchain import Settings
from mobula_ops._prebuilt import targets

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the bundles are x86's")

USE_FIXTURE = """
    import numpy as np, mobula
    folder = mobula.op.load("Bundled1")
    x, y = np.float32([1, 2]), np.zeros(2, np.float32)
    folder.func.shift(x, y)
    print(y, folder.func.twice(4), *mobula.vjp(folder.op.scaled, x, np.float32([3]))[1](1))
    try:
        folder.func.shift(np.float32([0, "nan"]), y, 1, Negate=True)
    except mobula.KernelError as error:
        print(str(error).endswith("NaN at 1"))
"""
FIXTURES_RESULT = "[11. 12.] 8 [ 6. 12.] [5.]\nTrue"


@pytest.fixture
def bare(tmp_path):
    """The environment of a machine with no compiler and an empty cache."""
    return {"PATH": "", "CXX": None, "MOBULA_CACHE_DIR": tmp_path / "empty"}


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/Bundled1", tmp_path / "Bundled1")


def test_a_wheel_with_a_bundle_runs_without_a_compiler(command, python, bare, tmp_path):
    project = shutil.copytree(ROOT / "examples/shipping", tmp_path / "project")
    command("build", project / "squareplus/Squareplus", "--dtypes", "float32")
    pip("wheel", "--wheel-dir", tmp_path, project)
    (wheel,) = tmp_path.glob("*linux_x86_64.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path)
    shutil.rmtree(project)
    script = """
        import re, numpy as np, mobula
        from squareplus import squareplus
        for _ in range(200):
            y, pullback = mobula.vjp(squareplus, np.float32([0, 1.5]))
        print(y, *pullback(1), *set(re.findall(r"prebuilt/(.*)-", open("/proc/self/maps").read())))
        squareplus(np.ones(1))
    """
    flags = open("/proc/cpuinfo").read()  # noqa: SIM115
    best = "x86-64-v4" if "avx512vl" in flags else "x86-64-v3" if "avx2" in flags else "x86-64"
    assert python(script, env=bare, status=1) == f"[1. 2.] [0.5 0.8] {best}"
    assert "lack squareplus<float64>, and hold squareplus<float32>" in python.stderr
    assert "Install g++" in python.stderr
    python(script)


def test_an_operator_from_a_kernel_is_bundled_without_a_script(command, python, write, bare):
    forward = """
        constexpr float kGain = 3;
        template <typename T, int N, int K = 2>
        MOBULA_KERNEL copies_kernel(View<const T, N> x, T* y, float gain = kGain) {
          parfor(K * x.size(), [&](int i) { y[i] = gain * x.data()[i / K]; });
        }"""
    backward = """
        template <typename T, int M, int K>
        MOBULA_KERNEL back_kernel(View<T, M> d_x, const T* d_y, float gain) {
          parfor(d_x.size(), [&](int i) { d_x(i) = gain * K * d_y[i * K]; });
        }"""
    arguments = f"{forward!r}, 'x[*n] -> y[*n, K]', backward={backward!r}"
    write("Copies/Copies.py", f"import mobula\nmobula.from_kernel({arguments})")
    command("build", "Copies", "--dtypes", "float32", "--cpu", "x86-64")
    script = """
        import numpy as np, mobula
        y, pullback = mobula.vjp(mobula.op.load("Copies").op.copies, np.ones((1, 1), "f4"))
        print(y, *pullback(1))
    """
    assert python(script, env=bare) == "[[[3. 3.]]] [[6.]]"


# It also prints how many of the bundle's libraries it has loaded.
TRAIN_POWERS = """
    import re, sys, numpy as np, mobula
    op = mobula.op.load(sys.argv[1]).op.powers
    y, pullback = mobula.vjp(op, np.float32([2, 3]), np.float32([5]), count=2)
    print(y, *pullback(1), len({*re.findall("prebuilt/.*", open("/proc/self/maps").read())}))
"""
POWERS_RESULT = "[20. 45.] [20. 30.] [13.]"


def test_a_stored_bundle_with_a_derived_gradient_still_runs(python, bare):
    """Never regenerate the fixture: it stands for what users have shipped."""
    assert python(TRAIN_POWERS, ROOT / "tests/fixtures/Derived1", env=bare) == f"{POWERS_RESULT} 2"


def test_a_bundle_of_format_1_is_compiled_again_unless_that_fails(python):
    folder = ROOT / "tests/fixtures/Derived1"
    assert python(TRAIN_POWERS, folder) == f"{POWERS_RESULT} 0"
    assert python(TRAIN_POWERS, folder, env={"CXX": "false"}) == f"{POWERS_RESULT} 2"


def test_a_gradient_whose_library_does_not_fit_is_derived_again(command, python, tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/Derived1", tmp_path / "Derived1")
    command("build", folder, "--dtypes", "float32", "--cpu", "x86-64")
    assert {path.suffix for path in folder.glob("prebuilt/*")} == {".json", ".so"}
    assert python(TRAIN_POWERS, folder) == f"{POWERS_RESULT} 2"
    for path in folder.glob("prebuilt/*.so"):
        path.unlink()
    assert python(TRAIN_POWERS, folder) == f"{POWERS_RESULT} 0"


def test_a_gradient_follows_a_change_in_a_header_that_a_flag_names(command, python, write):
    header = write("Gain/gain.h", "3")
    kernel = """MOBULA_KERNEL gain_kernel(int n, const float* x, float* y) {
      parfor(n, [&](int i) { y[i] = x[i] *\n#include GAIN\n; });
    }"""
    loading = f"mobula.load_source({kernel!r}, flags=['-DGAIN=\"{header}\"']).gain"
    write("Gain/Gain.py", f"import mobula; mobula.from_kernel({loading}, 'x[n] -> y[n]')")
    command("build", "Gain", "--cpu", "x86-64")
    header.write_text("4")
    script = """
        import mobula, numpy as np
        y, pullback = mobula.vjp(mobula.op.load("Gain").op.gain, np.float32([1]))
        print(y, *pullback(1))
    """
    assert python(script) == "[4.] [4.]"


def test_a_bundle_of_format_1_still_runs(folder, python, bare):
    assert python(USE_FIXTURE, env=bare) == FIXTURES_RESULT
    assert not python.stderr


@pytest.mark.parametrize(
    "has_higher", [False, pytest.param(True, marks=pytest.mark.needs("torch"))]
)
def test_a_bundle_of_format_2_runs_with_no_compiler_and_reads_no_body(python, bare, has_higher):
    """Never regenerate the fixture: it stands for what users have shipped."""
    script = f"""
        import sys
        sys.path.insert(0, sys.argv[1])
        import calls
        calls.first_order(), {has_higher} and calls.higher_order()
        # Its kernels were built to count their threads by the first argument.
        with calls.np.testing.assert_raises_regex(ValueError, "a count cannot be negative"):
            calls.folder.func.powers(-1, calls.X, calls.SCALE, calls.X.copy())
        print([x for x in sys.modules if x.startswith(("clang", "mobula_ops._source.scanning"))])
    """
    environment = {**bare, "PYTHONDONTWRITEBYTECODE": 1}
    assert python(script, ROOT / "tests/fixtures/Bundled2", env=environment) == "[]"
    assert "MobulaWarning" not in python.stderr


def test_a_script_adds_formulas_and_a_new_build_replaces_only_the_old(
    folder, command, python, bare, write
):
    stranger = write("Bundled1/prebuilt/mine.so", "")
    options = ("--dtypes", "float32", "--cpu", "x86-64-serial")
    command("build", folder, *options, status=1)
    assert "Cannot build the formula scaled: use --run" in python.stderr
    assert python(USE_FIXTURE, env=bare) == FIXTURES_RESULT
    assert "Left out the formula scaled" in command("build", folder, *options, "--partial")
    assert [path for path in stranger.parent.glob("*.so") if "serial" not in path.name] == [
        stranger
    ]
    python(USE_FIXTURE, env=bare, status=1)
    command("build", folder, *options, "--run", write("use.py", USE_FIXTURE))
    assert python(USE_FIXTURE, env=bare) == FIXTURES_RESULT


@pytest.mark.parametrize(
    ("file", "old", "new"), [("offset.h", "10", "20"), ("Bundled1.cpp", "+ by", "+ 2 * by")]
)
def test_a_bundle_that_no_longer_matches_is_never_used(folder, python, bare, file, old, new):
    (folder / file).write_text((folder / file).read_text().replace(old, new))
    python(USE_FIXTURE, env=bare, status=1)
    assert "were not built from the source of shift<float32, default> as it now is" in python.stderr
    assert python(USE_FIXTURE).startswith("[21. 22.]")


def test_a_damaged_library_gives_way_to_the_next_best_or_is_named(folder, python, bare):
    for path in (libraries := [*folder.glob("prebuilt/*.so")]):
        if "serial" not in path.name:
            path.write_bytes(path.read_bytes()[:5000])
    assert python(USE_FIXTURE, env=bare) == FIXTURES_RESULT
    assert "run as built for x86-64-serial" in python.stderr
    for path in libraries:
        path.unlink()
    python(USE_FIXTURE, env=bare, status=1)
    assert "cannot be loaded" in python.stderr


@pytest.mark.parametrize(
    ("text", "words"), [('{"format": 99}', "needs a newer"), ("[1", "ignored"), ("[]", "ignored")]
)
def test_an_unreadable_manifest_warns_and_the_source_is_compiled(folder, python, text, words):
    (folder / "prebuilt/manifest.json").write_text(text)
    assert python(USE_FIXTURE) == FIXTURES_RESULT
    assert words in python.stderr


def test_debug_mode_does_not_use_a_bundle(folder, python, bare):
    python(USE_FIXTURE, env={**bare, "MOBULA_DEBUG": 1}, status=1)
    assert "not for this device, build or header" in python.stderr


@pytest.mark.parametrize(
    ("lacking", "best"), [("", "x86-64-v4"), ("avx512bw", "x86-64-v3"), ("fma", "x86-64")]
)
def test_the_best_target_that_the_processor_has_comes_first(monkeypatch, lacking, best):
    flags = {*targets._LEVELS["x86_64"]["x86-64-v4"].split()} - {lacking}
    monkeypatch.setattr(targets, "cpu_identity", lambda: (f"flags : {' '.join(flags)}",))
    settings = Settings("g++", debug=False, optimise=True, openmp=True, rewrites=True)
    assert targets.ranked(settings, targets.cpu_targets())[0] == best
    on_gpu = settings._replace(backend="cuda", architecture="sm_89")
    assert targets.ranked(on_gpu, ["sm_75", "sm_80", "sm_86a", "sm_90", "x86-64"]) == [
        "sm_80",
        "sm_75",
    ]


@pytest.mark.needs("nvcc")
def test_a_cuda_build_needs_no_nvcc_later(command, python, bare, write):
    folder = write("One/One.cpp", "MOBULA_KERNEL one_kernel(int n, int* y) { *y = 1; }").parent
    command("build", folder, "--cpu", "x86-64", "--cuda", "sm_80")
    records = json.loads((folder / "prebuilt/manifest.json").read_text())["libraries"]
    assert {record["target"] for record in records} == {"sm_80", "x86-64"}
    script = "import mobula, sys; mobula.op.load('One').func.one.build('cuda', arch=sys.argv[1])"
    python(script, "sm_90", env={**bare, "NVCC": "absent"})
    python(script, "sm_75", env={**bare, "NVCC": "absent"}, status=1)
    assert "hold one for" in python.stderr


def test_a_kernel_that_does_not_compile_for_a_dtype_fails_the_build(command, python, write):
    folder = write(
        "Bits/Bits.cpp", "template <typename T> MOBULA_FUNC T odd(T x) { return x & 1; }"
    ).parent
    command("build", folder, "--cpu", "x86-64", status=1)
    assert "does not compile" in python.stderr
    words = "build", folder, "--cpu", "x86-64", "--dtypes", "float32,int8"
    command(*words, status=1)
    assert "Cannot build odd<float32>" in python.stderr
    assert not (folder / "prebuilt").exists()
    assert "Left out odd<float32>" in command(*words, "--partial")


def test_a_combination_of_dtypes_that_nobody_means_does_not_fail_the_build(command, write):
    text = "template <typename T, typename I> MOBULA_FUNC T at(const T* x, I k) { return x[k]; }"
    folder = write("At/At.cpp", text).parent
    output = command("build", folder, "--cpu", "x86-64", "--dtypes", "float32,int8")
    assert "Left out at<int8, float32>" in output


@pytest.fixture
def norm(write):
    """Writes a folder whose operator has its length N as a template parameter."""

    def norm(parameter, ending=""):
        kernel = f"""template <typename T, {parameter}>
            MOBULA_KERNEL norm_kernel(int64_t n, View<const T, 2> x, T* y) {{
              parfor(n, [&](int64_t i) {{
                for (int j = 0; j < N; ++j) y[i] += x(i, j) * x(i, j);
                {ending}
              }});
            }}"""
        write("Norm/Norm.cpp", kernel)
        write(
            "Norm/Norm.py", 'import mobula\nmobula.from_kernel(mobula.func.norm, "x[n, N] -> y[n]")'
        )
        return "build", "Norm", "--dtypes", "float32", "--cpu", "x86-64"

    return norm


NORM = """
import mobula, numpy as np
op, x = mobula.op.load("Norm").op.norm, np.float32([[1, 2, 3, 4]])
"""
TRAIN_NORM = NORM + "y, pullback = mobula.vjp(op, x); print(y, *pullback(1))"
NORMS_RESULT = "[30.] [[2. 4. 6. 8.]]"


@pytest.mark.parametrize("default", ["4", "16 / sizeof(T)"])
def test_a_lengths_default_serves_shapes_with_that_value(default, norm, command, python, bare):
    command(*norm(f"int N = {default}"))
    assert python(TRAIN_NORM, env=bare) == NORMS_RESULT
    printed = command("inspect", "Norm", "--backward")
    assert re.findall("The gradient of (.*)", printed) == ["norm<float32, 4>."]


def test_a_length_that_a_script_settles_gets_its_gradient(norm, command, python, write, bare):
    command(*norm("int N"), status=1)
    assert "Cannot build norm: use --run" in python.stderr
    command(*norm("int N"), "--run", write("forward.py", NORM + "op(x)"))
    assert python(TRAIN_NORM, env=bare) == NORMS_RESULT


def test_a_gradient_that_is_refused_fails_the_build(norm, command, python, bare):
    words = norm("int N = 4", "goto end; end:;")
    command(*words, status=1)
    assert re.search("Cannot build the gradient of norm<float32, 4>: .* uses goto", python.stderr)
    assert "Left out the gradient" in command(*words, "--partial")
    assert python(NORM + "print(op(x))", env=bare) == "[30.]"


def test_two_operators_of_one_kernel_each_get_the_gradient_for_their_rank(
    command, python, write, bare
):
    kernel = """template <typename T, int R>
    MOBULA_KERNEL squares_kernel(View<const T, R> x, T* y) {
      parfor(x.size(), [&](int i) { y[i] = x.data()[i] * x.data()[i]; });
    }"""
    write("Squares/Squares.cpp", kernel)
    operators = """
        import mobula
        mobula.from_kernel(mobula.func.squares, "x[n] -> y[n]", name="row")
        mobula.from_kernel(mobula.func.squares, "x[n, c] -> y[n, c]", name="table")
    """
    write("Squares/Squares.py", operators)
    command("build", "Squares", "--dtypes", "float32", "--cpu", "x86-64")
    script = """
        import mobula, numpy as np
        op, x = mobula.op.load("Squares").op, np.float32([[3]])
        print(*mobula.vjp(op.row, x[0])[1](1), *mobula.vjp(op.table, x)[1](1))
    """
    assert python(script, env=bare) == "[6.] [[6.]]"


HIGHER_DERIVATIVES = """
import mobula, torch
from torch.func import grad, jvp
op, x = mobula.op.load("Cube1").op.cube, torch.tensor([2.0])
slope = grad(lambda x: op(x).sum())
print(slope(x).item(), jvp(op, (x,), (x,))[1].item(), grad(lambda x: slope(x).sum())(x * 2).item())
"""


@pytest.mark.needs("torch")
def test_a_script_adds_forward_mode_and_second_derivatives(command, python, write, bare, tmp_path):
    """Never regenerate the fixture: it stands for what users have shipped."""
    folder = shutil.copytree(ROOT / "tests/fixtures/Cube1", tmp_path / "Cube1")
    assert python(HIGHER_DERIVATIVES, env=bare) == "12.0 24.0 24.0"
    shutil.rmtree(folder / "prebuilt")
    script = write("use.py", HIGHER_DERIVATIVES)
    command("build", folder, "--dtypes", "float32", "--cpu", "x86-64", "--run", script)
    assert python(HIGHER_DERIVATIVES, env=bare) == "12.0 24.0 24.0"


def test_swapped_namesakes_and_a_header_that_a_flag_names_count_as_changes(command, python, write):
    first, second, third = (write(f"Sum3/{n}/v.h", f"{k}") for k, n in enumerate("abc", 1))
    text = '#include "a/v.h"\n* 100 +\n#include "b/v.h"\n* 10 +\n#include THIRD'
    write("Sum3/f.cpp", f"MOBULA_FUNC int f() {{ return\n{text}\n; }}")
    loading = f"f = mobula.load_file('Sum3/f.cpp', flags=['-DTHIRD=\"{third}\"']).f"
    write("Sum3/Sum3.py", f"import mobula; {loading}")
    write("scripts/helper.py", "")
    command("build", "Sum3", "--cpu", "x86-64", "--run", write("scripts/use.py", "import helper"))
    script = f"import mobula; {loading}; print(f())"
    assert python(script, env={"PATH": ""}) == "123"
    third.write_text("4")
    assert python(script) == "124"
    third.write_text("3"), first.write_text("2"), second.write_text("1")
    assert python(script) == "213"


def test_a_static_library_may_be_absent_but_not_changed(command, python, write, bare, tmp_path):
    def archive(number):
        write("v.cpp", f"int v() {{ return {number}; }}")
        subprocess.run(
            "g++ -fPIC -c v.cpp && ar rcs libv.a v.o", shell=True, cwd=tmp_path, check=True
        )

    text = "int v(); MOBULA_FUNC int f() { return v(); }"
    loading = f"import mobula; f = mobula.load_source({text!r}, flags=['-L{tmp_path}', '-lv']).f"
    write("Linked/Linked.py", loading)
    script = f"{loading}; mobula.op.load('Linked'); print(f())"
    archive(1)
    command("build", "Linked", "--cpu", "x86-64")
    archive(2)
    assert python(script) == "2"
    (tmp_path / "libv.a").unlink()
    assert python(script, env=bare) == "1"


def test_a_flag_for_some_processors_and_a_strangers_manifest_are_refused(folder, command, python):
    command("build", folder, env={"CXX": "g++ -mbmi2"}, status=1)
    assert "With -mbmi2" in python.stderr
    (folder / "prebuilt/manifest.json").write_text("mine")
    command("build", folder, status=1)
    assert (folder / "prebuilt/manifest.json").read_text() == "mine"


@pytest.mark.needs("nvcc")
def test_a_bundle_for_both_devices_keeps_the_cpus_own_gradient(command, python, write, bare):
    kernel = """MOBULA_KERNEL scale_kernel(int n, const float* x, const float* w, float* y) {
      parfor(n, [&](int i) { y[i] = x[i] * x[i] * w[0]; });
    }"""
    write("Scale/Scale.py", f"import mobula\nmobula.from_kernel({kernel!r}, 'x[n], w[1] -> y[n]')")
    command("build", "Scale", "--cpu", "x86-64", "--cuda", "sm_90")
    script = """
        import numpy as np, mobula
        scale = mobula.op.load("Scale").op.scale
        print(*mobula.vjp(scale, np.float32([1, 2]), np.float32([3]))[1](1))
    """
    assert python(script, env=bare) == "[ 6. 12.] [5.]"
