"""One way to make arrays and take gradients, so that a test can run on every framework."""

import importlib
from itertools import compress

import numpy as np
import pytest

import mobula
from mobula.testing import to_numpy, to_tuple
from mobula_ops._operators.nested import spread


class Numpy:
    name, marks, is_gpu = "numpy", (), False
    # Whether operators see NumPy views, of arrays that cannot be written to.
    is_hosted = False
    module, array_type = np, np.ndarray

    def array(self, values, dtype=None):
        return np.array(values, dtype or getattr(values, "dtype", np.float32))

    def differentiate(self, op, inputs, out_gradients=None, wanted=None, **parameters):
        """NumPy inputs in; the outputs and the wanted inputs' gradients out, as NumPy lists."""
        if wanted is None:
            wanted = [x is not None and x.dtype.kind == "f" for x in inputs]
        arrays = [None if x is None else self.array(x) for x in inputs]
        outputs, gradients = self._differentiate(op, arrays, out_gradients, wanted, parameters)
        assert all(isinstance(y, self.array_type) for y in outputs)
        pairs = zip(gradients, wanted, strict=False)
        return [to_numpy(y) for y in outputs], [to_numpy(g) if w else None for g, w in pairs]

    def _seeds(self, outputs, out_gradients):
        """(output, its gradient) for each floating-point output."""
        values = [to_numpy(y) for y in outputs]
        return [
            (y, self.array(np.ones_like(v) if out_gradients is None else out_gradients[k], v.dtype))
            for k, (y, v) in enumerate(zip(outputs, values, strict=True))
            if v.dtype.kind == "f"
        ]

    def _differentiate(self, op, arrays, out_gradients, wanted, parameters):
        instance = op[self.array_type](**parameters)
        outputs = to_tuple(instance(*arrays))
        req = ["write" if is_wanted else "null" for is_wanted in wanted]
        return outputs, to_tuple(instance.backward(out_gradients, req=req))


class Torch(Numpy):
    name, marks = "torch", pytest.mark.needs("torch")

    @property
    def module(self):
        import torch

        return torch

    @property
    def array_type(self):
        return self.module.Tensor

    def array(self, values, dtype=None):
        return self.module.from_numpy(super().array(values, dtype))

    def _differentiate(self, op, arrays, out_gradients, wanted, parameters):
        for x, is_wanted in zip(arrays, wanted, strict=True):
            if is_wanted:
                x.requires_grad_()
        outputs = to_tuple(op(*arrays, **parameters))
        self.module.autograd.backward(*zip(*self._seeds(outputs, out_gradients), strict=True))
        return outputs, [None if x is None else x.grad for x in arrays]


class Mxnet(Numpy):
    name, marks = "mxnet", pytest.mark.needs("mxnet")

    @property
    def mx(self):
        return mobula.glue.import_mxnet()

    @property
    def module(self):
        return self.mx.nd

    @property
    def array_type(self):
        return self.mx.nd.NDArray

    def array(self, values, dtype=None):
        values = super().array(values, dtype)
        with self.mx.np_shape(True):
            return self.mx.nd.array(values, dtype=values.dtype)

    def _differentiate(self, op, arrays, out_gradients, wanted, parameters):
        mx = self.mx
        is_degenerate = any(x is not None and (x.shape == () or x.size == 0) for x in arrays)
        with mx.np_shape(is_degenerate):
            for x, is_wanted in zip(arrays, wanted, strict=True):
                if is_wanted:
                    x.attach_grad()
                    # A gradient that is left unwritten must not pass for zero.
                    x.grad[() if x.shape == () else ...] = 777
            with mx.autograd.record():
                outputs = to_tuple(op(*arrays, **parameters))
            mx.autograd.backward(*map(list, zip(*self._seeds(outputs, out_gradients), strict=True)))
        return outputs, [None if x is None else x.grad for x in arrays]


class MxnetNumpy(Mxnet):
    name = "mxnet.np"

    @property
    def array_type(self):
        return self.mx.np.ndarray

    def array(self, values, dtype=None):
        return super().array(values, dtype).as_np_ndarray()


class Hosted(Numpy):
    is_hosted = True

    def _differentiate(self, op, arrays, out_gradients, wanted, parameters):
        outputs = to_tuple(self.prepared(lambda *given: op(*given, **parameters))(*arrays))
        is_float = [to_numpy(y).dtype.kind == "f" for y in outputs]

        def function(*varied):
            pairs = zip(spread(varied, wanted), arrays, strict=True)
            results = op(*(fixed if x is None else x for x, fixed in pairs), **parameters)
            return [*compress(to_tuple(results), is_float)]

        seeds = [seed for _, seed in self._seeds(outputs, out_gradients)]
        return outputs, spread(self.pull_back(function, [*compress(arrays, wanted)], seeds), wanted)

    def prepared(self, function):
        return function


class Jax(Hosted):
    name, marks = "jax", pytest.mark.needs("jax")
    jax = property(lambda self: importlib.import_module("jax"))
    array_type = property(lambda self: self.jax.Array)

    def array(self, values, dtype=None):
        return self.jax.numpy.asarray(super().array(values, dtype))

    def pull_back(self, function, inputs, seeds):
        return self.prepared(lambda xs, dy: self.jax.vjp(function, *xs)[1](dy))(inputs, seeds)


class JaxJit(Jax):
    name = "jax.jit"

    def prepared(self, function):
        return lambda *given: self.jax.block_until_ready(self.jax.jit(function)(*given))


class Autograd(Hosted):
    name, marks = "autograd", pytest.mark.needs("autograd")

    def pull_back(self, function, inputs, seeds):
        import autograd

        return autograd.make_vjp(lambda xs: autograd.builtins.list(function(*xs)))(inputs)[0](seeds)


class MegEngine(Hosted):
    name, marks = "megengine", pytest.mark.needs("megengine")
    array_type = property(lambda self: importlib.import_module("megengine").Tensor)

    def array(self, values, dtype=None):
        return self.array_type(super().array(values, dtype), no_cache=True)

    def pull_back(self, function, inputs, seeds):
        from megengine.autodiff import GradManager

        with GradManager().attach(inputs) as manager:
            manager.backward(function(*inputs), seeds)
        return [x.grad for x in inputs]


def on_gpu(name):
    return pytest.mark.gpu, pytest.mark.needs(f"{name} on a GPU")


class Cupy(Numpy):
    name, marks, is_gpu = "cupy", on_gpu("cupy"), True
    module = property(lambda self: importlib.import_module("cupy"))
    array_type = property(lambda self: self.module.ndarray)

    def array(self, values, dtype=None):
        return self.module.asarray(super().array(values, dtype))


class Emulated(Cupy):
    name, marks = "emulator", ()


class TorchCuda(Torch):
    name, marks, is_gpu = "torch.cuda", on_gpu("torch"), True

    def array(self, values, dtype=None):
        return super().array(values, dtype).cuda()


class MxnetGpu(Mxnet):
    name, marks, is_gpu = "mxnet.gpu", on_gpu("mxnet"), True

    def array(self, values, dtype=None):
        with self.mx.np_shape(True):
            return super().array(values, dtype).as_in_context(self.mx.gpu())


FRAMEWORKS = [Numpy(), Torch(), Mxnet(), MxnetNumpy()]
# For the test modules that say ON_GPU_TOO.
GPU_FRAMEWORKS = [Emulated(), Cupy(), TorchCuda(), MxnetGpu()]
# For those that say HOSTED_TOO.
HOSTED_FRAMEWORKS = [Jax(), JaxJit(), Autograd(), MegEngine()]
