"""The size of the batches that the model is given. It reads shapes, so it never waits for a device."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch

from envprof.capture.compat import objects
from envprof.capture.context import Collector, Context, Needs
from envprof.capture.steps.cadence import EARLY_STEPS
from envprof.capture.steps.phases import BACKWARD, FORWARD, MIN_REPEATS, current
from envprof.store import activity

_MAX_BATCHES = 512
_LOOKS_PER_AGE = 20  # in a long job whose batches vary
_LOOKING, _RESTING = Needs("slow_path", [FORWARD, BACKWARD]), Needs("slow_path")


class _Kind(NamedTuple):
    has_embedding: bool
    takes_time_first: bool


class Batches(Collector):
    """Each of a step's passes counts once: the first model call after a backward pass, or after the start."""

    needs = _LOOKING
    file = activity.BATCHES

    def __init__(self, context: Context) -> None:
        self._context = context
        self._batches: list[activity.Batch] = []
        self._batch: activity.Batch | None = None  # of the step in progress
        self._next_step = 0
        self._varies = self._trains = self._evaluates_with_gradients = False
        self._model = 0  # the id of the module that began the step's first pass; -1 if it had no gradients
        self._pass_is_open = False
        self._awaited: tuple[int, int] | None = None  # a thread, and the samples that its call may return
        self._evaluation_size: int | None = None
        self._kinds: dict[int, _Kind] = {}  # by the id of the latest model

    def step_began(self, step: int | None) -> None:
        if step and step < self._next_step and not self._batch:
            return
        if not step:
            self._batches, self._next_step = [], 0
        elif (ended := self._batch) and ended.shape:
            self._keep(ended)
        self._batch, self._model, self._pass_is_open = None, 0, False
        if step is not None and step >= self._next_step:
            gap = 1 if step < EARLY_STEPS else step // _LOOKS_PER_AGE if self._varies else step
            self._batch, self._next_step = activity.Batch(step, gap, [], 0, None), step + gap
        self._context.subscribe(self, _LOOKING if self._batch else _RESTING)
        self._context.wake_at(self, (step or 0) + 1 if self._batch else self._next_step)

    def _keep(self, batch: activity.Batch) -> None:
        self._varies |= bool(self._batches) and self._batches[-1].shape != batch.shape
        if len(self._batches) >= _MAX_BATCHES:
            self._batches = self._batches[::2]
            for kept in self._batches:
                kept.weight *= 2
        self._batches.append(batch)

    def entered(self, phase: int, subject: object) -> None:
        batch = self._batch
        if phase == BACKWARD:
            self._trains, self._pass_is_open = True, False
        elif batch is not None:
            with_gradients = torch.is_grad_enabled()
            if with_gradients and current.thread.repeats >= MIN_REPEATS:
                self._evaluates_with_gradients = True
            if not with_gradients and self._evaluation_size is None:
                shape = objects.first_input(*current.thread.arguments)[0]
                self._evaluation_size = shape[0] if shape else None
            is_due = with_gradients or not self._trains
            if with_gradients and self._model < 0:  # the calls before were a teacher's or a rollout's
                batch.shape, batch.samples, batch.tokens = [], 0, None
                self._model, self._pass_is_open = 0, False
            if is_due and not self._pass_is_open and self._model in (0, id(subject)):
                self._begin_pass(batch, subject, with_gradients)

    def _begin_pass(self, batch: activity.Batch, model: object, with_gradients: bool) -> None:
        shape, is_integer = objects.first_input(*current.thread.arguments)
        if not shape:
            return
        self._model, self._pass_is_open = id(model) if with_gradients else -1, True
        batch.shape = batch.shape or shape
        if is_integer and len(shape) == 2 and self._kind(model).has_embedding:
            batch.tokens = (batch.tokens or 0) + math.prod(shape)
        self._awaited = current.thread.ident, shape[0]

    def _kind(self, model: object) -> _Kind:
        if id(model) not in self._kinds:
            modules = [module for _, module in objects.walk(model)]
            kind = _Kind(
                has_embedding=any(isinstance(module, torch.nn.Embedding) for module in modules),
                takes_time_first=any(vars(module).get("batch_first") is False for module in modules),
            )
            self._kinds = {id(model): kind}
        return self._kinds[id(model)]

    def left(self, phase: int, subject: object, returned: bool) -> None:
        """The input's first dimension is the batch only if the output agrees. A sequence's does not."""
        awaited, batch = self._awaited, self._batch
        if phase != FORWARD or awaited is None or awaited[0] != current.thread.ident:
            return
        self._awaited, size = None, awaited[1]
        if batch is not None and batch.samples is not None:
            output, _ = objects.first_input((current.thread.result,), {})
            agrees = size > 0 and (not output or output[0] % size == 0)
            is_sequence = self._kind(subject).takes_time_first
            batch.samples = batch.samples + size if agrees and not is_sequence else None

    def snapshot(self) -> activity.Batches | None:
        if not self._batches:
            return None
        size = self._evaluation_size if self._trains else None
        return activity.Batches(
            batches=self._batches.copy(),
            evaluation_size=size,
            evaluates_with_gradients=self._evaluates_with_gradients,
        )
