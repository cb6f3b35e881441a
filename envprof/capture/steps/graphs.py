"""CUDA and XPU graphs. What the job calls while it captures one runs only when the graph is replayed."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass

from envprof.capture.steps.rule import StepRule


@dataclass
class Contents:
    """The first optimizer and the first model that were called during a capture."""

    optimizer: Callable[[], object] | None = None
    model: Callable[[], object] | None = None
    grad_enabled: bool = False

    def add_optimizer(self, optimizer: object) -> None:
        self.optimizer = self.optimizer or weakref.ref(optimizer)

    def add_model(self, model: object, grad_enabled: bool) -> None:
        if self.model is None:
            self.model, self.grad_enabled = weakref.ref(model), grad_enabled


_contents: weakref.WeakKeyDictionary[object, Contents] = weakref.WeakKeyDictionary()


def begin_capture(graph: object) -> Contents:
    contents = _contents[graph] = Contents()
    return contents


def holds_whole_step(graph: object) -> bool:
    return graph in _contents and _contents[graph].optimizer is not None


def replay(graph: object, rule: StepRule[object]) -> None:
    """Tells `rule` of the calls that the graph stands for. One with unknown contents counts as a model."""
    contents = _contents.setdefault(graph, Contents())
    if contents.optimizer:
        rule.optimizer_stepped(contents.optimizer() or contents)
    model = contents.model() if contents.model else None
    rule.model_called(contents if model is None else model, contents.grad_enabled, is_model=True)
