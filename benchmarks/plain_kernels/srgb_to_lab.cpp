template <typename T>
MOBULA_DEVICE T linear_light(T value) {
  if (value <= T(0.04045)) return value / T(12.92);
  return std::pow((value + T(0.055)) / T(1.055), T(2.4));
}

template <typename T>
MOBULA_DEVICE T lab_curve(T t) {
  if (t > T(0.008856)) return std::pow(t, T(1) / 3);
  return T(7.787) * t + T(16) / 116;
}

// Converts a channels-last sRGB image to CIELAB, with the D65 white point.
template <typename T>
MOBULA_KERNEL srgb_to_lab_kernel(int h, int w, View<const T, 3> rgb, View<T, 3> lab) {
  parfor(h * w, [&](int i) {
    const T to_xyz[3][3] = {
        {0.4124, 0.3576, 0.1805}, {0.2126, 0.7152, 0.0722}, {0.0193, 0.1192, 0.9505}};
    const T white[3] = {0.9505, 1, 1.089};
    const int row = i / w, column = i % w;
    T linear[3], f[3];
    for (int c = 0; c < 3; ++c) linear[c] = linear_light(rgb(row, column, c));
    for (int k = 0; k < 3; ++k) {
      T xyz = 0;
      for (int c = 0; c < 3; ++c) xyz += to_xyz[k][c] * linear[c];
      f[k] = lab_curve(xyz / white[k]);
    }
    lab(row, column, 0) = 116 * f[1] - 16;
    lab(row, column, 1) = 500 * (f[0] - f[1]);
    lab(row, column, 2) = 200 * (f[1] - f[2]);
  });
}
