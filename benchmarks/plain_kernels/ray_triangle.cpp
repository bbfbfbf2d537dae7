template <typename T>
struct Vec3 {
  T x, y, z;
};

template <typename T>
MOBULA_DEVICE Vec3<T> load(const T* p) {
  return {p[0], p[1], p[2]};
}

template <typename T>
MOBULA_DEVICE Vec3<T> operator-(const Vec3<T>& a, const Vec3<T>& b) {
  return {a.x - b.x, a.y - b.y, a.z - b.z};
}

template <typename T>
MOBULA_DEVICE T dot(const Vec3<T>& a, const Vec3<T>& b) {
  return a.x * b.x + a.y * b.y + a.z * b.z;
}

template <typename T>
MOBULA_DEVICE Vec3<T> cross(const Vec3<T>& a, const Vec3<T>& b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

// The Moller-Trumbore test. It gives the distance along the ray, or -1 for a miss.
template <typename T>
MOBULA_DEVICE T intersect(const Vec3<T>& origin, const Vec3<T>& direction, const T* corners) {
  const Vec3<T> a = load(corners), ab = load(corners + 3) - a, ac = load(corners + 6) - a;
  const Vec3<T> p = cross(direction, ac);
  const T determinant = dot(ab, p);
  if (std::abs(determinant) < T(1e-8)) return -1;
  const T inverse = 1 / determinant;
  const Vec3<T> s = origin - a;
  const T u = dot(s, p) * inverse;
  if (u < 0 || u > 1) return -1;
  const Vec3<T> q = cross(s, ab);
  const T v = dot(direction, q) * inverse;
  if (v < 0 || u + v > 1) return -1;
  return dot(ac, q) * inverse;
}

// The first triangle that each ray hits, or -1, and the distance to it, or 100.
template <typename T>
MOBULA_KERNEL ray_triangle_kernel(int n, int m, const T* origins, const T* directions,
                                  const T* triangles, T* depth, int* hit) {
  parfor(n, [&](int i) {
    const Vec3<T> origin = load(origins + 3 * i), direction = load(directions + 3 * i);
    T nearest = 100;
    int nearest_j = -1;
    for (int j = 0; j < m; ++j) {
      const T t = intersect(origin, direction, triangles + 9 * j);
      if (t <= 0 || t >= nearest) continue;
      nearest = t;
      nearest_j = j;
    }
    depth[i] = nearest;
    hit[i] = nearest_j;
  });
}
