// Finishes the gradient of a broadcast input, by adding up the copies of its partial sums.
template <typename T>
MOBULA_KERNEL total_kernel(int64_t n, int64_t copies, const double* sums, T* gradient) {
  parfor(n, [&](int64_t i) {
    double sum = 0;
    for (int64_t k = 0; k < copies; ++k) sum += sums[k * n + i];
    gradient[i] = T(sum);
  });
}
