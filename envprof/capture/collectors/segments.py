"""Segments: a new model with a new optimizer, as in each trial of a sweep."""

from __future__ import annotations

import weakref
from collections.abc import Callable

import torch
from msgspec.structs import replace

from envprof.capture.compat import objects
from envprof.capture.context import Collector, Context, Needs
from envprof.capture.steps.phases import FORWARD, OPTIMIZER, current
from envprof.store import activity, steps

MAX_SEGMENTS = 1000


class Segments(Collector):
    file = activity.SEGMENTS

    def __init__(self, context: Context) -> None:
        self.begun: list[activity.Segment] = []
        self.changed = False
        self._context, self._rows = context, context.rows
        self._model: Callable[[], object] = lambda: None  # of the present segment
        # Since the last optimizer's step: the optimizers built, and the first trainable model called.
        self._built: set[int] = set()
        self._called: Callable[[], object] | None = None

    def optimizer_built(self, optimizer: object) -> None:
        self._context.subscribe(self, Needs(phases=[FORWARD, OPTIMIZER]))
        self._built.add(id(optimizer))
        self._called = None

    def step_began(self, step: int | None) -> None:
        if step is None and self.begun:
            self.begun, self.changed = [replace(self.begun[-1], first_step=0)], True

    def entered(self, phase: int, subject: object) -> None:
        is_awaited = phase == FORWARD and self._built and self._called is None
        if is_awaited and torch.is_grad_enabled() and objects.trainable_elements(subject):
            self._called = weakref.ref(subject)

    def left(self, phase: int, subject: object, returned: bool) -> None:
        if phase != OPTIMIZER or not self._built:
            return
        model = self._called() if self._called else None
        is_new = id(subject) in self._built and model is not None and model is not self._model()
        self._built, self._called = set(), None
        self._context.subscribe(self, Collector.needs)
        if is_new and len(self.begun) < MAX_SEGMENTS:
            step = self._rows.step or 0
            self._rows.flags |= steps.SET_UP if step else 0
            segment = activity.Segment(step, objects.class_name(model), objects.trainable_elements(model))
            self.begun = [*(earlier for earlier in self.begun if earlier.first_step < step), segment]
            self._model, self.changed = weakref.ref(model), True
            current.thread.trained_model = id(model)

    def snapshot(self) -> list[activity.Segment]:
        return self.begun
