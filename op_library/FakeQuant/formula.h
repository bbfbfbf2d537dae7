template <typename T>
MOBULA_DEVICE T FakeQuant(T x, T scale, T zero_point, int64_t qmin, int64_t qmax) {
  using math::stop_gradient;
  if (!(scale > 0)) return std::numeric_limits<T>::quiet_NaN();
  // A learnt zero point is rounded and clamped, and its gradient passes straight through both.
  zero_point =
      clamp(rint(stop_gradient(zero_point)), qmin, qmax) + (zero_point - stop_gradient(zero_point));
  // Like PyTorch, this multiplies by the inverse of the scale and rounds halves to even.
  const T steps = stop_gradient(x * (1 / scale)), whole = rint(steps);
  if (whole + zero_point < qmin) return (qmin - zero_point) * scale;
  if (whole + zero_point > qmax) return (qmax - zero_point) * scale;
  if (x != x) return steps;
  // Both differences are zero in value. They supply the derivatives that round(x / scale) * scale
  // has when the gradient passes straight through the rounding.
  return whole * scale + (x - stop_gradient(x)) - steps * (scale - stop_gradient(scale));
}
