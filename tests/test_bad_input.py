"""Wrong arguments, sources that do not compile, and kernels that fail."""

import ctypes

import numpy as np
import pytest

import mobula

pytestmark = pytest.mark.usefixtures("both_paths")

kernels = mobula.load_source("""
template <typename T>
MOBULA_KERNEL mul_kernel(const int n, const T* a, const T* b, T* out) {
  parfor(n, [&](int i) { out[i] = a[i] * b[i]; });
}
template <typename T> MOBULA_KERNEL fill_kernel(int n, T value, T* out) {}
template <int K> MOBULA_FUNC int constant() { return K; }
template <typename T> MOBULA_FUNC T add(T a, T b) { return a + b; }
MOBULA_FUNC void matrix(View<const float, 2> x) {}
MOBULA_FUNC void numbers(uint8_t small, float real, void* address = nullptr) {}
""")
F = np.ones(4, np.float32)
READ_ONLY = np.frombuffer(bytes(16), np.float32)

CASES = [
    ("mul", (4, F, np.ones(4), F), TypeError, r"'b' is float64, but T is float32 \(set by 'a'\)"),
    ("mul", (4, F.astype("m8[s]"), F, F), TypeError, "'a' has the dtype timedelta64"),
    ("mul", (4, F.astype(object), F, F), TypeError, "'a' has the dtype object"),
    ("mul", (4, F.astype(">f4"), F, F), TypeError, "'a' is byte-swapped"),
    ("mul", (4, np.ma.array(F), F, F), TypeError, "'a' is a masked array"),
    ("mul", (4, [1, 2, 3, 4], F, F), TypeError, r"'a' must be .* array, not the list \[1, 2"),
    ("mul", (4, F, 2.0, F), TypeError, "'b' must be .* array, not the float 2.0"),
    ("mul", (4, F, None, F), TypeError, "'b' is None, which only a pointer that defaults"),
    ("mul", (4, F, F, READ_ONLY), ValueError, "'out' is read-only"),
    ("mul", (4, F, F), TypeError, "no argument for parameter 'out'"),
    ("mul", (4, F, F, F, F), TypeError, "takes 4 arguments, but 5 were given"),
    ("mul", (2**31, F, F, F), ValueError, "'n' is 2147483648, which does not fit int32"),
    ("mul", (10**5000, F, F, F), ValueError, "'n' is an integer of 16610 bits"),
    ("mul", (2.5, F, F, F), ValueError, "'n' is 2.5, but int32 holds only whole numbers"),
    ("mul", (np.nan, F, F, F), ValueError, "'n' is nan"),
    ("mul", ("4", F, F, F), TypeError, "'n' must be a number, not the str '4'"),
    ("mul", (F, F, F, F), TypeError, r"'n' must be a number, not an array of shape \(4,\)"),
    ("fill", (1, 0.5, np.ones(1, "i4")), ValueError, "'value' is 0.5, but int32"),
    ("add", (np.float16(1), 7e4), ValueError, "'b' is 70000.0, too large for float16"),
    ("constant", (), TypeError, "template parameter 'K'"),
    ("add", (np.int8(1), ctypes.c_float(1)), TypeError, "'b' is float32, but T is int8"),
    ("matrix", (F,), ValueError, "'x' has rank 1, but View<const float, 2> needs rank 2"),
    ("matrix", (np.ones((2, 2)),), TypeError, "'x' is float64, but .* needs float32"),
    ("matrix", (None,), TypeError, "'x' must be .* array, not None"),
    ("numbers", (-1, 0), ValueError, r"'small' is -1, which does not fit uint8 \(0 to 255\)"),
    ("numbers", (0, 1e39), ValueError, "'real' is 1e.39, too large for float32"),
    ("numbers", (0, 1j), TypeError, "'real' is 1j, but float32 holds only real"),
    ("numbers", (0, 0, 1234), TypeError, "'address' must be a ctypes.c_void_p"),
]


@pytest.mark.parametrize(("name", "args", "error", "words"), CASES, ids=[c[3] for c in CASES])
def test_a_wrong_argument_names_the_kernel_and_the_parameter(name, args, error, words):
    with pytest.raises(error, match=rf"^{name}\(\).*{words}") as caught:
        getattr(kernels, name)(*args)
    assert isinstance(caught.value, mobula.MobulaError)


def test_an_argument_given_twice_or_a_misspelt_one_is_explained():
    with pytest.raises(TypeError, match="'n' was given twice"):
        kernels.mul(4, F, F, F, n=4)
    with pytest.raises(TypeError, match=r"no argument for parameter 'out'.*no parameter 'ot'"):
        kernels.mul(4, F, F, ot=F)
    with pytest.raises(AttributeError, match="Did you mean 'mul'"):
        kernels.mul_kernel(4, F, F, F)


def torch_cases():
    import torch
    from torch._subclasses import FakeTensorMode

    freed, shrunk = torch.ones(4), torch.ones(4)
    freed.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(8)
    return {
        "sparse_coo tensor": torch.ones(4).to_sparse(),
        "mkldnn tensor": torch.ones(4).to_mkldnn(),
        "meta tensor": torch.ones(4, device="meta"),
        "FakeTensor": FakeTensorMode().from_tensor(torch.ones(4)),
        "UninitializedParameter": torch.nn.UninitializedParameter(),
        "dtype torch.float8_e5m2fnuz": torch.empty(4, dtype=torch.float8_e5m2fnuz),
        "no memory": freed,
        "storage was freed": shrunk,
        "several elements at one address": torch.ones(1).expand(4),
    }


@pytest.mark.needs("torch")
def test_a_tensor_that_is_not_plain_memory_is_refused():
    import torch

    for words, tensor in torch_cases().items():
        with pytest.raises(mobula.MobulaError, match=rf"mul\(\): parameter 'out' .*{words}"):
            kernels.mul(4, F, F, tensor)
    with pytest.raises(ValueError, match="'a' has no memory"):
        torch.vmap(lambda row: kernels.mul(4, row, F, F.copy()))(torch.ones(2, 4))


@pytest.mark.needs("torch")
def test_a_tensor_on_another_device_is_refused():
    import torch

    class OnGpu(torch.Tensor):
        is_cpu = False
        device = torch.device("cuda", 1)

    with pytest.raises(ValueError, match=r"mul\(\): parameter 'b' is on cuda:1, but 'a' is on cpu"):
        kernels.mul(4, F, torch.ones(4).as_subclass(OnGpu), F)


@pytest.mark.needs("mxnet")
def test_a_sparse_mxnet_array_is_refused():
    import mxnet as mx

    with pytest.raises(TypeError, match=r"mul\(\): parameter 'a' is a csr array"):
        kernels.mul(4, mx.nd.eye(2).tostype("csr"), F, F)


def test_a_compile_error_points_at_the_users_file_and_line(write):
    write("ops/helper.h", "\ninline int helper() { return missing_in_header; }\n")
    path = write("ops/bad.cpp", '#include "helper.h"\n\nMOBULA_FUNC int f() { return oops; }\n')
    loaded = mobula.load_file(path)
    with pytest.raises(mobula.CompileError) as caught:
        loaded.f()
    assert f"{path}:3:" in str(caught.value)
    assert f"{path.parent}/helper.h:2:" in str(caught.value)


def test_a_template_that_fails_for_one_dtype_works_for_another():
    loaded = mobula.load_source("template <class T> MOBULA_FUNC T odd(T x) { return x % 2; }")
    with pytest.raises(mobula.CompileError, match=r"(?s)odd<float64>.*<string>:1:"):
        loaded.odd(3.0)
    assert loaded.odd(3) == 1


def test_a_missing_definition_is_a_compile_error_not_a_crash():
    loaded = mobula.load_source("int absent();\nMOBULA_FUNC int f() { return absent(); }")
    with pytest.raises(mobula.CompileError, match="undefined reference"):
        loaded.f()


def test_a_missing_compiler_says_what_to_install():
    with (
        mobula.config.TempConfig(CXX="no-such-compiler"),
        pytest.raises(
            mobula.CompileError, match=r"'no-such-compiler' was not found.*install g\+\+"
        ),
    ):
        kernels.constant(K=1)


def test_a_compiler_that_takes_too_long_is_stopped(write):
    compiler = write("slow", "#!/bin/sh\nsleep 100\n")
    compiler.chmod(0o755)
    with (
        mobula.config.TempConfig(CXX=str(compiler), COMPILE_TIMEOUT=1),
        pytest.raises(mobula.CompileError, match="stopped after 1 seconds"),
    ):
        kernels.constant(K=1)


def test_fast_math_is_refused():
    with pytest.raises(ValueError, match="-ffast-math is refused"):
        mobula.load_source("", flags=["-ffast-math"])


failing = mobula.load_source("""
MOBULA_KERNEL fail_kernel(int n, int where, int how, int* out) {
  parfor(n, [&](int i) {
    if (i == where) {
      CHECK(how != 0) << "element " << i;
      CHECK_NE(how, 1);
      if (how == 2) throw std::out_of_range("too far");
      if (how == 3) throw 42;
      if (how == 4) LOG(FATAL) << "giving up";
      assert(how != 5);
    }
  });
  __syncthreads();
  parfor(n, [&](int i) { out[i] = i; });
}
""")
FAILURES = [
    r"<string>:5: Check failed: how != 0: element \d",
    r"<string>:6: Check failed: how != 1 \(1 vs. 1\)",
    r"C\+\+ exception std::out_of_range: too far",
    r"C\+\+ exception int",
    "<string>:9: giving up",
    "<string>:10: Assertion failed: how != 5",
]


@pytest.mark.parametrize("where", [0, 4, 7])
@pytest.mark.parametrize("how", range(6))
def test_a_failure_in_any_thread_raises_and_the_next_call_works(how, where):
    out = np.zeros(8, np.int32)
    with mobula.config.TempConfig(HOST_NUM_THREADS=4):
        with pytest.raises(mobula.KernelError, match=rf"^fail\(\): {FAILURES[how]}"):
            failing.fail(8, where, how, out)
        assert not out.any()
        failing.fail(8, -1, how, out)
    assert out.tolist() == list(range(8))
