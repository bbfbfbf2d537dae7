#include "interleaved.isph"

// The two features of a slot travel as one 64-bit word, which halves the gathers and scatters.
export void hash_grid(uniform int n, uniform int levels, uniform int size,
                      const uniform float points[], const uniform int resolutions[],
                      const uniform uint64 table[], uniform uint64 features[]) {
  foreach (i = 0 ... n) {
    const float<3> p = load3(points, i);
    for (uniform int level = 0; level < levels; ++level) {
      const float<3> scaled = p * (uniform float)resolutions[level];
      const int x = floor(scaled.x), y = floor(scaled.y), z = floor(scaled.z);
      const float u = scaled.x - x, v = scaled.y - y, w = scaled.z - z;
      const uniform uint64* uniform slots = table + level * size;
      float first = 0, second = 0;
#pragma unroll
      for (uniform int corner = 0; corner < 8; ++corner) {
        const uniform int a = corner & 1, b = (corner >> 1) & 1, c = corner >> 2;
        const float weight = (a ? u : 1 - u) * (b ? v : 1 - v) * (c ? w : 1 - w);
        const uint32 hash =
            (uint32)(x + a) ^ ((uint32)(y + b) * 2654435761u) ^ ((uint32)(z + c) * 805459861u);
        const uint64 pair = slots[(int)(hash & (size - 1))];
        first += weight * floatbits((uint32)pair);
        second += weight * floatbits((uint32)(pair >> 32));
      }
      features[i * levels + level] = (uint64)intbits(second) << 32 | intbits(first);
    }
  }
}
