"""Reading declarations as people write them, and refusing what cannot be read."""

import contextlib
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mobula
from mobula_ops._source.reader import read
from mobula_ops._source.source import make_source

VARIED = r"""
#include <cstdint>
// MOBULA_KERNEL commented_kernel(int n, {
/* MOBULA_FUNC int blocked(int a, int b) { */
#if 0
MOBULA_FUNC int disabled() { it isn't C++ at all
#else
MOBULA_FUNC int enabled() { return 1; }
#endif
#define REAL double
#define RESTRICTED __restrict__
typedef unsigned short Small;
const char* text = "MOBULA_KERNEL quoted_kernel(int n) { , }";
const char* raw = R"x(" } MOBULA_FUNC int raw_text() {)x";
const char brace = '}';
const int million = 1'000'000;

template <class T> MOBULA_KERNEL same_line_kernel(int n, T const* __restrict__ x, T* RESTRICTED y) {
  parfor(n, [&](int i) { y[i] = x[i] + 1; });
}
template <
	class T  // the element, or {anything}
>
static inline MOBULA_FUNC
T
spread(T /* first, */ a,
	const T& b) { return a - b; }
MOBULA_FUNC long long spellings(unsigned int a, long long b, size_t c, std::int64_t d, unsigned e,
                                long unsigned int f, signed char g, Small h, REAL i, uint j) {
  return a + b + c + d + e + f + g + h + i + j;
}
MOBULA_FUNC int ahead(int, int b = std::max<int>(2, 3), int c = (1 < 2));
namespace outer { namespace { namespace a::b {
constexpr int kLocal = 5;
[[nodiscard]] MOBULA_FUNC auto nested(const float x[], int k = kLocal) noexcept -> float {
  return x[0] * k;
}
} } }
extern "C" { MOBULA_FUNC int c_linkage(void) { return ','; } }
MOBULA_FUNC int ahead(int a, int b, int c) { return 100 * a + 10 * b + c; }
template <class T> MOBULA_FUNC int special(T) { return 0; }
template <> MOBULA_FUNC int special<double>(double) { return 8; }
MOBULA_FUNC int spl\
iced() { return 2; }
#ifdef __GNUC__
MOBULA_FUNC int only_the_compiler_knows() { return 3; }
#endif
"""


@pytest.mark.parametrize(
    "compiler", ["g++", pytest.param("clang++", marks=pytest.mark.needs("clang++"))]
)
def test_varied_declarations_are_all_found_and_run(compiler):
    k = mobula.load_source(VARIED)
    assert " ".join(vars(k)) == (
        "enabled same_line spread spellings ahead nested c_linkage special spliced "
        "only_the_compiler_knows"
    )
    y = np.zeros(2)
    with mobula.config.TempConfig(CXX=compiler):
        k.same_line(2, np.array([1.0, 2.0]), y)
        assert y.tolist() == [2, 3]
        assert k.spread(b=2, a=7) == 5
        assert k.spellings(1, 2**40, 3, 4, 5, 6, -7, 8, 9, 10) == 39 + 2**40
        assert (k.ahead(a=1), k.nested(np.float32([2])), k.c_linkage()) == (131, 10, ord(","))
        assert (k.special(1.0), k.spliced(), k.only_the_compiler_knows()) == (8, 2, 3)


BODY = "// {}\nMOBULA_FUNC int line() {{\n\treturn __LINE__;\n}}\n"
ENCODED = {
    "CRLF": BODY.format("x").replace("\n", "\r\n").encode(),
    "byte-order mark": BODY.format("é").encode("utf-8-sig"),
    "UTF-16": BODY.format("é").encode("utf-16"),
    "Latin-1": BODY.format("déjà vu").encode("latin-1"),
    "GBK": BODY.format("计算梯度").encode("gbk"),
    "UTF-16, big-endian": ("\ufeff" + BODY.format("é")).encode("utf-16-be"),
}


@pytest.mark.parametrize("data", ENCODED.values(), ids=ENCODED)
def test_any_editors_encoding_keeps_every_line(write, data):
    assert mobula.load_file(write("k.cpp", data)).line() == 3


@pytest.mark.parametrize("end", [b"C:\\data\\", b"\\ \r", b"\x95\x5c", b"caf\xe9\\"])
def test_a_comment_that_would_swallow_a_line_is_refused_by_line(write, end):
    text = b"inline int f(int x) {\n  x += 1;  // " + end + b"\n  x += 2;\n  return x;\n}\n"
    write("helper.h", text)
    for path, name in [
        (write("k.cpp", text), "k.cpp"),
        (write("m.cpp", '#include "helper.h"'), "helper.h"),
    ]:
        with pytest.raises(mobula.CompileError, match=f"{name}:2: this comment ends in a backsl"):
            mobula.load_file(path)
    for load in (
        mobula.load_source,
        mobula.elementwise,
        lambda x: mobula.from_kernel(x, "-> y[1]"),
    ):
        with pytest.raises(mobula.CompileError, match="<string>:2: this comment ends"):
            load(text.decode(errors="surrogateescape"))


def test_a_backslash_that_swallows_no_code_is_accepted():
    text = r"""
        //  /\
        // /__\

        #define SITE "//x" \
          "yz" /* // */ \
          "!"
        MOBULA_FUNC int f() { return sizeof SITE; }"""
    assert mobula.load_source(text).f() == len("//xyz!") + 1


def test_kernels_in_headers_and_under_flags_are_found(write):
    write(
        "lib/shared.h", "#pragma once\nusing Real = float;\nMOBULA_FUNC int shared() { return 4; }"
    )
    text = """#include <shared.h>
        #include "shared.h"
        #if WIDTH == 8
        MOBULA_FUNC int64_t f(int64_t x) { return x; }
        #else
        MOBULA_FUNC Real f(Real x) { return -x; }
        #endif"""
    folder = write("lib/empty", "").parent
    wide = mobula.load_source(text, flags=["-DWIDTH=8"], include_dirs=[folder])
    assert (wide.f(2**60 + 1), wide.shared()) == (2**60 + 1, 4)
    assert mobula.load_source(text, include_dirs=[folder]).f(0.5) == -0.5


def test_the_compiler_catches_a_signature_that_was_misread():
    text = """#ifdef __GNUC__
        typedef double Real;
        #else
        typedef float Real;
        #endif
        MOBULA_FUNC void f(Real* x) {}"""
    with pytest.raises(mobula.CompileError, match=r"<string>:6:.*the compiler does not agree"):
        mobula.load_source(text).f(np.zeros(1, np.float32))


REFUSED = {
    "MOBULA_KERNEL int a_kernel(int n) {}": "unexpected `int`",
    "MOBULA_FUNC void f(float** x) {}": r"cannot read `float\*\* x`",
    "MOBULA_FUNC void f(std::vector<int> x) {}": "cannot read `std::vector<int> x`",
    "MOBULA_FUNC void f(Point p) {}": "`Point` .* is not a number type",
    "MOBULA_FUNC void f(long double x) {}": "cannot read `long double x`",
    "MOBULA_FUNC void f(int& x) {}": "cannot write back",
    "MOBULA_FUNC void f(int (*g)(int)) {}": "cannot read",
    "MOBULA_FUNC void f(int n, ...) {}": r"cannot read `\.\.\.`",
    "MOBULA_FUNC std::string f() {}": "cannot read the return type",
    "MOBULA_FUNC void f(View<float, 1 + 1> x) {}": "cannot read the rank",
    "template <class... T> MOBULA_FUNC void f() {}": "cannot read the template parameter",
    "MOBULA_FUNC void f(int a, int a) {}": "same name",
    "MOBULA_FUNC void f(int a) {} MOBULA_FUNC void f(float a) {}": "declared differently",
    "struct S { MOBULA_FUNC void f() {} };": "inside a class or a function",
    "MOBULA_FUNC void f(int a {}": "source ends before",
    "/* open": "comment is never closed",
    "#endif": "has no #if",
    "#if 1": "ends inside an #if",
    "int a\0;": "NUL byte",
    "namespace a {" * 101: "nested more than 100",
    f"MOBULA_FUNC void f({', '.join(['int'] * 257)}) {{}}": "more than 256",
}


@pytest.mark.parametrize("text", REFUSED, ids=REFUSED.values())
def test_what_cannot_be_read_is_refused_with_file_line_and_reason(write, text):
    path = write("k.cpp", f"// one\n\n{text}".encode())
    with pytest.raises(mobula.CompileError, match=f"^{path}:3: .*{REFUSED[text]}"):
        mobula.load_file(path)


def test_a_kernel_that_a_macro_declares_is_refused_not_skipped():
    with pytest.raises(mobula.CompileError, match=r"<string>:2: MAKE\(...\) declares a kernel"):
        mobula.load_source("#define MAKE(name) MOBULA_KERNEL name(int n) {}\nMAKE(a_kernel)")


def test_a_huge_source_is_refused():
    with pytest.raises(mobula.CompileError, match="larger than 16 MiB"):
        mobula.load_source(" " * (16 << 20) + " ")


@pytest.mark.parametrize("use", ["void f() { M0 }", "#if M0\n#endif", '#include "0.h"'])
def test_macros_and_headers_that_keep_doubling_are_refused(write, use):
    bomb = "".join(f"#define M{k} M{k + 1} M{k + 1}\n" for k in range(60))
    for k in range(60):
        write(f"{k}.h", f'#include "{k + 1}.h"\n' * 2)
    with pytest.raises(mobula.CompileError, match="more than 2,000,000 tokens"):
        mobula.load_file(write("bomb.cpp", bomb + use))


def signatures(text):
    return read(make_source(text, None, (), ())).signatures


NUMBERS = {
    "float": "float32",
    "double": "float64",
    "unsigned int": "uint32",
    "long long": "int64",
    "short unsigned": "uint16",
    "size_t": "uint64",
    "std :: int64_t": "int64",
    "half": "float16",
    "bool": "bool",
}
# How it is written: (is an array, is const).
FORMS = {
    "{}": (False, False),
    "const {}": (False, False),
    "{} *": (True, False),
    "{} * const": (True, False),
    "const {} *": (True, True),
    "{} const * __restrict__": (True, True),
    "View < const {} , 3 >": (True, True),
}
GAPS = [
    " ",
    "\t",
    "\n",
    " \\\n",
    "/* , ) { MOBULA_KERNEL */",
    " // } ; \n",
    "\n#if 0\n( {\n#endif\n",
]
NOISE = ["", 'const char* s = "{ MOBULA_FUNC ,";', "struct S { int f() { return '{'; } };"]
parameters = st.tuples(st.sampled_from(list(NUMBERS)), st.sampled_from(list(FORMS)))


@given(st.lists(st.lists(parameters, max_size=5), max_size=4), st.randoms(use_true_random=False))
def test_spacing_comments_and_other_code_never_change_what_is_read(functions, random):
    text, expected = "", {}
    for k, declared in enumerate(functions):
        items = [f"{form.format(number)} p{j}" for j, (number, form) in enumerate(declared)]
        words = f"namespace n{k} {{ MOBULA_FUNC void f{k} ( {' , '.join(items)} ) {{ }} }}".split()
        text += random.choice(NOISE) + "".join(random.choice(GAPS) + word for word in words)
        line = text[: text.rindex("MOBULA_FUNC")].count("\n") + 1
        expected[f"f{k}"] = line, [(NUMBERS[number], *FORMS[form]) for number, form in declared]
    assert expected == {
        name: (
            found.line,
            [(p.type.dtype.name, p.type.is_array, p.type.const) for p in found.parameters],
        )
        for name, found in signatures(text).items()
    }


SOUND = "template < typename T > MOBULA_KERNEL f ( int n , View < T , 2 > x , T * y = 0 ) { }"
PIECES = "MOBULA_KERNEL MOBULA_FUNC template typename namespace using typedef int T f View const "
PIECES += (
    "( ) { } < > [ ] [[ , ; = * & :: -> ... 0 \" ' /* \\ #if #else #endif #define #include defined"
)


@settings(max_examples=1500)
@given(st.lists(st.sampled_from([*PIECES.split(), "\n", "\n#"]), max_size=12), st.integers(0, 30))
def test_damaged_text_is_read_or_refused_with_a_line_and_never_crashes(pieces, place):
    words = SOUND.split()
    text = " ".join(words[:place] + pieces + words[place:])
    try:
        outcome = [found.place for found in signatures(text).values()]
    except mobula.CompileError as error:
        outcome = [str(error)]
    assert all(line.startswith("<string>:") for line in outcome)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: "".join(f"MOBULA_FUNC int f{k}(int a) {{ return a; }}\n" for k in range(n)),
        lambda n: "MOBULA_FUNC void f() {" + "{" * n + "}" * n + "}",
        lambda n: "MOBULA_FUNC void f(int a = " + "(" * n + ")" * n + ") {}",
        lambda n: "".join(f"#ifdef A{k}\ntypedef int T{k};\n#endif\n" for k in range(n)),
        lambda n: "int x = 1" + "+ 1" * 2100 + "\n#ifdef X\n+ 1;\n#endif\n+ 1" * n,
        lambda n: "template <" * n + "MOBULA_FUNC void f() {}",
        lambda n: "int a \\\n" * n + '"\n' * n,
    ],
)
def test_the_readers_work_is_linear_in_the_sources_size(make):
    def steps(size):
        count, text = 0, make(size)

        def trace(frame, event, argument):
            nonlocal count
            count += 1
            return trace

        earlier = sys.gettrace()
        sys.settrace(trace)
        try:
            with contextlib.suppress(mobula.CompileError):
                mobula.load_source(text)
        finally:
            sys.settrace(earlier)
        return count

    assert steps(800) < 8.5 * steps(100)


@pytest.mark.parametrize("condition", ["!USING_CUDA", "!defined(__CUDACC__)", "!defined(UNHEARD)"])
def test_plain_functions_in_an_if_share_their_state(condition):
    kernels = mobula.load_source(f"""#if {condition}
        int& state() {{ static int value; return value; }}
        MOBULA_FUNC void put(int a) {{ state() = a; }}
        MOBULA_FUNC int get() {{ return state(); }}
        #endif""")
    kernels.put(5)
    assert kernels.get() == 5


def test_a_branch_that_the_compiler_skips_does_not_break_the_rest():
    kernels = mobula.load_source("""#if USING_CUDA
        MOBULA_FUNC int f(int count) { return 0; }
        MOBULA_FUNC int gpu_only() { return 0; }
        #else
        MOBULA_FUNC int f(int n) { return n; }
        #endif
        #ifndef __GNUC__
        MOBULA_FUNC int elsewhere() { return 0; }
        #endif""")
    assert kernels.f(n=2) == 2
    with pytest.raises(ValueError, match="leaves it out for cpu"):
        kernels.gpu_only()


def test_angled_and_forced_headers_are_read_too(write):
    write("lib/all.h", "#include <types.h>\n#include <kernels.h>")
    write("lib/types.h", "typedef float real, *pointer;")
    write("lib/kernels.h", "MOBULA_FUNC real twice(real x) { return 2 * x; }")
    forced = write("lib/forced.h", "using Count = short;")
    text = "#include <all.h>\nMOBULA_FUNC int_fast32_t forced(Count k = 3) { return k; }"
    options = {"include_dirs": [forced.parent], "flags": ["-include", forced]}
    kernels = mobula.load_source(text, **options)
    assert (kernels.twice(0.25), kernels.forced()) == (0.5, 3)


def test_macros_mean_what_they_meant_at_the_declaration():
    text = """#define E (12 >> 2)
        namespace a __attribute__((visibility("default"))) {
        template <class T> MOBULA_FUNC T f(T x, int a = E) { return x + a + N; }
        }
        #undef E
        #define E 7
        #define T int"""
    assert mobula.load_source(text, flags=["-DN=10"]).f(0.5) == 13.5


def test_a_default_is_refused_if_a_later_overload_could_change_it():
    text = """int pick(double first, long = 0);
        MOBULA_FUNC int f(int x = pick(1)) { return x; }
        int pick(double, long second) { return 5; }"""
    assert mobula.load_source(text).f() == 5
    with pytest.raises(mobula.CompileError, match=r"<string>:2:.*pick, which gets another overl"):
        mobula.load_source(text + "int pick(int) { return 6; }")


def test_a_default_means_what_it_meant_where_it_was_written():
    text = """
    constexpr int A = 1, B = 2, C = 3;
    constexpr int digit() { return 4; }
    namespace outer {
    constexpr int D = 5;
    namespace inner {
    constexpr int E = 6;
    template <int K = A>
    MOBULA_FUNC int number(int b = B, int c = C, int f = digit(), int d = D, int e = +E) {
      return ((((K * 10 + b) * 10 + c) * 10 + f) * 10 + d) * 10 + e;
    }
    constexpr int other = 0, A = 9, D{9};
    constexpr int digit() { return 9; }
    enum { C = 9 };
    }
    const int B = 9, E = 9;
    }
    """
    assert mobula.load_source(text).number() == 123456


def test_a_later_use_of_a_name_is_not_taken_for_its_declaration():
    text = """
    namespace units { constexpr int K = 2; }
    namespace own {
    using namespace units;
    MOBULA_FUNC float f(int k = K, int size = sizeof(short), float x = float(9)) {
      return k * size * x;
    }
    constexpr int twice = 2 * K, bytes = 2 * sizeof(int);
    static float (*pointer)(float);
    enum { A = K, B = 9 };
    }"""
    assert mobula.load_source(text).f() == 36


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("float g[9];", True),
        ("float* const g = new float[9];", True),
        ("struct { float a[9]; } g;", True),
        ("struct Work g{};", True),
        ("alignas(64) float g[9] = {0};", True),
        ("namespace { std::valarray<float> g(9); }", True),
        ("template <typename T> T g[9];", True),
        ("const std::unique_ptr<float[]> g = make();", True),
        ("#define DECLARE(name) float name[9];\nDECLARE(g)", True),
        ("constexpr int kSizes[] = {1, 2}; static const unsigned int kMost = 3;", False),
        ("template <typename T> struct Box : Base<T> { T x; }; enum Mode { kUp };", False),
        ("using namespace std; namespace m = math; typedef float real;", False),
        ("#define SIZE 9\nnamespace a { int helper(int x) { return x; } }", False),
    ],
)
def test_whatever_may_be_a_global_variable_counts_as_one(text, expected):
    from mobula_ops._source.scanning.state import may_have_globals
    from mobula_ops._source.source import Source

    assert may_have_globals(Source(f"{text}\nvoid f() {{ int own; }}", None, (), ())) is expected
