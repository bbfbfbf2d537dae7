"""A printed forward kernel does what the author's text does on one thread."""

import functools

import numpy as np
import pytest
import random_kernels
from derivations import printed, readings
from forward_cases import CORNERS, GROUP_CORNERS, HELPERS, SOURCE
from numpy.testing import assert_allclose, assert_array_equal

import mobula
from mobula import KernelError
from mobula.testing import to_numpy
from mobula_ops._compiler import pipeline
from mobula_ops._compiler.request import Opaque, Place
from mobula_ops._source.source import MAIN_NAME

ON_GPU_TOO = True
KERNELS = mobula.load_source(SOURCE)
as_written = mobula.config.TempConfig(REWRITE_KERNELS=False)


def on_threads(count):
    return mobula.config.TempConfig(HOST_NUM_THREADS=count)


def error_of(kernel, *arguments):
    with pytest.raises(KernelError) as caught:
        kernel(*arguments)
    return str(caught.value)


def test_random_kernels():
    assert random_kernels.forward_failures(range(4)) == {}


def test_corners_of_the_language_give_the_same_bits():
    loops = [f"parfor(n, [&](int i) {{ {x} }});" for x in CORNERS]
    loops += [f"parfor_group(n, [&](int i, Group g) {{ {x} }});" for x in GROUP_CORNERS]
    body = "\ny += n;\n".join(loops)
    source = f"MOBULA_KERNEL f_kernel(int n, const float* x, const int* k, float* y) {{ {body} }}"
    # Otherwise the C++ compiler may fuse other products with their sums in each text.
    kernel = mobula.load_source(HELPERS + source, flags=["-ffp-contract=off"]).f
    x, k = np.random.default_rng(0).normal(size=9).astype("f4"), np.arange(-4, 5, dtype="i4")
    expected, found = np.zeros((2, len(loops), 9), "f4")
    with mobula.config.TempConfig(REWRITE_KERNELS=False, USING_OPTIMIZATION=False):
        kernel(9, x, k, expected)
    with readings() as read, mobula.config.TempConfig(USING_OPTIMIZATION=True):
        kernel(9, x, k, found)
    assert not isinstance(read[0], Opaque)
    for loop, ours, theirs in zip(loops, found, expected, strict=True):
        assert_array_equal(ours, theirs, err_msg=loop)


@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_an_array_may_be_both_input_and_output(dtype):
    kernel, x = functools.partial(KERNELS.in_place, K=50), np.arange(40).astype(dtype)
    y, same = np.zeros_like(x), x.copy()
    kernel(40, x, y)
    assert_array_equal(y, 150 + x + x)
    kernel(40, x, y, x, gain=2)
    assert_array_equal(y, 100 + x + x + x)
    kernel(40, same, same)
    assert_array_equal(same, 150 + x + x)


def messages_inputs(case):
    return 2, np.int8([0, case]), np.float16([[1, 1], [0.25, 2]]), np.zeros(2, np.int32)


@pytest.mark.parametrize("case", range(1, 6))
def test_a_failure_has_the_authors_message_and_line(case):
    with as_written:
        expected = error_of(KERNELS.messages, *messages_inputs(case))
    assert error_of(KERNELS.messages, *messages_inputs(case)) == expected


def test_log_prints_to_the_same_streams(capfd):
    for case in (6, 7):
        KERNELS.messages(*messages_inputs(case))
    assert capfd.readouterr() == ("at 1\n0\n", "Warning: 1.25\n")


def test_a_string_in_a_message_ends_at_its_first_zero():
    kernel = kernel_with(r'CHECK(n > 1) << "é\0b" << "?\?/" << n;')
    assert error_of(kernel, 1, np.zeros(1, "f4")).endswith(": é??/1")


def test_a_count_must_fit_the_index():
    y = np.zeros(8, np.int32)
    with as_written:
        expected = error_of(KERNELS.narrow, 8, 2**32 + 3, y)
    assert error_of(KERNELS.narrow, 8, 2**32 + 3, y) == expected
    KERNELS.narrow(8, 3 - 2**32, y)
    assert not y.any()


def test_threads_draws_barriers_and_atomics(framework):
    def run(kernel, array):
        arrays = [array(np.zeros(1, np.int32)), array(np.zeros(70)), array(np.zeros(70))]
        kernel(70, 2**40 + 5, *arrays)
        return np.concatenate([*map(to_numpy, arrays)])

    with as_written:
        expected = run(KERNELS.phases, np.array)
    with on_threads(3):
        assert_allclose(run(KERNELS.phases, framework.array), expected, rtol=1e-14)


def test_groups_stay_groups(framework):
    x = np.random.default_rng(0).permutation(3 * 70).reshape(3, 70).astype(np.float32)
    arrays = [*map(framework.array, (x, np.int32([1, 2, 3]), np.zeros_like(x)))]
    KERNELS.groups(3, *arrays)
    assert_array_equal(to_numpy(arrays[1]), x.argmax(1) + np.array([101, 102, 103]))
    rest = np.ptp(x, axis=1) + x.sum(1) * [1, 2, 3]
    assert_array_equal(to_numpy(arrays[2]), x.cumsum(1) + x + rest[:, None])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("messages", {"divides_work"}),
        ("phases", {"divides_work", "has_barrier", "adds_atomically", "asks_for_thread"}),
        ("groups", {"divides_work", "uses_groups", "adds_atomically"}),
    ],
)
def test_facts_come_with_the_text(name, expected):
    facts = printed(getattr(KERNELS, name)).facts
    estimates = {"written", "clashes", "work", "most_threads", "has_unproved_accesses"}
    assert {fact for fact, holds in facts._asdict().items() if holds} - estimates == expected


def kernel_with(line, parameters=""):
    source = f"int calls;\nMOBULA_KERNEL f_kernel(int n, float* y{parameters}) {{\n{line}\n}}"
    return mobula.load_source(source).f


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("std::vector<float> v(n); y[0] = v[0];", "it uses std::vector"),
        ("y[0] = ++calls;", "neither local nor a constant"),
        ('printf("%d", n);', "it calls printf"),
        ("if (n > 9) throw 1;", "it throws"),
        ("CHECK(n < 9) << y;", "other than numbers"),
        ("CHECK(n < 9) << std::hex << n;", "other than numbers"),
        ("LOG(INFO) << atomic_add(1.0, &y);", "libclang cannot read"),
        ("y[0] = [](int k) -> int { if (k) return 1; }(n);", "does not return a value"),
        ("volatile int k = 0; while (k < n) k = k + 1;", "volatile"),
        ("parfor(n, [&](int) { parfor_group(n, [&](int, Group) {}); });", "inside another"),
        ('_Pragma("omp simd") for (int i = 0; i < n; ++i) y[i] = 0;', "OpenMP"),
        ("#pragma STDC FP_CONTRACT OFF", "options of the C++ compiler"),
    ],
)
def test_an_opaque_kernel_has_a_line_and_a_reason(line, reason):
    result = printed(kernel_with(line))
    assert result.place == Place(MAIN_NAME, 3)
    assert reason in result.reason


def test_what_the_author_has_done_for_speed_is_kept():
    kernel = mobula.load_source("""
        const float powers[5] = {1, 2, 4, -INFINITY};
        MOBULA_KERNEL f_kernel(int n, const int* k, float* __restrict__ y) {
          parfor(n, [&](int i) {
            MOBULA_UNINITIALIZED alignas(64) float row[100];
            int later[2] = {1, 2}, chosen[2] = {1, 2};
            for (int j = 0; j <= k[i]; ++j) row[j] = powers[j] * later[j % 2], later[1] = 3;
            if (i == 1) chosen[0] = 10;
            y[i] = row[k[i]] + chosen[k[i] / 3];
          });
        }""").f
    text, y = printed(kernel).text, np.zeros(5, "f4")
    for part in ("float* __restrict__ y", "static const float powers[5]", "float row[100];"):
        assert part in text
    kernel(5, np.arange(5, dtype="i4"), y)
    assert y.tolist() == [2, 16, 5, -np.inf, 2]


def test_a_product_that_would_overflow_where_it_is_skipped_does_no_harm(caplog):
    y = np.zeros(40, "f4")
    loop = "for (int i = 0; i < {}; ++i) {{ {} }}"
    body = "int h = 0; if (i < m) h = i * 1000000000; y[i] = h + 1;"
    for count in ("count", "40"):
        with readings(), mobula.config.TempConfig(USING_OPTIMIZATION=True):
            kernel_with(loop.format(count, body), ", int m, int count")(1, y, 2, 40)
        assert y.tolist() == [1, 1e9, *[1] * 38]
        y[:] = 0
    assert caplog.text == ""


def test_a_parameter_can_make_a_kernel_opaque():
    assert "does not point to numbers" in printed(kernel_with("", ", void* p")).reason


def test_the_printed_text_is_what_runs_unless_rewriting_is_off(monkeypatch):
    print_forward = pipeline.print_forward
    monkeypatch.setattr(pipeline, "print_forward", lambda *x: print_forward(*x).replace("7", "8"))
    kernel, y = kernel_with("y[0] = 7; y[1] = get_num_threads();"), np.zeros(2, "f4")
    with readings(), on_threads(2):
        kernel(2, y)
        assert y.tolist() == [8, 2]
        with as_written:
            kernel(2, y)
        assert y.tolist() == [7, 1]


def test_the_authors_text_runs_if_ours_does_not_compile(monkeypatch, caplog):
    monkeypatch.setattr(pipeline, "print_forward", lambda *_: "nonsense")
    y = np.zeros(1, "f4")
    with readings():
        kernel_with("y[0] = 3;")(1, y)
    assert y[0] == 3
    assert "a fault in the toolkit" in caplog.text
    caplog.clear()


def test_a_printed_kernel_takes_the_authors_types_names_and_defaults():
    source = """
        #define total 5
        int start = 40;
        float gradient(float x) { return std::max(x, 0.f); }
        MOBULA_KERNEL f_kernel(int n, const char* a, View<long long, 1> Group, const int& k = 2) {
          parfor(n, [&](int i) { Group(i) = gradient(a[i]) * k + total; });
        }
        MOBULA_KERNEL g_kernel(int n, unsigned long long* y, int from = start) { *y = from; }"""
    kernels, y, z = mobula.load_source(source), np.zeros(2, "i8"), np.zeros(1, "u8")
    with readings() as read:
        kernels.f(2, np.int8([-3, 3]), y)
        kernels.g(1, z)
    assert [isinstance(x, Opaque) for x in read] == [False, False]
    assert (y.tolist(), z.tolist()) == ([5, 11], [40])


def test_a_fault_of_the_compiler_makes_a_kernel_opaque(monkeypatch, caplog):
    monkeypatch.setattr(pipeline, "name_memory", lambda program: 1 / 0)
    result = printed(kernel_with("y[0] = 1;"))
    assert isinstance(result, Opaque)
    assert "ZeroDivisionError" in result.reason
    assert "a fault in the toolkit" in result.reason
    assert result.reason in caplog.text
    caplog.clear()


def test_inspect_prints_each_kernel_or_says_why_not(command, write):
    write(
        "Two/Two.cpp",
        """\
        template <typename T>
        MOBULA_KERNEL twice_kernel(int n, T* y) { parfor(n, [&](int i) { y[i] *= 2; }); }
        MOBULA_KERNEL jumps_kernel(int n, float* y) {
          end: y[0] = 1;
        }""",
    )
    text = command("inspect", "Two", "--forward", "--dtypes", "int16")
    assert "// jumps is opaque at Two/Two.cpp:4, because it uses goto." in text
    assert "it is opaque at Two/Two.cpp:4" in command("inspect", "Two", "--dtypes", "int16")
    y = np.int16([1, -2, 3])
    mobula.load_source(text).twice(3, y)
    assert y.tolist() == [2, -4, 6]


def test_two_conversions_of_an_element_are_not_printed_as_a_type():
    kernel = mobula.load_source("""
        MOBULA_KERNEL twice_kernel(int k, const double* x, int* y) {
          const float rounded = x[k];
          y[0] = (static_cast<int>(rounded) - k) * k;
        }""").twice
    y = np.zeros(1, np.int32)
    kernel(2, np.array([0, 0, 7.5]), y)
    assert y[0] == 10


def test_a_large_local_array_makes_a_kernel_opaque_only_on_a_gpu(emulator):
    kernel = kernel_with("float v[9000]; v[n] = 1; y[0] = v[1];")
    with readings() as found:
        kernel.build("cpu")
        kernel.build("cuda", arch="sm_90")
    assert "v[" in found[0].text
    assert "'v' may be too large" in found[1].reason
