"""A GPU's threads share the rows of a plain `parfor`, and the emulator counts what that saves."""

import numpy as np
import pytest
import random_rows
from emulation import emulating
from gpu_model import CASES, PORTED, counted, drawn, passes, with_rows
from gpu_sources import ROWS

import mobula


def layer_norm(x, w, b, dy):
    """Gives the result, and the gradients of `x`, `w` and `b`."""
    scale = (x.var(1, keepdims=True) + 1e-5) ** -0.5
    unit, g = (x - x.mean(1, keepdims=True)) * scale, dy * w
    dx = scale * (g - g.mean(1, keepdims=True) - unit * (g * unit).mean(1, keepdims=True))
    return unit * w + b, dx, (dy * unit).sum(0), dy.sum(0)


def softmax(x, dy):
    y = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    return y, y * (dy - (dy * y).sum(1, keepdims=True))


@pytest.mark.parametrize(("reference", "vectors"), [(layer_norm, 2), (softmax, 0)])
@pytest.mark.parametrize(
    "shape", [(300, 1), (70, 3), (19, 20), (9, 100), (6, 600), (2, 11000), (2, 33000)]
)
def test_rows_of_any_length_get_their_values_and_gradients(reference, vectors, shape, emulator):
    op, arrays = with_rows(reference.__name__, vectors, shape[1], shape[0])
    arrays = [x.astype("f8") for x in arrays]
    dy = np.cos(7 * arrays[0])
    y, pullback = mobula.vjp(op, *map(emulator.asarray, arrays))
    found = y, *pullback(emulator.asarray(dy))
    for a, b in zip(found, reference(*arrays, dy), strict=True):
        np.testing.assert_allclose(a.get(), b, 1e-6, 1e-9)


@pytest.mark.parametrize("columns", [20, 600])
def test_a_row_that_is_written_in_place_is_read_before_it_is_overwritten(columns, emulator):
    (x,) = drawn((5, columns))
    both = emulator.asarray(x)
    ROWS.shift(both, both)
    np.testing.assert_array_equal(both.get()[:, :-1], x[:, 1:])


@pytest.mark.parametrize("columns", [20, 100, 600])
def test_a_stray_index_in_one_column_raises_and_nothing_hangs(columns, emulator):
    x, index = np.ones((5, columns), "f4"), np.zeros((5, columns), "i4")
    index[3, 17] = columns
    arrays = [*map(emulator.asarray, (x, index, np.zeros(5, "f4")))]
    with mobula.config.TempConfig(DEBUG=True), pytest.raises(mobula.KernelError, match="axis 1"):
        ROWS.sum_picked(*arrays)


@pytest.mark.parametrize("name", ["LayerNorm", "RMSNorm", "Softmax", "The library's LayerNorm"])
def test_rows_are_coalesced_and_keep_many_threads_busy(name, emulator):
    op, arrays = CASES[f"{name}, 1024 columns"](rows=32)
    forward, backward = passes(op, arrays)
    for one in (forward, backward):
        assert one.total("sectors") <= 1.25 * one.total("least_sectors")
        assert min(x.busy_threads for x in one.launches) >= 1024
    # Each of a multiprocessor's four blocks adds once to each element of `w` and of `b`.
    assert backward.total("atomics") <= 4 * sum(x.size for x in arrays[1:])


@pytest.mark.parametrize("name", ["LayerNorm", "Softmax"])
def test_a_few_long_rows_fill_the_gpu(name, emulator):
    op, arrays = with_rows(
        {"LayerNorm": "layer_norm", "Softmax": "softmax"}[name],
        2 * (name == "LayerNorm"),
        1 << 15,
        rows=1,
    )
    for one in passes(op, arrays):
        assert max(x.busy_blocks for x in one.launches) >= 4
        assert one.total("sectors") <= 1.25 * one.total("least_sectors")


@pytest.mark.parametrize(("dtype", "shift", "width"), [("f4", 0, 16), ("f2", 0, 16), ("f4", 1, 4)])
def test_a_thread_moves_16_bytes_at_once_where_that_is_aligned(dtype, shift, width, emulator):
    op, (x, w) = with_rows("rms_norm", 1, 2048, rows=4)
    x, w = x.astype(dtype), w.astype(dtype)
    given = emulator.asarray(np.zeros(x.size + shift, dtype))[shift:].reshape(x.shape)
    given[...] = emulator.asarray(x)
    with emulating("counting_nvcc") as cupy:
        one = counted(cupy, lambda: [op(given, cupy.asarray(w))], [])
    expected = x * w / np.sqrt(np.mean(np.square(x, dtype="f8"), 1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(one.results[0].get(), expected, 2e-3, 1e-6)
    # It passes over `x` twice, and over `w` and `y` once.
    assert one.total("requests") == 4 * x.nbytes // (32 * width)


@pytest.mark.parametrize("size", [2**31 - 1, 2**32 + 64])
def test_indices_have_32_bits_only_while_they_fit(size, emulator):
    kernel = mobula.load_source(
        """MOBULA_KERNEL ends_kernel(int64_t n, int64_t size, const uint8_t* x, int* y) {
          parfor(n, [&](int64_t i) { y[i] = x[size - 1 - i]; });
        }"""
    ).ends
    # Only the pages that are touched take memory.
    x, y = emulator.zeros(size, "u1"), emulator.zeros(3, "i4")
    x[-3:] = emulator.asarray([7, 8, 9])
    kernel(3, size, x, y)
    assert y.get().tolist() == [9, 8, 7]


def test_rows_that_all_add_to_one_array_are_shared_too(emulator):
    text = """MOBULA_KERNEL pool_kernel(int n, int c, View<const float, 2> x, const int64_t* bag,
                                        View<float, 2> y, float* loss) {
      parfor(n, [&](int i) {
        float total = 0;
        for (int j = 0; j < c; ++j) y(bag[i], j) += x(i, j), total += x(i, j);
        loss[0] += total * total;
      });
    }"""
    op = mobula.from_kernel(text, "x[n, c], bag[n] -> y[3, c], loss[1]", publish=False)
    x, bags = drawn((50, 64))[0], np.arange(50) % 3
    forward = passes(op, [x, bags])[0]
    y, loss = (a.get() for a in forward.results)
    np.testing.assert_allclose(y, [x[k::3].sum(0) for k in range(3)], 1e-5)
    np.testing.assert_allclose(loss, np.square(x.sum(1)).sum(), 1e-5)
    assert forward.total("sectors") <= 1.25 * forward.total("least_sectors")


def test_deformable_attentions_atomics_touch_an_eighth_as_many_sectors_as_there_are_of_them(
    emulator,
):
    backward = passes(*CASES["Deformable attention"]())[1]
    assert backward.total("atomic_sectors") <= backward.total("atomics") / 8
    # Each of 256 rows has 16 samples of 4 corners and 32 channels.
    assert backward.total("atomics") <= 256 * 16 * 4 * 32


@pytest.mark.parametrize("name", PORTED)
def test_each_port_has_many_blocks_and_little_scratch_memory(name, emulator):
    op, arrays, parameters = CASES[f"Ported {name}"]()
    forward, backward = passes(op, arrays, parameters)
    assert min(x.busy_blocks for x in (*forward.launches, *backward.launches)) > 1
    # These two have long tapes for each small result.
    limit = {"attention": 7, "splat": 16}.get(name, 4)
    assert backward.scratch < limit * sum(x.nbytes for x in (*arrays, *forward.results))
    y, pullback = mobula.vjp(op, *arrays, **parameters)
    expected = pullback((y[0], *[None] * len(y[1:])) if isinstance(y, tuple) else y)
    for a, b in zip(backward.results, expected, strict=True):
        assert a is b is None or np.allclose(a.get(), b, 1e-3, 1e-4 * np.abs(b).max())


def test_a_broadcast_formula_is_coalesced_and_makes_few_atomics(emulator):
    op, arrays = CASES["A broadcast formula"]()
    forward, backward = passes(op, arrays)
    assert all(x.total("sectors") == x.total("least_sectors") for x in (forward, backward))
    assert backward.total("atomics") <= arrays[0].size / 32


def test_the_model_counts_a_sector_for_each_thread_that_has_a_row_to_itself(emulator):
    op = mobula.from_kernel(ROWS.running_sum, "x[n, c] -> y[n, c]", publish=False)
    (launch,) = passes(op, drawn((64, 40)))[0].launches
    assert (launch.threads, launch.sectors, launch.least_sectors) == (64, 2 * 64 * 40, 2 * 8 * 40)


@pytest.mark.parametrize("seed", range(14, 18))
def test_random_rows_give_what_a_cpu_gives(seed, emulator):
    assert random_rows.failures(seed) == []


def test_a_gradient_is_right_where_a_rows_first_thread_needs_a_tape_for_ties(emulator):
    op, (x,) = with_rows("softmax", 0, 600, 30)
    x, dy = np.floor(3 * x).astype("f8"), np.cos(x).astype("f8")
    (dx,) = mobula.vjp(op, emulator.asarray(x))[1](emulator.asarray(dy))
    np.testing.assert_allclose(dx.get(), softmax(x, dy)[1], 1e-6, 1e-9)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("h(i, t, j) = h(i, t - 1, (j + 1) % c);", lambda x: np.roll(x, -1, 1)),
        (
            "T a = 0; for (int k = 0; k < c; ++k) a += h(i, t - 1, k); h(i, t, j) = a;",
            lambda x: x.sum(1, keepdims=True) + 0 * x,
        ),
        (
            "T a = h(i, t - 1, j); for (int k = 0; k < j; ++k) a += h(i, t, k) / c;h(i, t, j) = a;",
            lambda x: (
                np.linalg.solve(np.eye(x.shape[1]) - np.tri(x.shape[1], k=-1) / x.shape[1], x.T).T
            ),
        ),
    ],
    ids=["a neighbour", "a sum", "substitution"],
)
def test_a_step_sees_what_the_rows_other_threads_wrote_in_the_last(step, expected, emulator):
    text = f"""template <typename T>
        MOBULA_KERNEL steps_kernel(int n, int c, View<const T, 2> x, View<T, 3> h) {{
          parfor(n, [&](int i) {{
            for (int j = 0; j < c; ++j) h(i, 0, j) = x(i, j);
            for (int t = 1; t < 3; ++t) for (int j = 0; j < c; ++j) {{ {step} }}
          }});
        }}"""
    op = mobula.from_kernel(text, "x[n, c] -> h[n, 3, c]", publish=False)
    for columns in (4, 7, 40):
        x = drawn((3, columns))[0].astype("f8")
        h, pullback = mobula.vjp(op, emulator.asarray(x))
        np.testing.assert_allclose(h.get()[:, 2], expected(expected(x)))
        once = expected(np.eye(columns))
        dx = sum(h.get()[:, t] @ np.linalg.matrix_power(once, t).T for t in range(3))
        np.testing.assert_allclose(pullback(h)[0].get(), dx)
