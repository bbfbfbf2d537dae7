"""With REWRITE_KERNELS off, the author's own text runs under the same rules, on one thread."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mobula

SOURCE = """
MOBULA_KERNEL share_kernel(int shift, int n, const float* x, View<float, 1> y) {
  float total;
  parfor(n, [&](int i) { total += x[i]; });
  parfor(n, [&](int i) { y((i + shift + n) % n) = x[i] / total; });
}"""
share = mobula.load_source(SOURCE).share
X = np.float32([1, 3, 4, 8])


@pytest.fixture(autouse=True)
def as_written():
    with mobula.config.TempConfig(REWRITE_KERNELS=False, HOST_NUM_THREADS=3):
        yield


@pytest.mark.parametrize("shift", [0, -1, 2])
def test_it_has_one_thread_zeroed_variables_and_copied_inputs(shift):
    share(shift, 4, x := X.copy(), x)
    assert_array_equal(x, np.roll(X / 16, shift))


def test_its_views_are_checked():
    with pytest.raises(mobula.KernelError, match="index 3 is out of bounds for axis 0 of 'y'"):
        share(0, 4, X, np.zeros(3, np.float32))


def test_it_has_one_thread_on_a_gpu_too(emulator):
    share(2, 4, emulator.asarray(X), y := emulator.zeros(4, np.float32))
    assert_array_equal(y.get(), np.roll(X / 16, 2))
