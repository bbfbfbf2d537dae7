// The focal loss. It is built from p = sigmoid(logit), q = 1 - p and their logarithms, each of
// which is computed in a way that avoids cancellation and overflow.
#include "loops.h"

namespace library {

// Returns log(1 + e) for e in [0, 1], given e and s = e / (2 + e). In float it is computed as 2
// atanh(s), which needs no range reduction. The polynomial is a least-squares fit, and adds a
// relative error of 1e-8.
MOBULA_INLINE float log1p_near(float, float s) {
  const float z = s * s;
  return 2 * s +
         s * z * (0.666664123f + z * (0.400210357f + z * (0.280178679f + z * 0.279031471f)));
}
MOBULA_INLINE double log1p_near(double e, double) { return math::log1p(e); }

template <bool IsSquare, typename A>
struct Focal {
  A p, q, minus_log_p, minus_log_q, p_power, q_power;

  MOBULA_INLINE Focal(A x, A gamma) {
    const A size = math::abs(x), e = math::exp(-size);
    const A inverse = 1 / ((1 + e) * (2 + e)), larger = (2 + e) * inverse, smaller = e * larger;
    const A near = log1p_near(e, e * (1 + e) * inverse), far = near + size;
    const bool is_positive = x > 0;
    p = is_positive ? larger : smaller, q = is_positive ? smaller : larger;
    minus_log_p = is_positive ? near : far, minus_log_q = is_positive ? far : near;
    p_power = IsSquare ? p * p : math::exp(-gamma * minus_log_p);
    q_power = IsSquare ? q * q : math::exp(-gamma * minus_log_q);
  }
};

}  // namespace library

// IsSquare is true when gamma is 2, so that a multiplication can replace each power.
template <bool IsSquare, typename T, typename U>
MOBULA_KERNEL forward_kernel(int64_t threads, int64_t n, const T* logits, const U* targets,
                             acc_t<T> alpha, acc_t<T> gamma, T* loss) {
  using namespace library;
  using A = acc_t<T>;
  for_spans(1, n, [&](int64_t, int64_t first, int64_t last) {
    for_each(first, last, [=](int64_t i) {
      const Focal<IsSquare, A> f(A(logits[i]), gamma);
      const A t = A(acc_t<U>(targets[i]));
      loss[i] =
          alpha * t * f.q_power * f.minus_log_p + (1 - alpha) * (1 - t) * f.p_power * f.minus_log_q;
    });
  });
}

// Computes the gradient of the targets if OfTargets is true, and otherwise that of the logits.
template <bool IsSquare, bool OfTargets, typename T, typename U, typename G>
MOBULA_KERNEL backward_kernel(int64_t threads, int64_t n, const T* logits, const U* targets,
                              acc_t<T> alpha, acc_t<T> gamma, const T* dy, G* gradient) {
  using namespace library;
  using A = acc_t<T>;
  for_spans(1, n, [&](int64_t, int64_t first, int64_t last) {
    for_each(first, last, [=](int64_t i) {
      const Focal<IsSquare, A> f(A(logits[i]), gamma);
      const A t = A(acc_t<U>(targets[i]));
      const A positive = alpha * f.q_power, negative = (1 - alpha) * f.p_power;
      const A slope = OfTargets ? positive * f.minus_log_p - negative * f.minus_log_q
                                : (1 - t) * negative * (gamma * f.q * f.minus_log_q + f.p) -
                                      t * positive * (gamma * f.p * f.minus_log_p + f.q);
      gradient[i] = G(A(dy[i]) * slope);
    });
  });
}
