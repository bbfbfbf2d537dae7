// Copies one image's boxes into the rows of rois from `start` on, after the image's number.
template <typename T>
MOBULA_KERNEL number_kernel(int64_t n, const T* boxes, int64_t image, int64_t start,
                            View<acc_t<T>, 2> rois) {
  parfor(n, [&](int64_t i) {
    rois(start + i, 0) = image;
    for (int k = 0; k < 4; ++k) rois(start + i, 1 + k) = boxes[4 * i + k];
  });
}

// Gives each box as (x1, y1, x2, y2). The formats are in the order of vision.py's list.
template <typename A, typename T>
MOBULA_KERNEL corners_kernel(int64_t n, View<const T, 2> boxes, View<A, 2> y, int format) {
  parfor(n, [&](int64_t i) {
    for (int axis = 0; axis < 2; ++axis) {
      const A first = acc_t<T>(boxes(i, axis)), second = acc_t<T>(boxes(i, 2 + axis));
      if constexpr (std::is_integral_v<T> && sizeof(A) == 4) {
        CHECK(math::abs(first) < 0x1p24f && math::abs(second) < 0x1p24f)
            << "integer boxes must stay below 2**24. Convert larger ones to float64.";
      }
      y(i, axis) = format == 2 ? first - second / 2 : first;
      y(i, 2 + axis) = format == 0 ? second : format == 1 ? first + second : first + second / 2;
    }
  });
}
