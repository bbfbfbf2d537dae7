"""The sample operators that every graph mode is tested with, each beside its plain formula."""

from dataclasses import dataclass, field

import numpy as np
from operators import Affine, Exp, Mul, SameShape, SumAndDifference
from signature_operators import (
    derived_slide,
    rms_norm,
    rms_norm_formula,
    slide,
    slide_formula,
    top,
    top_formula,
)

import mobula
from mobula.op_library.ROIAlign.reference import reference as roi_align
from mobula.testing import to_numpy, to_tuple

kernels = mobula.load_source("""
template <typename T>
MOBULA_KERNEL pick_kernel(View<const T, 2> x, const int32_t* columns, T* y) {
  parfor(x.shape(0), [&](int64_t i) { y[i] = x(i, columns[i]); });
}
template <typename T>
MOBULA_KERNEL unpick_kernel(View<T, 2> dx, const int32_t* columns, const T* dy) {
  parfor(dx.shape(0), [&](int64_t i) {
    for (int64_t j = 0; j < dx.shape(1); ++j) dx(i, j) = j == columns[i] ? dy[i] : T(0);
  });
}
""")


@mobula.op.register
class Pick:
    """An integer input."""

    saves, saves_outputs = ("columns",), False

    def infer_shape(self, in_shape):
        rows = in_shape[0][0]
        return [in_shape[0], (rows,)], [(rows,)]

    def infer_type(self, in_type):
        return [in_type[0], np.int32], [in_type[0]]

    def forward(self, x, columns):
        kernels.pick(x, columns, self.y)

    def backward(self, dy):
        kernels.unpick(self.dx, self.X[1], dy)


@mobula.op.register
class Window:
    """A tuple that decides the shape, and an array parameter."""

    def __init__(self, columns, weights):
        assert isinstance(columns, tuple)
        self.columns, self.weights = columns, weights

    def infer_shape(self, in_shape):
        return in_shape, [(in_shape[0][0], self.columns[1] - self.columns[0])]

    def forward(self, x):
        assert isinstance(self.weights, np.ndarray)
        return to_numpy(x)[:, slice(*self.columns)] * self.weights

    def backward(self, dy):
        gradient = np.zeros(self.x.shape)
        gradient[:, slice(*self.columns)] = to_numpy(dy) * self.weights
        return gradient


@mobula.op.register
class Leaky(SameShape):
    """State that `__init__` has already named, and nothing saved."""

    saves, saves_outputs = (), False

    def __init__(self, slope):
        self.slope, self.factors = slope, None

    def forward(self, x):
        self.factors = mobula.empty(x.shape, like=x)
        self.assign(self.factors, "write", np.where(to_numpy(x) > 0, 1, self.slope))
        return x * self.factors

    def backward(self, dy):
        return dy * self.factors


@mobula.op.register
class RandomMask:
    """Random, so its mask is a hidden output."""

    saves, saves_outputs, hidden_outputs = (), False, 1

    def infer_shape(self, in_shape):
        return in_shape, in_shape * 2

    def forward(self, x):
        self.Y[1] = np.random.default_rng().random(tuple(x.shape)) < 0.5
        return x * self.Y[1]

    def backward(self, dy):
        return dy * self.Y[1]


@dataclass
class Case:
    op: object
    # From NumPy inputs, in float64, to the outputs.
    formula: object
    # For each input: "x" for floats of shape (rows, 4), "w" for one such row, "i" for integers, or
    # "-" if it is absent.
    pattern: str
    parameters: dict = field(default_factory=dict)

    def inputs(self, rows=3, seed=0):
        """Those that are present."""
        random = np.random.default_rng([rows, seed])
        makers = {
            "x": lambda: random.normal(size=(rows, 4)).astype("f4"),
            "w": lambda: random.normal(size=4).astype("f4"),
            "i": lambda: random.integers(0, 4, rows).astype("i4"),
            "d": lambda: random.normal(size=(rows, 2, 3, 3)).astype("f4"),
            "r": lambda: np.float32([[0, 0.2, 0.1, 1.6, 1.9], [1, 0, 0.5, 2, 2.5]]),
        }
        return [makers[letter]() for letter in self.pattern if letter != "-"]

    def __call__(self, *present):
        inputs, k = [], 0
        for letter in self.pattern:
            inputs.append(None if letter == "-" else present[k])
            k += letter != "-"
        outputs = self.op(*inputs, **self.parameters)
        return outputs if isinstance(outputs, tuple) else (outputs,)

    @property
    def varied(self):
        """The positions of the inputs whose gradients are checked."""
        return [k for k, letter in enumerate(self.pattern.replace("-", "")) if letter in "xwd"]

    def check(self, inputs, outputs, gradients=None):
        """`gradients` are those of the sum of the squares of the floating-point outputs."""
        inputs = [x.astype("f8") if x.dtype.kind == "f" else x for x in inputs]
        expected = to_tuple(self.formula(*inputs))
        assert len(outputs) == len(expected)
        for found, wanted in zip(map(to_numpy, outputs), expected, strict=True):
            assert (found.shape, found.dtype.kind) == (wanted.shape, wanted.dtype.kind)
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)
        if gradients is not None:
            for k, found in zip(self.varied, gradients, strict=True):
                wanted = self._central_differences(inputs, k)
                np.testing.assert_allclose(to_numpy(found), wanted, rtol=1e-4, atol=1e-4)

    def _central_differences(self, inputs, k):
        def loss(step):
            outputs = to_tuple(self.formula(*inputs[:k], inputs[k] + step, *inputs[k + 1 :]))
            return sum(np.sum(y * y) for y in outputs if y.dtype.kind == "f")

        steps = 1e-6 * np.eye(inputs[k].size).reshape(-1, *inputs[k].shape)
        return np.reshape([(loss(step) - loss(-step)) / 2e-6 for step in steps], inputs[k].shape)


WEIGHTS = np.float32([2, -3])
POOLING = {"pooled_size": (2, 2), "spatial_scale": 1.0, "sampling_ratio": 1}
CASES = {
    "two inputs": Case(Mul, lambda a, b: a * b, "xx"),
    "reads its output": Case(Exp, np.exp, "x"),
    "optional input": Case(Affine, lambda x, bias: 1.5 * x + bias, "x-x", {"scale": 1.5}),
    "integer output": Case(SumAndDifference, lambda a, b: (a + b, np.array([a.size]), a - b), "xx"),
    "integer input": Case(Pick, lambda x, columns: x[np.arange(len(x)), columns], "xi"),
    "tuple and array": Case(
        Window, lambda x: x[:, 1:3] * WEIGHTS, "x", {"columns": (1, 3), "weights": WEIGHTS}
    ),
    "state": Case(Leaky, lambda x: np.where(x > 0, x, 0.25 * x), "x", {"slope": 0.25}),
    "ROIAlign": Case(mobula.op.ROIAlign, lambda *xs: roi_align(*xs, **POOLING), "dr", POOLING),
    "kernel with a hidden output": Case(rms_norm, rms_norm_formula, "xw"),
    "kernel with an optional input": Case(
        rms_norm, lambda *xs: rms_norm_formula(*xs, eps=2), "xww", {"eps": 2}
    ),
    "kernel with a computed length": Case(
        slide, lambda x: slide_formula(x, stride=2, gain=1.5), "x", {"stride": 2, "gain": 1.5}
    ),
    "derived gradient": Case(derived_slide, lambda x: slide_formula(x, k=3), "x", {"k": 3}),
    "kernel with an integer output": Case(top, top_formula, "x"),
}
