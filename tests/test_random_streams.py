"""`Random` in a bare kernel: the generator, the distributions, and who can see the name."""

import numpy as np
import philox
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import mobula
from mobula.testing import to_numpy

ON_GPU_TOO = True

KERNELS = mobula.load_source("""
enum Kind { kUniform, kNormal, kExponential, kGamma, kBeta, kPoisson, kBernoulli, kBits };

template <typename T>
MOBULA_KERNEL draw_kernel(int64_t n, Random random, int kind, T a, T b, double* y) {
  parfor(n, [&](int64_t i) {
    RandomStream stream = random.at(i);
    switch (kind) {
      case kUniform: y[i] = stream.uniform<T>(); break;
      case kNormal: y[i] = stream.normal<T>(); break;
      case kExponential: y[i] = stream.exponential<T>(); break;
      case kGamma: y[i] = stream.gamma(a); break;
      case kBeta: y[i] = stream.beta(a, b); break;
      case kPoisson: y[i] = stream.poisson(a); break;
      case kBernoulli: y[i] = stream.bernoulli(a); break;
      case kBits: y[i] = (stream.bits(), stream.bits()); break;
    }
  });
}

MOBULA_KERNEL integer_kernel(int n, const Random& random, int64_t low, int64_t high, int64_t* y) {
  parfor(n, [&](int64_t i) { y[i] = random.at(i).integer(low, high); });
}

MOBULA_KERNEL relatives_kernel(int64_t n, mobula::Random random, View<float, 2> y) {
  parfor(n, [&](int64_t i) {
    RandomStream first = random.at(i);
    RandomStream all[] = {first, random.at(i + n), random.at(i, 0), random.at(0, i + 1),
                          random.at(i, 1 + n), random.split(0).at(i), random.split(1).at(i),
                          random.split(0).split(0).at(i), random.at(-1 - i)};
    for (int k = 0; k < 9; ++k) y(k, i) = all[k].normal<float>();
    first.gamma(0.5f);
    y(9, i) = first.normal<float>();
  });
}

MOBULA_FUNC void block(Random, uint64_t key, uint64_t index, uint64_t position, uint32_t* y) {
  const auto found = mobula_ops::random_draws::philox(key, index, position);
  y[0] = found.a, y[1] = found.b, y[2] = found.c, y[3] = found.d;
}""")
KINDS = ("uniform", "normal", "exponential", "gamma", "beta", "poisson", "bernoulli", "bits")
COUNT = 200_000


def drawn(kind, a=1, b=1, dtype="float64", seed=7, count=COUNT, array=np.array):
    y = array(np.zeros(count))
    KERNELS.draw(count, seed, KINDS.index(kind), a, b, y, T=dtype)
    return to_numpy(y)


# From the file kat_vectors of Random123, by the authors of Philox: counter, key and result.
@pytest.mark.parametrize(
    "line",
    [
        "0 0 0 0 0 0 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
        "ffffffff " * 6 + "408f276d 41c83b0e a20bc7c6 6d5451fd",
        "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
    ],
)
def test_the_generator_gives_the_published_vectors(line):
    words, found = [int(word, 16) for word in line.split()], np.zeros(4, np.uint32)
    position, index, key = (words[k] + (words[k + 1] << 32) for k in (0, 2, 4))
    KERNELS.block(0, key, index, position, found)
    assert found.tolist() == words[6:] == [*philox.philox(words[:4], words[4:6])]


@pytest.mark.parametrize("seed", [0, 2**63 + 12345678901])
def test_the_exact_draws_are_the_same_on_every_device(framework, both_paths, seed):
    common = {"seed": seed, "count": 1000, "array": framework.array}
    wanted = philox.uniform(seed, 1000)
    assert_array_equal(drawn("uniform", **common), wanted)
    assert_array_equal(drawn("bernoulli", 0.3, **common), wanted < 0.3)
    assert_array_equal(drawn("bits", **common), philox.words(seed, 1000, draw=1)[0])


@pytest.mark.parametrize(("dtype", "digits"), [("float32", 24), ("float16", 11), ("bfloat16", 8)])
def test_a_narrow_uniform_number_is_rounded_down_and_so_stays_below_one(dtype, digits):
    wanted = np.floor(philox.uniform(7, COUNT) * 2**digits) / 2**digits
    assert_array_equal(drawn("uniform", dtype=dtype), wanted)


CONTINUOUS = {
    ("normal",): stats.norm(),
    ("exponential",): stats.expon(),
    **{("gamma", a): stats.gamma(a) for a in (0.01, 0.5, 1, 2.5, 1e4)},
    **{("beta", *x): stats.beta(*x) for x in ((0.01, 0.3), (0.5, 2), (2, 5), (1e4, 3e4))},
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", CONTINUOUS, ids=str)
def test_a_continuous_distribution_agrees_with_scipy(case, dtype):
    # Bins of equal chance, and two for the far tails. Values that underflow share the first.
    edges = CONTINUOUS[case].ppf([1e-4, *np.linspace(0.01, 0.99, 99), 1 - 1e-4])
    edges = np.unique(edges[(abs(edges) > 1e-30) & (abs(edges - 1) > 1e-4)])
    assert_fits(drawn(*case, dtype=dtype), edges, CONTINUOUS[case])


@pytest.mark.parametrize("rate", [0.01, 1, 9.99, 10, 17.5, 300, 1e9])
def test_poisson_agrees_with_scipy(rate):
    distribution = stats.poisson(rate)
    chances = [1e-4, *np.linspace(0.01, 0.99, 99), 1 - 1e-4]
    edges = np.unique(distribution.ppf(chances)) + 0.5
    assert_fits(drawn("poisson", rate), edges, distribution)


@pytest.mark.parametrize(("kind", "mean"), [("gamma", 1e20), ("poisson", 1e17)])
def test_a_huge_parameter_gives_the_normal_limit(kind, mean):
    assert_fits((drawn(kind, mean) - mean) / mean**0.5, np.linspace(-3, 3, 25), stats.norm())


def assert_fits(values, edges, distribution):
    counts = np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1)
    chances = np.diff([0, *distribution.cdf(edges), 1])
    assert np.isfinite(values).all()
    assert stats.chisquare(counts, chances * len(values)).pvalue > 1e-3


def test_the_limits_of_each_range_work():
    assert not drawn("poisson", 0).any()
    assert not drawn("bernoulli", 0).any()
    assert drawn("bernoulli", 1).all()
    ends = drawn("beta", 1e-310, 3e-310)
    assert set(ends) == {0, 1}
    assert_allclose(ends.mean(), 0.25, atol=0.005)


@pytest.mark.parametrize(("low", "high"), [(-3, 4), (5, 6), (-(2**63), 2**63 - 1), (0, 3 << 61)])
def test_an_integer_is_the_whole_block_scaled_to_the_range(low, high):
    found = np.zeros(500, np.int64)
    KERNELS.integer(500, 3, low, high, found)
    words = np.array(philox.words(3, 500)).T.tolist()
    blocks = [sum(word << 32 * k for k, word in enumerate(block)) for block in words]
    assert found.tolist() == [low + (block * (high - low) >> 128) for block in blocks]


def test_streams_of_other_indices_splits_and_positions_are_independent():
    y = np.zeros((10, 50_000), np.float32)
    KERNELS.relatives(y.shape[1], 1, y)
    assert_allclose(np.corrcoef(y), np.eye(10), atol=0.02)
    assert_allclose(np.corrcoef(y**2), np.eye(10), atol=0.02)


def test_the_number_of_threads_changes_nothing():
    found = set()
    for threads in (1, 2, 7):
        with mobula.config.TempConfig(HOST_NUM_THREADS=threads):
            found.add(b"".join(drawn(kind, 0.5, count=1001).tobytes() for kind in KINDS))
    assert len(found) == 1


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("bernoulli", (-0.1, 1.5)),
        ("gamma", (0, -1, np.inf)),
        ("beta", (0, np.inf)),
        ("poisson", (-1, 1e19, np.inf)),
    ],
)
def test_a_parameter_out_of_range_raises(kind, values):
    for value in (*values, np.nan):
        with pytest.raises(mobula.KernelError, match=rf"{kind}\(\).* needs a"):
            drawn(kind, value, count=10)
    with pytest.raises(mobula.KernelError, match="`high` above `low`, not 4"):
        KERNELS.integer(1, 0, 4, 4, np.zeros(1, np.int64))


@pytest.mark.parametrize(
    ("seed", "message"),
    [
        (-1, "does not fit uint64"),
        (0.5, "whole numbers"),
        (None, "must be a number"),
        (np.zeros(2), "takes an integer seed"),
        (np.zeros(1, np.int32), "length of 2"),
        (np.zeros(0, np.int32), "length of 2"),
    ],
)
def test_a_bad_seed_is_refused(both_paths, seed, message):
    for good in (1, np.zeros(2, np.int32)):
        drawn("uniform", seed=good, count=4)
    with pytest.raises(mobula.MobulaError, match=message):
        drawn("uniform", seed=seed, count=4)


@pytest.mark.parametrize(
    "own",
    [
        "enum Mode { Fixed, Random }; MOBULA_FUNC int f() { return Random; }",
        "struct Random { int x = 1; }; MOBULA_FUNC int f(Random* = nullptr) { return Random().x; }",
        "typedef int Random; MOBULA_FUNC int f(Random r = 1) { return r; }",
    ],
)
def test_a_source_may_have_a_random_of_its_own(own):
    assert mobula.load_source(own).f() == 1
