"""The step rule: which of the job's events end a step."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

PROVISIONAL_AFTER_FORWARDS = 100
# More optimizer steps in a row than any model has parameter groups: the job's work has no hooks.
MAX_REPEATS = 1000

_Mark = TypeVar("_Mark")


class Ledger(Protocol[_Mark]):
    def mark(self) -> _Mark:
        """The present moment, for a step that may later turn out to have ended here."""

    def worked_since(self, mark: _Mark | None) -> bool:
        """Whether this thread has had a forward, backward or fetch since `mark`, or else `take_work`."""

    def take_work(self) -> bool:
        """Whether it has had one since the last call."""

    def end_step(self, mark: _Mark, source: str) -> None: ...

    def restart(self, *, from_origin: bool) -> None:
        """Numbers from 0 again. Step 0 begins where the old step 0 did, or else with the next activity."""

    def restart_schedule(self) -> None:
        """The schedule counts from the next step."""


def _nobody() -> None:
    return None


class StepRule(Generic[_Mark]):
    """Callers report only outermost calls that returned normally."""

    def __init__(self, setting: str, ledger: Ledger[_Mark], has_parameters: Callable[[object], bool]) -> None:
        self._setting = setting
        self._ledger = ledger
        self._has_parameters = has_parameters
        self._counting: str | None = None
        self._optimizer_built = False
        self._model: Callable[[], object] = _nobody
        self._lead: Callable[[], object] = _nobody
        self.challengers: dict[int, _Mark] = {}  # by id, the optimizers that have stepped since the lead
        self._unclaimed_forwards: list[_Mark] = []
        self._repeats: list[_Mark] = []
        self.joins_repeats = False  # optimizer steps with no work between them are one step
        self.batch_in_use = False
        self.counts_batches = setting == "dataloader"
        self.ignores_models = False  # `model_called` has no more to do

    def steady_lead(self) -> Callable[[], object] | None:
        """A reference to the lead optimizer, if its next step would do nothing but end a step."""
        steady = self._counting == "optimizer" and not self.challengers
        return self._lead if steady and self._setting != "manual" else None

    def stepping(self) -> object:
        """The optimizer or model that ends the steps, if there is one."""
        lead = self._lead()
        return self._model() if lead is None else lead

    def optimizer_built(self) -> None:
        if self._setting in ("auto", "optimizer") and self._counting != "optimizer":
            if self._counting is None or not self._optimizer_built:
                self._counting = None
                self._unclaimed_forwards.clear()
                self._ledger.restart(from_origin=False)
            self._optimizer_built = True

    def optimizer_stepped(self, optimizer: object, compiled: bool = False) -> None:
        """The work before a `compiled` step may have reached no hook."""
        if self._setting not in ("auto", "optimizer"):
            return
        lead = self._lead()
        if self.joins_repeats and not compiled and self._is_repeat(optimizer, lead):
            return
        if lead is not optimizer:
            if lead is not None and id(optimizer) not in self.challengers:
                self.challengers[id(optimizer)] = self._ledger.mark()
                return
            if id(optimizer) in self.challengers:
                self._ledger.end_step(self.challengers[id(optimizer)], "optimizer")
            self._lead = weakref.ref(optimizer)
        self.challengers.clear()
        self._repeats.clear()
        self.joins_repeats = self._ledger.take_work()
        self._end_step("optimizer")

    def _is_repeat(self, optimizer: object, lead: object) -> bool:
        """DeepSpeed's ZeRO, for one, steps its optimizer once for each parameter group."""
        if lead is not None and lead is not optimizer:
            mark = self.challengers.get(id(optimizer))
            return mark is not None and not self._ledger.worked_since(mark)
        if self._ledger.worked_since(None):
            return False
        if len(self._repeats) < MAX_REPEATS:
            self._repeats.append(self._ledger.mark())
            return True
        for mark in self._repeats:
            self._ledger.end_step(mark, "optimizer")
        return False

    def optimizers_stepped(self, optimizers: list[object]) -> None:
        """Optimizers that stepped inside one backward pass, in whatever order the gradients came."""
        lead = self._lead()
        self.optimizer_stepped(next((found for found in optimizers if found is lead), optimizers[0]))

    def model_called(self, module: object, grad_enabled: bool, is_model: bool = False) -> None:
        if self._setting not in ("auto", "forward") or self._counting == "optimizer":
            self.ignores_models = True
            return
        if self._model() is None and (is_model or self._has_parameters(module)):
            self._model = weakref.ref(module)
        if self._model() is not module:
            return
        if self._counting == "forward" or not self._optimizer_built:
            self._end_step("forward")
        elif not grad_enabled:
            self._unclaimed_forwards.append(self._ledger.mark())
            if len(self._unclaimed_forwards) == PROVISIONAL_AFTER_FORWARDS:
                self._counting = "forward"
                for mark in self._unclaimed_forwards:
                    self._ledger.end_step(mark, "forward")
                self._unclaimed_forwards.clear()
                self._ledger.restart_schedule()

    def batch_delivered(self) -> None:
        self.batch_in_use = self.counts_batches

    def batch_finished(self) -> None:
        """The job asks for the next batch, or ends."""
        if self.batch_in_use:
            self.batch_in_use = False
            self._end_step("dataloader")

    def manual_step(self) -> None:
        self._setting = "manual"
        self.batch_in_use = self.counts_batches = False
        self._end_step("manual")

    def _end_step(self, source: str) -> None:
        if self._counting not in (None, source):
            self._ledger.restart(from_origin=True)
        self._counting = source
        self._ledger.end_step(self._ledger.mark(), source)
