// The kilometres between each of n places and each of m others. A place is a latitude and a
// longitude, in radians.
template <typename T>
MOBULA_KERNEL haversine_kernel(int64_t n, int64_t m, View<const T, 2> starts, View<const T, 2> ends,
                               T* distances) {
  parfor(n * m, [&](int64_t k) {
    const int64_t i = k / m, j = k % m;
    const T north = std::sin((ends(j, 0) - starts(i, 0)) / 2);
    const T east = std::sin((ends(j, 1) - starts(i, 1)) / 2);
    const T a = north * north + std::cos(starts(i, 0)) * std::cos(ends(j, 0)) * east * east;
    distances[k] = 2 * 6371 * std::atan2(std::sqrt(a), std::sqrt(1 - a));
  });
}
