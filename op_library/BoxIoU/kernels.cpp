template <typename A>
struct Span {
  A low, high;

  MOBULA_DEVICE A length() const { return high - low; }
  MOBULA_DEVICE A shared_with(Span other) const {
    const A shared = math::min(high, other.high) - math::max(low, other.low);
    return shared <= 0 ? 0 : shared;
  }
};

template <typename T>
MOBULA_KERNEL box_iou_kernel(int64_t count, int64_t n, int64_t m, const T* boxes1, const T* boxes2,
                             T* y) {
  static_assert(!std::is_integral_v<T>, "T must be floating-point");
  using A = acc_t<T>;
  parfor_group(count, [&](int64_t i, Group g) {
    const T *const own = boxes1 + 4 * i, *const others = boxes2 + i / n * 4 * m;
    const Span<A> across{own[0], own[2]}, down{own[1], own[3]};
    g.each(m, [&](int64_t j) {
      const T* const box = others + 4 * j;
      const Span<A> its_across{box[0], box[2]}, its_down{box[1], box[3]};
      const A both = across.shared_with(its_across) * down.shared_with(its_down);
      const A areas = across.length() * down.length() + its_across.length() * its_down.length();
      y[i * m + j] = both / (areas - both);
    });
  });
}
