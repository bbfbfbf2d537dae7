"""Kernels whose gradients are derived, each with some of the constructs that must be understood.

Every case is the body of a kernel with x[n, c], w[c] and index[n], which writes y[n, c]. A body
without a `parfor` stands inside one over i. Text before a line of dashes goes before the kernel.
"""

import numpy as np

import mobula

KERNEL = """{helpers}
template <typename T>
MOBULA_KERNEL sample_kernel(int64_t n, int64_t c, View<const T, 2> x, const T* w,
                            const int* index, View<T, 2> y, const T* bias = nullptr) {{
  using A = acc_t<T>;
  {body}
}}"""


def operator_for(text, **options):
    helpers, _, body = text.rpartition("---\n")
    body = body if "parfor" in body else f"parfor(n, [&](int64_t i) {{ {body} }});"
    signature = "x[n, c], w[c], index[n], bias[c] -> y[n, c]"
    source = KERNEL.format(helpers=helpers, body=body)
    return mobula.from_kernel(source, signature, publish=False, **options)


def samples(seed=0, n=5, c=6):
    random = np.random.default_rng(seed)
    index = random.integers(0, min(n, c), n, "i4")
    return [random.uniform(-1, 1, (n, c)), random.uniform(-1, 1, c), index, random.normal(size=c)]


def directions(array):
    """One for each element, or a few random ones if there are many. Each comes with a name."""
    if array.size > 200:
        return enumerate(np.random.default_rng(2).uniform(-1, 1, (3, *array.shape)))
    return zip(np.ndindex(array.shape), np.eye(array.size).reshape(-1, *array.shape), strict=True)


def mismatches(op, inputs, step=1e-6, reference=None):
    """The elements whose gradient differs from central differences, where those are trustworthy."""
    reference = reference or op
    y, pullback = mobula.vjp(op, *inputs)
    weights = np.random.default_rng(1).uniform(0.5, 1.5, y.shape)
    found, middle = [], np.sum(weights * y)
    for k, gradient in enumerate(pullback(weights)):
        for place, direction in directions(inputs[k]) if gradient is not None else ():
            sides, slope = [], np.sum(gradient * direction)
            for change in (step, -step):
                moved = [*inputs[:k], inputs[k] + change * direction, *inputs[k + 1 :]]
                sides.append(np.sum(weights * (reference(*moved) - y)) / change)
            tolerance = 1e-5 * (1 + abs(sides[0])) + 1e-9 * abs(middle)
            # At a kink or a jump, the two sides disagree.
            is_smooth = abs(sides[0] - sides[1]) < 1e3 * tolerance
            slack = tolerance + abs(sides[0] - sides[1]) / 2
            if is_smooth and not abs(slope - np.mean(sides)) <= slack:
                found.append((k, place, slope, np.mean(sides)))
    assert np.isfinite(middle)
    assert np.allclose(y, reference(*inputs), rtol=1e-9, atol=1e-9), "The values differ."
    return found


CASES = {
    "a counter that is taken apart": """
        parfor(n * c, [&](int64_t k) { y(k / c, k % c) = x(k / c, k % c) * w[k % c]; });""",
    "loops of any length": """
        T before = w[0] * x(i, 0), product = 1;
        for (int j = 0; j < index[i]; ++j) {
          for (int k = j; k >= 0; k -= 2) product *= x(i, k) + w[j];
          before = math::cos(before) * x(i, j);
        }
        T h = x(i, 1);
        while (h * h < 3) h = 1.7 * h + (h > 0 ? 0.1 : -0.1) * w[1] * w[1];
        int count = 0;
        do h = math::sin(h) + w[count]; while (++count <= index[i] && count < c);
        for (size_t j = 1; j <= size_t(c) - 1; j++) y(i, j) = h * before + product * x(i, j);
        """,
    "jumps": """
        template <typename T>
        MOBULA_DEVICE T first_large(const T* row, int64_t c, T otherwise) {
          for (int j = 0;; ++j) {
            if (j == c) break;
            for (int k = 0; k < j; ++k) if (row[j] * row[k] > 0.3) return row[j] * row[k];
          }
          return otherwise;
        }
        ---
        CHECK(index[i] >= 0) << "index " << index[i];
        CHECK_LT(index[i], c);
        assert(c > 0);
        T total = first_large(&x(i, 0), c, w[0]);
        int j = -1;
        for (; ++j < c;) {
          if (x(i, j) < -0.5) continue;
          total = total * w[j] + x(i, j);
          if (total > 0.9) break;
          y(i, j) = total;
        }
        if (int k = index[i]; k == 2) return;
        switch (index[i]) {
          case 0: total *= w[1];
          case 1: case 7: total += x(i, 2); break;
          default: total = -total * total; [[fallthrough]];
          case 4: { if (total > 0) break; total *= 3; }
        }
        y(i, 0) += total;
        """,
    "local arrays": """
        constexpr double kTaps[2][2] = {{0.5, -1}, {2}};
        ---
        T v[4] = {x(i, 0), w[1]}, grid[2][3] = {};
        std::array<T, 3> a = {w[0], 1, x(i, 2)};
        for (int j = 0; j < c; ++j) {
          v[j % 4] = v[j % 4] + x(i, j) * v[(j + 1) % 4];
          grid[j / 3][j % 3] += v[index[i] % 4] * kTaps[j % 2][index[i] % 2];
          if (x(i, j) > 0) std::swap(v[0], a[j % 3]);
        }
        for (T& item : v) item *= item;
        for (const int d : {1, 2}) for (auto item : a) y(i, d) += item * grid[d - 1][d];
        const auto [p, q, r] = a;
        y(i, 0) = v[0] + v[1] * v[2] - v[3] + p * q / (2 + r * r);
        """,
    "structs": """
        template <typename T>
        struct Vec {
          T x = 1, y;
          Vec() = default;
          MOBULA_DEVICE Vec(T x, T y) : x(x), y(y) {}
          MOBULA_DEVICE explicit Vec(T both) : Vec(both, both) { y *= 2; }
          MOBULA_DEVICE Vec operator+(const Vec& o) const { return {x + o.x, y + o.y}; }
          MOBULA_DEVICE Vec& operator*=(T k) { x *= k, y *= k; return *this; }
          MOBULA_DEVICE T& operator[](int k) { return k ? y : x; }
          MOBULA_DEVICE operator T() const { return x * y; }
          static MOBULA_DEVICE Vec turn(Vec v, T t) { return Vec(v.y * t, -v.x); }
        };
        enum class Side { kLeft, kRight = 3 };
        template <typename T>
        struct Ray { Vec<T> from, to; int hits; const T* weights; T& total; };
        ---
        T total = 0;
        Ray<T> ray{Vec<T>(x(i, 0), w[0]), Vec<T>(x(i, 1)), 0, w + 1, total};
        Vec<T> points[3];
        for (int j = 0; j < 3; ++j) points[j] = Vec<T>::turn(ray.from + ray.to, x(i, j));
        for (Vec<T>* p = points; p != points + 3; ++p) {
          (*p *= ray.weights[ray.hits++])[index[i] % 2] += ray.to.x;
          ray.from = ray.from + (p->y > 0 ? *p : ray.to);
          ray.total += ray.from;
        }
        const std::pair<T, int> best = std::make_pair(total * total, int(Side::kRight));
        y(i, best.second) = best.first;
        """,
    "pointers and references": """
        template <typename T>
        MOBULA_DEVICE void sincos_of(T t, T* s, T& c) { *s = math::sin(t), c = math::cos(t); }
        ---
        T a, b, spare[2] = {w[0], w[1]};
        sincos_of(x(i, 0), &a, b);
        T& larger = a > b ? a : b;
        larger *= w[2];
        const T *p = index[i] % 2 ? w : x.data() + i * c, *rows[] = {w, &x(0, 0), spare};
        T *out = &y(i, 0), *now = &a, *next = &b;
        for (const T* end = p + c; p < end; ++p) {
          *next = *now * *p + rows[(end - p) % 3][1];
          std::swap(now, next);
          *out++ = *now + (bias ? bias[end - p - 1] * a : 0);
        }
        """,
    "lambdas, templates and macros": """
        #define SQUARE(v) ((v) * (v))
        #define REPEAT(k, count) for (int k = 0; k < count; ++k)
        #ifdef __clang__
        #define FACTOR 2
        #else
        #define FACTOR 3
        #endif
        template <int K, typename T>
        MOBULA_DEVICE T power(T v, T last = 1.5) {
          if constexpr (K == 0) return last; else return v * power<K - 1>(v);
        }
        template <typename F, typename... Rest>
        MOBULA_DEVICE auto total_of(F&& f, Rest... rest) { return (f(rest) + ...); }
        template <typename T>
        MOBULA_DEVICE auto scaler(T k) { return [=](auto v) { return k * v; }; }
        ---
        T k = w[0];
        const auto by_copy = [k, half_of = x(i, 1) / 2](T v) { return k * v + half_of; };
        const auto later = [first = w[3], &k] { return first * k; };
        const auto by_reference = [&](T v) { k *= v; };
        const auto first = scaler(w[1]), second = scaler(w[2]);
        REPEAT(j, c) do {
          by_reference(1 + x(i, j));
          int passes = 0;
          while (++passes < j) UNUSED(passes, k);
          k += later() * passes / 9;
          y(i, j) = FACTOR * by_copy(SQUARE(k)) + total_of(first, k, x(i, j)) * second(power<2>(k));
        } while (0);
        """,
    "integers that come from floats": """
        T v[4] = {w[0], w[1], w[2], w[3]};
        int bin = int(3 * (x(i, 0) + 1)), count = 0, marks[2] = {};
        if (bin > 3) bin = 3;
        const T* rows[2] = {w, &x(i, 0)};
        for (int j = 0; j < 3; ++j) count += x(i, j) > 0;
        marks[x(i, 1) > 0] = 1;
        y(i, 0) = v[bin] * rows[x(i, 0) > 0][1] + v[count] * v[marks[0]];
        """,
    "counts below zero": """
        parfor(n - 99, [&](unsigned i) { y(i, 0) = w[1]; });
        parfor(n, [&](int i) {
          for (unsigned j = 0; j < c - 7; ++j) y(i, j) += x(i, j);
          for (unsigned j = 0; j <= c - 7; ++j) y(i, j) += x(i, j);
          parfor(c - 7, [&](size_t j) { y(i, j) += x(i, j); });
          y(i, 0) += w[0] * x(i, 0);
        });
        """,
    "corners of C++": """
        #include <cfloat>
        template <typename T> constexpr T kThird = T(1) / 3;
        constexpr double kTaps[3] = {1, 2, 3};
        template <typename T>
        struct Total { T sum = 0, last[2]; MOBULA_DEVICE void add(T t) { sum += t; } };
        ---
        static const auto& taps = kTaps;
        T new_ = x(i, 0), _1 = x(i, 1);
        const T& larger = std::max(new_, _1);
        const T& between = std::clamp(w[0], std::min(new_, _1), larger);
        new_ *= w[0], _1 *= w[1];
        Total<T> total;
        using Reference = Total<T>&;
        static_cast<Reference>(total).add(larger * between);
        static_cast<Total<T>>(total).add(w[2]);
        std::array<T, 3> a;
        a.fill(w[3]);
        a.at(index[i] % 3) *= std::hypot(new_, _1, w[4]) + DBL_EPSILON;
        if (T t = x(i, 2)) y(i, 4) = t * t * kThird<T>;
        for (int j = 2; int k = j; --j) y(i, 3) += w[k] * k;
        for (int j = 0; j < 3; ++j) y(i, j) = taps[j] * a[j] * total.sum;
        """,
    "a sum over all threads that is read back": """
        T partial = 0;
        parfor(n, [&](int64_t i) { if (x(i, 0) > -0.5) partial += x(i, 0) * w[0]; });
        atomic_add(partial / n, &y(0, 0));
        __syncthreads();
        parfor(n, [&](int64_t i) { y(i, 1) = x(i, 1) * y(0, 0); });
        """,
    "mobula::math": """
        using namespace math;
        const T a = x(i, 0), b = x(i, 1) * w[1], p = 1.5 + a;
        y(i, 0) = math::exp(a) + math::expm1(b) * math::log(p) + math::log1p(p) / math::sqrt(p);
        y(i, 1) = math::tanh(a) * math::sigmoid(b) + math::erf(a) * math::rsqrt(p);
        y(i, 2) = math::pow(p, b) + math::pow(a, 2) + math::pow(2, b) + math::abs(b);
        y(i, 3) = math::max(a, b) * math::min(a, 0) + math::sin(a) * math::cos(b);
        """,
    "<cmath>": """
        const T a = x(i, 0), b = x(i, 1) * w[1], p = 2.5 + a;
        y(i, 0) = std::tan(a) + sinh(b) * std::cosh(a) + asin(b) * std::acos(a) + std::atan(b);
        y(i, 1) = std::asinh(a) * std::acosh(p) + std::atanh(b) + std::atan2(a, b) + std::exp2(a);
        y(i, 2) = std::log2(p) * std::log10(p) + std::cbrt(p) * std::hypot(a, b) + std::erfc(b);
        y(i, 3) = std::fmod(3 * p, 1.3 + b) + fabs(a) * std::fmax(a, b) + std::fmin(a, b) * exp(b);
        y(i, 4) = std::max(a, b) * min(a, T(0.2)) +
                  std::clamp(a, -p / 9, p / 9) * std::copysign(p, b);
        y(i, 5) = a * (std::floor(3 * b) + std::round(p) + std::lgamma(index[i] + 1.0)) +
                  std::fma(a, b, p) + (std::isnan(a) ? INFINITY : M_PI) * std::pow(p, a);
        """,
    "gathers and atomics": """
        const T shared = w[0] * w[1];
        T partial = 0;
        parfor(n, [&](int i) {
          for (int j = 0; j < c; ++j) {
            atomic_add(x(index[i], j) * x((i + 1) % n, j) * shared, &y(index[i], j / 2));
          }
          partial += x(i, 0) * w[index[i]];
        });
        atomic_add(partial * shared, &y(0, 5));
        """,
    "outputs that are read back": """
        y(i, 0) = x(i, 0);
        for (int j = 1; j < c; ++j) y(i, j) = y(i, j - 1) * w[j] + x(i, j) * y(i, j);
        for (int j = c - 2; j >= 0; --j) {
          if (y(i, j) > 0) y(i, j) = math::max(y(i, j + 1), y(i, j) * x(i, j));
          y(i, index[i]) *= 1 + y(i, j);
        }
        """,
    "stores that repeat": """
        y(0, 0) = w[0] * w[1];
        parfor(n, [&](int64_t i) {
          y(0, 1) = w[2] * w[2];
          for (int j = 0; j < c; ++j) y(i, 2 + j / 2) = x(i, j) * w[j];
        });
        """,
    "barriers between loops": """
        parfor(n * c, [&](int64_t k) { y(k / c, k % c) = x(k / c, k % c); });
        for (int step = 1; step < c; ++step) {
          __syncthreads();
          parfor(n, [&](int64_t i) {
            y(i, step) += math::sin(y((i + 1) % n, step - 1)) * w[step];
          });
        }
        """,
    "a barrier between writes": """
        parfor(n, [&](int64_t i) { y(i, 0) = x(i, 0), y(i, 1) = x(i, 1); });
        __syncthreads();
        parfor(n, [&](int64_t i) {
          y((i + 1) % n, 0) = w[0], atomic_add(x(i, 2), &y(index[i], 1));
        });
        """,
    "groups": """
        template <typename T>
        struct Best { T value; int place; };
        ---
        parfor_group(n, [&](int64_t i, Group g) {
          const A most = g.max(c, [&](auto j) { return x(i, j); });
          const A least = g.min(c, [&](int j) { return x(i, j) * w[j]; });
          const A total = g.sum(c, [&](int64_t j) { return math::exp(x(i, j) - most); });
          const auto best = g.reduce(
              c, [&](int j) { return Best<A>{x(i, j) + w[j], j}; },
              [](Best<A>& a, const Best<A>& b) { if (b.value > a.value) a = b; }, Best<A>{-9, 0});
          const A product = g.reduce(c, [&](int j) { return w[j]; }, add_func<A>, least);
          const A first = g.once([&] { return A(x(i, best.place)) * best.value; });
          g.scan(c, [&](int j) { return x(i, j); }, [](A& a, const A& b) { a *= b; }, first,
                 [&](int j, A value) { y(i, j) = value; });
          g.each(c, [&](int j) { y(i, j) = y(i, j) / total + product * w[j]; });
        });
        """,
}
