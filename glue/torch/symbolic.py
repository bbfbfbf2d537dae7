"""Adapters for tensors whose values must not be read, because torch is tracing them."""

from __future__ import annotations

from mobula_ops._memory.protocol import Array, Description, Shape
from mobula_ops.glue.torch.tensors import TensorAdapter, description_of, source_for


class MetaAdapter(TensorAdapter):
    """For inference on tensors that have no data, and whose lengths may be symbolic."""

    has_memory = False

    def __init__(self, fixes_shapes: bool = False) -> None:
        self._fixes_shapes = fixes_shapes

    def describe(self, array: Array) -> Description:
        found = description_of(array)
        return found._replace(shape=tuple(map(int, found.shape))) if self._fixes_shapes else found


class RecordingAdapter(MetaAdapter):
    """For a backward pass that is itself being differentiated. Autograd sees every copy."""

    def strides(self, array: Array) -> Shape | None:
        return None

    def copy(self, array: Array) -> Array:
        return array.clone()

    def assign(self, target: Array, value: Array) -> None:
        target.copy_(source_for(target, value))

    def converted(self, value: Array, description: Description) -> Array:
        # This cannot work in place, which vmap forbids where only the value is batched.
        model = self.empty(description)
        return source_for(model, value).to(model).expand(model.shape).clone()

    def owns_memory(self, array: Array, is_buffer: bool) -> bool:
        return False


RECORDING = RecordingAdapter()
