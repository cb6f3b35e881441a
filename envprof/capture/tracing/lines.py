"""Follows the lines of a traced step: a range for each, as with `with_stack`, and a clock of its own."""

from __future__ import annotations

import bisect
import collections
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from envprof.capture.annotators.lines import LineRanges
from envprof.capture.compat import autograd_graph
from envprof.capture.compat.dynamo import set_eval_frame, skipped
from envprof.capture.context import Context
from envprof.capture.runtime import interpreter, user_code
from envprof.capture.steps import phases
from envprof.capture.tracing.modules import ModuleStack
from envprof.originals import perf_counter_ns
from envprof.store import traced
from envprof.store.samples import Frame, is_third_party

_MAX_EVENTS = 300_000  # about a third of a second
_MAX_LINES = 2000
# Inside a library that holds the loop, these are followed beside the functions that were already running.
_LIBRARY_FUNCTIONS = ("forward", "training_step", "compute_loss")
# By function: the end of its file's name, and what a call of it means.
_ACTS: dict[str, tuple[tuple[str, ...], traced.Act]] = {
    "__init__": (("torch/nn/modules/module.py",), "build"),
    "load": (("torch/serialization.py",), "load"),
    "load_file": (("safetensors/torch.py",), "load"),
    "from_pretrained": (("",), "load"),
    "register_forward_hook": (("torch/nn/modules/module.py",), "hook"),
    "register_forward_pre_hook": (("torch/nn/modules/module.py",), "hook"),
    "register_full_backward_hook": (("torch/nn/modules/module.py",), "hook"),
    "remove": (("torch/utils/hooks.py",), "unhook"),
    "save": (("torch/serialization.py", "PIL/Image.py", "numpy/lib/_npyio_impl.py"), "save"),
    "save_file": (("safetensors/torch.py",), "save"),
    "savefig": (("matplotlib/figure.py",), "log"),
    "add_histogram": (("writer.py",), "log"),
    "add_image": (("writer.py",), "log"),
    "__getitem__": (("pandas/core/indexing.py",), "row"),
    "_str": (("torch/_tensor_str.py",), "log"),
    "checkpoint": (("torch/utils/checkpoint.py",), "checkpoint"),
    "empty_cache": (("torch/cuda/memory.py",), "empty_cache"),
}
_WATCHED = frozenset({*_ACTS, *_LIBRARY_FUNCTIONS})

Place = tuple[str, int, str]


class TracedLines(LineRanges):
    """Serves one window. `on_return` gets each function's result, and whether it called a module."""

    max_runs = 2000

    def __init__(
        self, context: Context, modules: ModuleStack, on_return: Callable[[object, bool], None]
    ) -> None:
        super().__init__(context)
        self.hook = self._timed_event
        self.chains: list[tuple[Frame, ...]] = []
        self.is_cut = False
        self._modules, self._on_return = modules, on_return
        self._thread = phases.current.thread
        self._numbers: dict[Place, int] = {}
        self._clocks: dict[tuple[int, int, str | None], list[int]] = {}  # time, events and runs
        self._acts: collections.Counter[tuple[traced.Act, int]] = collections.Counter()
        self._clock, self._line = [0, 0, 0], -1
        self._phase: int | None = None  # of the running clock, if that is a line's
        self._since_ns = self._events = 0
        self._entries: dict[int, int] = {}  # by the id of a frame, the module calls before it began
        # The line that was running when autograd's count reached each number.
        self._sequences: list[int] = []
        self._sequence_lines: list[int] = []
        self._holder = _holder_of_library_loop()
        self._outer = set(map(id, interpreter.outwards(sys._getframe()))) if self._holder else set()

    def take_step(self, step: int | None) -> traced.TracedStep:
        clocks, acts, self._clocks, self._acts = self._clocks, self._acts, {}, collections.Counter()
        self._clock, self._phase = [0, 0, 0], None
        self._runs.clear()
        return traced.TracedStep(
            step=step,
            lines=[
                traced.LineClock(line, phases.NAMES[phase], module, *clock)
                for (line, phase, module), clock in clocks.items()
                if line >= 0 and phase != phases.OWN
            ],
            acts=[traced.ActCount(act, line, calls) for (act, line), calls in acts.items() if line >= 0],
        )

    @property
    def chain(self) -> tuple[Frame, ...]:
        return self.chains[self._line] if self._line >= 0 else ()

    def line_of_node(self, sequence: int) -> Frame | None:
        position = bisect.bisect_right(self._sequences, sequence) - 1
        line = self._sequence_lines[position] if position >= 0 else -1
        return self.chains[line][-1] if line >= 0 else None

    def _note(self, message: object) -> None:
        """Nobody asked for this trace, so what it misses is not worth a message."""

    def _follows_frame(self, frame: FrameType) -> bool:
        code = frame.f_code
        if self._follows(code.co_filename):
            return True
        if not self._holder or not is_third_party(code.co_filename):
            return False
        caller = self._running[-1][0] if self._running else None
        is_below_users = (
            caller is not None and id(caller) != self._holder and self._follows(caller.f_code.co_filename)
        )
        return not is_below_users and (
            code.co_name in _LIBRARY_FUNCTIONS or (not caller and id(frame) in self._outer)
        )

    @skipped
    def _timed_event(self, frame: FrameType, event: str, argument: object) -> Any:
        elapsed_ns = perf_counter_ns() - self._since_ns
        # A phase begins just after an event. In backward, the next event may come only at its end.
        if self._phase is not None and self._phase != self._thread.phase:
            self._choose_clock()
        clock = self._clock
        clock[0] += elapsed_ns
        clock[1] += 1
        self._events += 1
        try:
            code = frame.f_code
            is_passed_over = self._is_users.get(code.co_filename) is False and code.co_name not in _WATCHED
            if event == "call" and (is_passed_over or self._thread.busy) and self._events < _MAX_EVENTS:
                self._choose_clock()  # a hook may have entered or left a module
                return None
            compiler = set_eval_frame(None)
            try:
                return self._follow(frame, event, argument, compiler)
            finally:
                set_eval_frame(compiler)
        finally:
            self._since_ns = perf_counter_ns()

    def _follow(self, frame: FrameType, event: str, argument: object, compiler: object) -> Any:
        if self._thread.busy:
            return None
        if self._events >= _MAX_EVENTS:
            self.is_cut = True
            self.window_closing()
            return None
        if event == "call":
            self._note_act(frame)
            if compiler is not None or not self._follows_frame(frame):
                return None
            self._entries[id(frame)] = self._modules.entries
        elif id(frame) == self._holder:
            self._holder = 0
        elif event == "return":
            self._on_return(argument, self._entries.pop(id(frame), None) != self._modules.entries)
        if event != "call":
            self._event(frame, event, argument)
        self._switch(is_run=event == "line")
        return self.hook if event == "call" else None

    def _note_act(self, frame: FrameType) -> None:
        endings, act = _ACTS.get(frame.f_code.co_name) or ((), "build")
        if frame.f_code.co_filename.replace("\\", "/").endswith(endings):
            self._acts[act, self._line] += 1

    @skipped
    def _choose_clock(self) -> None:
        self._phase = self._thread.phase
        key = (self._line, self._phase, self._modules.kind)
        self._clock = self._clocks.get(key) or self._clocks.setdefault(key, [0, 0, 0])

    def _switch(self, *, is_run: bool) -> None:
        self._line = self._number(self._running[-1][0]) if self._running else -1
        self._choose_clock()
        self._clock[2] += is_run
        sequence = autograd_graph.next_sequence()
        if self._sequences[-1:] == [sequence]:
            self._sequence_lines[-1] = self._line
        else:
            self._sequences.append(sequence)
            self._sequence_lines.append(self._line)

    def _number(self, frame: FrameType) -> int:
        place = _place(frame)
        if place not in self._numbers and len(self.chains) < _MAX_LINES:
            self._numbers[place] = len(self.chains)
            self.chains.append(
                tuple(Frame(*_place(each)) for each, _, _ in self._running[-user_code.MAX_CHAIN :])
            )
        return self._numbers.get(place, -1)

    def entered_own_work(self) -> None:
        """Stops the running line's clock until the next event."""
        self._clock[0] += perf_counter_ns() - self._since_ns
        self._clock, self._phase, self._since_ns = [0, 0, 0], None, perf_counter_ns()

    def start(self) -> None:
        self.window_opened("", "scheduled")
        self._switch(is_run=False)
        self._since_ns = perf_counter_ns()


def _place(frame: FrameType) -> Place:
    code = frame.f_code
    return code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name


def _holder_of_library_loop() -> int:
    """The id of the user's innermost frame if it has called a library, as in `trainer.train()`. Else 0.

    It is -1 if the stack has a library's frames and none of the user's.
    """
    in_library = False
    for frame in interpreter.outwards(sys._getframe()):
        if user_code.is_users(frame.f_code.co_filename):
            return id(frame) if in_library else 0
        in_library |= is_third_party(frame.f_code.co_filename)
    return -1 if in_library else 0
