"""Joins the parts that follow a traced window, and saves what they found."""

from __future__ import annotations

import collections
import contextlib
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from envprof.capture.compat import autograd_graph, machine, objects
from envprof.capture.context import ALL_PHASES, Collector, Needs, WindowContext
from envprof.capture.runtime import interpreter, user_code
from envprof.capture.steps.phases import BACKWARD, DATA, FORWARD, OPTIMIZER, OWN, current
from envprof.capture.tracing import training, values
from envprof.capture.tracing.lines import TracedLines
from envprof.capture.tracing.modules import ModuleStack
from envprof.originals import perf_counter_ns
from envprof.store import traced
from envprof.store.records import WindowKind
from envprof.store.samples import Frame

_MAX_CALLS = 64
_MAX_OPTIMIZERS = 16
_MAX_PASSES = 4  # whose graphs are walked
_MAX_SAMPLED_WEIGHTS = 12

_Built = list[tuple[weakref.ref[object], tuple[Frame, ...]]]  # optimizers, and the lines that built them


class Tracing(Collector):
    file = traced.SNAPSHOT

    def __init__(self, context: WindowContext) -> None:
        self.changed = False
        self._context = context
        self._windows: list[traced.TracedWindow] = []
        self._open: _OpenWindow | None = None
        self._built: _Built = []

    def optimizer_built(self, optimizer: object) -> None:
        alive = [(reference, chain) for reference, chain in self._built if reference() is not None]
        self._built = [*alive[-1024:], (weakref.ref(optimizer), user_code.chain(sys._getframe()))]

    def window_opened(self, name: str, kind: WindowKind) -> None:
        if kind == "traced":
            self._context.subscribe(self, Needs("slow_path", ALL_PHASES, modules=True))
            self._open = _OpenWindow(self._context, name, self._built)

    def _on_this_thread(self) -> _OpenWindow | None:
        return self._open if self._open and self._open.thread is current.thread else None

    def entered(self, phase: int, subject: object) -> None:
        if window := self._on_this_thread():
            window.entered(phase, subject)

    def left(self, phase: int, subject: object, returned: bool) -> None:
        if window := self._on_this_thread():
            window.left(phase)

    def module_entered(self, module: object) -> None:
        if window := self._on_this_thread():
            window.module_entered(module, is_top_level=False)

    def module_left(self, module: object) -> None:
        if window := self._on_this_thread():
            window.modules.leave()

    def step_began(self, step: int | None) -> None:
        if (window := self._on_this_thread()) and step != window.step:
            window.end_step()

    def window_closing(self) -> None:
        window, self._open = self._open, None
        if window:
            self._context.subscribe(self, Needs())
            found = window.close(keeps=not self._context.failed)
            self._windows, self.changed = [*self._windows, found], True

    def snapshot(self) -> list[traced.TracedWindow]:
        return self._windows


class _OpenWindow:
    """The first step's graph and settings are inspected. Values are sampled in both."""

    def __init__(self, context: WindowContext, name: str, built: _Built) -> None:
        self.thread, self.step = current.thread, context.rows.step
        self.modules = ModuleStack(context.options)
        self._context, self._built = context, built.copy()
        self._found = traced.TracedWindow(name=name, numbering=context.rows.numbering)
        self._values = values.ValueSamples()
        self._models: list[weakref.ref[object]] = []
        self._calls: list[tuple[traced.ModelCall, range]] = []  # with the sequence numbers of their nodes
        self._call: tuple[traced.ModelCall, int] | None = None
        self._passes = 0
        self._awaits_autocast = True
        # Those of the latest pass, by their optimizers' ids.
        self._gradients: dict[int, traced.UnusedGradients] = {}
        self._pass_is_used = False
        began = context.rows.began
        self._began_late = began is None or began.totals_ns[DATA:OWN] != self.thread.totals_ns[DATA:OWN]
        self._stepped: set[int] = set()
        self._lines = TracedLines(context, self.modules, self._returned)
        self._lines.start()

    @property
    def _is_first_step(self) -> bool:
        return not self._found.steps

    @contextlib.contextmanager
    def _inspecting(self) -> Iterator[None]:
        """The block counts as envprof's own time, and the tracer does not see it."""
        hook, was_busy, self.thread.busy = sys.gettrace(), self.thread.busy, True
        previous = self.thread.switch(OWN, began_ns := perf_counter_ns())
        self._lines.entered_own_work()
        if hook is self._lines.hook:
            sys.settrace(None)
        try:
            with values.unobserved():
                yield
        finally:
            self.thread.switch(previous, now_ns := perf_counter_ns())
            if previous != OWN:
                self._context.saving_ns += now_ns - began_ns
            if hook is self._lines.hook:
                sys.settrace(hook)
            self.thread.busy = was_busy

    def _may_copy(self) -> bool:
        return not machine.capturing_graph(self._context.options.device)

    def entered(self, phase: int, subject: object) -> None:
        self._lines.entered(phase, subject)
        if self._is_first_step and phase in (FORWARD, BACKWARD, OPTIMIZER):
            with self._inspecting():
                if phase == FORWARD:
                    self._model_entered(subject)
                elif phase == BACKWARD:
                    self._before_backward(subject)
                else:
                    self._before_update(subject)
        self.modules.enter_phase(phase)
        if not self._is_first_step and self._gradients and phase in (FORWARD, OPTIMIZER):
            # The primary optimizer ends the step, so the others may step just after it.
            self._gradients.pop(id(subject), None)
            if phase == FORWARD:
                self._settle_gradients()
        if phase == FORWARD:
            self.module_entered(subject, is_top_level=True)

    def left(self, phase: int) -> None:
        if phase == FORWARD:
            self.modules.leave()
            if self._call:
                with self._inspecting():
                    self._model_left(*self._call)
        self.modules.leave_phase()

    def module_entered(self, module: object, *, is_top_level: bool) -> None:
        # Accelerate, and so the Trainer, switches autocast on only inside the model's forward.
        if self._awaits_autocast and self._models and training.autocasts(self._context.options.device):
            self._awaits_autocast = False
            with self._inspecting():
                self._found.settings = training.settings(self._models[-1]())
        if (
            self._is_first_step
            and len(self._calls) < _MAX_CALLS
            and self._values.wants_inputs(module, is_top_level)
            and self._may_copy()
        ):
            with self._inspecting():
                self._values.add_inputs(module, self.thread.arguments, self._chain())
        self.modules.enter(module)

    def _chain(self) -> tuple[Frame, ...]:
        return self._lines.chain or user_code.chain(sys._getframe())

    def _returned(self, result: object, has_modules: bool) -> None:
        """One of the user's functions has returned."""
        chain = self._lines.chain
        if result is None or self.thread.phase == BACKWARD or not self._values.wants_result(chain, self.step):
            return
        if next(objects.tensors_in(result), None) is not None and self._may_copy():
            try:
                with self._inspecting():
                    self._values.add_result(result, chain, self.step, has_modules)
            except Exception as error:  # the tracer would pass it on to the job
                if interpreter.raised_by_signal_handler(error):
                    raise
                self._context.fail(error)

    def _model_entered(self, model: object) -> None:
        if not isinstance(model, torch.nn.Module) or len(self._calls) >= _MAX_CALLS:
            return
        if all(known() is not model for known in self._models):
            self._models.append(weakref.ref(model))
            if self._found.settings.dtype is None:
                self._found.settings = training.settings(model)
            weights = objects.parameters(model)
            for weight in weights[:: len(weights) // _MAX_SAMPLED_WEIGHTS + 1]:
                self._values.add_floats(weight, f"the weights of {objects.class_name(model)}", self._chain())
        call = traced.ModelCall(
            chain=self._chain(),
            kind=objects.class_name(model),
            shape=objects.first_input(*self.thread.arguments)[0],
            reduces=vars(model).get("require_backward_grad_sync") if torch.is_grad_enabled() else None,
        )
        self._call = call, autograd_graph.next_sequence()

    def _model_left(self, call: traced.ModelCall, first: int) -> None:
        self._call = None
        self._calls.append((call, range(first, autograd_graph.next_sequence())))
        outputs = [tensor for tensor in objects.tensors_in(self.thread.result) if autograd_graph.root(tensor)]
        call.builds_graph = bool(outputs) and torch.is_grad_enabled()
        if call.builds_graph and len(self._calls) <= _MAX_PASSES and not self._optimizers():
            memory = training.tensor_memory(
                self._parameters(), [], autograd_graph.nodes(outputs), self._lines.line_of_node
            )
            call.saved_bytes = memory.activations_bytes or 0
        if not call.builds_graph and not self._optimizers() and self._found.memory is None:
            self._found.memory = training.tensor_memory(self._parameters(), [])

    def _optimizers(self) -> list[object]:
        return [optimizer for reference, _ in self._built if (optimizer := reference()) is not None]

    def _parameters(self) -> list[torch.Tensor]:
        return [weight for model in self._models for weight in objects.parameters(model())]

    def _before_backward(self, roots: Any) -> None:
        self._passes += 1
        self._found.settings.anomaly_detection |= torch.is_anomaly_enabled()
        if self._passes > _MAX_PASSES:
            for call, _ in self._calls:
                call.has_backward = True
            return
        nodes = autograd_graph.nodes(objects.tensors_in(roots))
        sequences = set(map(autograd_graph.sequence, nodes))
        for call, made in self._calls:
            call.has_backward |= len(nodes) >= autograd_graph.MAX_NODES or not sequences.isdisjoint(made)
        self._settle_gradients()
        self._gradients = training.gradients_of(nodes, self._optimizers(), self._chain())
        if unheld := self._gradients.pop(0, None):
            self._found.unused_gradients.append(unheld)
        self._note_memory(
            training.tensor_memory(self._parameters(), self._optimizers(), nodes, self._lines.line_of_node)
        )

    def _settle_gradients(self) -> None:
        """Gradients were wasted if another optimizer has used the latest pass, and theirs has not."""
        if self._pass_is_used:
            self._found.unused_gradients += self._gradients.values()
        self._gradients, self._pass_is_used = {}, False

    def _before_update(self, optimizer: object) -> None:
        self._pass_is_used |= self._gradients.pop(id(optimizer), None) is not None
        if id(optimizer) in self._stepped or len(self._stepped) >= _MAX_OPTIMIZERS:
            return
        self._stepped.add(id(optimizer))
        chain = next((chain for reference, chain in self._built if reference() is optimizer), None)
        if chain is None:  # it was built before the recording began
            self._built.append((weakref.ref(optimizer), ()))
        self._found.optimizers.append(training.optimizer_use(optimizer, chain or ()))
        self._note_memory(training.tensor_memory(self._parameters(), self._optimizers()))
        states = objects.optimizer_states(optimizer)
        for state in states[:: len(states) // 4 + 1]:
            for tensor in objects.tensors_in(state):
                self._values.add_floats(tensor, f"the state of {type(optimizer).__name__}", self._chain())

    def _note_memory(self, memory: traced.TensorMemory) -> None:
        before = self._found.memory
        if before is None or memory.total_bytes > before.total_bytes:
            self._found.memory = memory
            memory.by_line = memory.by_line or (before.by_line if before else [])

    def end_step(self) -> None:
        step = self._lines.take_step(self.step)
        is_late = self._is_first_step and self._began_late
        step.is_whole = self._context.rows.step != self.step and not self._lines.is_cut and not is_late
        step.module_calls, self.modules.calls = dict(self.modules.calls), collections.Counter()
        self._found.steps.append(step)
        self.step = self._context.rows.step

    def close(self, *, keeps: bool) -> traced.TracedWindow:
        self._lines.window_closing()
        self.modules.close()
        if keeps:  # not in a forked child, which must leave the device alone
            self.end_step()
            self._found.chains, self._found.calls = self._lines.chains, [call for call, _ in self._calls]
            with values.unobserved():
                self._found.values = self._values.statistics()
        return self._found
