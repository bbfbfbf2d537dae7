"""The callable that stands for one C++ function."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from .. import _upward, config
from .._build.abi import ffi
from .._build.gpu_toolchain import gpu_settings
from .._build.toolchain import Settings, current_settings
from .._dtypes import BOOL
from .._errors import ArgumentTypeError, ArgumentValueError, KernelError, SourceError
from .._memory import driver
from .._memory.protocol import CPU, Device
from .._source.reader import Contents
from .._source.signature import Form, Signature
from .._source.source import Source
from . import ordering, overlap, reports
from .arguments import Arguments
from .binding import Choices, bind, read_choice
from .deduction import Kind, resolve
from .slots import SlotLayout, Specialisation, wire_code
from .unit import Units

if TYPE_CHECKING:
    import inspect

    from .launcher import Launcher, Pattern

_MOST_PATTERNS = 16


class Kernel(_upward.Stored):
    """A MOBULA_KERNEL or MOBULA_FUNC. Each combination of dtypes is compiled on first use."""

    def __init__(self, units: Units, signature: Signature) -> None:
        self.__name__ = signature.name
        self.__doc__ = f"{signature}\n\nDefined at {signature.place}."
        self._units = units
        self._signature = signature
        self._specialisations: dict[object, Specialisation] = {}
        self._unknown_keywords: set[str] = set()
        self._patterns: tuple[Pattern, ...] = ()
        self._declined = 0
        # Only in a bare call does a first argument of 1 mean "in order".
        self._is_bare = True

    @property
    def _label(self) -> str:
        """Of the file that defines it."""
        return self._signature.file.label

    @property
    def _source(self) -> Source:
        return self._units.source

    @functools.cached_property
    def _for_plans(self) -> Kernel:
        """The same kernel, for the calls that an operator's plan makes."""
        twin = type(self)(self._units, self._signature)
        twin._specialisations, twin._is_bare = self._specialisations, False
        return twin

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Makes a call in Python. The native launcher replaces `__call__` and falls back here."""
        if tracer := _upward.active_tracer():
            return tracer.untraced(self, args, kwargs)
        signature = self._signature
        values: Sequence[Any] = args
        choices: Choices = ()
        if kwargs or len(args) != len(signature.parameters):
            values, choices = bind(signature, args, kwargs, self._unknown_keywords)
        arguments = Arguments(signature, values)
        found, settings, origin = self._prepared(arguments, choices)
        if _native.calls_left > 0 and config.USING_LAUNCHER:
            _native.count_call()
        arrays = arguments.borrow()
        arguments.refuse_lost_gradients(values)
        if len(arrays) > 1 and not arguments.runs_in_order(found.facts, self._is_bare):
            overlap.copy_inputs(arrays, found.facts)
            arguments.takes_one_thread |= overlap.outputs_clash(arrays, found.facts)
        arguments.has_overlap = overlap.any_clash(arrays, found.facts)
        if not settings.debug:
            may_repeat = not arguments.takes_one_thread
            if may_repeat and self._has_new_pattern(found, arguments.device, args, kwargs):
                return self(*args, **kwargs)
            return self._launch(found, arguments, origin, reports.REPORT_POINTER)
        from .._debug.watch import watching

        with watching(signature, found.facts, arrays) as watch:
            arguments.takes_one_thread |= watch.needs_one_thread(arguments.integers())
            report = reports.REPORT_POINTER if origin else watch.address
            return self._launch(found, arguments, origin, report, watch.copy_back)

    __call__ = _call

    def _prepared(
        self, arguments: Arguments, choices: Choices, for_lists: bool = False
    ) -> tuple[Specialisation, Settings, int]:
        """The function for a call, its settings, and on a GPU the source's number in reports."""
        reports.raise_pending()
        settings, origin = current_settings(), 0
        if arguments.device != CPU:
            settings = gpu_settings(settings, arguments.architecture())
            settings = settings._replace(for_lists=True) if for_lists else settings
            origin = reports.origin_of(self._units.source, arguments.device.number)
        key = (*arguments.kinds, choices, settings)
        found = self._specialisations.get(key)
        if found is None:
            found = self._specialisations[key] = self._specialise(
                arguments.kinds, choices, settings
            )
        adapter = arguments.adapter()
        if adapter and adapter.wants_fixed_order():
            ordering.fix_order(self.__name__, found.facts, arguments)
        return found, settings, origin

    def _has_new_pattern(
        self,
        found: Specialisation,
        device: Device,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> bool:
        if not config.USING_LAUNCHER or not (launcher := _native.launcher):
            return False
        # Making a pattern costs as much as the call, so a kernel that gains nothing by it tries
        # less often.
        self._declined += 1
        if self._declined > _native.patience and self._declined % _native.patience:
            return False
        source, settings = self._units.source, current_settings()
        pattern = launcher.pattern_of(
            self._signature, source, found, settings, device, args, kwargs, self._is_bare
        )
        if pattern is None or any(known[::2] == pattern[::2] for known in self._patterns):
            return False
        self._patterns, self._declined = (pattern, *self._patterns[: _MOST_PATTERNS - 1]), 0
        return True

    def _fail(self, text: bytes) -> NoReturn:
        reason = self._units.source.relabel(text.decode(errors="replace"))
        raise KernelError(f"{self._signature.name}(): {reason}")

    def _launch(
        self,
        found: Specialisation,
        arguments: Arguments,
        origin: int,
        report: int,
        afterwards: Callable[[], None] | None = None,
    ) -> Any:
        signature = self._signature
        slots = arguments.slots(found, origin, report, self._is_bare)
        result = ffi.NULL if signature.result.form is Form.VOID else ffi.new("char[16]")
        try:
            failure = found.library.call(found.entry, slots, result)
            text: Any = ffi.string(failure) if failure else None
        finally:
            if afterwards:
                afterwards()
            arguments.give_back()
        if text is not None:
            self._fail(text)
        if origin:
            reports.raise_pending()
        if not result:
            return None
        dtype = found.resolved.result
        value, *imaginary = struct.unpack_from(wire_code(dtype), ffi.buffer(result))
        if imaginary:
            return complex(value, *imaginary)
        return ctypes.c_void_p(value) if dtype is None else bool(value) if dtype is BOOL else value

    def build(
        self,
        device: str,
        template_types: Sequence[Any] | Mapping[str, Any] = (),
        *others: Sequence[Any] | Mapping[str, Any],
        arch: str | None = None,
    ) -> None:
        """Compiles ahead of a call: `build("cpu", ["float"])` or `build("cpu", {"T": "int"})`.

        Several, as in `build("cpu", ["float"], ["double"])`, are compiled side by side.
        With `arch`, as in `build("cuda", ["float"], arch="sm_90")`, no GPU is needed.
        """
        signature, settings = self._signature, current_settings()
        if device in ("cuda", "hip"):
            settings = gpu_settings(settings, arch or driver.architecture(0), device)
        elif device != "cpu" or arch is not None:
            raise ArgumentValueError(
                f"{signature.name}.build(): the device must be 'cpu', or 'cuda' or 'hip' with an "
                f"optional arch, not {device!r} with arch={arch!r}."
            )
        from .._build.compiler import side_by_side

        kinds = [None] * len(signature.parameters)
        choices = [self._chosen(types) for types in (template_types, *others)]
        side_by_side(lambda chosen: self._specialise(kinds, chosen, settings), choices)

    def _chosen(self, template_types: Any) -> Choices:
        signature = self._signature
        templates = {template.name: template for template in signature.templates}
        given = template_types or ()
        if isinstance(given, list | tuple) and len(given) <= len(templates):
            given = dict(zip(templates, given, strict=False))
        if not isinstance(given, Mapping) or not given.keys() <= templates.keys():
            raise ArgumentTypeError(
                f"{signature.name}.build() takes a list or a dict for the template parameters "
                f"{list(templates)}, not {template_types!r}."
            )
        return tuple((k, read_choice(signature, templates[k], v)) for k, v in given.items())

    def _specialise(
        self, kinds: Sequence[Kind], choices: Choices, settings: Settings
    ) -> Specialisation:
        unit = self._units[settings.backend]
        signature = self._as_seen_by(unit.contents, settings.backend)
        resolved = resolve(signature, kinds, choices)
        library, entry, facts = self._units.function(signature, resolved.values, settings)
        resolved = resolved.with_wide_numbers(signature, facts.widened)
        return Specialisation(resolved, SlotLayout(signature, resolved), library, entry, facts)

    def _as_seen_by(self, contents: Contents, backend: str) -> Signature:
        ours, theirs = self._signature, contents.signatures.get(self.__name__)
        if ours.name in contents.unreadable:
            raise SourceError(contents.unreadable[ours.name])
        if theirs is None:
            raise ArgumentValueError(
                f"{ours.name}() at {ours.place} stands in an #if that leaves it out for {backend}. "
                "Call it with arrays on another device."
            )
        if _interface(theirs) != _interface(ours):
            raise SourceError(
                f"{theirs.place}: {ours.name} has other parameters for {backend} than at "
                f"{ours.place}. Make them agree, or rename one."
            )
        if backend != "cpu" and not (theirs.is_kernel or theirs.takes_stream):
            raise ArgumentValueError(
                f"{ours.name}() is a MOBULA_FUNC, which runs on the host and cannot read GPU "
                "memory. If it launches GPU work itself, make `Stream stream` its first parameter."
            )
        structs = [p.name for p in theirs.parameters if p.type.form is Form.STRUCT]
        if backend != "cpu" and theirs.is_kernel and structs:
            raise ArgumentValueError(
                f"{ours.name}(): parameter '{structs[0]}' points to a struct in host memory, which "
                "a GPU kernel cannot read. Pass its fields."
            )
        return theirs

    @property
    def __signature__(self) -> inspect.Signature:
        from .introspection import python_signature

        return python_signature(self._signature)

    def __repr__(self) -> str:
        return f"<kernel {self._signature} at {self._signature.place}>"


class _Native:
    """Loads the native launcher, once the process has made enough calls to make that worthwhile."""

    def __init__(self) -> None:
        self.launcher: Launcher | None = None
        self.calls_left = 200
        self.patience = 16

    def count_call(self) -> Launcher | None:
        self.calls_left -= 1
        if self.calls_left == 0:
            from .launcher import build

            if launcher := build():
                Kernel.__call__ = launcher.method  # type: ignore[method-assign]
                self.launcher = launcher
        return self.launcher


_native = _Native()


def _interface(signature: Signature) -> object:
    parameters = [(p.type, p.default is None) for p in signature.parameters]
    return parameters, signature.templates, signature.result
