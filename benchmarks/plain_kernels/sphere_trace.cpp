// The distance to a torus that lies above a floor.
template <typename T>
MOBULA_DEVICE T scene_distance(T x, T y, T z, T major, T minor) {
  const T ring = math::sqrt(x * x + z * z) - major;
  return math::min(math::sqrt(ring * ring + y * y) - minor, y + 1);
}

// Steps along each ray from the eye, until it touches the scene or leaves it.
template <typename T>
MOBULA_KERNEL sphere_trace_kernel(int64_t n, const T* eye, View<const T, 2> directions,
                                  const T* radii, T* depth) {
  parfor(n, [&](int64_t i) {
    T t = 0;
    int steps = 0;
    while (steps < 64 && t < 20) {
      const T d = scene_distance(eye[0] + t * directions(i, 0), eye[1] + t * directions(i, 1),
                                 eye[2] + t * directions(i, 2), radii[0], radii[1]);
      if (d < T(1e-3)) break;
      t += d;
      ++steps;
    }
    depth[i] = t;
  });
}
