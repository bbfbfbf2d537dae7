// Blends Gaussians into each pixel, from front to back, until the pixel is opaque.
template <typename T>
MOBULA_KERNEL composite_kernel(int h, int w, int m, const T* means, const T* conics,
                               const T* opacities, const T* colours, T* image) {
  parfor(h * w, [&](int pixel) {
    const T px = pixel % w, py = pixel / w;
    T light = 1, red = 0, green = 0, blue = 0;
    for (int j = 0; j < m; ++j) {
      const T dx = means[2 * j] - px, dy = means[2 * j + 1] - py;
      const T* conic = conics + 3 * j;
      const T power = T(-0.5) * (conic[0] * dx * dx + conic[2] * dy * dy) - conic[1] * dx * dy;
      if (power < T(-8)) continue;
      const T alpha = std::min(T(0.99), opacities[j] * std::exp(power));
      red += colours[3 * j] * (alpha * light);
      green += colours[3 * j + 1] * (alpha * light);
      blue += colours[3 * j + 2] * (alpha * light);
      light *= 1 - alpha;
      if (light < T(1e-3)) break;
    }
    image[3 * pixel] = red;
    image[3 * pixel + 1] = green;
    image[3 * pixel + 2] = blue;
  });
}
