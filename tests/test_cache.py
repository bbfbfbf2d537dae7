"""The cache is never stale, never rebuilds without need, and survives faults."""

import os
import shutil
import signal
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from derivations import printed

import mobula

CALL = "import sys, mobula; print(mobula.load_file(sys.argv[1]).f())"


def returning(value):
    return f"MOBULA_FUNC int f() {{ return {value}; }}"


class Bench:
    """An empty cache, and a compiler that logs each build and can be made to misbehave."""

    def __init__(self, folder):
        self.cache, self.log, self.hook = folder / "cache", folder / "log", folder / "hook"
        self.compiler = folder / "compiler"
        self.compiler.write_text(
            f'#!/bin/sh\necho "$$ $*" >> "{self.log}"\n'
            f'case "$*" in *wrapper*) [ -f "{self.hook}" ] && . "{self.hook}";; esac\n'
            'exec g++ "$@"\n'
        )
        self.compiler.chmod(0o755)
        self.log.touch()
        self.env = {"MOBULA_CACHE_DIR": self.cache, "CXX": self.compiler}

    @property
    def builds(self):
        return [line for line in self.log.read_text().splitlines() if "wrapper" in line]

    def files(self, pattern):
        return sorted(path for path in self.cache.rglob(pattern) if path.is_file())

    def wait_for_build(self):
        deadline = time.monotonic() + 60
        while not self.builds and time.monotonic() < deadline:
            time.sleep(0.01)
        return int(self.builds[0].split()[0])


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path)
    with mobula.config.TempConfig(CACHE_DIR=made.cache, CXX=made.compiler):
        yield made


def has_ended(process):
    """Waits for that. A process that nobody has reaped counts as ended."""
    deadline = time.monotonic() + 30
    try:
        while "zombie" not in Path(f"/proc/{process}/status").read_text():
            if time.monotonic() > deadline:
                os.kill(process, signal.SIGKILL)
                return False
            time.sleep(0.01)
    except (FileNotFoundError, ProcessLookupError):
        pass
    return True


def edit_in_disguise(path, old, new):
    before = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("include", ['"inner/b.h"', "NAME"])
def test_an_edit_to_the_source_or_a_nested_header_runs_the_new_code(bench, write, include):
    source = write("op/k.cpp", '#include "a.h"\n' + returning("10 + B"))
    write("op/a.h", f'#define NAME "inner/b.h"\n#include {include}\n')
    header = write("op/inner/b.h", "#define B 1\n")
    assert mobula.load_file(source).f() == 11
    edit_in_disguise(header, "1", "2")
    assert mobula.load_file(source).f() == 12
    edit_in_disguise(source, "10", "20")
    assert mobula.load_file(source).f() == 22


@pytest.mark.parametrize("include", ['"h.h"', "NAME"])
def test_declarations_that_change_before_the_first_call_are_not_mixed_with_the_old(write, include):
    folder = write("Sub/Sub.cpp", f'#define NAME "h.h"\n#include {include}').parent
    write("Sub/h.h", "MOBULA_FUNC int subtract(int a, int b) { return a - b; }")
    stale = mobula.op.load(folder).func.subtract
    write("Sub/h.h", "MOBULA_FUNC int subtract(int b, int a) { return a - b; }")
    with pytest.raises(mobula.CompileError, match="Load it again"):
        stale(a=5, b=1)
    assert mobula.op.load(folder).func.subtract(a=5, b=1) == 4


@pytest.mark.parametrize("variable", ["CPATH", "CPLUS_INCLUDE_PATH", None])
def test_headers_on_a_system_search_path_are_in_the_key(bench, write, monkeypatch, variable):
    monkeypatch.chdir(write("include/v.h", "").parents[1])
    if variable:
        monkeypatch.setenv(variable, "include")
    text = "#define NAME <v.h>\n#include NAME\n" + returning("V")
    for value in (1, 2):
        write("include/v.h", f"#define V {value}")
        assert (
            mobula.load_source(text, flags=[] if variable else ["-isystem", "include"]).f() == value
        )


def test_a_shared_library_of_the_users_is_found_when_the_kernel_loads(write):
    source = write("lib/e.cpp", "int external() { return 6; }")
    subprocess.run(
        ["g++", "-shared", "-fPIC", source, "-o", source.with_name("libe.so")], check=True
    )
    flags = [f"-L{source.parent}", "-le"]
    assert mobula.load_source("int external();" + returning("external()"), flags=flags).f() == 6


def test_a_new_header_that_shadows_the_old_one_is_noticed(bench, write, tmp_path):
    write("second/b.h", "#define B 1")
    folders = [tmp_path / "first", tmp_path / "second"]
    load = lambda: mobula.load_source("#include <b.h>\n" + returning("B"), include_dirs=folders)  # noqa: E731
    assert load().f() == 1
    write("first/b.h", "#define B 2")
    assert load().f() == 2


def test_a_header_edited_in_mid_build_is_not_cached_under_its_old_content(bench, write):
    source, header = (
        write("op/k.cpp", '#include "b.h"\n' + returning("B")),
        write("op/b.h", "#define B 1"),
    )
    bench.hook.write_text(f'echo "#define B 2" > "{header}"; rm "{bench.hook}"')
    assert mobula.load_file(source).f() == 2
    header.write_text("#define B 1")
    assert mobula.load_file(source).f() == 1


def test_flags_the_compiler_the_cpu_and_our_headers_are_in_the_key(bench, monkeypatch):
    from mobula_ops._build import toolchain

    def run(value=1):
        assert mobula.load_source(returning("V"), flags=[f"-DV={value}"]).f() == value
        return len(bench.builds)

    assert [run(), run(), run(2)] == [1, 1, 2]
    edit_in_disguise(bench.compiler, "exec g++ ", "exec  g++ ")
    assert run() == 3
    monkeypatch.setattr(toolchain, "cpu_identity", lambda: ("another processor",))
    assert run() == 4
    monkeypatch.setattr("mobula_ops._build.request.own_files", lambda: "another release")
    assert run() == 5


def test_a_moved_checkout_and_another_hash_seed_start_warm_with_no_compiler(bench, write, python):
    write("one/b.h", "#define B 7")
    source = write("one/k.cpp", '#include "b.h"\n' + returning("B"))
    assert python(CALL, source, env={**bench.env, "PYTHONHASHSEED": 1}) == "7"
    log = bench.log.read_text()
    moved = source.parent.rename(source.parent.with_name("two"))
    assert python(CALL, moved / "k.cpp", env={**bench.env, "PYTHONHASHSEED": 2}) == "7"
    assert bench.log.read_text() == log
    assert sorted(os.listdir(moved)) == ["b.h", "k.cpp"]


def test_no_compile_serves_a_hit_and_refuses_a_miss(bench):
    mobula.load_source(returning(1)).f.build("cpu")
    with mobula.config.TempConfig(NO_COMPILE=True):
        assert mobula.load_source(returning(1)).f() == 1
        with pytest.raises(mobula.CompileError, match="MOBULA_NO_COMPILE"):
            mobula.load_source(returning(2)).f()


def test_statics_in_templates_are_not_shared_between_libraries(bench):
    text = "template <class T> MOBULA_FUNC T count(T step) { static T n; return n += step; }"
    first, second = mobula.load_source(text), mobula.load_source(text + "// another")
    assert [first.count(1), first.count(1), second.count(1)] == [1, 2, 1]


def test_sixteen_cold_processes_compile_once(bench, write, python):
    source = write("k.cpp", returning(5))
    bench.hook.write_text("sleep 2")
    processes = [python.start(CALL, source, env=bench.env) for _ in range(16)]
    assert [python.finish(process) for process in processes] == ["5"] * 16
    assert len(bench.builds) == 1


def test_sixteen_cold_threads_compile_once(bench):
    with ThreadPoolExecutor(16) as pool:
        results = pool.map(lambda _: mobula.load_source(returning(5)).f(), range(16))
    assert list(results) == [5] * 16
    assert len(bench.builds) == 1


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_the_run_after_a_killed_build_works_at_once(bench, write, python, how):
    source = write("k.cpp", returning(5))
    bench.hook.write_text("exec sleep 600")
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    victim = python.start(CALL, source, env=bench.env, preexec_fn=restore)
    compiler = bench.wait_for_build()
    victim.send_signal(how)
    python.finish(victim, status=-how)
    bench.hook.unlink()
    assert python(CALL, source, env=bench.env) == "5"
    assert not list(bench.cache.glob("*/builds/*"))
    assert has_ended(compiler)


FORKS_DURING_BUILD = """
import os, sys, threading, time, mobula
threading.Thread(target=mobula.load_file(sys.argv[1]).f, daemon=True).start()
while not os.path.exists(sys.argv[2]):
    time.sleep(0.01)
if os.fork() == 0:
    os.setsid()
    os.read(0, 1)  # The child lives until the test closes this pipe.
    os._exit(0)
print("forked", flush=True)
time.sleep(0 if sys.argv[3] == "exit" else 600)
"""


@pytest.mark.parametrize("how", ["exit", "SIGTERM", "SIGKILL"])
def test_a_compiler_and_its_children_end_with_python_though_a_fork_lives(bench, write, python, how):
    note = write("k.cpp", returning(5)).with_name("child")
    bench.hook.write_text(f"sleep 600 & echo $! > {note}.new; mv {note}.new {note}; wait")
    options = {"env": bench.env, "stdin": subprocess.PIPE, "start_new_session": True}
    with python.start(FORKS_DURING_BUILD, "k.cpp", note, how, **options) as victim:
        assert victim.stdout.readline() == "forked\n"
        if how != "exit":
            os.killpg(victim.pid, getattr(signal, how))
        assert has_ended(bench.wait_for_build())
        assert has_ended(int(note.read_text()))


SQUARE = """
template <typename T>
MOBULA_KERNEL square_kernel(int64_t n, const T* x, T* y) {
  parfor(n, [&](int64_t i) { y[i] = x[i] * x[i]; });
}"""


@pytest.mark.parametrize("before", ["", 'g++ "$@";'], ids=["at the start", "at the end"])
def test_deleting_the_cache_in_every_run_of_the_compiler_costs_only_time(bench, before):
    bench.hook.write_text(f'{before} rm -rf "{bench.cache}"')
    y, pullback = mobula.vjp(mobula.from_kernel(SQUARE, "x[n] -> y[n]"), np.array([3.0]))
    assert (y, *pullback(np.ones(1))) == (9, 6)


def test_a_build_that_has_lost_a_link_is_not_trusted(bench, write):
    write("helper.h", "#define VALUE 5")  # The toolkit has a header of this name too.
    text = '#include "helper.h"\n#ifndef VALUE\n#define VALUE 0\n#endif\n' + returning("VALUE")
    bench.hook.write_text(f'rm mobula_folder0 "{bench.hook}"')
    assert mobula.load_file(write("k.cpp", text)).f() == 5


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.so", lambda data: data[:5000]),
        ("*.so", lambda data: data[:4096] + bytes(64) + data[4160:]),
        ("*.json", lambda data: data[:-3]),
        ("*.json", lambda data: b"\xff\xfe"),
    ],
)
def test_a_damaged_entry_is_rebuilt(bench, write, python, pattern, damage):
    source = write("k.cpp", returning(5))
    python(CALL, source, env=bench.env)
    (path,) = bench.files(pattern)
    path.write_bytes(damage(path.read_bytes()))
    assert python(CALL, source, env=bench.env) == "5"
    assert len(bench.builds) == 2


@pytest.mark.parametrize("when", ["the compiler writes", "we write"])
def test_a_full_disk_gives_a_clear_error_and_leaves_no_entry(bench, write, python, when):
    source = write("k.cpp", returning(5))
    prelude = ""
    if when == "we write":
        prelude = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    else:
        bench.hook.write_text("ln -s /dev/full mobula_library.d")
    python(prelude + CALL, source, env=bench.env, status=1)
    assert f"CacheError: Cannot write to the kernel cache {bench.cache}" in python.stderr
    assert ("File too large" if prelude else "No space left on device") in python.stderr
    assert all(path.parent.name == "locks" for path in bench.files("*"))
    bench.hook.unlink(missing_ok=True)
    assert python(CALL, source, env=bench.env) == "5"


def default_cache(home, tmp_path):
    (tmp_path / "tmp").mkdir(exist_ok=True)
    return {
        "HOME": home,
        "TMPDIR": tmp_path / "tmp",
        "MOBULA_CACHE_DIR": None,
        "XDG_CACHE_HOME": None,
    }


def test_the_default_cache_is_private_whatever_the_umask(write, python, tmp_path):
    home = write("home/.profile", "").parent
    env = default_cache(home, tmp_path)
    assert python(CALL, write("k.cpp", returning(5)), env=env, umask=0) == "5"
    assert python(CALL, tmp_path / "k.cpp", env={**env, "MOBULA_NO_COMPILE": 1}, umask=0) == "5"
    assert stat.S_IMODE((home / ".cache/mobula_ops").stat().st_mode) == 0o700
    assert python.stderr == ""


# Nobody, not even root, can write in /proc.
@pytest.mark.parametrize("home", ["/proc", "missing"])
def test_without_a_writable_home_a_private_temporary_folder_serves(write, python, tmp_path, home):
    env = default_cache(tmp_path / home, tmp_path)
    assert python(CALL, write("k.cpp", returning(5)), env=env) == "5"
    assert python.stderr.count("MobulaWarning: Compiled kernels go to the temporary folder") == 1
    (folder,) = (tmp_path / "tmp").iterdir()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert not (tmp_path / "missing").exists()


def test_code_is_not_loaded_from_a_folder_that_everyone_can_write_to(bench):
    assert mobula.load_source(returning(5)).f() == 5
    for folder in (bench.cache.parent, bench.cache, *bench.cache.iterdir()):
        folder.chmod(0o777)
        with pytest.raises(mobula.CacheError, match=f"every user can write to {folder}\\. "):
            mobula.load_source(returning(5)).f()
        folder.chmod(0o700)


def test_the_least_recently_used_entry_is_evicted_and_goes_on_running(bench):
    first, second = (mobula.load_source(returning(k)) for k in (1, 2))
    assert (first.f(), second.f(), mobula.load_source(returning(1)).f()) == (1, 2, 1)
    limit = int(2.5 * bench.files("*.so")[0].stat().st_size)
    with mobula.config.TempConfig(CACHE_SIZE_LIMIT=limit):
        assert mobula.load_source(returning(3)).f() == 3
    assert (second.f(), len(bench.files("*.so"))) == (2, 2)
    with mobula.config.TempConfig(NO_COMPILE=True):
        assert mobula.load_source(returning(1)).f() == 1
        with pytest.raises(mobula.CompileError):
            mobula.load_source(returning(2)).f()


def test_processes_that_evict_each_others_entries_all_succeed(bench, python):
    code = f"""
        import sys, mobula
        for k in map(int, sys.argv[1]):
            print(mobula.load_source({returning("%d")!r} % k).f(), end="")
    """
    orders = ["121", "212", "112"]
    processes = [
        python.start(code, o, env={**bench.env, "MOBULA_CACHE_SIZE_LIMIT": 0}) for o in orders
    ]
    assert [python.finish(process) for process in processes] == orders


def test_the_cache_may_be_deleted_while_a_process_runs(bench):
    assert mobula.load_source(returning(1)).f() == 1
    shutil.rmtree(bench.cache)
    assert mobula.load_source(returning(2)).f() == 2


def test_odd_paths_reach_neither_a_shell_nor_the_generated_code(write, tmp_path):
    odd = "a b'\"$(touch pwned)`x`;é\\ #,%s\n*"
    write(f"{odd}/h é.h", "inline void check(int x) {\n  CHECK(x);\n}")
    source = write(
        f"{odd}/{odd}.cpp", '#include "h é.h"\nMOBULA_FUNC int f(int x) { check(x); return x; }'
    )
    with mobula.config.TempConfig(CACHE_DIR=tmp_path / odd / "cache"):
        kernels = mobula.load_file(source)
        assert kernels.f(3) == 3
    with (
        pytest.raises(mobula.KernelError) as caught,
        mobula.config.TempConfig(CACHE_DIR=tmp_path / odd / "cache"),
    ):
        kernels.f(0)
    assert f"{source.parent}/h é.h:2:" in str(caught.value)
    assert not list(tmp_path.rglob("pwned"))


def test_a_cache_whose_path_is_not_utf_8_works(tmp_path):
    with mobula.config.TempConfig(CACHE_DIR=tmp_path / os.fsdecode(b"caf\xe9")):
        assert mobula.load_source(returning(3)).f() == 3


def test_a_change_to_the_python_that_chooses_flags_builds_again(bench, python, write, tmp_path):
    copy = tmp_path / "copy"
    for folder in ("mobula", "mobula_ops", "glue", "templates", "op_library"):
        shutil.copytree(ROOT / folder, copy / folder)
    source, env = write("f.cpp", returning(1)), {**bench.env, "PYTHONPATH": copy}
    for addition, builds in (("", 1), ("", 1), ("LEAN_FLAG += '=1'\n", 2)):
        with (copy / "mobula_ops/_source/scanning/headers.py").open("a") as file:
            file.write(addition)
        assert (python(CALL, source, env=env), len(bench.builds)) == ("1", builds)


def test_precompiled_parts_serve_only_where_they_fit_and_a_damaged_one_is_replaced(tmp_path):
    plain = "MOBULA_FUNC int f() { return %d; }"
    random = "MOBULA_FUNC int f(Random r) { return r.at(0).bits() % 256; }"
    own = "struct parfor_group {}; enum { Group = 7 }; MOBULA_FUNC int f() { return Group; }"
    with mobula.config.TempConfig(CACHE_DIR=str(tmp_path), CXX="g++"):
        assert [mobula.load_source(plain % k).f() for k in range(5)] == [*range(5)]
        (header,) = tmp_path.rglob("*.gch")
        # The first word of Philox for a key and a counter of zeros is 0x6627E8D5.
        assert mobula.load_source(random).f(0) == 0xD5
        assert mobula.load_source(own).f() == 7
        for k, path in enumerate([header, *tmp_path.rglob("*.o")], start=8):
            whole = path.stat().st_size
            path.write_bytes(path.read_bytes()[: whole // 2])
            assert mobula.load_source(plain % k).f() == k


BARRIER_AND_CHECK = """
MOBULA_KERNEL turn_kernel(int n, const int64_t* x, int64_t* doubled, int64_t* y) {
  parfor(n, [&](int i) { CHECK(x[i] >= 0); doubled[i] = 2 * x[i]; });
  __syncthreads();
  parfor(n, [&](int i) { y[i] = doubled[n - 1 - i]; });
}"""


def test_the_parser_does_without_its_precompiled_header_if_that_is_lost(monkeypatch, tmp_path):
    monkeypatch.setattr("mobula_ops._build.expansion.shortcut", lambda *_: tmp_path / "lost.gch")
    kernel = mobula.load_source("MOBULA_KERNEL f_kernel(int n, float* y) { *y = 1; }").f
    assert "] = 1.0f;" in printed(kernel).text


@pytest.mark.parametrize(
    "compiler", ["g++", pytest.param("clang++", marks=pytest.mark.needs("clang++"))]
)
def test_a_kernel_shares_its_team_with_the_precompiled_runtime(tmp_path, capsys, compiler):
    settings = {"CACHE_DIR": str(tmp_path), "CXX": compiler, "HOST_NUM_THREADS": 3}
    x, doubled, y = np.arange(9), np.zeros(9, np.int64), np.zeros(9, np.int64)
    with mobula.config.TempConfig(**settings):
        for k in range(4):
            mobula.load_source(f"MOBULA_FUNC int f() {{ return {k}; }}").f()
        with mobula.config.TempConfig(SHOW_BUILDING_COMMAND=True):
            turn = mobula.load_source(BARRIER_AND_CHECK).turn
            turn(9, x, doubled, y)
        (command,) = capsys.readouterr().err.splitlines()
        assert ("-DMOBULA_LINKS_RUNTIME" in command, y.tolist()) == (True, [*range(16, -1, -2)])
        with pytest.raises(mobula.KernelError, match=r"x\[i\] >= 0"):
            turn(9, x - 1, doubled, y)
