// The geometry of a convolution: its kernel size, strides, padding, dilation and output size.
#ifndef LIBRARY_WINDOW_H_
#define LIBRARY_WINDOW_H_

#include "loops.h"

namespace library {

struct Window {
  int64_t height, width, stride_y, stride_x, pad_y, pad_x, dilation_y, dilation_x, out_height,
      out_width;

  // The input row or column that the kernel's element (i, j) reads for an output row or column. It
  // may lie in the padding.
  MOBULA_INLINE int64_t y(int64_t row, int64_t i) const {
    return row * stride_y - pad_y + i * dilation_y;
  }
  MOBULA_INLINE int64_t x(int64_t column, int64_t j) const {
    return column * stride_x - pad_x + j * dilation_x;
  }
};

}  // namespace library

// A kernel cannot take a struct by value, so it declares the fields with LIBRARY_WINDOW_PARAMETERS
// and builds the Window from them with LIBRARY_WINDOW.
#define LIBRARY_WINDOW_PARAMETERS                                                                 \
  int64_t kernel_height, int64_t kernel_width, int64_t stride_y, int64_t stride_x, int64_t pad_y, \
      int64_t pad_x, int64_t dilation_y, int64_t dilation_x, int64_t out_height, int64_t out_width
#define LIBRARY_WINDOW                                                                     \
  library::Window {                                                                        \
    kernel_height, kernel_width, stride_y, stride_x, pad_y, pad_x, dilation_y, dilation_x, \
        out_height, out_width                                                              \
  }

#endif  // LIBRARY_WINDOW_H_
