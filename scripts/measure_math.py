"""Prints the largest error of each function of mobula::math over every float. It takes minutes."""

from __future__ import annotations

import numpy as np
from scipy import special

import mobula

CHUNK = 1 << 18
REFERENCES = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sqrt")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": special.erf,
    "sin": np.sin,
    "cos": np.cos,
}
TEXT = """
MOBULA_KERNEL errors_kernel(int64_t n, const float* x, const double* exact, double* errors) {
  parfor(n, [&](int64_t i) {
    const float found = math::FUNCTION(x[i]), rounded = float(exact[i]);
    const uint64_t exponent = __builtin_bit_cast(uint64_t, exact[i]) & 0x7ffull << 52;
    const double unit = math::max(__builtin_bit_cast(double, exponent) * 0x1p-23, 0x1p-149);
    const bool is_infinite = found == rounded && found - found != 0;
    const bool is_exact = rounded != rounded ? found != found : is_infinite;
    errors[i] = is_exact ? 0 : math::abs(found - exact[i]) / unit;
  });
}"""


def worst(name: str) -> tuple[float, float]:
    """In units of the last place, and the argument that gives it."""
    kernel = mobula.load_source(TEXT, flags=[f"-DFUNCTION={name}"]).errors
    offsets, errors, found = np.arange(CHUNK, dtype=np.uint32), np.empty(CHUNK), (0.0, 0.0)
    for start in range(0, 1 << 32, CHUNK):
        x = (offsets + np.uint32(start)).view(np.float32)
        kernel(CHUNK, x, REFERENCES[name](x.astype(np.float64)), errors)
        k = errors.argmax()  # A NaN wins.
        found = max(found, (float(np.nan_to_num(errors[k], nan=np.inf)), float(x[k])))
    return found


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        for name in REFERENCES:
            print("{}: {:.3f} at {!r}".format(name, *worst(name)), flush=True)
