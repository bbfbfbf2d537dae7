// A sparse matrix, stored as compressed rows, times a vector.
template <typename T>
MOBULA_KERNEL csr_product_kernel(int rows, const int* starts, const int* columns, const T* values,
                                 const T* x, T* y) {
  parfor(rows, [&](int row) {
    T total = 0;
    for (int k = starts[row]; k < starts[row + 1]; ++k) total += values[k] * x[columns[k]];
    y[row] = total;
  });
}
