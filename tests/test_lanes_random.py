"""The draws of lanes/random.h give each lane the number that its own stream gives."""

import functools
import platform
from pathlib import Path

import numpy as np
import philox
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mobula

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86-64 targets")

# Each draw, with the parameters that follow its position. These four are stored as integers.
EXACT = {
    "first_word": "",
    "wide_bits": "",
    "below": ", lanes::reinterpret<uint64_t>(a)",
    "bernoulli": ", a",
}
DRAWS = {
    **EXACT,
    **{f"uniform<{name}>": "" for name in ("float", "double", "half", "bfloat16")},
    **{f"{kind}<{name}>": "" for kind in ("normal", "exponential") for name in ("float", "double")},
    **dict.fromkeys(("poisson", "gamma", "gamma_log_slope"), ", a"),
    "beta": ", a, b",
}
CALLS = "\n".join(
    f"if (which == {k}) store<{'uint64_t' if name in EXACT else 'double'}>"
    f"(y + i, lanes::draws::{name}(key, index, position{parameters}));"
    for k, (name, parameters) in enumerate(DRAWS.items())
)
SOURCE = """
#include <mobula/lanes/random.h>

template <typename T>
lanes::Of<T> load(const T* from) {
  lanes::Of<T> x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

template <typename T, typename Drawn>
void store(uint64_t* to, Drawn drawn) {
  const auto x = lanes::cast<T>(drawn);
  __builtin_memcpy(to, &x, sizeof x);
}

MOBULA_FUNC void draw(int n, int which, const uint64_t* keys, const uint64_t* indices,
                      const uint64_t* positions, const double* as, const double* bs, uint64_t* y) {
  for (int i = 0; i < n; i += lanes::kCount) {
    const auto key = load(keys + i), index = load(indices + i), position = load(positions + i);
    const auto a = load(as + i), b = load(bs + i);
    @CALLS@
  }
}""".replace("@CALLS@", CALLS)
# Each width, and a feature of the processors that can run it.
TARGETS = {"x86-64": "sse2", "x86-64-v3": "avx2", "x86-64-v4": "avx512dq"}
SEED, COUNT = 2**63 + 12345678901, 4096


@pytest.fixture(
    scope="module", params=["g++", pytest.param("clang++", marks=pytest.mark.needs("clang++"))]
)
def compiler(request):
    return request.param


@pytest.fixture(scope="module", params=TARGETS)
def drawn(request, compiler):
    if TARGETS[request.param] not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"this processor cannot run {request.param}")
    driver = mobula.load_source(SOURCE, flags=[f"-march={request.param}"])
    return functools.partial(run, driver, compiler)


def run(driver, compiler, name, a=1.0, b=1.0, key=SEED, index=range(COUNT), position=0):
    """Short lists of operands are repeated, so that one vector holds a mixture."""
    place = [np.resize(np.array(x, np.uint64), COUNT) for x in (key, index, position)]
    parameters = [np.resize(np.array(x, np.float64), COUNT) for x in (a, b)]
    y = np.zeros(COUNT, np.uint64)
    with mobula.config.TempConfig(CXX=compiler):
        driver.draw(COUNT, list(DRAWS).index(name), *place, *parameters, y)
    return y if name in EXACT else y.view(np.float64)


def test_each_lane_has_its_own_key_and_counter(drawn):
    key, index, position = np.random.default_rng(0).integers(2**64, size=(3, COUNT), dtype="u8")
    halves = [half for x in (position, index, key) for half in (x % 2**32, x >> 32)]
    a, b, _, _ = philox.philox(halves[:4], halves[4:])
    place = {"key": key, "index": index, "position": position}
    assert_array_equal(drawn("first_word", **place), a)
    assert_array_equal(drawn("wide_bits", **place), b << 32 | a)


def test_an_integer_is_the_whole_block_scaled_to_the_count(drawn):
    counts = np.resize(np.array([1, 7, 2**32, 3 << 61, 2**64 - 1], np.uint64), COUNT)
    words = np.array(philox.words(SEED, COUNT)).T.tolist()
    blocks = [sum(word << 32 * k for k, word in enumerate(block)) for block in words]
    wanted = [block * count >> 128 for block, count in zip(blocks, counts.tolist(), strict=True)]
    assert drawn("below", counts.view(np.float64)).tolist() == wanted


def test_bernoulli_compares_a_uniform_number_with_each_chance(drawn):
    chances = np.resize([0, 1, 0.3, 1e-12, 0.999], COUNT)
    assert_array_equal(drawn("bernoulli", chances), philox.uniform(SEED, COUNT) < chances)


def test_a_uniform_number_is_rounded_down_to_its_type(drawn):
    for name, digits in {"double": 53, "float": 24, "half": 11, "bfloat16": 8}.items():
        wanted = np.floor(philox.uniform(SEED, COUNT) * 2**digits) / 2**digits
        assert_array_equal(drawn(f"uniform<{name}>"), wanted)


@pytest.mark.parametrize(("name", "digits", "error"), [("float", 31, 1e-5), ("double", 52, 1e-13)])
def test_normal_and_exponential_numbers_follow_their_formulas(drawn, name, digits, error):
    exponential = -np.log((np.floor(philox.uniform(SEED, COUNT) * 2**digits) + 0.5) / 2**digits)
    angle = (philox.words(SEED, COUNT)[2].astype(np.int32) + 0.5) * np.pi / 2**32
    assert_allclose(drawn(f"exponential<{name}>"), exponential, atol=error, rtol=0)
    normal = np.sqrt(2 * exponential) * np.sin(angle)
    assert_allclose(drawn(f"normal<{name}>"), normal, atol=error, rtol=0)


# A parameter for each of eight lanes. They take every branch of the algorithms.
SHAPES = [1e-30, 0.02, 0.7, 1, 3.5, 9e3, 2e4, 1e300]
PARAMETERS = {
    "gamma": [SHAPES],
    "gamma_log_slope": [SHAPES],
    "beta": [SHAPES, [3e-30, 0.01, 5, 0.3, 2, 1e5, 1, 2e299]],
    "poisson": [[0, 0.01, 9.99, 10, 17.5, 300, 1e9, 1e18]],
}
# The sums of each lane's draws, as RandomStream gave them before it shared its code with lanes.
SUMS = {
    "gamma": [0, 10.604571784154, 345.902445876, 494.6826441859,
              1766.4754482289, 4606733.3775001, 10242455.718992, 5.12e+302],
    "gamma_log_slope": [5.140370563462e+62, 1262223.8622811, 1493.161786668, 836.01929751525,
                        169.29800637553, 0.056900008712867, 0.025597598542631, 5.12e-298],
    "beta": [130, 355.20670548607, 61.798400056784, 397.6866342474,
             322.40205199738, 42.27066269309, 511.97541852932, 426.66666666667],
    "poisson": [0, 7, 4976, 5116, 9090, 153196, 512000069936, 5.1200000001814e+20],
}  # fmt: skip


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_seed_keeps_its_numbers_among_mixed_parameters(drawn, name):
    sums = drawn(name, *PARAMETERS[name], position=3).reshape(-1, 8).sum(axis=0)
    # The slope's series loses some digits to cancellation.
    assert_allclose(sums, SUMS[name], rtol=1e-9 if name == "gamma_log_slope" else 1e-12)


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_lane_does_not_depend_on_its_neighbours(drawn, name):
    parameters = [np.resize(x, COUNT) for x in PARAMETERS[name]]
    mixed = drawn(name, *parameters)
    # Now each vector has only one parameter, and so skips the branches that the others need.
    order = np.argsort(parameters[0], kind="stable")
    assert_array_equal(drawn(name, *(x[order] for x in parameters), index=order), mixed[order])

    for x in parameters:
        x[::3] = np.resize([np.nan, -1, -1e300, np.inf, -np.inf], len(x[::3]))
    is_valid = np.arange(COUNT) % 3 > 0
    assert_array_equal(drawn(name, *parameters)[is_valid], mixed[is_valid])
