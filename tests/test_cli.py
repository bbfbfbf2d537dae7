"""The `mobula` command. test_prebuilt.py has `build`."""

import os
import pty
import subprocess
import sys

import pytest

LOOPS = """MOBULA_KERNEL first_kernel(int n, const float* x, float* y) {
  parfor(n, [&](int i) { y[i] = std::erf(x[int(x[i])]); });
  parfor(n, [&](int i) { LOG(INFO) << y[i]; });
}
template <typename T, int K> MOBULA_FUNC void second(int n, T* y) {
  for (int i = 1; i < n; ++i) y[i] = y[i - 1] * y[i] + K;
  parfor(n, [&](int i) { y[i] = math::exp(y[i]); });
  parfor(n, [&](int i) { y[i] = std::erf(y[i]); });
}"""

ROWS = """template <typename T, int N>
MOBULA_KERNEL rows_kernel(int n, int c, View<const T, N> x, T* y) {
  parfor_group(n, [&](int i, Group g) {
    const T most = g.max(c, [&](int j) { return x(i, j); });
    g.once([&] { y[i] = most; });
  });
}"""


def test_help_and_misuse(command, python):
    for task in ("", "new", "doctor", "inspect", "build", "export", "cache"):
        assert command(*task.split(), "--help").startswith("usage: mobula")
    for words in (
        [],
        ["cache"],
        ["build", ".", "--dtypes", "float"],
        ["build", ".", "--cuda", "90"],
    ):
        command(*words, status=2)
        assert "usage: mobula" in python.stderr
    for words in (["inspect", "nothing"], ["build", "nothing"], ["new", "3d"]):
        command(*words, status=1)
        assert python.stderr.startswith(f"mobula {words[0]}: ")


def test_the_short_name_runs_as_a_module_too():
    words = [sys.executable, "-m", "mobula", "--help"]
    assert subprocess.check_output(words, text=True).startswith("usage: mobula")


def test_a_new_operator_passes_its_test_and_is_never_overwritten(command, python, tmp_path):
    command("new", "ops/MyOp2D")
    assert "1 passed" in python("import pytest; raise SystemExit(pytest.main(['-q', 'ops']))")
    (kernels := tmp_path / "ops/MyOp2D/MyOp2D.cpp").write_text("mine")
    command("new", "ops/MyOp2D", status=1)
    assert kernels.read_text() == "mine"


def test_the_doctor_runs_a_kernel_and_says_how_to_mend_a_missing_compiler(command):
    rows = {line[7:19].strip(): line for line in command("doctor").splitlines()}
    assert {rows[name][:7] for name in ("Compiler", "Kernel", "OpenMP", "Cache")} == {"ok     "}
    assert {"CUDA", "PyTorch", "MXNet", "JAX"} <= rows.keys()
    assert "the kernel runs on cpu" in rows["NumPy"]
    text = command("doctor", env={"CXX": "absent++"}, status=1)
    assert "FAILED Compiler" in text
    assert "apt install g++" in text


def test_inspect_says_which_loops_have_lanes(command, write):
    write("Loops/Loops.cpp", LOOPS)
    assert command("inspect", "Loops").splitlines() == [
        "kernel first(int n, const float* x, float* y) at Loops/Loops.cpp:1",
        "  first",
        "    Loops/Loops.cpp:2: this loop has the lanes",
        "    Loops/Loops.cpp:2: 'x' is gathered",
        "    Loops/Loops.cpp:3: this loop has no lanes, because it prints",
        "function second(int n, T* y) at Loops/Loops.cpp:5",
        "  second<float32, 4>",
        "    Loops/Loops.cpp:6: loop not vectorised (an iteration may depend on another)",
        "    Loops/Loops.cpp:7: parfor vectorised",
        "    Loops/Loops.cpp:8: parfor not vectorised (it calls a function)",
    ]
    assert "lanes::" not in command("inspect", "Loops", "--forward")
    assert "lanes::gather(x, " in command("inspect", "Loops", "--forward", "--lanes")
    command("inspect", "Loops/Loops.cpp", status=2)
    write("Bad/Bad.cpp", "MOBULA_FUNC int f() { return absent; }")
    assert "absent" in command("inspect", "Bad", status=1)


def test_inspect_shows_a_formulas_loop(command, write):
    formula = "template <typename T> T f(T x, int k) { return k * math::exp(x); }"
    write("Formula/Formula.py", f"import mobula\nmobula.elementwise({formula!r})")
    verdict = ["  f<float32>", "    <string>:1: this loop has the lanes"]
    assert command("inspect", "Formula").splitlines() == [
        "operator f(x, k)",
        *["forward of the formula f(T x, int k)", *verdict],
        *["backward of the formula f(T x, int k)", *verdict],
    ]


def test_inspect_shows_an_operator_from_a_kernel_and_its_group_calls(command, write):
    write("Rows/Rows.cpp", ROWS)
    write(
        "Rows/Rows.py", "import mobula\nmobula.from_kernel(mobula.func.rows, 'x[*n, c] -> y[*n]')"
    )
    assert command("inspect", "Rows").splitlines() == [
        "operator rows(x)",
        "kernel rows(int n, int c, View<const T, N> x, T* y) at Rows/Rows.cpp:2",
        "  rows<float32, 2>",
        "    Rows/Rows.cpp:4: this loop has the lanes",
    ]


@pytest.mark.needs("clang++")
def test_inspect_reads_clangs_record_too(command, python, write):
    write("Loops/Loops.cpp", LOOPS)
    text = command("inspect", "Loops", env={"CXX": "clang++"})
    assert "a parfor vectorised\n    a parfor not vectorised (it calls a function)" in text
    assert "Loops.cpp:6: loop not vectorised" in text
    write("Loops/Loops.cpp", LOOPS + ROWS.replace(", int N", "").replace("N>", "2>"))
    assert "a parfor vectorised" in command("inspect", "Loops", env={"CXX": "clang++"})
    assert not python.stderr


def test_clearing_the_cache_removes_only_its_entries(command, python, write, tmp_path):
    env = {"MOBULA_CACHE_DIR": tmp_path / "cache"}
    python("import mobula; mobula.load_source('MOBULA_FUNC void f() {}').f()", env=env)
    names = ("notes.so", "mobula-kernels-1/a.json", "mobula-kernels-1/builds/my-work/a.so")
    strangers = [write(f"cache/{name}", "mine") for name in names]
    assert ": 1 entries" in command("cache", "info", env=env)
    assert "Removed 1 entries" in command("cache", "clear", env=env)
    left = {path for kind in ("*.so", "*.json") for path in (tmp_path / "cache").rglob(kind)}
    assert left == {*strangers}


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_build_shows_progress_only_on_a_terminal(is_terminal, write, monkeypatch, caplog):
    import mobula

    slow = write("slow++", '#!/bin/sh\nsleep 0.3\nexec g++ "$@"\n')
    slow.chmod(0o755)
    reader, writer = pty.openpty() if is_terminal else os.pipe()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("mobula_ops._build.progress._QUIET_SECONDS", 0.1)
    with open(writer, "w") as stream, monkeypatch.context() as patch, caplog.at_level("INFO"):
        patch.setattr(sys, "stderr", stream)
        with mobula.config.TempConfig(CXX=slow):
            mobula.load_source("MOBULA_FUNC void lengthy() {}").lengthy()
        print(".", end="", file=stream, flush=True)
        shown = b""
        while not shown.endswith(b"."):
            shown += os.read(reader, 4096)
    os.close(reader)
    assert (b"compiling lengthy" in shown) is is_terminal
    assert shown.rpartition(b"\r\x1b[K")[2] == b"."
    assert "Compiled lengthy in" in caplog.text
