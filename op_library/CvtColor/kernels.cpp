// The weights are those of ITU-R BT.601, rounded as OpenCV rounds them.
enum Space { kRgb, kBgr, kGray, kYuv };

template <typename A>
struct Colour {
  A red, green, blue;
};

// `channel(k)` is the pixel's value in channel k.
template <int space, typename A, typename Channel>
MOBULA_DEVICE Colour<A> read(Channel channel) {
  if (space == kRgb) return {channel(0), channel(1), channel(2)};
  if (space == kBgr) return {channel(2), channel(1), channel(0)};
  const A luma = channel(0);
  if (space == kGray) return {luma, luma, luma};
  const A u = channel(1) - A(0.5), v = channel(2) - A(0.5);
  return {luma + A(1.140) * v, luma - A(0.395) * u - A(0.581) * v, luma + A(2.032) * u};
}

// `channels` and `results` are template parameters so that the compiler knows the arrays' layout.
template <int From, int To, int channels, int results, typename T>
MOBULA_KERNEL convert_kernel(int64_t rows, int64_t h, int64_t w, View<const T, 4> x, View<T, 4> y) {
  static_assert(!std::is_integral_v<T>, "T must be floating-point");
  using A = acc_t<T>;
  parfor_group(rows, [&](int64_t k, Group g) {
    const int64_t image = k / h, row = k % h;
    g.each(w, [&](int64_t column) {
      const auto [red, green, blue] =
          read<From, A>([&](int c) { return A(x(image, c, row, column)); });
      const auto write = [&](int c, A value) { y(image, c, row, column) = value; };
      const A luma = A(0.299) * red + A(0.587) * green + A(0.114) * blue;
      if (To == kRgb) write(0, red), write(1, green), write(2, blue);
      if (To == kBgr) write(0, blue), write(1, green), write(2, red);
      if (To == kGray || To == kYuv) write(0, luma);
      if (To == kYuv) write(1, A(0.492) * (blue - luma) + A(0.5));
      if (To == kYuv) write(2, A(0.877) * (red - luma) + A(0.5));
    });
  });
}
