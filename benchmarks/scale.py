"""A run of up to 1,024 ranks, merged and rendered: `python -m benchmarks.scale`.

A real job of two gloo ranks, one of them slow to load its data, gives the files. The other ranks are copies
of the one that waits, with their times varied by a few percent. Each size is timed as `envprof report` on a
run with no report yet, so it includes starting Python and writing summary.json, report.txt and report.html.

`--traces` instead times a folder of plain traces on one core and on all.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from envprof.reader.run import read_summary
from envprof.store import records
from envprof.store.folder import ProcessFolder, RunFolder
from envprof.summary import encode

SIZES = (128, 256, 512, 1024)
ROUNDS = 3
MAX_S, MAX_BYTES = 10, 10**9
JOB = """
import os, time
import torch, torch.distributed as dist
from torch import nn

rank = int(os.environ["RANK"])
dist.init_process_group("gloo", init_method=f"file://{__file__}.store", rank=rank, world_size=2)
torch.set_num_threads(1)

class Items(torch.utils.data.Dataset):
    def __len__(self):
        return 800

    def __getitem__(self, index):
        if rank == 1:
            time.sleep(0.01)
        return torch.randn(16, 64)

layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
model = nn.parallel.DistributedDataParallel(nn.TransformerEncoder(layer, 2))
optimizer = torch.optim.AdamW(model.parameters())
for batch in torch.utils.data.DataLoader(Items(), batch_size=4):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
dist.barrier()
dist.destroy_process_group()
"""


def record(scratch: Path, **options: object) -> RunFolder:
    (script := scratch / "job.py").write_text(JOB)
    options |= {"start": True, "quiet": True, "output_path": str(scratch), "run_id": "real"}
    shared = {"PROF_OPTIONS": json.dumps(options), "XDG_STATE_HOME": str(scratch), "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen([sys.executable, script], env=os.environ | shared | {"RANK": n, "WORLD_SIZE": "2"})
        for n in "01"
    ]
    if any([rank.wait() for rank in ranks]):  # noqa: C419 (wait for both)
        raise SystemExit("the job failed")
    return RunFolder(scratch / "real")


def simulate(path: Path, real: list[ProcessFolder], size: int, slow_rank: int) -> RunFolder:
    run, vary = RunFolder(path), random.Random(size)
    for rank in range(size):
        model = real[rank == slow_rank]
        summary, folder = read_summary(model.summary), run.add_process(f"rank{rank}-node{rank // 8}-{rank}")
        process, host = summary.processes[0], f"node{rank // 8}"
        process.rank, process.world_size, process.host, process.path = rank, size, host, folder.relative_path
        pace = process.live.pace
        varied_us = {phase: time_us * vary.gauss(1, 0.03) for phase, time_us in pace.own_us.items()}
        pace.waiting_us = max(pace.step_us - sum(varied_us.values()), 0)
        pace.own_us = varied_us
        summary.findings = [replace(finding, rank=rank) for finding in summary.findings]
        log = model.read_log()
        folder.append(replace(log.start, host=host))
        folder.append(records.Placement(rank=rank, world_size=size))
        folder.append(log.end)
        folder.summary.write_bytes(encode(summary))
    return run


def timed(*words: object, launcher: tuple[str, ...] = ()) -> tuple[float, int]:
    """Seconds, and the peak memory in bytes."""
    started_s = time.perf_counter()
    command = [*launcher, sys.executable, "-m", "envprof", "report", *map(str, words)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    return time.perf_counter() - started_s, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def ranks(scratch: Path) -> bool:
    real, seconds, passed = record(scratch).processes(), {}, True
    print("ranks  seconds  peak MB  summary MB  page MB  straggler")
    for size in SIZES:
        slow_rank = size * 5 // 7
        run, rounds = simulate(scratch / str(size) / "run", real, size, slow_rank), []
        for _ in range(ROUNDS):
            for old in (run.summary, run.report("html"), run.report("txt")):
                old.unlink(missing_ok=True)
            rounds.append(timed(run.path))
        seconds[size], peak_bytes = statistics.median(s for s, _ in rounds), max(b for _, b in rounds)
        first = read_summary(run.summary).findings[0]
        found = (first.id, first.rank, first.other_ranks) == ("straggler", slow_rank, [])
        found &= first.location is not None and first.location.function == "__getitem__"
        sizes_mb = [path.stat().st_size / 1e6 for path in (run.summary, run.report("html"))]
        print(
            f"{size:5}  {seconds[size]:7.2f}  {peak_bytes / 1e6:7.0f}  {sizes_mb[0]:10.1f}  "
            f"{sizes_mb[1]:7.2f}  rank {slow_rank} {'found' if found else 'MISSED'}"
        )
        passed &= found and seconds[size] < MAX_S and peak_bytes < MAX_BYTES
    growth, linear = seconds[SIZES[-1]] / seconds[SIZES[0]], SIZES[-1] / SIZES[0]
    print(f"{linear:.0f} times the ranks took {growth:.1f} times as long")
    return passed and growth <= linear


def traces(scratch: Path) -> bool:
    run = record(scratch, schedule={"active": 20})
    (folder := scratch / "traces").mkdir()
    source = max(run.path.glob("traces/from-step-*/*"), key=lambda path: path.stat().st_size)
    for number in range(16):
        shutil.copy(source, folder / f"{number}.json.gz")
    cores, outputs = sorted(os.sched_getaffinity(0)), []
    for chosen in (cores[:1], cores):
        outputs.append(output := scratch / f"{len(outputs)}.json")
        pinned = ("taskset", "-c", ",".join(map(str, chosen)))
        rounds = [
            timed(folder, "--format", "json", "--output", output, launcher=pinned) for _ in range(ROUNDS)
        ]
        print(f"16 traces, {len(chosen)} core(s): {statistics.median(s for s, _ in rounds):.2f} s")
    return outputs[0].read_bytes() == outputs[1].read_bytes()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", action="store_true")
    measure = traces if parser.parse_args().traces else ranks
    with tempfile.TemporaryDirectory(prefix="envprof-scale-") as scratch:
        passed = measure(Path(scratch))
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
