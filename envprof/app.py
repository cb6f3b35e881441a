"""Joins capture to analysis: starts the recording that PROF_OPTIONS asks for, and saves it at exit."""

from __future__ import annotations

import contextlib
import multiprocessing.util
import sys
import zlib
from collections.abc import Callable

from envprof import options
from envprof.capture import children, compat, dispatch, lifecycle
from envprof.capture.collectors import worker_probes
from envprof.capture.compat import machine
from envprof.capture.hooks import endings
from envprof.capture.recording import Recording
from envprof.capture.runtime import interpreter, signals, user_code
from envprof.capture.sigterm import SaveOnSigterm
from envprof.capture.steps import phases
from envprof.isolation import Isolated
from envprof.launch import identity, joining, ray_worker, roles, torch_state
from envprof.messages import Message, internal_error, warn
from envprof.options import runconfig
from envprof.originals import main_thread_id, os, threads, time
from envprof.store.records import EndStatus

_SAVE_WAIT_S = 0.25
_EXIT_WAIT_S = 2.0


class _Job:
    """The recording of this process, from `import torch` or the first hook to the exit."""

    def __init__(self, started_ns: int, exit_hooks: list[Callable[[], None]]) -> None:
        self._exit_hooks = exit_hooks
        self._resolved = options.resolve(os.environ.get("PROF_OPTIONS", ""), machine.detect_device)
        self._started_ns = started_ns
        self._pid = os.getpid()
        self._recording: Recording | None = None
        self._exporting: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
        self._said: list[Message] = []
        self._entry: runconfig.Entry = {}
        self._inherited_group = False
        self._step_after_task = 0
        self._late_start: children.LateStart | None = None
        self._sigterm: SaveOnSigterm | None = None
        self._records = self._resolved.options.start and self._resolved.options.profiler != "passthrough"

    def begin(self, since_ns: int) -> None:
        if roles.is_multiprocessing_child() or ray_worker.is_worker():
            self._wait_for_first_hook()
        else:
            self._start(since_ns, "main")
        if self._records:
            lifecycle.install_hooks()
            lifecycle.after_fork_in_child.append(self._forked)
            self._exit_hooks.append(self._exit)
            endings.install(
                before_exec=lambda: self._finish("finished"),
                before_exit=self._exit_at_once,
                before_sigterm=lambda: self._finish("terminated"),
            )
            if roles.is_multiprocessing_child():
                worker_probes.serve_if_this_becomes_a_worker()

    def _wait_for_first_hook(self) -> None:
        """Most children are workers with nothing to profile. One that trains shows it by reaching a hook."""
        dispatch.start_at_first_hook = self._start_child if self._records else None

    def _forked(self) -> None:
        if self._recording:  # the parent may have changed runs since it made its entry
            entry = self._entry | self._recording.identity.entry()
            runconfig.record(os.environ, entry["pid"], entry)
        self._recording = self._late_start = None
        self._inherited_group = torch_state.distributed_rank() is not None
        self._started_ns = time.time_ns()
        if self._sigterm:
            self._sigterm.remove()
            self._sigterm = None
        self._wait_for_first_hook()

    def _start_child(self, phase: int | None, subject: object) -> None:
        if roles.is_still_starting():
            return
        dispatch.start_at_first_hook = None
        if torch_state.in_loader_worker():
            return
        try:
            if ray_worker.is_worker() and self._pid == os.getpid():
                with Isolated():
                    self._start(time.perf_counter_ns(), "ray")
                endings.after_each_ray_task(self._after_task)
                return
            late_start = self._late_start = self._late_start or self._expect_exit()
            if not late_start.is_due(phase, subject):
                dispatch.start_at_first_hook = self._start_child
                return
            since_ns = time.perf_counter_ns()
            with Isolated():
                self._start(since_ns, "child")
            self._count_missed_call(late_start)
        except Exception as error:
            if interpreter.raised_by_signal_handler(error):
                raise
            warn(internal_error(error))

    def _expect_exit(self) -> children.LateStart:
        """multiprocessing ends its forked children without running exit hooks."""
        raised = roles.watch_child_outcome()
        multiprocessing.util.Finalize(None, lambda: self._exit(raised()), exitpriority=-1000)
        return children.LateStart()

    def _count_missed_call(self, late_start: children.LateStart) -> None:
        """Counts the model call that returned before the recording started as step 0."""
        thread, model = phases.current.thread, late_start.missed_model and late_start.missed_model()
        if self._recording and model is not None and thread.phase == phases.OTHER:
            lifecycle.count_model_call(self._recording, model)

    def _start(self, since_ns: int, role: joining.Role) -> None:
        chosen, messages = self._resolved.options, list(self._resolved.messages)
        ancestors = runconfig.ancestors(os.environ, os.getpid())
        who = None
        if self._records:
            messages += [*compat.missing(), *user_code.find(chosen.user_code or ())]
            if not roles.is_helper(identity.script_name()):
                who, more = joining.identify(chosen, ancestors, self._started_ns, role)
                who.seeks_group &= not self._inherited_group
                messages += more
        self._entry = {
            **chosen.resolved(),
            "pid": os.getpid(),
            "start_time": self._started_ns // 1000,
            "said": list(map(_checksum, messages)),
        }
        runconfig.record(os.environ, os.getpid(), self._entry | (who.entry() if who else {}))
        _announce(messages, ancestors, leads=not (who and who.placement.rank))
        self._said = self._resolved.messages if who and who.placement.rank else messages
        if who is None:
            return
        recording = self._recording = lifecycle.start(chosen, who)
        for message in messages:
            recording.note(message)
        if chosen.export:
            from envprof.export.exports import Exports

            self._exporting = Exports(recording, warn).ending
        if chosen.save_on_sigterm:
            self._arm_sigterm(recording)
        recording.starting_ns = time.perf_counter_ns() - since_ns - recording.saving_ns

    def _after_task(self) -> None:
        """Saves after a Ray task that ran several steps. A task of one step is skipped, to keep it cheap."""
        if (recording := self._recording) and not recording.failed:
            before, self._step_after_task = self._step_after_task, recording.rows.step or 0
            if self._step_after_task > before + 1:
                recording.writer.submit(lambda folder: None, _SAVE_WAIT_S)

    def _exit_at_once(self) -> None:
        """Runs before `os._exit`. The job may be stuck, so it only flushes. A daemon makes its report."""
        if (recording := self._recording) and not recording.failed and recording.writer.active:
            if recording.identity.is_orphan():
                self._finish("finished")
            else:
                recording.writer.await_flush(_EXIT_WAIT_S)

    def _arm_sigterm(self, recording: Recording) -> None:
        if threads.get_ident() == main_thread_id():
            self._sigterm = SaveOnSigterm(lambda: self._finish("terminated"))
        else:
            text = "save_on_sigterm has no effect, because profiling did not start on the main thread."
            recording.note(Message("sigterm-unavailable", text))

    def _exit(self, raised: bool = False) -> None:
        with interpreter.keeping_interrupt_status():
            error = interpreter.uncaught_exception()
            self._finish("failed" if raised or error is not None else "finished", error)

    def _finish(self, status: EndStatus, error: BaseException | None = None) -> None:
        recording, self._recording = self._recording, None
        if late_start := self._late_start:
            self._late_start = None
            late_start.child_ended(trained=phases.current.thread.totals_ns[phases.BACKWARD] > 0)
        if recording is None:
            return
        # Signals wait for the save, except with an upload: that can take a minute, so Ctrl-C must stop it.
        with contextlib.nullcontext() if recording.identity.url else signals.held_back():
            since_ns = time.perf_counter_ns()
            own_ns = recording.starting_ns + recording.saving_ns
            self._save(recording, status, error)
            if late_start:
                children.add_own_time(own_ns + time.perf_counter_ns() - since_ns)
        if self._sigterm:
            self._sigterm.die_if_signalled()
            self._sigterm.remove()

    def _save(self, recording: Recording, status: EndStatus, error: BaseException | None) -> None:
        dispatch.each(lambda each, _: each.refresh_placement())
        lifecycle.finish(recording, status, error)
        thread = phases.current.thread
        thread.busy = True  # a SIGTERM that arrives now waits for the report
        try:
            # A rank whose recording failed still leaves, so that another can be the last.
            if not recording.failed or recording.identity.slot:
                with Isolated(), self._exporting():
                    _publish(recording, self._said, status)
        except Exception as failure:
            if interpreter.raised_by_signal_handler(failure):
                raise
            if not recording.failed:
                warn(internal_error(failure))
        finally:
            thread.busy = False


def _checksum(message: Message) -> int:
    return zlib.crc32(message.text.encode(errors="replace"))


def _announce(messages: list[Message], ancestors: list[runconfig.Entry], *, leads: bool) -> None:
    """The first rank prints what no ancestor has printed. The other ranks' messages are in the report."""
    stops = bool(messages) and options.strict(os.environ)
    said = [each for entry in ancestors if isinstance(entry.get("said"), list) for each in entry["said"]]
    for message in messages:
        if stops or (leads and _checksum(message) not in said):
            warn(message)
    if stops:
        warn(Message("strict-stop", "stopping, because PROF_STRICT is set."))
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os._exit(2)  # SystemExit could be caught around the job's import, or end only a thread


def _publish(recording: Recording, said: list[Message], status: EndStatus) -> None:
    folder, who = recording.writer.folder, recording.identity
    if who.is_orphan():
        who.parent_reports = False
    if folder or who.slot or who.run.exists():
        from envprof.finish.ending import Ending

        ending = Ending(who, quiet=recording.options.quiet, said=said)
        ending.end(None if recording.failed else folder, crashed=status != "finished")
    elif recording.missed_operators:
        text = "nothing was recorded: the job started a thread, and then took no step and called no module."
        warn(Message("nothing-recorded", text))


def start(started_ns: int, since_ns: int, exit_hooks: list[Callable[[], None]]) -> None:
    """`started_ns` is the bootstrap's Unix time. `since_ns` is the performance counter before this import."""
    _Job(started_ns, exit_hooks).begin(since_ns)
