// The last step of a repeating input's gradient: adds up the copies of its sums.
template <typename T>
MOBULA_KERNEL total_kernel(int64_t n, int64_t copies, const double* sums, T* gradient) {
  parfor(n, [&](int64_t i) {
    double sum = 0;
    for (int64_t k = 0; k < copies; ++k) sum += sums[k * n + i];
    gradient[i] = T(sum);
  });
}
