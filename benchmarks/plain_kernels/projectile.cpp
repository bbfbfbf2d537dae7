#include <array>

// The position x and y, and then the velocity along each.
template <typename T>
using State = std::array<T, 4>;

template <typename T>
MOBULA_DEVICE State<T> derivative(const State<T>& s, T drag) {
  const T speed = std::sqrt(s[2] * s[2] + s[3] * s[3]);
  return {s[2], s[3], -drag * speed * s[2], -drag * speed * s[3] - T(9.81)};
}

template <typename T>
MOBULA_DEVICE State<T> advanced(State<T> s, const State<T>& rate, T dt) {
  for (size_t k = 0; k < s.size(); ++k) s[k] += dt * rate[k];
  return s;
}

// How far each ball flies against air drag, by midpoint steps until it reaches the ground.
template <typename T>
MOBULA_KERNEL projectile_kernel(int n, const T* speed, const T* angle, const T* drag, T* distance) {
  parfor(n, [&](int i) {
    const T dt = 0.05;
    State<T> now = {0, 1, speed[i] * std::cos(angle[i]), speed[i] * std::sin(angle[i])};
    State<T> before;
    do {
      before = now;
      const State<T> middle = advanced(now, derivative(now, drag[i]), dt / 2);
      now = advanced(now, derivative(middle, drag[i]), dt);
    } while (now[1] > 0);
    // The ball lands partway through the last step.
    const T fraction = before[1] / (before[1] - now[1]);
    distance[i] = before[0] + fraction * (now[0] - before[0]);
  });
}
