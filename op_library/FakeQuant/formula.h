template <typename T>
MOBULA_DEVICE T FakeQuant(T x, T scale, T zero_point, int64_t qmin, int64_t qmax) {
  using math::stop_gradient;
  if (!(scale > 0)) return std::numeric_limits<T>::quiet_NaN();
  // One that is being learnt is a whole number only on the way in.
  zero_point =
      clamp(rint(stop_gradient(zero_point)), qmin, qmax) + (zero_point - stop_gradient(zero_point));
  // As in PyTorch, by the inverse, and to the nearest even.
  const T steps = stop_gradient(x * (1 / scale)), whole = rint(steps);
  if (whole + zero_point < qmin) return (qmin - zero_point) * scale;
  if (whole + zero_point > qmax) return (qmax - zero_point) * scale;
  if (x != x) return steps;
  // The differences are zero, and carry the slopes that x / scale * scale would have.
  return whole * scale + (x - stop_gradient(x)) - steps * (scale - stop_gradient(scale));
}
