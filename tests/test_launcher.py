"""The native launcher does what the Python path does, or leaves the call to it."""

import contextlib
import copy
import gc
import sys
import tracemalloc
import weakref

import cffi
import numpy as np
import pytest
from conftest import has_torch_before
from hypothesis import given, settings
from hypothesis import strategies as st

import mobula
from mobula_ops._build import abi

TEXT = """
template <typename T, int K = 1>
MOBULA_FUNC double step(int8_t n, View<const T, 1> x, T* y, float k = 2, const T* b = nullptr) {
  CHECK(n != 7) << "seven";
  if (x.size() && y) y[0] = x(0) + T(K);
  return n + k * (x.size() ? double(x(x.size() - 1)) : -1) + (b ? double(*b) : 0.5) + !y;
}
MOBULA_KERNEL team_kernel(int n, int* size) { *size = get_num_threads(); }
"""
kernels = mobula.load_source(TEXT)


@pytest.fixture
def slow_calls(monkeypatch):
    """Counts the calls that Python launches."""
    kind, seen = type(kernels.step), []
    launch = kind._launch
    monkeypatch.setattr(kind, "_launch", lambda *arguments: seen.append(1) or launch(*arguments))
    return seen


def outcome(arguments, keywords, uses_launcher):
    arguments = [make() if callable(make) else make for make in arguments]
    with mobula.config.TempConfig(USING_LAUNCHER=uses_launcher):
        try:
            result = kernels.step(*arguments, **keywords)
        except mobula.MobulaError as error:
            result = error
    is_plain = hasattr(arguments[2], "is_inference") and not arguments[2].is_inference()
    bumps = is_plain and arguments[2]._version
    return repr(result), bumps, isinstance(result, float) and repr(arguments[2])


def numpy_arrays():
    def ones(dtype="f4", shape=3):
        return np.full(shape, 3, dtype)

    return [
        ones,
        lambda: ones("f8"),
        lambda: ones(">f4"),
        lambda: ones(shape=0),
        lambda: ones(shape=(1, 3)),
        lambda: np.arange(6, dtype="f4")[::-2],
        lambda: np.frombuffer(bytes(12), "f4"),
        lambda: np.frombuffer(bytearray(13), "f4", offset=1),
        lambda: np.broadcast_to(np.float32(1), 3),
        lambda: np.ma.array(ones()),
        lambda: copy.deepcopy(ones()),
        lambda: ones("c8"),
        lambda: np.zeros(3, "V4"),
        lambda: ones().view((np.float32, [(name, np.uint8) for name in "rgba"])),
        lambda: ones(np.dtype("f4", metadata={"unit": "m"})),
        lambda: ones(np.dtype("f4").newbyteorder("<")),
    ]


def tensors():
    import torch

    def shrunk():
        x = torch.ones(300)[200:]
        x.untyped_storage().resize_(900)
        return x

    def for_inference():
        with torch.inference_mode():
            return torch.ones(3)

    return [
        lambda: torch.arange(3.0),
        lambda: torch.nn.Parameter(torch.arange(3.0)),
        lambda: torch.arange(9.0)[4:],
        lambda: torch.arange(3.0).double(),
        lambda: torch.arange(3, dtype=torch.int32).view(torch.uint8)[:0].float(),
        lambda: torch.arange(6.0)[::2],
        lambda: torch.ones(1).expand(3),
        lambda: torch.arange(3.0)._neg_view(),
        lambda: torch.ones(3).to_sparse(),
        lambda: torch.ones(3).to_mkldnn(),
        lambda: torch.ones(3, device="meta"),
        lambda: torch._efficientzerotensor(3),
        lambda: torch.frombuffer(bytearray(13), dtype=torch.float32, offset=1),
        lambda: torch.ones(3, 1),
        lambda: torch._to_functional_tensor(torch.arange(9.0))[4:],
        shrunk,
        for_inference,
        numpy_arrays()[0],
    ]


NUMBERS = [0, 7, -1, 127, 128, -129, 2**64, 10**400, True, 2.0, 2.5, 3.4e38, 3.5e38, float("inf")]
NUMBERS += [float("nan"), np.int64(3), np.uint64(2**63), np.float32(1), np.bool_(1), None, "1"]


@pytest.mark.parametrize(
    "arrays", [numpy_arrays, pytest.param(tensors, marks=pytest.mark.needs("torch"))]
)
def test_with_one_argument_changed_from_a_known_call_both_paths_agree(arrays):
    usual = [1, arrays()[0], arrays()[0], 2.0, arrays()[0]]
    for place in range(len(usual)):
        for value in [*arrays(), *NUMBERS]:
            kernels.step._patterns = ()
            for known in (usual, [*usual[:3], 2, None]):
                outcome(known, {}, True)
            changed = [*usual[:place], value, *usual[place + 1 :]]
            expected = outcome(changed, {}, False)
            assert [outcome(changed, {}, True) for _ in range(2)] == [expected] * 2


@settings(max_examples=300)
@given(
    st.sampled_from(NUMBERS[:9]),
    st.dictionaries(st.sampled_from("kK"), st.sampled_from([1, True, 1.0, 2, np.int8(1), None])),
)
def test_both_paths_agree_on_keywords_whatever_came_before(n, keywords):
    arguments = [n, *numpy_arrays()[:1] * 2]
    assert outcome(arguments, keywords, True) == outcome(arguments, keywords, False)


def test_usual_calls_never_reach_python(framework, slow_calls):
    x = framework.array([1, 2])
    for _ in range(2):
        assert kernels.step(np.int32(1), x, y=x, b=None, K=2, T="float") == 5.5
    # The launcher reads tensors through DLPack's C interface, which torch 2.8 lacks.
    is_old_torch = framework.name == "torch" and has_torch_before(2, 10)
    assert len(slow_calls) == (2 if "mxnet" in framework.name or is_old_torch else 0)


def test_it_follows_the_settings(slow_calls):
    size = np.zeros(1, np.int32)
    for threads in (3, 5):
        with mobula.config.TempConfig(HOST_NUM_THREADS=threads):
            kernels.team(9, size)
            assert size == threads
            with mobula.config.TempConfig(USING_OPENMP=False):
                kernels.team(9, size)
            assert size == 1
    assert not slow_calls
    with mobula.config.TempConfig(DEBUG=True):
        kernels.team(1, size)
    assert slow_calls


@pytest.mark.parametrize(
    "arrays", [numpy_arrays, pytest.param(tensors, marks=pytest.mark.needs("torch"))]
)
def test_nothing_leaks(arrays):
    x, step = arrays()[0](), mobula.load_source(TEXT).step

    def held():
        gc.collect()
        counts = map(sys.getrefcount, (x, step, step._patterns, None))
        return [*counts, tracemalloc.get_traced_memory()[0]]

    def growth():
        before = held()
        for _ in range(1000):
            step(1, x, x, k=0.5)
            for bad in (7, 300):
                with contextlib.suppress(mobula.MobulaError):
                    step(bad, x, x, k=0.5)
        return np.abs(np.subtract(held(), before))

    # A leak shows in every round. Caches and the test runner's own thread allocate in some.
    tracemalloc.start()
    *references, nones, memory = np.min([growth() for _ in range(5)], axis=0)
    tracemalloc.stop()
    assert references == [0, 0, 0]
    assert nones < 500
    assert memory < 4000
    watch, step = weakref.ref(step), None
    gc.collect()
    assert watch() is None


@pytest.mark.parametrize(
    ("setting", "kind"),
    [
        ("", "launcher"),
        ("import sysconfig; sysconfig.get_path = lambda name: '/nowhere'", "function"),
        ("mobula.config.USING_LAUNCHER = False", "function"),
    ],
)
def test_it_comes_after_some_calls_unless_it_is_off_or_has_no_headers(python, setting, kind):
    script = f"""
        import mobula
        {setting}
        twice = mobula.load_source("MOBULA_FUNC int twice(int x) {{ return 2 * x; }}").twice
        print(sum(map(twice, range(500))), type(type(twice).__call__).__name__)
    """
    assert python(script) == f"{500 * 499} {kind}"


def test_the_stored_abi_is_what_cffi_makes_of_its_declaration(tmp_path):
    builder = cffi.FFI()
    builder.cdef(abi.DECLARATION)
    builder.set_source("made", None)
    builder.emit_python_code(str(tmp_path / "made.py"))
    assert (
        repr(abi.TYPES).lower().replace("\\r", "\\x0d")
        in (tmp_path / "made.py").read_text().lower()
    )
