// The kernels of pasted.cu whose threads are independent, as parfor loops.

MOBULA_KERNEL swish_kernel(int n, const float* x, float* y) {
  parfor(n, [&](int i) { y[i] = x[i] / (1 + math::exp(-x[i])); });
}

MOBULA_KERNEL biased_kernel(int n, int c, const float* x, const float* bias, float* y) {
  parfor(n * c, [&](int i) { y[i] = std::fmax(x[i] + bias[i % c], 0.f); });
}

MOBULA_KERNEL laplace_kernel(int h, int w, const float* x, float* y) {
  parfor(h * w, [&](int k) {
    const int i = k / w, j = k % w;
    if (i < 1 || j < 1 || i >= h - 1 || j >= w - 1) return;
    const float* p = x + i * w + j;
    y[i * w + j] = p[-w] + p[-1] + p[1] + p[w] - 4 * p[0];
  });
}

MOBULA_KERNEL nearest_kernel(int n, int m, const float* points, const float* others, float* y) {
  parfor(n, [&](int i) {
    const float* p = points + 3 * i;
    float best = 1e30f;
    for (int j = 0; j < m; ++j) {
      const float* q = others + 3 * j;
      const float a = p[0] - q[0], b = p[1] - q[1], c = p[2] - q[2];
      if (a * a + b * b + c * c < best) best = a * a + b * b + c * c;
    }
    y[i] = best;
  });
}
