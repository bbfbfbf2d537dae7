"""What programs written for MobulaOP rely on, beyond what the other modules test."""

import ctypes
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from operators import SameShape, operator

import mobula
from mobula.const import req
from mobula.testing import to_numpy

OLD_STYLE = r"""
#include "mobula_op.h"
#include "../other.hpp"
using namespace std;
using namespace mobula;

#define UNUSED(x) (void)(x)
template <typename T> T maximum(T a, T b) { return max(a, b); }
int not_inline(int x) { return x + kFromOther; }

namespace mobula {
template <typename T> MOBULA_DEVICE T sigmoid(T x) { return 1 / (1 + exp(-x)); }
template <typename T> struct Tensor1 { T* data; };

template <typename T>
MOBULA_KERNEL squash_kernel(const int n, T* x, T* y) {
  UNUSED(n);
  parfor(n, [&](int i) { y[i] = sigmoid(maximum(abs(x[i]), min(x[i], T(0)))); });
}

MOBULA_KERNEL library_kernel(const uint n, float* out) {
  parfor(3, [&](int i) {
    vector<int> values{3, i, 2};
    sort(values.begin(), values.end());
    map<string, unique_ptr<array<longlong, 1>>> table;
    ostringstream text;
    text << setw(2) << make_pair(ubyte(1), ulong(2)).second;
    assert(strlen(text.str().c_str()) == 2 && INT_MAX < FLT_MAX);
    float* scratch = new_array<float>(2);
    scratch[0] = values[0];
    out[i] = scratch[0];
    del_array(scratch);
  });
  parfor(1, [&](int) { out[3] = not_inline(USING_CUDA + USING_HIP + USING_OPENMP); });
}
}  // namespace mobula

MOBULA_FUNC float at_global_scope() { return abs(-0.7f) + min(1, 2) + exp(0) + sqrt(4); }
MOBULA_FUNC void logs() {
  LOG(INFO) << "info " << 1 << endl << "more";
  LOG(WARNING) << "careful";
  CHECK_EQ(1, 1); CHECK_NE(1, 2); CHECK_LT(1, 2); CHECK_LE(2, 2); CHECK_GT(2, 1); CHECK_GE(2, 2);
}
"""


@pytest.fixture(params=["g++", pytest.param("clang++", marks=pytest.mark.needs("clang++"))])
def old_style(request, write):
    write(
        "other.hpp",
        '#ifndef O\n#define O\n#include "cycle.hpp"\nconst int kFromOther = 10;\n#endif',
    )
    write("cycle.hpp", '#ifndef C\n#define C\n#include "other.hpp"\n#endif')
    with mobula.config.TempConfig(CXX=request.param):
        yield mobula.op.load(write("Old/Old.cpp", OLD_STYLE).parent).func


def test_old_style_sources_compile_and_run(old_style, framework, capfd):
    x, y = framework.array([-0.7, 2]), framework.array([0, 0, 0, 0])
    old_style.squash(np.int64(2), y=y, x=x)
    assert_allclose(to_numpy(y)[:2], 1 / (1 + np.exp([-0.7, -2])), rtol=1e-6)
    old_style.library(100, y)
    assert to_numpy(y).tolist() == [0, 1, 2, 11]
    assert old_style.at_global_scope() == pytest.approx(4.7)
    old_style.logs()
    assert capfd.readouterr() == ("info 1\nmore\n", "Warning: careful\n")


def test_our_names_work_with_no_include_and_unused_may_be_redefined_as_a_function():
    kernels = mobula.load_source("""
        namespace mobula {
        MOBULA_FUNC float ours(int a) { UNUSED(a, 1, "x"); UNUSED(); return abs(-0.7f); }
        template <typename... T> int UNUSED(T...) { return 5; }
        MOBULA_FUNC int theirs() { return UNUSED(1, 2); }
        }""")
    assert (kernels.ours(0), kernels.theirs()) == (np.float32(0.7), 5)


def test_an_unknown_keyword_warns_once():
    kernels = mobula.load_source("MOBULA_FUNC int f(int a) { return a; }")
    with pytest.warns(mobula.MobulaWarning, match="no parameter 'extra'") as caught:
        assert [kernels.f(a=k, extra=None) for k in range(3)] == [0, 1, 2]
    assert [warning.filename for warning in caught] == [__file__]


def test_build_compiles_ahead_of_a_call(tmp_path):
    text = "template <typename T> MOBULA_FUNC T twice(const T* x) { return 2 * x[0]; }"
    with mobula.config.TempConfig(CACHE_DIR=tmp_path):
        mobula.load_source(text).twice.build("cpu", ["float"])
        mobula.load_source(text).twice.build("cpu", {"T": "int"})
        with mobula.config.TempConfig(NO_COMPILE=True):
            twice = mobula.load_source(text).twice
            assert (twice(np.float32([0.25])), twice(np.int32([4]))) == (0.5, 8)
    for arguments in (("tpu", ["float"]), ("cpu", ["string"]), ("cpu", {"U": "int"}), ("cpu", [])):
        with pytest.raises(mobula.MobulaError, match="twice"):
            twice.build(*arguments)


class Span(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("length", ctypes.c_int))


def make_span(x, length=None):
    address = mobula.glue.backend.get_var_glue(x).Tensor(x).data_ptr
    assert isinstance(address, ctypes.c_void_p)
    return Span(address, len(x) if length is None else length)


structs = mobula.load_source(
    """
struct Span { float* data; int length; };
struct Longer { float* data; int64_t a, b; };
MOBULA_FUNC float total(const Span* s) {
  return std::accumulate(s->data, s->data + s->length, 0.f);
}
MOBULA_KERNEL clear_kernel(int n, Span* s) { parfor(s->length, [&](int i) { s->data[i] = 0; }); }
MOBULA_FUNC void longer(Longer* s) {}
MOBULA_FUNC void* next(void* p) { return static_cast<int*>(p) + 1; }
int calls;
MOBULA_FUNC void count() { ++calls; }
MOBULA_FUNC int counted() { return calls; }
""",
    flags=["-include", "numeric"],
)


def test_a_registered_struct_takes_a_value_a_tuple_or_itself(framework):
    mobula.glue.register_cstruct("Span", Span, make_span)
    x = framework.array([1, 2, 4])
    assert [structs.total(x), structs.total((x, 2)), structs.total(make_span(x, 1))] == [7, 3, 1]
    assert structs.total(framework.array(np.ones(100_000, np.float32)) * 2) == 200_000
    structs.clear(2, (x, 2))
    assert to_numpy(x).tolist() == [0, 0, 4]


def test_a_struct_that_is_unknown_or_does_not_match_is_refused():
    with pytest.raises(TypeError, match=r"'s' points to Longer.*register_cstruct"):
        structs.longer(1)
    mobula.glue.register_cstruct("Longer", Span)
    with pytest.raises(mobula.KernelError, match=r"24 bytes in C\+\+, but .* has 16"):
        structs.longer((None, 0))
    with pytest.raises(ValueError, match="not contiguous"):
        make_span(np.ones(4, np.float32)[::2])


def test_void_pointers_go_in_and_out():
    values = (ctypes.c_int * 2)(5, 6)
    assert (
        ctypes.c_int.from_address(structs.next(ctypes.cast(values, ctypes.c_void_p)).value).value
        == 6
    )


def test_plain_functions_share_the_sources_globals():
    before = structs.counted()
    structs.count()
    assert structs.counted() == before + 1


def test_each_form_of_register_returns_the_operator():
    cls = type("Plain", (SameShape,), {"forward": lambda self, x: -x})
    assert mobula.op.register(cls) is mobula.op.Plain
    assert mobula.op.register("Named")(cls) is mobula.op.Named
    assert mobula.op.register(need_top_grad=False)(cls) is mobula.op.Plain
    assert mobula.op.Named(np.ones(1)) == -1


def test_an_old_style_loss_with_req_assign_and_f(framework):
    @mobula.op.register(need_top_grad=False)
    class Loss:
        def __init__(self, weight):
            assert self.F is framework.module
            self.weight = weight

        def forward(self, x, label):
            assert self.req[0] == req.write == "write"
            self.assign(self.y, self.req[0], self.F.exp(x))
            self.assign(self.y, req.add, label)
            self.assign(self.y, req.null, 99)

        def backward(self, dy):
            assert self.req[1] == "null"
            self.assign(self.dX[0], req.inplace, self.F.exp(self.x) * self.weight)

        def infer_shape(self, in_shape):
            assert in_shape[0] == in_shape[1] == (2,)
            return [list(in_shape[0]), np.array(in_shape[1])], [np.array(in_shape[0])]

    x = np.float32([0, 1])
    (y,), (dx, _) = framework.differentiate(Loss, [x, x], wanted=[True, False], weight=3)
    assert_allclose([y, dx], [np.exp(x) + x, 3 * np.exp(x)], rtol=1e-6)


def test_an_operator_may_have_an_array_parameter_and_no_inputs(framework):
    @mobula.op.register
    class Constant:
        def __init__(self, constant):
            self.constant = constant

        def forward(self):
            self.assign(self.y, self.req[0], self.constant)

        def backward(self):
            pass

        def infer_shape(self, in_shape):
            return [], [self.constant.shape]

    for value in (np.arange(3.0), framework.array([0, 1, 2])):
        y = Constant[framework.array_type](value)
        y = y() if framework.name == "numpy" else y
        assert isinstance(y, framework.array_type)
        assert_array_equal(to_numpy(y), np.float32([0, 1, 2]))
        assert to_numpy(y).dtype == np.float32
    assert isinstance(Constant(value), framework.array_type)


def test_a_forward_only_operator_may_have_several_outputs(framework):
    shapes = {"infer_shape": lambda self, shapes: (shapes, shapes * 2)}
    op = operator(lambda self, x: [x, -x], lambda self: None, **shapes)
    assert [to_numpy(y).item() for y in op(framework.array([2]))] == [2, -2]


def test_settings_are_checked_and_temp_config_restores_them():
    config = mobula.config
    with pytest.raises(AttributeError, match="no setting 'THREADS'"):
        config.THREADS = 1
    with pytest.raises(TypeError, match="type int"):
        config.HOST_NUM_THREADS = "2"
    with pytest.raises(ValueError, match="from 0 to 1024"):
        config.TempConfig(HOST_NUM_THREADS=-1)
    inert = {"TARGET": "x", "USING_ASYNC_EXEC": False, "USING_CBLAS": True, "HIP_DIR": "x"}
    inert |= {"USING_HIGH_LEVEL_WARNINGS": True, "NVCC": "x", "HIPCC": "x", "CUDA_DIR": "x"}
    before = {name: getattr(config, name) for name in inert}
    with pytest.raises(KeyError), config.TempConfig(**inert):  # noqa: PT012
        assert {name: getattr(config, name) for name in inert} == inert
        raise KeyError
    assert {name: getattr(config, name) for name in inert} == before


def test_build_settings_take_effect(tmp_path, capfd):
    kernels = mobula.load_source("""MOBULA_FUNC int f() {
        #ifdef __OPTIMIZE__
          return 10 + USING_OPENMP;
        #endif
          return USING_OPENMP;
        }""")
    assert kernels.f() == 11
    settings = {"USING_OPENMP": False, "USING_OPTIMIZATION": False, "DEBUG": True}
    settings |= {"SHOW_BUILDING_COMMAND": True, "MAX_BUILDING_WORKER_NUM": 1}
    with mobula.config.TempConfig(BUILD_IN_LOCAL_PATH=False, BUILD_PATH=str(tmp_path), **settings):
        assert kernels.f() == 0
    assert " -g " in capfd.readouterr().err
    assert len(list(tmp_path.rglob("*.so"))) == 1


def test_a_bad_environment_variable_is_named(python):
    python("import mobula", env={"MOBULA_NUM_THREADS": "many"}, status=1)
    assert "MOBULA_NUM_THREADS='many' is not valid" in python.stderr


def test_the_version_and_the_list_of_gpus(python):
    assert re.fullmatch(r"\d+\.\d+\.\d+", mobula.__version__)
    assert (
        python("import mobula; print(mobula.utils.list_gpus())", env={"CUDA_VISIBLE_DEVICES": ""})
        == "[]"
    )


@pytest.mark.parametrize(
    "compiler", ["g++", pytest.param("clang++", marks=pytest.mark.needs("clang++"))]
)
def test_a_source_may_define_the_names_that_mobulaop_left_free(compiler):
    kernels = mobula.load_source("""
        using namespace std;
        namespace detail { int square(int x) { return x * x; } }
        namespace math { int one() { return 1; } }
        typedef double acc_t;
        const float half = 0.5f;
        struct View { int rank; };
        template <class T> T clamp(T x, T low, T high) { return max(low, min(x, high)); }
        namespace mobula {
        MOBULA_FUNC acc_t f(acc_t x) {
          register int k = View{3}.rank;
          return detail::square(k) + math::one() + half + clamp(x, 0.0, 100.0);
        }
        }""")
    with mobula.config.TempConfig(CXX=compiler):
        assert kernels.f(200) == 110.5


def test_a_struct_is_found_by_the_name_of_its_typedef():
    mobula.glue.register_cstruct("Alias", Span)
    text = """typedef struct Real Alias;
        struct Real { void* data; int length; };
        MOBULA_FUNC int f(Alias* s) { return s->length; }"""
    assert mobula.load_source(text).f((None, 6)) == 6
