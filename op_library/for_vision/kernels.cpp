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
      y(i, axis) = format == 2 ? first - second / 2 : first;
      y(i, 2 + axis) = format == 0 ? second : format == 1 ? first + second : first + second / 2;
    }
  });
}

// Moves the boxes of each category sideways, until they cannot touch those of another.
template <typename T, typename I>
MOBULA_KERNEL separate_kernel(int64_t n, const T* boxes, const I* categories, double* stride,
                              double* moved) {
  parfor(1, [&](int64_t) {
    double most = 0;
    for (int64_t k = 0; k < 2 * n; ++k) {
      const double size = math::abs(double(acc_t<T>(boxes[2 * k])));
      if (size > most && size - size == 0) most = size;
    }
    *stride = 4 * most;
  });
  __syncthreads();
  parfor(n, [&](int64_t i) {
    const double category = acc_t<I>(categories[i]);
    // Further out, a double would hold a coordinate less exactly than a float32 does.
    CHECK(math::abs(category) < 0x1p24 && category == int64_t(category))
        << "each of idxs must be a whole number below 2**24, not " << category;
    for (int k = 0; k < 4; ++k) {
      moved[4 * i + k] = acc_t<T>(boxes[4 * i + k]) + (k % 2 ? 0 : category * *stride);
    }
  });
}
