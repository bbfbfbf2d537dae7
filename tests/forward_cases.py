"""Kernels whose printed text is tested, each with constructs that a derivative never has."""

SOURCE = r"""
#define BLOCK(...) __VA_ARGS__
constexpr int kStep = 3;
struct Best { float value; int index; };

template <typename T, int K>
MOBULA_KERNEL in_place_kernel(int n, const T* x, T* y, const T* bias = nullptr, T gain = kStep) {
  parfor(n, [&](int i) {
    const T before = x[i];
    y[i] = n < 0 ? x[i] : T(T(K) * gain);
    y[i] += x[i] + before + (bias ? bias[i] : T(x == y));
  });
}

MOBULA_KERNEL messages_kernel(int64_t n, const int8_t* k, View<const half, 2> x, int* y) {
  parfor(n, [&](int64_t i) {
    CHECK(k[i] != 1) << "row " << i << ' ' << x(i, 0) << " of \"x\"";
    BLOCK({
      CHECK_NE(k[i], 2);
    })
    CHECK_LT(float(x(i, 1)), 4 * (k[i] != 3)) << "too large";
    assert(k[i] != 4);
    if (k[i] == 5) LOG(FATAL) << 2.5 * i;
    if (k[i] == 6) LOG(INFO) << "at " << i << std::endl << (i < 1);
    if (k[i] == 7) LOG(WARNING) << x(i, 0) + 1;
    y[i] = 1;
  });
}

MOBULA_KERNEL phases_kernel(int64_t n, Random random, int* ticket, double* draws, double* y) {
  int start, end;
  get_parfor_range(n, get_num_threads(), get_thread_num(), &start, &end);
  for (int i = start; i < end; ++i) {
    RandomStream stream = random.at(i);
    draws[i] = stream.uniform<double>();
    draws[i] += stream.integer(0, 9);
  }
  __syncthreads();
  parfor(n, [&](int64_t i) {
    y[i] = std::exp(-draws[n - 1 - i]) + (atomic_add(1, ticket) < n);
  });
}

MOBULA_KERNEL groups_kernel(int64_t n, View<const float, 2> x, int* calls, View<float, 2> y) {
  const int64_t c = x.shape(-1);
  parfor_group(n, [&](int64_t i, Group g) {
    const auto item = [&](int64_t j) { return x(i, j); };
    const float spread = g.max(c, item) - g.min(c, item), total = g.sum(c, item);
    const Best best = g.reduce(
        c, [&](int64_t j) { return Best{x(i, j), int(j)}; },
        [](Best& a, const Best& b) { if (b.value > a.value) a = b; }, Best{-99, 0});
    const Best shared = g.once([&] { return Best{total, atomic_add(best.index, &calls[i])}; });
    g.once([&] { calls[i] += 100; });
    g.scan(c, item, add_func<float>, spread, [&](int64_t j, float s) { y(i, j) = s + x(i, j); });
    g.each(c, [&](int64_t j) { y(i, j) += shared.value * shared.index; });
  });
}

MOBULA_KERNEL narrow_kernel(int64_t n, int64_t count, int* y) {
  parfor(count, [&](int i) { y[i] = 1; });
}
"""

HELPERS = """
#include <cfloat>
#include <climits>
enum Color : uint8_t { kRed = 200, kBlue };
struct Acc { float s; int n; float scale; };
MOBULA_DEVICE int sw(int k) {
  switch (k) { case 1: return 4; case 2: k += 3; default: k *= 2; }
  return k;
}
constexpr float kTab[4] = {1.5f, -0.0f, 3e38f, 1e-40f};
"""
# Corners of C++. Each is the body of a parfor over i, with nine floats x and y, and ints k.
CORNERS = (
    "y[i] = copysign(1., -NAN) + 2 * std::signbit(-std::numeric_limits<double>::quiet_NaN());",
    "y[i] = float(9007199791611905ll);",
    r"""const char t[12] = "a\"\\\n\377é\0z"; y[i] = t[i];""",
    'y[i] = "0123456789"[i]; for (char c : "ab") y[i] += c;',
    "y[i] = (k[i] << 3) + (unsigned(k[i]) >> 28) + (k[i] >> 1) + (k[i] % 3) + k[i] / -2;",
    "uint8_t a = k[i]; a += 200; a <<= 1; int8_t b = a; b = -b; y[i] = a * 1000 + b;",
    """
    bool f = k[i]; f |= k[i] > 2; f ^= true; f &= x[i] > 0; y[i] = f + !f * 2 + ~int(f)
    + (f ^ (k[i] > 0));""",
    """
    y[i] = std::signbit(x[i] * 0.0f + 0.0f) + 2 * std::signbit(0.0f - x[i] * 0)
    + 4 * std::signbit(kTab[1]) + 8 * std::signbit(-(x[i] * 0));""",
    "y[i] = 0; y[i] -= 0.0f * x[i]; y[i] = std::signbit(y[i]);",
    "y[i] = -(-x[i]) - -x[i] + -x[i] * 2 + - -k[i] - (-3) + (-x[i]) / -2;",
    "y[i] = x[i] - (x[i] - 1) - (2 + x[i]) + x[i] / (x[i] * 3 + 100) * (2 / (x[i] + 50));",
    "float s = 1e8f; for (int j = 0; j < 9; ++j) s = s + x[j] * 3 + 1; y[i] = s;",
    """
    float s = 1; for (int j = 0; j < 9; ++j) s = s - (x[j] - 1);
    for (int j = 0; j < 3; ++j) s = s - x[j] / 3 * 2; y[i] = s;""",
    """
    unsigned u = k[i]; y[i] = (u < -1) + (u > 5) * 2 + (k[i] < 3u) * 4
    + (int64_t(k[i]) < 3u) * 8 + (uint64_t(k[i]) > 4000000000u) * 16;""",
    """
    y[i] = float(uint64_t(k[i]) * 0x9E3779B97F4A7C15ull >> 40)
    + float(uint32_t(k[i]) * 2654435761u >> 9);""",
    "y[i] = kTab[k[i] & 3] / 4 + sw(k[i]) + kBlue + sizeof(Acc) + 'a';",
    """
    y[i] = math::abs(k[i]) + std::abs(k[i]) + math::max(k[i], 1u) % 7
    + std::min<int64_t>(k[i], 2) + math::min(uint8_t(k[i]), uint8_t(9)) + math::pow(k[i], 2);""",
    """
    y[i] = std::lround(x[i] * 3) + std::fmod(x[i], 0.7) + std::pow(x[i], 2) + expf(x[i])
    + std::sqrt(k[i] + 9) + std::copysign(1, x[i]) + std::fabs(k[i]);""",
    """
    for (unsigned j = k[i] + 4; j-- > 0;) y[i] += j;
    for (uint8_t j = 250; j != 3; ++j) y[i] += 1;
    for (int j = 9; j > k[i]; j -= 4) y[i] += j;""",
    """
    int j = k[i]; for (; j < 2; ++j) y[i] += 1; y[i] += 100 * j;
    size_t m = 7; for (; m < size_t(k[i] + 4); ++m) {} y[i] += 1000 * m;""",
    """
    int j = -5; for (; j < int64_t(k[i]); ++j) y[i] += 1;
    unsigned u = 0; for (; u <= k[i] + int64_t(0); ++u) y[i] += 10; y[i] += j * 100 + u * 1000;""",
    "y[i] = 3; for (int j = 0; j < y[i]; ++j) if (j == 1) y[i] = 5; else y[i] += 0.25f;",
    "const float a = y[i]; y[i] = 2; const float b = y[i]; y[i] = a + 7; y[i] = y[i] * b + a;",
    """
    float a = x[i], b = 2; for (int j = 0; j < 3; ++j) { float t = a; a = b + y[i]; y[i] += 1;
    b = t; } y[i] += a * 10 + b;""",
    """
    half h = x[i]; h *= 3; h += half(0.1); bfloat16 b = h; b = -b / bfloat16(3); y[i] = b + h
    + int(h) + bool(h) + math::exp(h) + math::max(h, half(1)) + math::abs(b) + (h < b);""",
    """
    half h = 2049; bfloat16 b = 0.3, c = 16777217; y[i] = h + b + c
    + float(std::numeric_limits<bfloat16>::epsilon());""",
    """
    y[i] = std::numeric_limits<half>::max() + float(std::numeric_limits<bfloat16>::min())
    + (x[i] != x[i]) + std::isnan(x[i] / 0.0f * 0);""",
    """
    y[i] = (k[i] > INT_MIN) + (k[i] + INT64_MIN / 3) % 7 + (k[i] - INT_MIN / 2) % 5 + FLT_MIN
    + (k[i] + LLONG_MIN / 2 < 0);""",
    """
    int a[4] = {}; const int old = atomic_add(k[i], &a[i % 4]); int b = 5; y[i] = old
    + atomic_add(2, &b); y[i] += b + a[i % 4];""",
    """
    y[i] = (x + i < x + 3) + (&y[i] - y) * 2 + (x == nullptr) + (x + 1 != x + i) * 100
    + (y + i == x) * 1000;""",
    """
    float l[3] = {1, 2, 3}; const float* p = k[i] > 0 ? l : x; y[i] = p[1] + (p == l) * 10
    + (p == x) * 100 + (p + 1 - p);""",
    "y[i] = k[i] ? 12 / k[i] : -1; for (int j = 0; j < k[i]; ++j) y[i] += 12 / k[i];",
    """
    int64_t s[2] = {n, 1}; View<const float, 2> v(x, s); y[i] = v(i, 0) + v.size()
    + v.shape(-2);""",
    """
    y[i] = math::stop_gradient(x[i] + 1) * math::stop_gradient(x[i] - 2)
    - math::stop_gradient(k[i] + 1);""",
    """
    int t = k[i], g = 2, total = 3, again = 0; while (t++ < 2 && again < 5) again += g; y[i] = t
    + total * again;""",
    """
    y[i] = (k[i] > 0 ? k[i] > 1 ? 1 : 2 : 3) + ((k[i] > 0) == (x[i] > 0)) + ((k[i] & 1) == 1)
    + (1 << (k[i] & 3)) + float(int64_t(1) << (k[i] + 36));""",
    """
    short s = k[i] * 20000; char c = s; uint16_t u = s; y[i] = s + c + u * 2 + (c > 127)
    + (u > 65535) + (int64_t(u) < 0) + (unsigned(c) > 200);""",
)
# The same for a parfor_group, whose group is g.
GROUP_CORNERS = (
    """struct Own { float v; };
    const auto larger = [](Own& a, const Own& b) { a.v = std::max(a.v, b.v); };
    const Own top = g.reduce(n, [&](int j) { return Own{x[j]}; }, larger, Own{-9});
    g.once([&] { y[i] = top.v; });""",
    """
    float c = 0; const float s = g.sum(70, [&](int j) { c += 1; return x[j % 9]; });
    g.once([&] { y[i] = s + c; });""",
    """
    const Acc r = g.reduce(9, [&](int j) { return Acc{k[j] + 1.f, 1, 2}; }, [](Acc& a, const Acc& b)
    { a.s += b.s; a.n += b.n; }, Acc{0, 0, 7}); g.once([&] { y[i] = r.s * r.n + r.scale; });""",
    """
    const int m = g.max(9, [&](int j) { return k[j] > 0; }) + g.sum(9, [&](int j)
    { return int8_t(k[j] * 40); }) + g.min(0, [&](int j) { return uint8_t(j); }) + g.sum(4,
    [](int) { return 0; }); g.each(1, [&](int j) { y[i] = m + j; });""",
    """
    const half h = g.once([&] { return half(x[i]); }); const auto s = g.sum(9, [&](int j)
    { return half(x[j]); }); if (k[i] > 0) g.each(1, [&](int) { y[i] = h + s; });""",
    """
    g.scan(9, [&](int j) { return Acc{x[j], j, 1}; }, [](Acc& a, const Acc& b)
    { a.s = a.s * 0.5f + b.s; a.n = b.n; }, Acc{0, 0, 0}, [&](int j, Acc t)
    { if (j == i) y[i] = t.s + t.n; });""",
    """
    g.scan(9, [&](int j) { CHECK(j < 99); return k[j]; }, [&](int& a, const int& b)
    { if (b > a) a = b + i * 0; }, -9, [&](int j, int t) { if (j == i) y[i] = t; });""",
    """
    for (int r = 0; r < 2; ++r) { const float s = g.reduce(9, [&](int j) {
    for (int q = 0; q < j; ++q) if (k[q] > 2) return x[q]; return 0.f; }, max_func<float>, -9);
    if (s > 99) return; g.once([&] { parfor(2, [&](int) { y[i] += s; }); }); }""",
)
