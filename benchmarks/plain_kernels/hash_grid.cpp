MOBULA_DEVICE inline uint32_t hash_of(uint32_t x, uint32_t y, uint32_t z) {
  return x ^ (y * 2654435761u) ^ (z * 805459861u);
}

// Instant-NGP's encoding: at each level, two features interpolated from a cell's hashed corners.
// The table's size is a power of two.
template <typename T>
MOBULA_KERNEL hash_grid_kernel(int n, int levels, int size, const T* points, const int* resolutions,
                               const T* table, T* features) {
  parfor(n, [&](int i) {
    for (int level = 0; level < levels; ++level) {
      int cell[3];
      T fraction[3];
      for (int k = 0; k < 3; ++k) {
        const T scaled = points[3 * i + k] * resolutions[level];
        cell[k] = int(std::floor(scaled));
        fraction[k] = scaled - cell[k];
      }
      T first = 0, second = 0;
      for (int corner = 0; corner < 8; ++corner) {
        const int a = corner & 1, b = (corner >> 1) & 1, c = corner >> 2;
        const T weight = (a ? fraction[0] : 1 - fraction[0]) * (b ? fraction[1] : 1 - fraction[1]) *
                         (c ? fraction[2] : 1 - fraction[2]);
        const int slot = hash_of(cell[0] + a, cell[1] + b, cell[2] + c) & (size - 1);
        first += weight * table[(level * size + slot) * 2];
        second += weight * table[(level * size + slot) * 2 + 1];
      }
      features[(i * levels + level) * 2] = first;
      features[(i * levels + level) * 2 + 1] = second;
    }
  });
}
