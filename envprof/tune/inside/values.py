"""Keeps the first steps' losses, and samples of the model's outputs for a job without a backward pass."""

from __future__ import annotations

import contextlib

import torch

from envprof.capture.compat import objects
from envprof.capture.context import Collector, Context, Needs
from envprof.capture.steps.phases import BACKWARD, FORWARD, OPTIMIZER, OTHER, current
from envprof.tune import protocol
from envprof.tune.inside import seeds

_SAMPLES = 64  # of one tensor
_MAX_VALUES = 512  # of one step


class Values(Collector):
    needs = Needs("every", [FORWARD, BACKWARD])

    def __init__(self, context: Context, steps: int) -> None:
        self._context, self._steps = context, steps
        self._numbering = 0
        self.losses: protocol.Values = {}
        self.outputs: protocol.Values = {}

    def step_began(self, step: int | None) -> None:
        if self._numbering != self._context.rows.numbering:
            self._numbering, self.losses, self.outputs = self._context.rows.numbering, {}, {}
        is_compared = (step or 0) < self._steps
        if is_compared != bool(self.needs.phases):  # the timed steps pay for none of this
            seeds.seed_fetches(is_compared)
            self._context.subscribe(self, Values.needs if is_compared else Needs("every"))

    def entered(self, phase: int, subject: object) -> None:
        """A backward pass inside a model or another pass is a checkpoint's or the compiler's."""
        if phase == BACKWARD and current.thread.phase in (OTHER, OPTIMIZER):
            self._keep(self.losses, subject)

    def left(self, phase: int, subject: object, returned: bool) -> None:
        if phase == FORWARD and not self.losses:
            self._keep(self.outputs, current.thread.result)

    def _keep(self, values: protocol.Values, holder: object) -> None:
        step = self._context.rows.step or 0
        if step >= self._steps or current.thread.graph or len(values.get(step, ())) >= _MAX_VALUES:
            return
        tensor = next(objects.tensors_in(holder), None)
        if tensor is not None and tensor.numel() and not tensor.is_complex():
            # A sparse, nested or sharded tensor cannot be read like this. The results are then unknown.
            with contextlib.suppress(RuntimeError), torch.no_grad():
                flat = tensor.detach().reshape(-1)
                samples = flat[:: len(flat) // _SAMPLES | 1][:_SAMPLES].tolist()
                values.setdefault(step, []).extend(map(float, samples))
