"""What an event says of an operator's arguments."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

_MAX_DIMENSIONS, _MAX_SIZE = 16, 2**40
# Under the names of c10's scalar types and of their C++ types.
_DTYPES = {
    "float64": (8, "double"),
    "float32": (4, "float"),
    "float16": (2, "half"),
    "bfloat16": (2, "bfloat16"),
    "int64": (8, "long,long int,long long,uint64,long unsigned int"),
    "int32": (4, "int,uint32,unsigned int"),
    "int16": (2, "short,short int,uint16,short unsigned int,unsigned short"),
    "int8": (1, "byte,char,signed char,unsigned char"),
    "bool": (1, "bool"),
    "float8": (1, "float8"),
    "complex32": (4, "complexhalf,complex<c10::half>"),
    "complex64": (8, "complexfloat,complex<float>"),
    "complex128": (16, "complexdouble,complex<double>"),
}
_BY_SPELLING = {
    spelling: name for name, (_, spellings) in _DTYPES.items() for spelling in spellings.split(",")
}

Shape = tuple[int, ...]


def dtype_of(written: str) -> str | None:
    """None for what is not a tensor."""
    name = written.lower().removeprefix("c10::")
    return "float8" if name.startswith("float8") else _BY_SPELLING.get(name)


def element_bytes(dtype: str | None) -> int:
    return _DTYPES[dtype][0] if dtype in _DTYPES else 0


class Written(NamedTuple):
    """The JSON of an event's four lists, each with an entry for each argument. Any may be empty."""

    dims: bytes
    types: bytes
    values: bytes
    strides: bytes


class Inputs:
    """An argument that is absent, or is no tensor, has the shape ()."""

    def __init__(self, written: Written, usual_dtype: str | None = None) -> None:
        """`usual_dtype` stands in where the trace has none, as with the legacy profiler."""
        self.written = written
        self._dims = _list(written.dims)
        self.shapes = [_shape(dims) for dims in self._dims]
        self.dtypes = [dtype_of(name) if isinstance(name, str) else None for name in _list(written.types)]
        if not self.dtypes:
            self.dtypes = [usual_dtype if shape else None for shape in self.shapes]

    def shape(self, position: int) -> Shape:
        return self.shapes[position] if position < len(self.shapes) else ()

    def elements(self, position: int) -> int:
        return math.prod(self.shape(position))

    def listed_shapes(self, position: int) -> list[Shape]:
        """Of a list of tensors."""
        dims = self._dims[position] if position < len(self._dims) else None
        return [_shape(each) for each in dims if isinstance(each, list)] if isinstance(dims, list) else []

    def strides(self, position: int) -> Shape:
        every = _list(self.written.strides)
        return _shape(every[position]) if position < len(every) else ()

    def value(self, position: int) -> Any:
        """Of a number, a flag or a list of them. None if the trace lacks it."""
        every = _list(self.written.values)
        try:
            return msgspec.json.decode(str(every[position]).lower())
        except (IndexError, msgspec.DecodeError):
            return None

    @cached_property
    def dtype(self) -> str | None:
        """Of the largest tensor."""
        sized = [
            (math.prod(shape), dtype)
            for shape, dtype in zip(self.shapes, self.dtypes, strict=False)
            if dtype and shape
        ]
        return max(sized, key=lambda pair: pair[0])[1] if sized else None

    @property
    def element_bytes(self) -> int:
        return element_bytes(self.dtype) or 4

    @cached_property
    def largest(self) -> int:
        """The elements of the largest tensor."""
        return max(map(math.prod, self.shapes), default=0)


def _list(text: bytes) -> list[Any]:
    try:
        found = msgspec.json.decode(text) if text else []
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return []
    return found if isinstance(found, list) else []


def _shape(dims: object) -> Shape:
    if not isinstance(dims, list) or len(dims) > _MAX_DIMENSIONS:
        return ()
    return tuple(dims) if all(type(size) is int and 0 <= size < _MAX_SIZE for size in dims) else ()
