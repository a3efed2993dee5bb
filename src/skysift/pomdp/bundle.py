"""Arrays and numbers that a kernel takes as one pointer.

Numba passes a named tuple as hundreds of scalars, which doubles the time to compile, and its own StructRef needs
reference counts. A bundle instead keeps a row of 64-bit words: each array's address and shape, and each number.
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numba import typeof, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, lower_getattr_generic, models, register_model, unbox
from numba.np.arrayobj import populate_array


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
