"""Every private name of torch that the toolkit uses. No other module may use one.

A release of torch may drop any of them. So each has a fallback, which is a slower public function,
or a cautious answer, or an error for the one feature that needs the name.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import operator
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import torch

from mobula_ops._errors import OperatorError
from mobula_ops._memory.foreign import capsule_pointer
from mobula_ops._memory.protocol import Array


def _private(path: str, fallback: Any = None) -> Any:
    try:
        return operator.attrgetter(path)(torch)
    except AttributeError:
        return fallback


def _required(path: str, feature: str) -> Any:
    def refuse(*_: object) -> NoReturn:
        raise OperatorError(
            f"{feature} needs torch.{path}, which torch {torch.__version__} does not have. "
            "Upgrade mobula_ops, or use another release of torch."
        )

    return _private(path, refuse)


# The tags that keep an operator out of torch.compile's CUDA graphs.
WAITING = tuple(filter(None, [_private("Tag.cudagraph_unsafe")]))

# Tensors and their memory.

version_of = _required("Tensor._version.__get__", "Recording an operator for backward")
# The tensor that a view was taken from, or None.
base_of = _private("Tensor._base.__get__", lambda tensor: None)
_unsafe_view = _private("ops.aten._unsafe_view.default", torch.Tensor.view)
is_zero_tensor = _private("Tensor._is_zerotensor", lambda tensor: False)
# Inductor's allocator skips the dispatcher, where selective checkpointing would cache the tensor.
empty_on_cpu = _private(
    "_C._dynamo.guards._empty_strided_cpu",
    lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device="cpu"),
)
current_stream = _private(
    "_C._cuda_getCurrentRawStream", lambda number: torch.cuda.current_stream(number).cuda_stream
)
linear_by_onednn = _private("ops.mkldnn._linear_pointwise")
_tensor_users, _storage_users = _private("Tensor._use_count"), _private("_C._storage_Use_Count")


def is_only_user(tensor: Array, storage: Any) -> bool:
    """Whether only this Python object holds the tensor, and only that and `storage` its memory."""
    if not (_tensor_users and _storage_users and (handle := getattr(storage, "_cdata", None))):
        return False
    return bool(_tensor_users(tensor) == 1 and _storage_users(handle) == 2)


# Autograd.

_set_grad_enabled = _private("_C._set_grad_enabled", torch.set_grad_enabled)
any_requires_grad = _private(
    "_C._any_requires_grad", lambda *tensors: any(tensor.requires_grad for tensor in tensors)
)
keeps_graph = _private("_C._autograd._get_current_graph_task_keep_graph", lambda: True)
saved_tensor_hooks = _private("_C._autograd._top_saved_tensors_default_hooks", lambda _: True)
raw_saved_tensors = _required(
    "_C._FunctionBase._raw_saved_tensors.__get__", "Changing an operator's output in place"
)
forward_mode = _required("autograd.forward_ad._set_fwd_grad_enabled", "Forward mode")
below_autograd = _required("_C._AutoDispatchBelowAutograd", "Running an operator in a graph")
# The dict and the key of forward mode's level, which is -1 outside that mode.
FORWARD_LEVEL = vars(torch.autograd.forward_ad), "_current_level"
forward_level: Callable[[], Any] = functools.partial(dict.get, *FORWARD_LEVEL, 0)
is_profiling = functools.partial(getattr, torch.autograd.profiler, "_is_profiler_enabled", False)


def as_own_tensor(view: Array) -> Array:
    """The same memory and history, in a tensor that autograd does not treat as a view."""
    return _unsafe_view(view, view.shape)


def counting_writes() -> Any:
    """A context in which writes raise a tensor's version. A dispatch mode turns that off."""
    guard, key = _private("_C._SetExcludeDispatchKeyGuard"), _private("DispatchKey.ADInplaceOrView")
    return guard(key, False) if guard and key is not None else contextlib.nullcontext()


def present_dispatch() -> Callable[[], Any]:
    """Gives a context that turns on again what is on now, such as autograd inside a mode."""
    guard, included, excluded = (
        _required(f"_C.{name}", "Running an operator under a dispatch mode")
        for name in (
            "_ForceDispatchKeyGuard",
            "_dispatch_tls_local_include_set",
            "_dispatch_tls_local_exclude_set",
        )
    )
    keys = excluded()
    return lambda: guard(included(), keys)


def run_without_grad(function: Callable[..., Any], *args: Any) -> Any:
    """Unlike `with torch.no_grad()`, this restores the mode wherever Ctrl-C may interrupt it."""
    was_enabled = torch.is_grad_enabled()
    try:
        _set_grad_enabled(False)
        return function(*args)
    finally:
        _set_grad_enabled(was_enabled)


def quick_apply(function: Any) -> Any:
    """`function.apply` without its Python wrapper, which serves torch.func and doubles the cost."""
    # The engine's own way to backward looks for other spellings of that method on every call.
    if hasattr(function, "_backward_cls"):
        function._backward_cls.apply = function.backward
    return getattr(super(torch.autograd.Function, function), "apply", function.apply)


# Autocast, transforms and tracers.

may_be_autocasting = _private("_C._is_any_autocast_enabled", lambda: True)
unwrap_if_dead = _private("_C._functorch.unwrap_if_dead", lambda tensor: tensor)
without_transforms = _required("_C._DisableFuncTorch", "A second derivative")
count_dispatch_modes = _private("_C._len_torch_dispatch_stack", lambda: 1)
is_jit_tracing = _private("jit.is_tracing", lambda: False)
is_fake = _private(
    "_subclasses.fake_tensor.is_fake",
    lambda tensor: type(tensor).__name__ in ("FakeTensor", "FunctionalTensor"),
)
# The object that stands for the trace in progress. Without it, all traces count as one.
current_trace = _private("_guards.detect_fake_mode", lambda tensors: torch)
# Whether a transform of torch.func is running. The fallback misses vmap, and a kernel then raises.
is_transformed = _private(
    "_C._are_functorch_transforms_active",
    lambda: torch.func.debug_unwrap(probe := torch.empty(0)) is not probe,
)
_mode_of, _FAKE = _private("_C._get_dispatch_mode"), _private("_C._TorchDispatchModeKey.FAKE")
_INNERMOST_TRANSFORM = "_functorch.pyfunctorch.retrieve_current_functorch_interpreter"
_innermost_transform = _private(_INNERMOST_TRANSFORM)
unwrap_batch = _private("_C._functorch._unwrap_batched")
wrap_batch = _private("_C._functorch._add_batch_dim")
_is_batch = _private("_C._functorch.is_batchedtensor", lambda tensor: False)


def has_tangent(tensor: Array) -> bool:
    """Looks only at the tensor itself, and not inside a wrapper of torch.func."""
    unpack = torch.autograd.forward_ad.unpack_dual
    return not _is_batch(tensor) and unpack(tensor).tangent is not None


@contextlib.contextmanager
def outside_innermost_transform(tensor: Array) -> Iterator[Array]:
    """Leaves that transform for a while, and gives the tensor without its wrapper."""
    feature = "A tensor as a parameter under torch.func"
    transform = _required(_INNERMOST_TRANSFORM, feature)()
    is_wrapped = _required("_C._functorch.maybe_get_level", feature)(tensor) == transform.level()
    with transform.lower():
        yield torch.func.debug_unwrap(tensor, recurse=False) if is_wrapped else tensor


def innermost_vmap() -> Any:
    """While a transform runs: torch's interpreter for it if it is vmap, and otherwise None."""
    if not (_innermost_transform and unwrap_batch and wrap_batch):
        return None
    transform = _innermost_transform()
    return transform if type(transform).__name__ == "VmapInterpreter" else None


def is_in_fake_mode() -> bool:
    if _mode_of and _FAKE is not None:
        return _mode_of(_FAKE) is not None
    return type(torch.empty(0)) is not torch.Tensor


def let_graphs_be_cached(functions: Iterable[Any], version: str) -> None:
    """Lets torch.compile cache a graph that calls these. Without the setting, it is not cached."""
    with contextlib.suppress(ImportError, AttributeError):
        table = importlib.import_module("torch._inductor.config").unsafe_marked_cacheable_functions
        table.update({f"{f.__module__}.{f.__name__}": version for f in functions})


_FUNCTIONAL_MODE = _private("_subclasses.functional_tensor.FunctionalTensorMode")


def rewrite_for_aot_inductor(overload: Any, rewrite: Callable[..., Any], library: Any) -> None:
    """Lets a function replace each call's arguments, while AOTInductor traces a program again.

    Without these names, an exported library refuses the calls of a package.
    """

    def rule(mode: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        state = getattr(sys.modules.get("torch._inductor.virtualized"), "V", None)
        if getattr(state, "aot_compilation", False) is True:
            with mode:
                args, kwargs = rewrite(args, kwargs)
        return mode.__torch_dispatch__(function, types, args, kwargs)

    # torch refuses a second rule. There is one already if Ctrl-C has interrupted a registration.
    with contextlib.suppress(RuntimeError):
        if _FUNCTIONAL_MODE:
            torch.library.register_torch_dispatch(overload, _FUNCTIONAL_MODE, rule, lib=library)


# Running forward again.

_graph_task = _private("_C._current_graph_task_id", lambda: 0)
_budget_of_region = _private("fx.traceback._get_memory_budget_annotation", lambda node: None)


def is_in_backward() -> bool:
    return bool(_graph_task() != -1)


def is_in_unseeded_checkpoint() -> bool:
    """Whether a checkpoint is running its function again without restoring the generator."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__") == "torch.utils.checkpoint":
            names = frame.f_locals
            if frame.f_code.co_name in ("backward", "recompute_fn"):
                holder = vars(names["ctx"]) if "ctx" in names else names
                return not holder.get("preserve_rng_state", True)
    return False


def is_in_backward_of_control_flow() -> bool:
    """Whether a higher-order operator is tracing its function again, to differentiate it."""
    return is_in_backward() and any(
        frame.f_code.co_name == "backward"
        and frame.f_globals.get("__name__", "").startswith("torch._higher_order_ops.")
        for frame, _ in traceback.walk_stack(None)
    )


def memory_budget(fx_node: Any) -> float:
    """The share of its usual memory that torch.compile may keep for backward, around this node."""
    budget = _budget_of_region(fx_node)
    return float(
        _private("_functorch.config.activation_memory_budget", 1) if budget is None else budget
    )


# The C++ functions through which the native launcher reads a tensor.

# These are in the order of templates/launcher/arrays.h. A C++ name spells its parameters' types, so
# a function that torch has changed is simply not found.
_SYMBOLS = (
    "aoti_torch_get_storage_size",
    "aoti_torch_get_storage_offset",
    "aoti_torch_get_dtype",
    "_ZN2at6native6is_negERKNS_6TensorE",
    "_ZN2at6native7is_conjERKNS_6TensorE",
    "_ZN2at6native12is_inferenceERKNS_6TensorE",
    "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE",
    "_ZN2at15get_num_threadsEv",
    "_ZN5torch3jit6tracer15getTracingStateEv",
    "_ZN2at8autocast19is_autocast_enabledEN3c1010DeviceTypeE",
    "_ZN3c104impl20TorchDispatchModeTLS9stack_lenEv",
    "_ZN2at4impl22PythonTorchFunctionTLS9stack_lenEv",
    "_ZN2at13globalContextEv",
    "_ZNK2at7Context23deterministicAlgorithmsEv",
    "_ZN3c108GradMode10is_enabledEv",
    "_ZNK3c1010TensorImpl13requires_gradEv",
)
# The function behind DLPack's `describe`, which itself spends most of its time on Python's objects.
_DESCRIBE = "_ZN2at17toDLPackNonOwningERKNS_6TensorEP8DLTensor"


class _Exchange(ctypes.Structure):
    """DLPack's DLPackExchangeAPI."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("others", ctypes.c_void_p * 4),
        ("describe", ctypes.c_void_p),
        ("current_stream", ctypes.c_void_p),
    )


def launcher_functions() -> list[int] | None:
    """Their addresses, or None if this torch is not as the launcher expects. Python then calls."""
    try:
        probe = _private("_C.TensorBase").__new__(torch.Tensor)
        if ctypes.c_uint64.from_address(id(probe) + object.__basicsize__).value != probe._cdata:
            return None
        library = ctypes.CDLL("libtorch_cpu.so", os.RTLD_NOLOAD)
        # Since torch 2.14, it has a further parameter, of type bool.
        names = (_DESCRIBE if hasattr(library, _DESCRIBE) else f"{_DESCRIBE}b", *_SYMBOLS)
        describe, *found = [ctypes.cast(library[x], ctypes.c_void_p).value or 0 for x in names]
        address = capsule_pointer(torch.Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
    except (OSError, AttributeError, TypeError):
        return None
    exchange = _Exchange.from_address(address) if address else _Exchange()
    if not (exchange.major == 1 and exchange.current_stream):
        return None
    return [describe, exchange.current_stream, *found]
