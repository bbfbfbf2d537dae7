// One step of AdamW, in a single pass over the parameter, its gradient and its two moments.
// `step` counts from 1.
template <typename T>
MOBULA_KERNEL adamw_kernel(int64_t n, T* p, const T* g, acc_t<T>* m, acc_t<T>* v, double step,
                           double lr = 1e-3, double beta1 = 0.9, double beta2 = 0.999,
                           double eps = 1e-8, double weight_decay = 1e-2) {
  using A = acc_t<T>;
  // Each thread works these out once, in double, and the loop then stays in A.
  const A kept = 1 - lr * weight_decay, rate1 = 1 - beta1, rate2 = 1 - beta2;
  const A size = lr / (1 - math::pow(beta1, step));
  const A correction = math::rsqrt(1 - math::pow(beta2, step));
  parfor(n, [&](int64_t i) {
    const A gradient = g[i];
    m[i] += rate1 * (gradient - m[i]);
    v[i] += rate2 * (gradient * gradient - v[i]);
    p[i] = kept * p[i] - size * m[i] / (math::sqrt(v[i]) * correction + A(eps));
  });
}
