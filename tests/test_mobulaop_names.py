"""The names that MobulaOP gave to sources and programs. None may clash with a user's own."""

import ctypes
import logging
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from operators import SameShape, operator

import mobula

HEADERS = ["defines", "helper", "logging", "api", "ctypes"]
HEADERS += ["context/context", "context/common", "context/cpu_ctx"]

HELPERS = """
using namespace std;
template <typename T>
MOBULA_DLL T size_of_index(T n) { INDEX_TYPE_SWITCH(n, { return sizeof(index_t); }); }

template <typename T>
MOBULA_FUNC void helpers(ulonglong n, const T* x, byte* letters, T* out) {
  CArray<T> results{size_t(n), out};
  mobula_reduce(ADD_FUNC<T>, x, 3, 2, &results[0]);
  mobula_reduce(MAX_FUNC<T>, x, 6, 1, &results[1]);
  mobula_map([](T v) { return -v; }, x, 2, 2, out + 2);
  results[3] = get_middle_loop_offset(7, 2, 5);
  MemcpyDevToHost(MemcpyDevToDev(MemcpyHostToDev(out + 5, x, 8), x + 1, 8) + 1, x + 2, sizeof(T));
  results[7] = 10 * size_of_index(5) + size_of_index(5000000000);
  results[8] = sizeof(wchar) + sizeof(longdouble) + sizeof(char_p) + sizeof(wchar_p) +
               sizeof(void_p);
  byte letter = 'a';
  letters[0] = letter + USING_CBLAS + (HOST_NUM_THREADS > 0);
  std::mutex lock;
  std::thread([&] { std::lock_guard<std::mutex> held(lock); }).join();
  if (n == 0) LOG_INFO << "no room", LOG_WARNING << "no room";
  if (n == 0) LOG_FATAL << "no room";
  CHECK_BINARY_OP(>=, n, 9u) << "too short";
}
"""
COMPILERS = ["g++", pytest.param("clang++", marks=pytest.mark.needs("clang++"))]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_headers_and_small_helpers_have_their_old_meanings(compiler):
    includes = "".join(f'#include "{name}.h"\n' for name in HEADERS)
    helpers = mobula.load_source(includes + HELPERS).helpers
    x, letters, out = np.float64([1, 9, 2, 8, 3, 7]), np.zeros(1, np.int8), np.zeros(9)
    sizes = sum(map(ctypes.sizeof, [ctypes.c_wchar, ctypes.c_longdouble, *[ctypes.c_void_p] * 3]))
    with mobula.config.TempConfig(CXX=compiler):
        helpers(9, x, letters, out)
        assert_array_equal(out, [6, 9, -1, 12, -2, 9, 2, 48, sizes])
        assert letters[0] == ord("b")
        with pytest.raises(mobula.KernelError, match=r"n >= 9u \(8 vs. 9\): too short"):
            helpers(8, x, letters, out)


def test_a_sources_own_names_and_headers_win_even_beside_names_that_it_lacks(write):
    header = write("include/helper.h", "constexpr int kMine = 1000;")
    text = """
    #include "helper.h"
    #define KERNEL_RUN(x) x
    enum Level { LOG_INFO = 1 };
    namespace mine { struct CArray { int n = 10; }; }
    using namespace mine;
    typedef unsigned char byte;
    template <typename T> T ADD_FUNC(T a, T b) { return 100; }
    MOBULA_FUNC int total(byte b) {
      return kMine + LOG_INFO + CArray().n + ADD_FUNC(0, 0) + KERNEL_RUN(b) + MAX_FUNC(2, 3);
    }"""
    assert mobula.load_source(text, include_dirs=[header.parent]).total(200) == 1314


def test_a_source_without_those_names_is_compiled_once_and_without_them(caplog, tmp_path):
    with caplog.at_level(logging.DEBUG, "mobula_ops"), mobula.config.TempConfig(CACHE_DIR=tmp_path):
        assert mobula.load_source("MOBULA_FUNC int one(int x) { return x; }").one(1) == 1
    (command,) = (message for message in caplog.messages if message.startswith("Compiling"))
    assert "MOBULA_LEAN" in command


RUNS = """
template <typename T, int Step>
MOBULA_KERNEL rotate_kernel(const int n, T* x, T* spare) {
  parfor(n, [&](int i) { spare[(i + Step) % n] = x[i]; });
  __syncthreads();
  parfor(n, [&](int i) { CHECK(spare[i] >= 0) << "negative"; x[i] = spare[i]; });
}
MOBULA_KERNEL team_kernel(int n, float* size) {
  if (get_thread_num() == 0) *size = get_num_threads();
}

void unmarked(int n, float* x, float* spare) { KERNEL_RUN(rotate_kernel<float, 1>)(n, x, spare); }

MOBULA_FUNC void rotate_twice(Stream stream, int n, float* x, float* spare, float* team) {
  KERNEL_RUN_BEGIN(0);
  unmarked(n, x, spare), unmarked(n, x, spare);
  KERNEL_RUN_STREAM(team_kernel, stream)(3, team);
  KERNEL_RUN_END();
}
"""


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("is_debugging", [False, True])
def test_a_host_function_runs_kernels_and_waits_for_them(threads, is_debugging):
    rotate = mobula.load_source(RUNS).rotate_twice
    x, team = np.arange(1000, dtype=np.float32), np.zeros(1, np.float32)
    with mobula.config.TempConfig(HOST_NUM_THREADS=threads, DEBUG=is_debugging):
        rotate(1000, x, np.zeros_like(x), team)
        assert_array_equal(x, np.roll(np.arange(1000), 2))
        assert team == min(threads, 3)
        with pytest.raises(mobula.KernelError, match="negative"):
            rotate(1000, -x, x, team)


def test_debug_mode_watches_a_kernel_that_a_host_function_runs():
    text = """
    MOBULA_KERNEL add_kernel(int n, int step, float* x) {
      parfor(n, [&](int i) { x[i * step] += i; });
    }
    MOBULA_FUNC void run(int n, int step, float* x) {
      KERNEL_RUN(add_kernel)(n, step, x), x[n] = 0;
    }
    MOBULA_KERNEL nested_kernel(int n, float* x) { KERNEL_RUN(add_kernel)(n, 1, x); }
    """
    kernels, x = mobula.load_source(text), np.zeros(4, np.float32)
    with mobula.config.TempConfig(DEBUG=True):
        for n, step, words in [(3, 0, "a race"), (3, 2, "iteration 2 reads"), (4, 1, "element 4")]:
            with pytest.raises(mobula.KernelError, match=words):
                kernels.run(n, step, x)
        with pytest.raises(mobula.KernelError, match="not inside a kernel"):
            kernels.nested(2, x)


def test_a_host_function_runs_kernels_on_the_emulated_gpu(emulator):
    x, spare, team = (emulator.asarray(np.arange(n, dtype=np.float32)) for n in (50, 50, 1))
    mobula.load_source(RUNS).rotate_twice(50, x, spare, team)
    assert_array_equal(x.get(), np.roll(np.arange(50), 2))
    assert team.get() == 3


@pytest.mark.needs("nvcc")
def test_nvcc_compiles_the_old_names():
    text = (
        '#include "defines.h"\n'
        + RUNS
        + """
    MOBULA_KERNEL old_kernel(int n, byte* x) { mobula_reduce(ADD_FUNC<byte>, x, n); }
    void copy(float* to, const float* from) { MemcpyHostToDev(to, from, 4); }
    """
    )
    kernel = mobula.load_source(text).old
    kernel.build("cuda", arch="sm_90")
    assert kernel._units["cuda"]._libraries


def test_the_old_members_are_the_lists_unless_the_class_has_its_own(framework):
    def forward(self, x):
        self.out_data[0][:] = self.in_data[0] ** 2

    def backward(self, dy):
        self.in_grad[0][:] = 2 * self.out_data[0] / self.in_data[0] * self.out_grad[0]

    def own_forward(self, x):
        self.out_data = 5
        return x * self.out_data

    x = np.float32([1, 2])
    assert_array_equal(
        framework.differentiate(operator(forward, backward), [x]), [[x * x], [2 * x]]
    )
    assert_array_equal(mobula.testing.to_numpy(operator(own_forward)(framework.array(x))), 5 * x)


def test_inference_may_end_with_an_empty_list(framework):
    def negate(auxiliary):
        infer = lambda self, given: (given, given, auxiliary)  # noqa: E731
        op = operator(lambda self, x: -x, infer_shape=infer, infer_type=infer)
        return mobula.testing.to_numpy(op(framework.array([1])))

    assert negate([]) == -1
    with pytest.raises(mobula.OperatorError, match="infer_shape must return"):
        negate([(1,)])


class Scale(SameShape):
    def __init__(self, factor, shift=0):
        self.factor, self.shift = factor, shift

    def forward(self, x):
        return x * self.factor + self.shift


def test_the_keywords_of_register_hold_for_every_call_and_cannot_be_given_again(framework):
    op, x = mobula.op.register("Tenfold", factor=10)(Scale), framework.array([1])
    results = [op(x), op(x, shift=1), pickle.loads(pickle.dumps(op))(x)]
    assert_array_equal([*map(mobula.testing.to_numpy, results)], [[10], [11], [10]])
    for call in (lambda: op(x, factor=5), lambda: op(x, 5, 2)):
        with pytest.raises(TypeError, match=r"Tenfold\(\): parameter 'factor' was set by register"):
            call()
    assert (op.name, op.op, op.attrs) == ("Tenfold", Scale, {"factor": 10})
    with pytest.raises(mobula.ArgumentTypeError, match="Scale cannot be made with size"):
        mobula.op.register(size=1)(Scale)


def test_the_old_ways_to_find_an_operator_and_the_settings():
    from mobula.config import config
    from mobula.op.custom import Custom, CustomList
    from mobula.version import __version__

    op = mobula.glue.register(type("Named", (Scale,), {"name": "its own"}))
    assert Custom("Named") is op is mobula.glue.CUSTOM_OP_LIST["Named"]
    assert mobula.op.custom.CustomList() == CustomList() == [*mobula.glue.CUSTOM_OP_LIST]
    assert (op.name, op.attrs) == ("its own", {})
    assert (config, __version__) == (mobula.config, mobula.version.__version__)
    tensor = mobula.glue.backend.get_var_glue(x := np.zeros(1, np.int32)).Tensor(x)
    assert (tensor.ctype, tensor.dev_id) == (ctypes.c_int32, None)


@pytest.mark.needs("mxnet")
class TestMxnet:
    def test_a_shape_serves_as_a_list_and_as_a_tuple(self):
        def infer_shape(self, in_shape):
            (shape,) = in_shape
            assert shape == [2, 3] == [2] + shape[1:]  # noqa: RUF005
            assert shape == (2, 3) == (2,) + shape[1:] in {shape}  # noqa: RUF005
            assert isinstance(shape, tuple) and not shape != [2, 3]  # noqa: PT018, SIM202
            return in_shape, [shape[:-1] + [1]]  # noqa: RUF005

        def forward(self, x):
            scratch = self.F.empty_like(x)
            scratch[:] = x
            return scratch.sum(axis=-1, keepdims=True)

        mx, op = mobula.glue.import_mxnet(), operator(forward, infer_shape=infer_shape)
        x = mx.nd.array([[1, 2, 3], [4, 5, 6]], dtype="float64")
        for y in (op(x), *op(mx.sym.var("x")).eval(x=x)):
            assert_array_equal(y.asnumpy(), [[6], [15]])

    def test_a_weights_shape_reaches_it_through_other_layers(self):
        def infer_shape(self, in_shape):
            return [in_shape[0], (4, in_shape[0][1])], [(in_shape[0][0], 4)]

        mx, op = mobula.glue.import_mxnet(), operator(lambda self, x, w: 0, infer_shape=infer_shape)
        symbol = op(mx.sym.var("x") + 1, mx.sym.tanh(2 * mx.sym.var("w")))
        assert symbol.infer_shape(x=(2, 3)) == ([(2, 3), (4, 3)], [(2, 4)], [])

    def test_listed_arguments_become_variables_and_listed_outputs_are_named(self):
        mx = mobula.glue.import_mxnet()
        op = operator(
            lambda self, x, offset=None: (x + offset, x - offset),
            lambda self, *dys: None,
            infer_shape=lambda self, in_shape: ([in_shape[0]] * 2, [in_shape[0]] * 2),
            list_arguments=lambda self: ["x", "offset"],
            list_outputs=lambda self: ["above", "below"],
        )
        above, below = op(mx.sym.var("x"), name="node")
        assert [*above.list_outputs(), *below.list_outputs()] == ["node_above", "node_below"]
        assert below.list_arguments() == ["x", "node_offset"]
        (y,) = (2 * below).eval(x=mx.nd.array([5, 6]), node_offset=mx.nd.array([1, 3]))
        assert_array_equal(y.asnumpy(), [8, 6])
