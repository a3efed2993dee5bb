"""Compiling kernels with Numba: a cache that is never stale, and a cheap way to pass many arrays.

This module and `simd` hold all that rests on Numba's internals, and are why pyproject.toml bounds its version.
"""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from numbers import Number
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numba
import numpy as np
from numba import typeof, types
from numba.core.caching import FunctionCache
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    is_jitted,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)
from numba.np.arrayobj import populate_array

from skysift import simd

# Numba compiles into a kernel the kernels that it calls and the constants that it reads, but renews its cache only
# when the kernel's own file changes. Here the cache is stamped with all of those.


def _file_digest(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


_CODE_GENERATORS = _file_digest(__file__) + _file_digest(simd.__file__)


def njit(*, cache: bool = False, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator like `numba.njit(...)`. Every kernel must be made by it, whether cached or not."""

    def decorate(function: Callable[..., Any]) -> Any:
        kernel = numba.njit(**options)(function)
        # The file is read at import, since it may have been edited by the time that the kernel is compiled.
        kernel.source_digest = _file_digest(inspect.getfile(function)) + repr(options).encode()
        if cache:
            kernel._cache = _KernelCache(kernel, function)
        return kernel

    return decorate


def was_cached(module: ModuleType) -> bool:
    """Whether any kernel has been compiled into the cache of a module's folder, wherever Numba keeps that."""
    folders = {each.stats.cache_path for each in vars(module).values() if is_jitted(each)} - {None}
    return any(any(Path(folder).glob("*.nbi")) for folder in folders)


class _KernelCache(FunctionCache):
    def __init__(self, kernel: Any, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._kernel = kernel

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba calls this before it compiles or saves anything."""
        digest = hashlib.sha256(_CODE_GENERATORS + b"\0".join(_ingredients(self._kernel, set())))
        # An index of another version is dropped unread, so it does no harm if it names classes that have gone.
        self._cache_file._version = numba.__version__, digest.hexdigest()
        return super().load_overload(signature, context)


def _ingredients(kernel: Any, seen: set[Any]) -> Iterator[bytes]:
    """Yield a kernel's source, its module's named tuples, its constants, and the same of each kernel that it calls."""
    seen.add(kernel)
    yield kernel.source_digest
    names, scope = _names(kernel.py_func.__code__), kernel.py_func.__globals__
    for value in list(scope.values()):
        if isinstance(value, type) and issubclass(value, tuple):
            yield repr(getattr(value, "_fields", ())).encode()
    scopes = [scope, *(vars(scope[name]) for name in names if inspect.ismodule(scope.get(name)))]
    for value in (each[name] for each in scopes for name in names if name in each):
        if is_jitted(value) and value not in seen:
            yield from _ingredients(value, seen)
        elif isinstance(value, np.ndarray):
            yield repr((value.dtype, value.shape)).encode() + value.tobytes()
        elif isinstance(value, Number | str | tuple | types.Type):
            yield repr(value).encode()


def _names(code: CodeType) -> list[str]:
    """Return the globals and attributes that code names, with those of the functions nested in it."""
    nested = (inner for inner in code.co_consts if isinstance(inner, CodeType))
    return [*code.co_names, *(name for inner in nested for name in _names(inner))]


# Arrays and numbers that a kernel takes as one pointer.
#
# Numba unpacks a named tuple into hundreds of scalars at every call, which slows a policy's brief steps, and its own
# StructRef needs reference counts. A bundle instead keeps a row of 64-bit words: each array's address and shape, and
# each number.


@dataclass(frozen=True, eq=False)
class Bundle:
    """The base of frozen dataclasses whose fields are C-contiguous arrays, integers and floats."""

    def __post_init__(self) -> None:
        words, layout = list[int](), []
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, np.ndarray):
                assert value.flags.c_contiguous, field.name
                kind, own = typeof(value), [value.ctypes.data, *value.shape]
            elif isinstance(value, float):
                kind, own = types.float64, [int(np.float64(value).view(np.int64))]
            else:
                kind, own = types.int64, [value]
            layout.append((field.name, kind, len(words)))
            words += own
        row = np.array(words, np.int64)
        kind = _BundleType(type(self).__name__, tuple(layout))
        vars(self).update(_words=row, _address=row.ctypes.data, _numba_type_=kind)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """A copy must take the addresses of its own arrays."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))


class _BundleType(types.Type):
    def __init__(self, name: str, layout: tuple[tuple[str, Any, int], ...]) -> None:
        super().__init__(name)
        self.layout = layout

    @property
    def key(self) -> Any:
        return self.name, self.layout

    def field(self, name: str) -> tuple[Any, int]:
        """Return a field's type and its first word."""
        return next((kind, first) for own, kind, first in self.layout if own == name)


register_model(_BundleType)(models.OpaqueModel)


@unbox(_BundleType)
def _unbox(_: Any, bundle: Any, call: Any) -> NativeValue:
    address = call.pyapi.object_getattr_string(bundle, "_address")
    pointer = call.pyapi.long_as_voidptr(address)
    call.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _Fields(AttributeTemplate):
    key = _BundleType

    def generic_resolve(self, bundle: _BundleType, name: str) -> Any:
        return bundle.field(name)[0]


@lower_getattr_generic(_BundleType)
def _read_field(context: Any, builder: Any, bundle: _BundleType, pointer: Any, name: str) -> Any:
    kind, first = bundle.field(name)

    def word(index: int, llvm_type: Any) -> Any:
        place = builder.gep(pointer, [context.get_constant(types.intp, 8 * (first + index))])
        value = builder.load(builder.bitcast(place, llvm_type.as_pointer()))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if not isinstance(kind, types.Array):
        return word(0, context.get_value_type(kind))
    array, item = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
    shape = [word(1 + axis, context.get_value_type(types.intp)) for axis in range(kind.ndim)]
    strides = [context.get_constant(types.intp, context.get_abi_sizeof(item))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(length, strides[0]))
    populate_array(array, word(0, item.as_pointer()), shape, strides, strides[-1], meminfo=None)
    return array._getvalue()
