"""Whichever file of a run is damaged, and however, everything intact is still reported."""

import random
import shutil
from pathlib import Path

import pytest

from envprof.reader.load import load_summary
from envprof.report import html, text

STORED = Path(__file__).with_name("version-1")
VICTIM = "rank1-vm-12277"
FILES = sorted(
    str(file.relative_to(STORED))
    for file in STORED.rglob("*")
    if file.is_file() and file.parent.name != "rank0-vm-12276" and not file.name.startswith("rank0")
)


def overwritten(data, chance, fill):
    start = chance.randrange(len(data) or 1)
    length = min(chance.choice([1, 8, 300, 4096]), len(data) - start)
    return data[:start] + fill(length) + data[start + length :]


def other_digits(data, chance):
    return bytes(
        chance.choice(b"0123456789") if chr(b).isdigit() and chance.random() < 0.05 else b for b in data
    )


# These leave nothing that could pass for the file.
TOTAL = {
    "empty": lambda data, chance: b"",
    "zeroed": lambda data, chance: bytes(len(data)),
    "random": lambda data, chance: chance.randbytes(len(data)),
    "another shape": lambda data, chance: b'[{"a": [1]}, 2]\n',
}
PARTIAL = {
    "cut": lambda data, chance: data[: chance.randrange(len(data) or 1)],
    "a hole": lambda data, chance: overwritten(data, chance, bytes),
    "noise": lambda data, chance: overwritten(data, chance, chance.randbytes),
    "other digits": other_digits,
}


@pytest.fixture
def run(tmp_path):
    """Its victim was killed, and so saved no summary."""
    shutil.copytree(STORED, tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.parametrize("name", FILES)
def test_each_file_in_each_way(run, name):
    file, saved = run / name, run / "processes" / VICTIM / "summary.json"
    if file != saved:
        saved.unlink()
    intact, data = load_summary([run]), file.read_bytes()
    is_read = VICTIM in name and not name.endswith(".folded") and "startup" not in name
    for way, damage in {**TOTAL, **PARTIAL}.items():
        for seed in range(1 if way in TOTAL else 4):
            file.write_bytes(damage(data, random.Random(f"{name} {way} {seed}")))
            summary = load_summary([run])
            assert text.render(summary)
            assert html.render(summary)
            by_path = {process.path: process for process in summary.processes}
            assert (len(by_path), intact.processes[0] in summary.processes) == (2, True), (way, seed)
            if way in TOTAL:
                victim = by_path[intact.processes[1].path]
                named = [message for message in victim.messages if file.name in message.text]
                assert bool(named) == is_read, (way, victim.messages)
                assert victim.steps.count == (
                    0 if file.name == "steps.bin" else intact.processes[1].steps.count
                )


def test_the_rows_around_a_hole_in_the_step_log_are_kept(run):
    (run / "processes" / VICTIM / "summary.json").unlink()
    steps = load_summary([run]).processes[1].steps.count
    file = run / "processes" / VICTIM / "steps.bin"
    data, row_bytes = file.read_bytes(), 18 * 8
    file.write_bytes(bytes(20) + data[20 : -3 * row_bytes] + bytes(row_bytes) + data[-2 * row_bytes :])
    assert load_summary([run]).processes[1].steps.count == steps - 1
