"""The step rule: which of the job's events end a step."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

PROVISIONAL_AFTER_FORWARDS = 100
# More optimizer steps in a row than any model has parameter groups: the job's work has no hooks.
MAX_REPEATS = 1000

# What an optimizer's step means. The last ends a step too, but also changes what the rule goes by.
ENDS_STEP, PART_OF_STEP, REPEAT, NEW_PATTERN = range(4)

_Reading = TypeVar("_Reading")


class Steps(Protocol[_Reading]):
    def read_clocks(self) -> _Reading:
        """The present moment, for a step that may later turn out to have ended here."""

    def worked_since(self, reading: _Reading | None) -> bool:
        """Whether this thread has had a forward, backward or fetch since `reading`, or else `take_work`."""

    def take_work(self) -> bool:
        """Whether it has had one since the last call."""

    def end_step(self, reading: _Reading, source: str) -> None: ...

    def restart(self, *, from_origin: bool) -> None:
        """Numbers from 0 again. Step 0 begins where the old step 0 did, or else with the next activity."""

    def restart_schedule(self) -> None:
        """The schedule counts from the next step."""


def _nobody() -> None:
    return None


class StepRule(Generic[_Reading]):
    """Callers report only outermost calls that returned normally."""

    def __init__(
        self, setting: str, steps: Steps[_Reading], has_parameters: Callable[[object], bool]
    ) -> None:
        self._setting = setting
        self._steps = steps
        self._has_parameters = has_parameters
        self._counting: str | None = None
        self._optimizer_built = False
        self._model: Callable[[], object] = _nobody
        self._primary: Callable[[], object] = _nobody
        self._others: dict[int, _Reading] = {}  # by id, the optimizers that have stepped since the primary
        self._unclaimed_forwards: list[_Reading] = []
        self._repeats: list[_Reading] = []
        self._joins_repeats = False  # optimizer steps with no work between them are one step
        self.batch_in_use = False
        self.counts_batches = setting == "dataloader"
        self.ignores_models = False  # `model_called` has no more to do

    @property
    def is_steady(self) -> bool:
        """Whether an optimizer has just ended a step, and only an optimizer can end the next."""
        return self._counting == "optimizer" and not self._others and self._setting != "manual"

    def resume(self, *, steps_ended: bool, other_optimizers: dict[int, _Reading]) -> None:
        """Takes over from the fast path, with the optimizers that have stepped since the primary did."""
        if steps_ended:
            self._others.clear()
        self._others.update(other_optimizers)

    def stepping(self) -> object:
        """The optimizer or model that ends the steps, if there is one."""
        primary = self._primary()
        return self._model() if primary is None else primary

    def optimizer_built(self) -> None:
        if self._setting in ("auto", "optimizer") and self._counting != "optimizer":
            if self._counting is None or not self._optimizer_built:
                self._counting = None
                self._unclaimed_forwards.clear()
                self._steps.restart(from_origin=False)
            self._optimizer_built = True

    def judge(self, optimizer: object, again: bool, worked: bool) -> int:
        """What a step of `optimizer` means. Both paths through the hooks ask this, and it changes nothing.

        `again`: it has stepped since the primary did. `worked`: the thread has had a forward, backward or
        fetch since then, or else since the primary stepped.
        """
        primary = self._primary()
        if primary is not optimizer and primary is not None and not again:
            return PART_OF_STEP
        # DeepSpeed's ZeRO, for one, steps its optimizer once for each parameter group.
        if self._joins_repeats and not worked:
            return REPEAT
        return ENDS_STEP if primary is optimizer and worked == self._joins_repeats else NEW_PATTERN

    def optimizer_stepped(self, optimizer: object, compiled: bool = False) -> None:
        """The work before a `compiled` step may have reached no hook."""
        if self._setting not in ("auto", "optimizer"):
            return
        steps, earlier = self._steps, self._others.get(id(optimizer))
        since = earlier if self._primary() is not None else None
        verdict = self.judge(optimizer, earlier is not None, compiled or steps.worked_since(since))
        if verdict == PART_OF_STEP:
            self._others[id(optimizer)] = steps.read_clocks()
            return
        if verdict == REPEAT:
            if since is not None:  # only the primary's repeats could turn out to be steps
                return
            if len(self._repeats) < MAX_REPEATS:
                self._repeats.append(steps.read_clocks())
                return
            for reading in self._repeats:
                steps.end_step(reading, "optimizer")
        if earlier is not None:
            steps.end_step(earlier, "optimizer")
        self._primary = weakref.ref(optimizer)
        self._others.clear()
        self._repeats.clear()
        self._joins_repeats = steps.take_work()
        self._end_step("optimizer")

    def optimizers_stepped(self, optimizers: list[object]) -> None:
        """Optimizers that stepped inside one backward pass, in whatever order the gradients came."""
        primary = self._primary()
        self.optimizer_stepped(next((found for found in optimizers if found is primary), optimizers[0]))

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
            self._unclaimed_forwards.append(self._steps.read_clocks())
            if len(self._unclaimed_forwards) == PROVISIONAL_AFTER_FORWARDS:
                self._counting = "forward"
                for reading in self._unclaimed_forwards:
                    self._steps.end_step(reading, "forward")
                self._unclaimed_forwards.clear()
                self._steps.restart_schedule()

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
            self._steps.restart(from_origin=True)
        self._counting = source
        self._steps.end_step(self._steps.read_clocks(), source)
