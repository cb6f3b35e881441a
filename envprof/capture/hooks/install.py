"""Puts the wrappers in place: the patches that last as long as anything is being recorded."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from envprof.capture.compat import cupti, dynamo, kineto, names, objects, pydantic_classes
from envprof.capture.compat.patches import Patches
from envprof.capture.hooks import pickling
from envprof.capture.hooks import wrappers_like_importlib_bootstrap as wrappers
from envprof.capture.steps.phases import BACKWARD, DATA, FORWARD

Wrap = Callable[[wrappers.Function], wrappers.Function]


@dataclass(frozen=True)
class Hooks:
    enter: wrappers.Enter
    leave: wrappers.Leave
    optimizer_built: Callable[[object], None]
    job_profiler_starting: Callable[[bool], None]  # told whether it takes Kineto over
    thread_starting: Callable[[threading.Thread], None]
    capture_starting: Callable[[object], None]  # these three are given the graph
    capture_ending: Callable[[object], None]
    graph_replayed: Callable[[object], None]
    contain: Callable[[Exception], None]

    def before(self, callback: Callable[[Any], None]) -> Wrap:
        return lambda call: wrappers.around(call, before=self._contained(callback))

    def after(self, callback: Callable[[Any], None]) -> Wrap:
        return lambda call: wrappers.around(call, after=self._contained(callback))

    def _contained(self, callback: Callable[[Any], None]) -> wrappers.Function:
        @dynamo.unseen
        def call(subject: object) -> None:
            try:
                callback(subject)
            except Exception as error:
                self.contain(error)

        return call


installed: Hooks | None = None


def install(hooks: Hooks) -> Patches:
    global installed
    installed = hooks
    patches = Patches()
    pydantic_classes.make_inspectable(patches)
    if not names.has("dynamo"):
        return patches

    def time_as(phase: int) -> Wrap:
        return lambda call: wrappers.phase(call, phase, hooks.enter, hooks.leave)

    stock_call = torch.nn.Module.__call__
    module_call = pickling.by_name(time_as(FORWARD)(stock_call), torch.nn.Module, "__call__")
    patches.set(torch.nn.Module, "__call__", module_call)
    for module in dynamo.modules_that_remember(stock_call):
        patches.set(module, "unpatched_nn_module_call", module_call)
    if names.has("backward"):
        patches.wrap(torch.autograd, "_engine_run_backward", time_as(BACKWARD))
    if names.has("loader"):
        patches.wrap(torch.utils.data.DataLoader, "__iter__", time_as(DATA))
        patches.wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", time_as(DATA))
    for graph in filter(None, map(names.find, ("cuda.CUDAGraph", "xpu.XPUGraph"))):
        patches.wrap(graph, "capture_begin", hooks.after(hooks.capture_starting))
        patches.wrap(graph, "capture_end", hooks.before(hooks.capture_ending))
        patches.wrap(graph, "replay", lambda call: hooks.after(hooks.graph_replayed)(time_as(FORWARD)(call)))
    if names.has("optimizer"):
        _hook_optimizers(patches, hooks)
    if names.has("safe-windows"):
        _hook_job_profilers(patches, hooks)
        patches.wrap(threading.Thread, "start", hooks.before(hooks.thread_starting))
    return patches


def _hook_job_profilers(patches: Patches, hooks: Hooks) -> None:
    """No one function starts every kind of profiler; together these do."""

    def preparing(_: object) -> None:
        kineto.job_has_kineto = True
        hooks.job_profiler_starting(True)
        kineto.cancel_prepared()
        cupti.allow_attaching_again()

    def stopped(_: object) -> None:
        kineto.job_has_kineto = False

    def starts(_: object) -> None:
        hooks.job_profiler_starting(False)
        kineto.withdraw_announcement()  # the flag is the job's now, even if our window did not close
        cupti.note_attached(by_job=True)

    starting = hooks.before(starts)
    patches.wrap(torch.autograd.profiler, "_prepare_profiler", hooks.before(preparing))
    patches.wrap(torch.autograd.profiler, "_run_on_profiler_start", starting)
    patches.wrap(torch.autograd.profiler, "_run_on_profiler_stop", hooks.before(stopped))
    with contextlib.suppress(ImportError):
        import torch.autograd.profiler_legacy as legacy

        if hasattr(legacy, "_enable_profiler_legacy"):
            patches.wrap(legacy, "_enable_profiler_legacy", starting)


def _hook_optimizers(patches: Patches, hooks: Hooks) -> None:
    ours: weakref.WeakSet[wrappers.Function] = weakref.WeakSet()

    def hook_step(owner: Any, subject: wrappers.Function | None = None) -> None:
        step = pickling.by_value(
            wrappers.optimizer_step(owner.step, hooks.enter, hooks.leave, subject), owner.step
        )
        if subject is None and owner.__module__.startswith("torch.optim."):
            patches.set(owner, "step", step)
        else:  # `patches` would keep it alive
            owner.step = step
        ours.add(step)

    @dynamo.unseen
    def built(optimizer: Any) -> None:
        if type(optimizer).step not in ours:
            hook_step(type(optimizer))
        hooks.optimizer_built(optimizer)

    stock = torch.optim.Optimizer._patch_step_function
    announcing = pickling.by_value(wrappers.around(stock, after=built), stock)
    patches.set(torch.optim.Optimizer, "_patch_step_function", announcing)

    # Optimizers built before envprof started. A learning-rate scheduler has given some a `step` of their own.
    hooked = [
        kind for kind in objects.subclasses(torch.optim.Optimizer) if getattr(kind.step, "hooked", False)
    ]
    for kind in hooked:
        if kind.step not in ours:
            hook_step(kind)
    for optimizer in objects.instances(hooked):
        if "step" in vars(optimizer):
            hook_step(optimizer, weakref.ref(optimizer))
