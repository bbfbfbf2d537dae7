template <typename A>
struct Span {
  A low, high;

  MOBULA_DEVICE A length() const { return high - low; }
  MOBULA_DEVICE A shared_with(Span other) const {
    const A shared = math::min(high, other.high) - math::max(low, other.low);
    return shared < 0 ? 0 : shared;
  }
};

template <typename T>
MOBULA_KERNEL box_iou_kernel(int64_t n, int64_t m, View<const T, 2> boxes1, const T* boxes2,
                             View<T, 2> y) {
  using A = acc_t<T>;
  parfor_group(n, [&](int64_t i, Group g) {
    const Span<A> across{boxes1(i, 0), boxes1(i, 2)}, down{boxes1(i, 1), boxes1(i, 3)};
    g.each(m, [&](int64_t j) {
      const T* const box = boxes2 + 4 * j;
      const Span<A> its_across{box[0], box[2]}, its_down{box[1], box[3]};
      const A both = across.shared_with(its_across) * down.shared_with(its_down);
      const A areas = across.length() * down.length() + its_across.length() * its_down.length();
      y(i, j) = both / (areas - both);
    });
  });
}
