"""FLOPs and bytes from shapes and dtypes.

A multiply-add is 2 FLOPs. Bytes are each input read once and the output written once, so they are a floor.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Callable
from typing import NamedTuple

from envprof.tracefile.inputs import Inputs, Shape, element_bytes


class Count(NamedTuple):
    flops: int
    size_bytes: int
    is_matrix: bool = False  # a product, convolution or attention, which are what MFU counts


Formula = Callable[[Inputs], Count | None]

POINTWISE = frozenset(
    """
    add sub rsub mul div true_divide neg abs pow sqrt rsqrt exp expm1 log log1p log2 sin cos sinc tanh
    sigmoid erf reciprocal clamp clamp_min clamp_max maximum minimum where masked_fill lerp addcmul
    addcdiv relu gelu silu elu mish leaky_relu softplus hardtanh hardswish hardsigmoid threshold sign
    sgn floor round eq ne lt le gt ge isnan bitwise_and bitwise_or bitwise_not logical_not
    native_dropout threshold_backward gelu_backward silu_backward tanh_backward sigmoid_backward
    elu_backward leaky_relu_backward softplus_backward hardtanh_backward hardswish_backward
    native_dropout_backward mse_loss_backward
    """.split()  # noqa: SIM905
)
REDUCTIONS = frozenset("sum mean amax amin max min argmax var std norm linalg_vector_norm prod".split())  # noqa: SIM905
# FLOPs for each element, and how many tensors of the input's size are read or written.
_BY_ELEMENT = {
    "native_layer_norm": (5, 2),
    "native_layer_norm_backward": (8, 3),
    "native_group_norm": (5, 2),
    "native_group_norm_backward": (8, 3),
    "native_batch_norm": (5, 2),
    "cudnn_batch_norm": (5, 2),
    "miopen_batch_norm": (5, 2),
    "native_batch_norm_backward": (8, 3),
    "cudnn_batch_norm_backward": (8, 3),
    "miopen_batch_norm_backward": (8, 3),
    "_fused_rms_norm": (4, 2),
    "_fused_rms_norm_backward": (6, 3),
    "_softmax": (5, 2),
    "_log_softmax": (5, 2),
    "_softmax_backward_data": (4, 3),
    "_log_softmax_backward_data": (4, 3),
    "cumsum": (1, 2),
    "copy_": (0, 2),
    "fill_": (0, 1),
    "zero_": (0, 1),
}
_ATTENTION = re.compile(r"_scaled_dot_product_(flash|efficient|cudnn)_attention(_for_cpu)?(_backward)?")
# The position of `is_causal`, forward and backward.
_CAUSAL_AT = {"flash": (4, 11), "efficient": (6, 11), "cudnn": (6, 14), "for_cpu": (4, 7)}


_LOGICAL = {"__and__": "bitwise_and", "__or__": "bitwise_or"}


@functools.lru_cache(4096)
def base_name(name: str) -> str:
    """Without the namespace, or the mark of an operator that works in place."""
    name = name.removeprefix("aten::")
    return _LOGICAL.get(name) or name.removesuffix("_")


def broadcast(*shapes: Shape) -> Shape:
    columns = itertools.zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1)
    return tuple(reversed([max(sizes) for sizes in columns]))


def product_sizes(name: str, inputs: Inputs) -> tuple[int, int, int, int] | None:
    """The batch, M, K and N of a matrix product."""
    first = _PRODUCTS.get(name.removeprefix("aten::"))
    if first is None:
        return None
    left, right = inputs.shape(first), inputs.shape(first + 1)
    if not left or not right:
        return None
    batch, rows, inner = (1, 1, *left)[-3:]
    return batch, rows, inner, right[-1] if len(right) > 1 else 1


# The position of the left operand. An argument before it is added to the result.
_PRODUCTS = {
    "mm": 0,
    "bmm": 0,
    "mv": 0,
    "dot": 0,
    "_int_mm": 0,
    "_scaled_mm": 0,
    "addmm": 1,
    "addmm_": 1,
    "baddbmm": 1,
    "addmv": 1,
    "_addmm_activation": 1,
}


def _product(name: str, inputs: Inputs) -> Count | None:
    if (sizes := product_sizes(name, inputs)) is None:
        return None
    batch, rows, inner, columns = sizes
    first, result = _PRODUCTS[name], batch * rows * columns
    elements = sum(map(inputs.elements, range(first + 2))) + result
    return Count(2 * result * inner + result * first, elements * inputs.element_bytes, True)


def _convolution_flops(source: Shape, weight: Shape, output: Shape, *, transposed: bool) -> int:
    positions = math.prod((source if transposed else output)[2:])
    return 2 * source[0] * positions * math.prod(weight)


def _convolution(inputs: Inputs) -> Count | None:
    source, weight = inputs.shape(0), inputs.shape(1)
    settings = [inputs.value(position) for position in (3, 4, 5)]
    has_settings = all(isinstance(each, list) and each for each in settings)
    if len(source) != len(weight) or len(source) < 3 or not has_settings:
        return None
    strides, paddings, dilations = (each * (len(source) - 2) for each in settings)
    transposed, groups = inputs.value(6) is True, inputs.value(8) or 1
    sizes = [
        (size - 1) * stride - 2 * padding + dilation * (kernel - 1) + 1
        if transposed
        else (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
        for size, kernel, stride, padding, dilation in zip(
            source[2:], weight[2:], strides, paddings, dilations, strict=False
        )
    ]
    output = (source[0], weight[1] * groups if transposed else weight[0], *sizes)
    return convolution_to(output, inputs, transposed=transposed)


def convolution_to(output: Shape, inputs: Inputs, *, transposed: bool) -> Count:
    source, weight = inputs.shape(0), inputs.shape(1)
    elements = sum(map(math.prod, (source, weight, output)))
    flops = _convolution_flops(source, weight, output, transposed=transposed)
    return Count(flops, elements * inputs.element_bytes, True)


def _convolution_backward(inputs: Inputs) -> Count | None:
    output, source, weight = map(inputs.shape, range(3))
    if len(source) < 3 or len(source) != len(weight):
        return None
    mask = inputs.value(10)
    gradients = sum(map(bool, mask[:2])) if isinstance(mask, list) else 2
    flops = _convolution_flops(source, weight, output, transposed=inputs.value(7) is True)
    size_bytes = sum(map(inputs.elements, range(3))) * inputs.element_bytes
    return Count(gradients * flops, gradients * size_bytes, True)


def _attention(match: re.Match[str], inputs: Inputs) -> Count | None:
    """Counts two products in forward and five in backward, but no softmax. Causal attention is halved."""
    is_backward = bool(match[3])
    query, key, value = (inputs.shape(is_backward + position) for position in range(3))
    if not len(query) == len(key) == len(value) == 4:
        return None
    scores = math.prod(query[:3]) * key[2]
    flops = 2 * scores * (3 * query[3] + 2 * value[3] if is_backward else query[3] + value[3])
    is_causal = inputs.value(_CAUSAL_AT["for_cpu" if match[2] else match[1]][is_backward]) is True
    elements = sum(map(math.prod, (query, key, value))) + math.prod(query[:3]) * value[3]
    return Count(flops // (1 + is_causal), elements * (1 + is_backward) * inputs.element_bytes, True)


def _lstm_layer(passes: int, inputs: Inputs) -> Count | None:
    if len(inputs.shape(0)) != 3:
        return None
    weights = inputs.elements(1) + inputs.elements(2)
    flops = 2 * math.prod(inputs.shape(0)[:2]) * weights
    return Count(passes * flops, passes * (inputs.elements(0) + weights) * inputs.element_bytes, True)


def _embedding(inputs: Inputs) -> Count | None:
    table = inputs.shape(0)
    if len(table) != 2:
        return None
    return Count(0, inputs.elements(1) * (8 + 2 * table[1] * inputs.element_bytes))


def _embedding_backward(inputs: Inputs) -> Count | None:
    gradient, rows = inputs.shape(0), inputs.value(2)
    if not gradient or not isinstance(rows, int):
        return None
    return Count(inputs.elements(0), (inputs.elements(0) + rows * gradient[-1]) * inputs.element_bytes)


def _concatenation(inputs: Inputs) -> Count | None:
    elements = sum(map(math.prod, inputs.listed_shapes(0)))
    return Count(0, 2 * elements * inputs.element_bytes) if elements else None


def _pointwise(inputs: Inputs) -> Count:
    result = math.prod(broadcast(*inputs.shapes))
    pairs = zip(inputs.shapes, inputs.dtypes, strict=False)
    read_bytes = sum(math.prod(shape) * (element_bytes(dtype) or 4) for shape, dtype in pairs if shape)
    return Count(result, read_bytes + result * inputs.element_bytes)


_FORMULAS: dict[str, Formula] = {
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "mkldnn_rnn_layer": lambda inputs: _lstm_layer(1, inputs),
    "mkldnn_rnn_layer_backward": lambda inputs: _lstm_layer(2, inputs),
    "embedding": _embedding,
    "embedding_dense_backward": _embedding_backward,
    "cat": _concatenation,
}


def formula_for(operator: str) -> Formula | None:
    """None also for an operator that only passes its work on, such as `aten::linear`."""
    if not operator.startswith("aten::"):
        return None
    name = operator.removeprefix("aten::")
    if name in _PRODUCTS:
        return lambda inputs: _product(name, inputs)
    if match := _ATTENTION.fullmatch(name):
        return lambda inputs: _attention(match, inputs)
    if name in _BY_ELEMENT:
        flops, tensors = _BY_ELEMENT[name]
        return lambda inputs: Count(
            flops * inputs.elements(0), tensors * inputs.elements(0) * inputs.element_bytes
        )
    if name in REDUCTIONS:
        return lambda inputs: Count(inputs.elements(0), inputs.elements(0) * inputs.element_bytes)
    return _pointwise if base_name(name) in POINTWISE else _FORMULAS.get(name)


def is_matrix(operator: str) -> bool:
    name = operator.removeprefix("aten::")
    return (
        name in _PRODUCTS
        or bool(_ATTENTION.fullmatch(name))
        or (name in _FORMULAS and name.startswith(("conv", "mkldnn")))
    )


def count(operator: str, inputs: Inputs) -> Count | None:
    formula = formula_for(operator)
    try:
        found = formula(inputs) if formula and inputs.shapes else None
    except (TypeError, ZeroDivisionError):  # a trace can hold any value
        return None
    return found if found and 0 <= found.flops < 2**80 and 0 <= found.size_bytes < 2**80 else None
