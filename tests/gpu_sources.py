"""Kernels that are run on the emulator and on real GPUs, and compiled by nvcc."""

import mobula

PLAIN = mobula.load_source("""
template <typename T>
MOBULA_KERNEL mul_kernel(const int64_t n, const T* a, const T* b, T* out) {
  parfor(n, [&](int64_t i) { out[i] = a[i] * b[i]; });
}
template <typename T>
MOBULA_KERNEL formula_kernel(View<const T, 2> x, T k, View<T, 2> y) {
  parfor(x.shape(0), [&](int i) {
    parfor(x.shape(1), [&](int64_t j) {
      const T v = x(i, j);
      const acc_t<T> w = math::abs(v);
      y(i, j) = v > 0 ? T(1 - 0.5 * v) : std::max(k, std::numeric_limits<T>::lowest());
      y(i, j) += math::sigmoid(v) + math::erf(w) * math::rsqrt(1 + w) + math::pow(w, 1.5f) +
                 math::log1p(math::exp(-w)) + math::max(math::sin(v), 0) + abs(-w);
    });
  });
}
template <typename T>
MOBULA_KERNEL histogram_kernel(int n, T* bins) {
  parfor(n, [&](int i) { atomic_add(1, bins + i % 3); });
}
MOBULA_KERNEL owners_kernel(int most, int n, int* owner, int* team) {
  parfor(n, [&](int i) { owner[i] = get_thread_num(), team[i] = get_num_threads(); });
}
MOBULA_KERNEL fail_kernel(int n, int how, const float* x) {
  parfor(n, [&](int i) {
    if (i < n - 1) return;
    CHECK(how != 1) << "element " << i << " is " << x[i] << ", " << uint64_t(-1);
    CHECK_LT(how, 2) << "too high";
    assert(how != -1);
  });
}
constexpr int kMost = 100;
MOBULA_DEVICE constexpr int twice(int k) { return 2 * k; }
template <typename T>
MOBULA_KERNEL old_style_kernel(const int n, T* x, T* y) {
  CHECK_LT(n, kMost) << kMost << ' ';
  parfor(n, [&](int i) {
    const std::array<int, 2> steps = {1, twice(i)};
    y[i] = exp(x[i]) + std::sqrt(abs(x[i])) + pow(x[i], 2) + floor(x[i]) + std::isnan(x[i]) +
           max(x[i], T(0)) + fmin(x[i], 0.5f) + steps[i % 2];
  });
}
MOBULA_FUNC float on_host(const float* x) { return std::vector<float>(x, x + 1)[0]; }
MOBULA_FUNC int64_t launcher(Stream stream, float* x) { return reinterpret_cast<int64_t>(stream); }
#if USING_CUDA || USING_HIP
MOBULA_KERNEL where_kernel(int n, int* out) { out[0] = 1; }
#else
MOBULA_KERNEL where_kernel(int n, int* out) { out[0] = std::vector<int>{2}[0]; }
#endif
""")

TOGETHER = mobula.load_source("""
#define WAIT() __syncthreads()
MOBULA_DEVICE void wait_in_a_helper() { WAIT(); }
MOBULA_KERNEL rotate_kernel(int n, int rounds, int* x, int* y) {
  for (int round = 0; round < rounds; ++round) {
    parfor(n, [&](int i) { (round % 2 ? x : y)[(i + 1) % n] = (round % 2 ? y : x)[i]; });
    wait_in_a_helper();
  }
}
MOBULA_KERNEL misplaced_kernel(int most, int n, int* x) { parfor(n, [&](int) { WAIT(); }); }
template <typename T>
MOBULA_KERNEL rows_kernel(int most, View<const T, 2> x, T* scratch, View<T, 2> out) {
  for (int row = 0; row < x.shape(0); ++row) {
    Reduce(x.shape(1), &x(row, 0), scratch, max_func<T>, -1000);
    const T largest = scratch[0];
    Reduce(x.shape(1), &x(row, 0), scratch, add_residual_reduce_func<T>,
           add_residual_merge_func<T>, 100);
    if (get_thread_num() == get_num_threads() - 1) out(row, 0) = largest, out(row, 1) = scratch[0];
  }
}
template <typename T>
MOBULA_KERNEL apart_kernel(int n, T* x) { parfor(n, [&](int i) { x[i] = 1; }); }
template <typename T>
MOBULA_KERNEL partial_kernel(int n, const T* x, T* sum, int* calls) {
  T own = 0;
  parfor(n, [&](int i) { own += x[i]; });
  atomic_add(own, sum), ++*calls;
}
template <typename T>
MOBULA_KERNEL argmax_kernel(int n, const T* x, int* place) {
  T best = x[0];
  int at = 0;
  parfor(n, [&](int i) { if (x[i] > best) best = x[i], at = i; });
  *place = at;
}
""")

GROUPS = mobula.load_source("""
template <typename T>
MOBULA_KERNEL statistics_kernel(int64_t n, View<const T, 2> x, View<acc_t<T>, 2> out) {
  parfor_group(n, [&](int64_t i, Group g) {
    const auto term = [&](int64_t j) { return x(i, j); };
    const acc_t<T> found[] = {acc_t<T>(g.sum(x.shape(1), term)), g.max(x.shape(1), term),
                              g.min(x.shape(1), term),
                              g.reduce(x.shape(1), term, add_func<acc_t<T>>, 100)};
    g.each(4, [&](int k) { out(i, k) = found[k]; });
  });
}

struct Best {
  MOBULA_DEVICE Best(float value, int64_t index) : value(value), index(index) {}
  float value;
  int64_t index;
};
MOBULA_KERNEL argmax_kernel(int n, View<const float, 2> x, int64_t* index) {
  parfor_group(n, [&](int i, auto g) {
    const Best best = g.reduce(
        x.shape(1), [&](int64_t j) { return Best(x(i, j), j); },
        [](Best& a, const Best& b) {
          if (b.value > a.value || (b.value == a.value && b.index < a.index)) a = b;
        },
        Best(-1e30f, -1));
    g.once([&] { index[i] = best.index; });
  });
}

// h = a * h + b. Composing these maps is associative, but not commutative.
struct Map { double a, b; };
MOBULA_KERNEL recurrence_kernel(int64_t n, View<const double, 2> a, View<double, 2> h) {
  parfor_group(n, [&](int64_t i, Group g) {
    g.scan(
        a.shape(1), [&](int64_t j) { return Map{a(i, j), h(i, j)}; },
        [](Map& first, const Map& then) { first = {first.a * then.a, first.b * then.a + then.b}; },
        Map{0, 3}, [&](int64_t j, const Map& map) { h(i, j) = map.b; });
  });
}

// Each call reads what other members wrote in the one before.
MOBULA_KERNEL reverse_kernel(int64_t n, int* tickets, View<int, 2> scratch, View<int, 2> y) {
  parfor_group(n, [&](int64_t i, Group g) {
    const int64_t c = y.shape(1);
    const int ticket = g.once([&] { return atomic_add(1, tickets + i); });
    g.each(c, [&](int64_t j) { scratch(i, j) = j + ticket; });
    g.each(c, [&](int64_t j) { y(i, j) = scratch(i, c - 1 - j); });
  });
}

MOBULA_KERNEL checked_kernel(int64_t n, View<const int, 2> x, int* y) {
  parfor_group(n, [&](int64_t i, Group g) {
    const int sum = g.sum(x.shape(1), [&](int64_t j) { CHECK_GE(x(i, j), 0); return x(i, j); });
    g.each(40, [&](int j) { y[j] = sum; });
  });
}

MOBULA_KERNEL nested_kernel(int64_t n, View<const int, 2> x, int* y) {
  parfor(n, [&](int64_t i) {
    parfor_group(1, [&](int64_t, Group g) {
      const int count = g.sum(x.shape(1), [&](int64_t j) { return x(i, j) > 0; });
      g.once([&] { y[i] = count; });
    });
  });
}

MOBULA_KERNEL team_kernel(int most, int* threads) {
  parfor(1, [&](int) { *threads = get_num_threads(); });
}
""")

TAKE = """
template <typename T>
MOBULA_KERNEL take_kernel(int n, int m, const T* x, const int* at, T* y) {
  parfor(n, [&](int i) { CHECK_LT(at[i], m) << "bad index"; y[i] = x[at[i]]; });
}"""

ROWS = mobula.load_source("""
template <typename T>
MOBULA_KERNEL shift_kernel(View<const T, 2> x, View<T, 2> y) {
  parfor(x.shape(0), [&](int64_t i) {
    for (int64_t j = 0; j < x.shape(1) - 1; ++j) y(i, j) = x(i, j + 1);
  });
}

template <typename T>
MOBULA_KERNEL sum_picked_kernel(View<const T, 2> x, View<const int, 2> index, T* y) {
  parfor(x.shape(0), [&](int64_t i) {
    T total = 0;
    for (int64_t j = 0; j < x.shape(1); ++j) total += x(i, j) * x(i, index(i, j));
    y[i] = total;
  });
}

template <typename T>
MOBULA_KERNEL running_sum_kernel(int n, int c, View<const T, 2> x, View<T, 2> y) {
  parfor(n, [&](int i) {
    T total = 0;
    for (int j = 0; j < c; ++j) y(i, j) = total += x(i, j);
  });
}
""")

_STEPS = """
template <typename T>
MOBULA_KERNEL steps_kernel(int n, int c, int steps, View<const T, 2> x, const T* w, View<T, 2> y) {{
  const auto mix = [&](int to, int from) {{
    parfor(n, [&](int i) {{ y(i, to) += sin(y((i + 301) % n, from)) * w[to]; }});
  }};
  parfor(n * c, [&](int k) {{ y(k / c, k % c) = x(k / c, k % c); }});
  {}
}}
"""
# Each has its launches on the whole GPU for 3 steps. With none, it runs as one block.
STEPS = {
    "two loops": ("mix(1, 0);", 2),
    "time steps": ("for (int t = 1; t <= steps; ++t) mix(t, t - 1);", 4),
    "backwards": ("for (int t = steps; t > 0; --t) mix(t - 1, t);", 4),
    "a View's length": ("const int m = x.shape(1); for (int t = 1; t < m; ++t) mix(t, t - 1);", 6),
    "nested": (
        "for (int r = 0; r < 2; ++r) { mix(0, 5); for (int t = 0; t < steps; ++t) mix(t + 1, t); }",
        9,
    ),
    "a branch": (
        "for (int t = 0; t < steps; ++t) if (t % 2) { mix(1, 0), mix(0, 1); } else { mix(2, 1); }",
        7,
    ),
    "one thread's write": ("y(7, 0) = y(500, 1) * w[0]; mix(1, 0);", 3),
    "a loaded value that is kept": ("const T a = y(9, 0); mix(1, 0), mix(0, 1); y(0, 0) *= a;", 4),
    "a count from the data": ("for (int t = 0; t < int(w[0] * 4); ++t) mix(t + 1, t);", 0),
    "a far limit": ("for (int t = 0; t < std::min(int(w[0] * 4), 1 << 30); ++t) mix(t + 1, t);", 0),
    "a count that is cut": ("for (int t = 0; t < uint8_t(steps + 255) % 4; ++t) mix(t + 1, t);", 4),
    "a sum that scales": (
        """T s = w[1];
        parfor(n, [&](int i) { s += y(i, 0); });
        parfor(n, [&](int i) { y(i, 1) /= s; });""",
        3,
    ),
    "a sum in each step": (
        """T last = 1;
        for (int t = 0; t < steps; ++t) {
          T s = 1;
          parfor(n, [&](int i) { s += y(i, 0) * y(i, 0) / n; });
          parfor(n, [&](int i) { y(i, 0) = last * y(i, 0) / s + w[t % c]; });
          last = s;
        }
        y(0, 1) = last;""",
        9,
    ),
    "an argmax": (
        """T best = 0; int where = 0;
        parfor(n, [&](int i) { if (y(i, 2) > best) best = y(i, 2), where = i; });
        y(where, 3) *= best;""",
        6,
    ),
    "a local array of sums": (
        """T s[2] = {};
        parfor(n, [&](int i) { s[i % 2] += y(i, 0); });
        parfor(n, [&](int i) { y(i, 1) *= s[i % 2]; });""",
        7,
    ),
    "a flag that ends the steps": (
        """bool goes_on = true;
        for (int t = 0; t < steps; ++t) {
          if (goes_on) mix(1, 0), mix(0, 1), goes_on = y(0, 0) < 1;
        }""",
        14,
    ),
    "a branch on the data": ("if (y(600, 1) > w[2]) mix(1, 0), mix(0, 1); else mix(2, 1);", 4),
}


def steps_operator(name):
    text = _STEPS.format(STEPS[name][0])
    return mobula.from_kernel(text, "x[n, c], w[c] -> y[n, c]", publish=False)


_CHAIN = """template <typename T>
MOBULA_KERNEL chain_kernel(int n, int m, int steps, View<const T, 2> x, T* y) {{
  const auto next = [&](T& h, int i, int j) {{ h = sin(h) + x(i, j % m); }};
  parfor(n, [&](int i) {{ T h = 0; {} y[i] = h; }});
  {}
}}"""
# Each has the body of an iteration.
BOUNDED = {
    "a length": "for (int j = 0; j < m; ++j) next(h, i, j);",
    "a parameter": "for (int j = 0; j < steps; ++j) next(h, i, j);",
    "a View's length": "const int c = x.shape(1); for (int j = 1; j < c; ++j) next(h, i, j);",
    "a triangle": "for (int j = 0; j < 9; ++j) for (int k = 0; k < i % m - j; ++k) next(h, i, k);",
    "a window": "for (int s = int(9 * x(i, 0)), j = s; j < s + m; ++j) next(h, i, j);",
    "a minimum": "for (int j = 0; j < std::min(int(99 * x(i, 0)), m); ++j) next(h, i, j);",
    "a break": "for (int j = 0; j < m; ++j) { next(h, i, j); if (h > T(1.9)) break; }",
    "a break before a constant": "for (int j = 0; j <= 70 && h < T(1.9); ++j) next(h, i, j);",
}
UNBOUNDED = {
    "a count from the data": "for (int j = 0; j < int(400 * x(i, 0)); ++j) next(h, i, j);",
    "a test of the data": "for (int j = 0; j < 200 * x(i, 1); ++j) next(h, i, j);",
    "a far limit": "for (int j = 0; j < std::min(int(400 * x(i, 0)), 1 << 30); ++j) next(h, i, j);",
    "a break before a parameter": "for (int j = 0; j < steps && h < 2; ++j) next(h, i, j);",
}


def chain_operator(iteration, afterwards=""):
    return mobula.from_kernel(
        _CHAIN.format(iteration, afterwards), "x[n, m] -> y[n]", publish=False
    )
