"""A name that a source declares itself wins over the toolkit's, with no failed build."""

import logging
import re
import subprocess

import numpy as np
import pytest

import mobula
from mobula_ops._source.own_names import TOOLKIT_NAMES
from mobula_ops._source.reader import read
from mobula_ops._source.source import make_source
from mobula_ops.templates import INCLUDE_DIR

# <sys/types.h> declares the first two as well, and the last is a marker.
NAMES = sorted(TOOLKIT_NAMES - {"uint", "ulong", "MOBULA_DLL"})


@pytest.mark.parametrize(
    ("declaration", "use"),
    [
        ("struct {0} {{ int x = 1; }};", "{0}().x"),
        ("namespace mobula {{ const int {0} = 1; }}", "{0}"),
        ("namespace my {{ enum {{ first_{0}, {0} }}; }} using namespace my;", "{0}"),
        ("template <typename T> T {0}(T x) {{ return x; }}", "{0}(1)"),
        ("typedef struct {{ int x = 1; }} {0};", "{0}().x"),
    ],
)
def test_a_source_may_declare_every_name_of_ours(declaration, use):
    lines = [declaration.format(name) for name in NAMES]
    total = " + ".join(use.format(name) for name in NAMES)
    text = "\n".join([*lines, f"MOBULA_FUNC int count() {{ return {total}; }}"])
    assert mobula.load_source(text).count() == len(NAMES)


@pytest.mark.needs("clang++")
def test_the_list_has_every_name_that_the_headers_declare():
    command = ["clang++", "-std=c++17", "-xc++", f"{INCLUDE_DIR}/mobula_op.h", "-fsyntax-only"]
    dump = ["-Xclang", "-ast-dump", "-Xclang", "-ast-dump-filter=mobula_ops"]
    tree = subprocess.run([*command, *dump], capture_output=True, text=True, check=True).stdout
    declaration = (
        r"^[|`]-(?!Using)\w+Decl .*> \S+:\d+ (?:used |referenced |implicit |class |struct )*(\w+)"
    )
    names = set(re.findall(declaration, tree, re.M))
    assert {"View", "Group", "CArray"} <= names
    assert names - TOOLKIT_NAMES == {"mobula_detail", "mobula_byte", "__syncthreads"}


@pytest.mark.parametrize(
    "text",
    [
        "template <class Random> void f(Random r, View<float, 1> half) { int Group, byte; }",
        "struct S : Group { int math; }; const float x = half(1), y = sizeof(Random);",
        "namespace my { struct View {}; } enum class Kind { Random }; using Real = half;",
        "namespace math = mobula::math; float clamp(float x) { return std::clamp(x, 0.f, 1.f); }",
        "struct Z {}; template <class T> void atomic_add(Z z, T* p); void Reduce(int);",
        "int table[HOST_NUM_THREADS]; void f() { if (1) LOG_INFO << 1; else CHECK(1); }",
    ],
)
def test_a_name_that_does_not_clash_stays_ours(text):
    assert not read(make_source(text, None, (), ())).own_names


def builds_of(caplog):
    return sum(message.startswith("Compiling") for message in caplog.messages)


def test_mobulaops_names_and_a_sources_own_take_one_build(caplog, tmp_path):
    text = """
    #include <cstddef>
    #ifndef HOST_NUM_THREADS
    #define HOST_NUM_THREADS 4
    #endif
    enum class Level { LOG_INFO = 10 };
    MOBULA_FUNC int f() {
      const int LOG_FATAL = 100;
      std::mutex lock;
      return HOST_NUM_THREADS + int(Level::LOG_INFO) + LOG_FATAL + USING_CBLAS +
             MAX_FUNC(1000, 1) + std::to_integer<int>(std::byte{200});
    }"""
    with caplog.at_level(logging.DEBUG, "mobula_ops"), mobula.config.TempConfig(CACHE_DIR=tmp_path):
        assert mobula.load_source(text, flags=["-DUSING_CBLAS=1"]).f() == 1315
    assert builds_of(caplog) == 1
    assert "warns" not in caplog.text


def test_a_gradient_is_derived_beside_own_names_and_mobulaops():
    text = """
    struct Group { double scale = 3; };
    enum { LOG_INFO = 2 };
    template <typename T>
    MOBULA_KERNEL scale_kernel(int64_t n, const T* x, T* y) {
      parfor(n, [&](int64_t i) { y[i] = ADD_FUNC(x[i], x[i]) * Group().scale * int(LOG_INFO); });
    }
    MOBULA_FUNC void run(float* x) { KERNEL_RUN(scale_kernel<float>)(1, x, x); }"""
    scale = mobula.from_kernel(mobula.load_source(text).scale, "x[n] -> y[n]")
    y, pullback = mobula.vjp(scale, np.array([5.0]))
    assert (y, *pullback(np.ones(1))) == (60, 12)
