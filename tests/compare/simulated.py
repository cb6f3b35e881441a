"""Run folders of a simulated job on a simulated machine, written as capture writes them."""

import itertools

import numpy as np

from envprof.reader.run import RunReader
from envprof.store import activity, records, samples, snapshots, steps
from envprof.store.folder import RunFolder
from envprof.summary import encode
from envprof.summary.run import Window
from envprof.summary.trace import Operator

TRAINING_MS = {"data": 1.2, "forward": 2.4, "backward": 3.4, "optimizer": 2.2, "other": 0.8}
# As measured on a shared host: Python and small operators feel a neighbour most.
SENSITIVITY = {"data": 0.95, "forward": 0.9, "backward": 0.75, "optimizer": 1.25, "other": 1.5}
_MARK_EVERY = 4


class Simulator:
    def __init__(self, root):
        self.root = root
        self.chance = np.random.default_rng(8)
        self._numbers = itertools.count(1)

    def run(self, name=None, *, status="finished", lines=(), rank=None, world_size=None, **settings):
        """Adds a process to the run `name`. `lines` are (phase, line number, samples) in train.py."""
        number = next(self._numbers)
        run = RunFolder(self.root / (name or f"run{number}"))
        folder = run.add_process(f"p{number}")
        described = {"cpu": "A", "torch": "2.6.0", "with_stack": False, "batch_size": 32, "workers": 0}
        described = {key: settings.pop(key, default) for key, default in described.items()}
        start = records.Start(
            run_id=run.path.name,
            parent_run_id=None,
            script="train.py",
            host="host",
            pid=number,
            created_s=0,
            started_us=number,
            device="cpu",
            options={"with_stack": described["with_stack"], "run_id": run.path.name},
            versions={"torch": described["torch"]},
            hardware={"cpu": described["cpu"], "cores": 2},
        )
        peak_bytes = settings.pop("memory", 300_000_000)
        end = records.End(
            status=status, elapsed_ns=1, peak_memory_bytes=peak_bytes, starting_ns=1, saving_ns=1
        )
        placement = records.Placement(rank=rank, world_size=world_size)
        for record in (start, placement, records.Numbering(numbering=0, source="optimizer"), end):
            folder.append(record)
        loader = snapshots.Loader(
            dataset="D",
            batch_size=described["batch_size"],
            workers=described["workers"],
            persistent_workers=False,
            fetches=1,
            steps=1,
        )
        folder.write_snapshot(snapshots.LOADERS, snapshots.Loaders(loaders=[loader], epoch_steps=[]))
        if size := settings.pop("samples", None):
            batches = activity.Batches(batches=[activity.Batch(1, 1, [size, 8], size, None)])
            folder.write_snapshot(activity.BATCHES, batches)
        if world_size:
            unknown = dict.fromkeys(
                ("queued_ns", "throttled_share", "memory_left_bytes", "device_memory_bytes")
            )
            machine = snapshots.Machine(
                cores=2,
                threads=1,
                local_ranks=world_size,
                watched_ns=0,
                long_queues=[],
                memory_limited=False,
                **unknown,
            )
            folder.write_snapshot(snapshots.MACHINE, machine)
        if lines:
            self._write_samples(folder, lines)
        self._write_steps(folder, **settings)
        return run.path

    def _write_samples(self, folder, lines):
        found = samples.Samples(
            frames=[samples.Frame(str(self.root / "train.py"), line, "train") for _, line, _ in lines],
            stacks=[(index,) for index in range(len(lines))],
            times=[
                samples.StackTime(n, p, "ordinary", count, count * 1000)
                for n, (p, _, count) in enumerate(lines)
            ],
            library_paths=[],
        )
        folder.write_snapshot(samples.SNAPSHOT, found)

    def _write_device_steps(self, folder, host_ns, kernels_ns):
        """Returns each step's wait for the device. The device idles only if loading outlasts the kernels."""
        waits_ns = np.maximum(kernels_ns - sum(host_ns.values()), 0)
        timed = [snapshots.DeviceStep.blank(0, index, 1) for index in range(1, len(waits_ns))]
        data, forward = map(snapshots.STEP_PHASES.index, ("data", "forward"))
        for step in timed:
            step.host_ns = [int(host_ns[phase][step.index]) for phase in snapshots.STEP_PHASES]
            step.host_ns[0] += int(waits_ns[step.index])
            step.device_ns[forward] = int(kernels_ns)
            step.device_ns[data] = step.idle_ns[data] = max(sum(step.host_ns) - int(kernels_ns), 0)
        folder.write_snapshot(snapshots.DEVICE_STEPS, timed)
        return waits_ns

    def _write_steps(
        self,
        folder,
        *,
        count=200,
        job_ms=TRAINING_MS,
        times=None,  # the code's factor on each phase, or on all
        waits_ms=None,
        stall=None,  # every how many steps, milliseconds
        neighbour=1.0,  # the machine's slowdown by a neighbour, which the yardstick does not feel
        clock=1.0,  # and by a slower core, which it does
        start_s=0,
        swings=0.015,  # how far the speed wanders in a step
        queued=0.0,  # the share of the time in which others hold the core
        neighbours_share=None,
        helpers=0.0,
        counts_queue=True,
        most_rows=steps.MAX_ROWS,
        recording=1,  # its factor on steps 2 to 4
        evaluation=None,  # every how many steps, milliseconds
        kernels_ms=None,  # of a device that runs behind the host, which waits for it outside the model
    ):
        chance, count = self.chance, count + 1 if count else 0
        swing = np.zeros(count)
        for index in range(1, count):  # neighbouring steps are alike
            swing[index] = 0.95 * swing[index - 1] + chance.normal(0, swings)
        rows = np.zeros(count, steps.ROW)
        spent_ns = {}
        for phase, sensitivity in SENSITIVITY.items():
            factor = times.get(phase, 1) if isinstance(times, dict) else times or 1
            scatter = chance.normal(0, 0.01) + chance.normal(0, 0.04, count)
            machine = clock * (neighbour * np.exp(swing)) ** sensitivity * np.exp(scatter)
            spent_ns[phase] = job_ms.get(phase, 0) * 1e6 * factor * machine
        running_ns = sum(spent_ns.values())
        queued_ns = np.zeros(count)
        for phase in spent_ns:  # a turn of 4 ms falls on whichever phase is running
            lost_ns = chance.poisson(spent_ns[phase] * queued / (1 - queued) / 4e6) * 4e6
            queued_ns += lost_ns
            spent_ns[phase] = spent_ns[phase] + lost_ns + (waits_ms or {}).get(phase, 0) * 1e6
        if stall:
            spent_ns["other"][stall[0] :: stall[0]] += stall[1] * 1e6
        if evaluation:
            spent_ns["forward"][evaluation[0] :: evaluation[0]] += evaluation[1] * 1e6 * clock
            running_ns[evaluation[0] :: evaluation[0]] += evaluation[1] * 1e6 * clock
            rows["flags"][evaluation[0] :: evaluation[0]] = steps.EVALUATION
        if recording > 1:
            rows["flags"][2:5] = steps.RECORDED
            for time_ns in (running_ns, *spent_ns.values()):
                time_ns[2:5] *= recording
        if kernels_ms:
            spent_ns["other"] += self._write_device_steps(folder, spent_ns, kernels_ms * 1e6)
        rows["index"] = rows["last_index"] = np.arange(count)
        rows["count"], rows["flags"][:1] = 1, steps.FIRST
        rows["duration_ns"] = sum(spent_ns.values())
        rows["start_ns"] = np.cumsum(rows["duration_ns"]) - rows["duration_ns"] + start_s * 1e9
        rows["thread_cpu_ns"] = rows["process_cpu_ns"] = running_ns
        for phase in ("data", "forward", "backward", "optimizer"):
            rows[f"{phase}_ns"] = spent_ns[phase]
        steps.append(folder.steps, rows.tobytes(), most_rows)
        totals_ns, watched_ns = np.cumsum(queued_ns), int(rows["duration_ns"].sum())
        seen = snapshots.Noise(
            watched_ns=watched_ns,
            helpers_queued_ns=int(helpers * watched_ns),
            stolen_share=0,
            neighbours_share=queued + helpers if neighbours_share is None else neighbours_share,
            marks=[
                snapshots.Mark(step, int(totals_ns[step - 1]) if counts_queue else None, int(6000 * clock))
                for step in range(1, count + 1, _MARK_EVERY)
            ],
        )
        folder.write_snapshot(snapshots.NOISE, seen)


def keep_summary(run, path, operators=None):
    """Saves the run's summary.json. `operators` are (calls, microseconds[, FLOPs]) by name, for one step."""
    summary = RunReader(RunFolder(run)).summary()
    for process in summary.processes if operators else ():
        process.windows = [Window(name="w", steps=[2, 3], complete=True, in_tables=True, trace=None)]
        process.operators = [
            Operator(
                name=name,
                calls=2 * calls,
                self_cpu_us=2 * us,
                total_cpu_us=2 * us,
                flops=2 * int(sum(flops)) or None,
            )
            for name, (calls, us, *flops) in operators.items()
        ]
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(encode(summary))
    return path
