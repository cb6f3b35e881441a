"""Looks at small samples of a traced step's tensors: for padding, denormals and repeated results.

A sample is copied on its own device, which neither waits nor touches autograd or a random generator. It is
read when the window closes.
"""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import torch
from numpy.typing import NDArray

from envprof.capture.compat import objects
from envprof.capture.steps.phases import Arguments
from envprof.store import traced
from envprof.store.samples import Frame

_ELEMENTS = 1024
_MAX_ROWS, _MAX_LENGTH = 64, 16_384
_MIN_LENGTH = 8
_MAX_SAMPLES = 64  # of each kind
_IGNORED_LABEL = -100
_LOSSES = (torch.nn.CrossEntropyLoss, torch.nn.NLLLoss)

Chain = tuple[Frame, ...]


class _Sample(NamedTuple):
    values: torch.Tensor
    chain: Chain
    name: str = ""


class ValueSamples:
    def __init__(self) -> None:
        self._sequences: list[_Sample] = []
        self._labels: list[_Sample] = []
        self._label_count = 0
        self._from_modules: set[Chain] = set()
        self._floats: list[_Sample] = []
        self._results: dict[Chain, dict[int | None, tuple[torch.Size, torch.Tensor]]] = {}  # by step

    def wants_inputs(self, module: object, is_top_level: bool) -> bool:
        return (
            is_top_level
            or isinstance(module, (torch.nn.Embedding, *_LOSSES))
            or len(self._floats) < _MAX_SAMPLES // 2
        )

    def add_inputs(self, module: object, arguments: Arguments, chain: Chain) -> None:
        args, kwargs = arguments
        first = next(objects.tensors_in((kwargs.get("input_ids"), args)), None)
        if len(self._sequences) < _MAX_SAMPLES and _is_plain(first) and _is_padded_kind(first, module):
            rows = first[:_MAX_ROWS, :_MAX_LENGTH]
            self._sequences.append(
                _Sample(rows[:, :, :16].ne(0).any(2) if rows.dim() == 3 else rows.clone(), chain)
            )
        labels = args[1] if isinstance(module, _LOSSES) and len(args) > 1 else kwargs.get("labels")
        if len(self._labels) < _MAX_SAMPLES and _is_plain(labels) and not labels.is_floating_point():
            self._labels.append(_Sample(_spread(labels), chain))
            self._label_count = self._label_count or labels.numel()
        if len(self._floats) < _MAX_SAMPLES // 2:
            self.add_floats(first, f"the input of {objects.class_name(module)}", chain)

    def add_floats(self, tensor: object, name: str, chain: Chain) -> None:
        if (
            len(self._floats) < _MAX_SAMPLES
            and _is_plain(tensor)
            and tensor.is_cpu
            and tensor.dtype is torch.float32
        ):
            self._floats.append(_Sample(_spread(tensor), chain, name))

    def add_result(self, result: object, chain: Chain, step: int | None, has_modules: bool) -> None:
        """Only for a result that `wants_result` has accepted."""
        first = next(objects.tensors_in(result), None)
        if _is_plain(first) and not first.requires_grad:
            self._results.setdefault(chain, {}).setdefault(step, (first.shape, _spread(first)))
            if has_modules:
                self._from_modules.add(chain)

    def wants_result(self, chain: Chain, step: int | None) -> bool:
        if chain in self._results:
            return step not in self._results[chain]
        return len(self._results) < _MAX_SAMPLES

    def statistics(self) -> traced.Values:
        found = traced.Values(labels=self._label_count)
        paddings = [_padding(_read(sample.values), sample.chain) for sample in self._sequences]
        # Token types are padded with the value that they begin with, so the first of the widest is taken.
        found.padding = max(filter(None, paddings), key=lambda padding: padding.length, default=None)
        if self._labels:
            labels = np.concatenate([_read(sample.values) for sample in self._labels])
            found.ignored_share = round(float(np.mean(labels == _IGNORED_LABEL)), 4)
        for sample in self._floats:
            bits = _read(sample.values).view(np.uint32) & 0x7FFFFFFF
            if (share := float(np.mean((bits > 0) & (bits < 0x800000)))) > found.denormal_share:
                found.denormal_share = share
                found.denormals_in, found.denormals_chain = sample.name, sample.chain
        found.constants = self._constants()
        return found

    def _constants(self) -> list[Chain]:
        """A model's constant result counts only if another changes. Else the job's input may be constant."""
        same, changes = [], False
        for chain, by_step in self._results.items():
            first, *later = (_read(sample) for _, sample in by_step.values())
            is_equal = len({shape for shape, _ in by_step.values()}) == 1
            is_equal &= all(np.array_equal(first, other) for other in later)
            changes |= not is_equal and chain in self._from_modules
            # A sample of equal values may have missed all that changes.
            if later and is_equal and (first != first[0]).any():
                same.append(chain)
        return [chain for chain in same if changes or chain not in self._from_modules]


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """No mode, profiler or autograd sees the operators in this block, and their failure is ignored."""
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._AutoDispatchBelowAutograd(),
        contextlib.suppress(RuntimeError, TypeError),
    ):
        torch._C._autograd._enable_record_function(False)
        try:
            yield
        finally:
            torch._C._autograd._enable_record_function(True)


def _is_plain(tensor: Any) -> TypeGuard[torch.Tensor]:
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_meta or tensor.is_quantized or tensor.is_complex())
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        and tensor.dim() > 0
        and tensor.numel() > 0
    )


def _is_padded_kind(tensor: torch.Tensor, module: object) -> bool:
    """Token ids, or a batch of feature sequences for a layer that says that it takes the batch first."""
    if tensor.dim() == 3:
        return vars(module).get("batch_first") is True and tensor.shape[1] >= _MIN_LENGTH
    return tensor.dim() == 2 and tensor.dtype in (torch.int64, torch.int32) and tensor.shape[1] >= _MIN_LENGTH


def _spread(tensor: Any) -> torch.Tensor:
    """A copy of about `_ELEMENTS` values from all over the tensor."""
    while tensor.numel() > _ELEMENTS:
        longest = max(range(tensor.dim()), key=tensor.size)
        tensor = tensor[(slice(None),) * longest + (slice(None, None, 3),)]
    copy: torch.Tensor = tensor.clone().flatten()
    return copy


def _read(sample: torch.Tensor) -> NDArray[Any]:
    on_host = sample.cpu()
    is_half = on_host.element_size() < 4 and on_host.is_floating_point()
    return (on_host.float() if is_half else on_host).numpy()


def _padding(rows: NDArray[Any], chain: Chain) -> traced.Padding | None:
    """Padding is one value that fills the end of the rows, or their beginning."""
    length, found = rows.shape[1], []
    for ordered in (rows[:, ::-1], rows):
        filler = (
            False if rows.dtype == bool else collections.Counter(ordered[:, 0].tolist()).most_common(1)[0][0]
        )
        is_content = ordered != filler
        if is_content.any(axis=1).all():
            found.append(is_content.argmax(axis=1))
    if not found:
        return None
    padded = max(found, key=np.sum)
    return traced.Padding(
        chain=chain,
        length=length,
        longest=length - int(padded.min()),
        share=round(float(padded.mean()) / length, 4),
    )
