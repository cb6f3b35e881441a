"""Checks `envprof tune` on live jobs. Run it alone: every figure depends on wall time.

    python benchmarks/tune.py [--cases FOLDER] [--repeat N] [--null-trials N] [CHECK ...]

radiance, keywords, lightning, transformers and ranks each have a fault. tune must pick its fix by itself, and
measure a gain within 20% of the hand-edited script's. It is interrupted once that trial has ended.
null tries a fix that does nothing, which may be called a gain once in 20 trials.
limit tunes a job with a 5 s start-up and 50 ms steps, with the defaults, in under three minutes.
The exit status is 1 if a check fails.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CASES = Path(__file__).resolve().parents[2] / "shared" / "cases" / "slow"
TUNE = [sys.executable, "-m", "envprof", "tune", "--yes", "--format", "json"]
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
TOLERANCE, LIMIT_S = 0.2, 180

# Like the cases, each job takes --fixed, and last prints how long its steps took.
DEEP = """
import sys, time, torch
from torch import nn
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
net = nn.Sequential(*(nn.Sequential(nn.Linear(128, 128), nn.LayerNorm(128), nn.GELU()) for _ in range(30)))
"""
LIGHTNING = f"""{DEEP}
import lightning

class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = net

    def training_step(self, batch, index):
        if index == 10:
            self.began = time.perf_counter()
        self.ended = time.perf_counter()
        return self.net(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-4, fused=FIXED or None)

loader = torch.utils.data.DataLoader(torch.randn(8 * 250, 128), 8)
trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", enable_progress_bar=False)
trainer.fit(module := Module(), loader)
print(module.ended - module.began)
"""
TRANSFORMERS = """
import sys, time, torch
from transformers import BertConfig, BertForSequenceClassification
from transformers import Trainer, TrainerCallback, TrainingArguments

class Clock(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step == 10:
            self.began = time.perf_counter()
        self.ended = time.perf_counter()

torch.manual_seed(0)
config = BertConfig(
    vocab_size=8000, hidden_size=128, num_hidden_layers=4, num_attention_heads=2, intermediate_size=512
)
optim = "adamw_torch_fused" if "--fixed" in sys.argv else "adamw_torch"
arguments = TrainingArguments(
    "out", max_steps=210, per_device_train_batch_size=2, optim=optim, use_cpu=True, disable_tqdm=True
)
data = [{"input_ids": torch.randint(8000, (8,)), "labels": index % 2} for index in range(500)]
model, clock = BertForSequenceClassification(config), Clock()
Trainer(model, arguments, train_dataset=data, callbacks=[clock]).train()
print(clock.ended - clock.began)
"""
RANKS = f"""{DEEP}
torch.distributed.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=FIXED or None)
for step in range(250):
    if step == 10:
        began = time.perf_counter()
    optimizer.zero_grad()
    model(torch.randn(8, 128)).square().mean().backward()
    optimizer.step()
if torch.distributed.get_rank() == 0:
    print(time.perf_counter() - began)
torch.distributed.destroy_process_group()
"""
# Without an optimizer of torch's it starts sooner. Anomaly detection is off already.
NULL = """
import torch
from torch import nn
model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256))
while True:
    model(torch.randn(128, 256)).square().mean().backward()
"""
# Many fixes are worth trying on it. It takes the batch size, and without one prints that for 50 ms.
LIMIT = """
import sys, time
began = time.perf_counter()
import torch
from torch import nn
blocks = [nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()) for _ in range(6)]
head = nn.Sequential(nn.Flatten(), nn.Linear(32 * 14 * 14, 256), nn.Linear(256, 10))
model = nn.Sequential(nn.Conv2d(3, 32, 3), *blocks, head)
optimizer = torch.optim.Adam(model.parameters(), 1e-4)

def train(steps, size):
    since = time.perf_counter()
    for _ in range(steps):
        optimizer.zero_grad()
        logits = model(torch.randn(size, 3, 16, 16))
        nn.functional.cross_entropy(logits, torch.randint(10, (size,))).backward()
        optimizer.step()
    return (time.perf_counter() - since) / steps

if sys.argv[1:]:
    time.sleep(max(5 - (time.perf_counter() - began), 0))
    train(10_000, int(sys.argv[1]))
else:
    size = 32
    for _ in range(4):
        size = max(round(size * 0.05 / train(8, size)), 2)
    print(size)
"""


def write(folder, source):
    (folder / "job.py").write_text(source)
    return "job.py"


def last_number(arguments, folder):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return float(done.stdout.split()[-1])


def tune(arguments, folder, *options, until=None):
    command = [*TUNE, *options, "--", sys.executable, *arguments]
    pipe, said = subprocess.PIPE, ""
    with subprocess.Popen(
        command, cwd=folder, stdout=pipe, stderr=pipe, text=True, preexec_fn=hear
    ) as process:
        for line in process.stderr:
            said += line
            if line.startswith(f"envprof: {until}: "):
                process.send_signal(signal.SIGINT)
        output = process.stdout.read()
    if not output:
        raise RuntimeError(said)
    return json.loads(output)


def hear():
    """A shell starts its background commands with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def describe(trial):
    span = "{:.2f}x ({:.2f}-{:.2f})".format(trial["speedup"], *trial["interval"]) if trial["speedup"] else ""
    parts = [f"{trial['fix']} {trial['verdict']} {span}".strip(), trial["results"], trial["reason"]]
    return ", ".join(filter(None, parts))


def check_gain(arguments, fix, folder, args):
    trial = next((each for each in tune(arguments, folder, until=fix)["trials"] if each["fix"] == fix), None)
    if trial is None:
        return False, f"{fix} was not tried"
    ratios = []
    for number in range(args.repeat):
        sides = [(), ("--fixed",)][:: -1 if number % 2 else 1]
        times = {side: last_number([*arguments, *side], folder) for side in sides}
        ratios.append(times[()] / times[("--fixed",)])
    by_hand = statistics.median(ratios)
    error = (trial["speedup"] or 1) / by_hand - 1
    passed = trial["verdict"] == "gain" and trial["results"] != "changed" and abs(error) <= TOLERANCE
    reference = f"by hand {by_hand:.2f}x ({min(ratios):.2f}-{max(ratios):.2f} in {len(ratios)} pairs)"
    return passed, f"{describe(trial)}; {reference}; off by {error:+.0%}"


def check_null(folder, args):
    script = write(folder, NULL)
    trials = [tune([script], folder, "--only", "anomaly-off")["trials"][0] for _ in range(args.null_trials)]
    if unmeasured := [trial for trial in trials if not trial["speedup"]]:
        return False, describe(unmeasured[0])
    gains, factors = sum(each["verdict"] == "gain" for each in trials), [each["speedup"] for each in trials]
    covered = sum(each["interval"][0] <= 1 <= each["interval"][1] for each in trials)
    text = f"{gains} gains in {len(trials)} trials; {min(factors):.2f}x to {max(factors):.2f}x"
    return gains <= len(trials) // 20, f"{text}; {covered} intervals hold 1"


def check_limit(folder, args):
    """The compiler's cache is empty, and a trial that the budget cuts short fails the check."""
    size = round(last_number([write(folder, LIMIT)], folder))
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
    began = time.monotonic()
    found = tune(["job.py", str(size)], folder)
    took, base = time.monotonic() - began, found["baseline"]
    text = f"{took:.0f} s for {base['step_us'] / 1e3:.0f} ms steps, {base['startup_us'] / 1e6:.1f} s start-up"
    is_whole = bool(found["trials"]) and not any(trial["reason"] for trial in found["trials"])
    return took < LIMIT_S and is_whole, "\n    ".join([text, *map(describe, found["trials"])])


def case(name, fix):
    return lambda folder, args: check_gain([str(args.cases.resolve() / name)], fix, folder, args)


def unfused(source, *launcher):
    return lambda folder, args: check_gain(
        [*launcher, write(folder, source)], "fused-optimizer", folder, args
    )


CHECKS = {
    "radiance": case("radiance_fit.py", "anomaly-off"),
    "keywords": case("keyword_spotter.py", "persistent-workers"),
    "lightning": unfused(LIGHTNING),
    "transformers": unfused(TRANSFORMERS),
    "ranks": unfused(RANKS, *TORCHRUN),
    "null": check_null,
    "limit": check_limit,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"by default all: {', '.join(CHECKS)}")
    parser.add_argument("--cases", type=Path, default=CASES, help="holds radiance_fit and keyword_spotter")
    parser.add_argument("--repeat", type=int, default=3, help="pairs of runs of the hand-edited script")
    parser.add_argument("--null-trials", type=int, default=20)
    args = parser.parse_args()
    if unknown := set(args.checks) - set(CHECKS):
        parser.error(f"no such check: {', '.join(sorted(unknown))}")
    failed = False
    for name in args.checks or CHECKS:
        with tempfile.TemporaryDirectory() as folder:
            began = time.monotonic()
            passed, text = CHECKS[name](Path(folder), args)
        print(f"{'ok  ' if passed else 'FAIL'} {name} ({time.monotonic() - began:.0f} s): {text}", flush=True)
        failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
