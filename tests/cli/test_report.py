"""Tables, CSV and the `envprof report` command."""

import csv
import io
import json
import os
import pty
import subprocess
import sys

import pytest

from envprof.report.tables import tables
from tests.tracefile.builders import op, process, save, text, training_step


def table(got, key, **options):
    return next(each for each in tables(got, **options) if each.key == key)


def test_tables_go_by_device_time_when_there_is_any(tmp_path):
    got = process(tmp_path, training_step())
    operators = table(got, "operators", rows=2)
    assert ([row[0] for row in operators.rows], operators.omitted_rows) == (
        ["aten::mm", "nccl:all_reduce"],
        5,
    )
    assert table(got, "operators", sort="calls").rows[0][:2] == ("cudaLaunchKernel", 3)
    assert [row[1] for row in table(got, "kernels", sort="name").rows][:2] == ["bias", "gemm"]
    assert table(got, "operators", sort="flops").rows[0][-1] == 128


def test_tables_and_columns_with_no_data_are_left_out(tmp_path):
    (only,) = tables(process(tmp_path, [op("a", 0, 1), op("b", 1, 2)]))
    assert [column.key for column in only.columns] == ["name", "calls", "self_cpu_us", "total_cpu_us"]
    assert only.rows == [("b", 1, 2, 2), ("a", 1, 1, 1)]


def test_the_row_limit_comes_from_the_run(tmp_path):
    got = process(tmp_path, [op(f"op{index}", index, 1) for index in range(60)])
    assert [len(table(got, "operators", rows=rows).rows) for rows in (None, -1, 0)] == [50, 60, 0]
    got.options = {"row_limit": 7}
    assert len(table(got, "operators").rows) == 7


def report(*arguments):
    command = [sys.executable, "-c", "import sys, envprof.cli; sys.exit(envprof.cli.main())", "report"]
    return subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True)


def test_csv_keeps_formulas_as_text_and_says_what_is_missing(tmp_path):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", 'a,"b"\x1b[2J', "漢"]
    events = [op(name, 100 * index, 50 - index) for index, name in enumerate([*names, "cut"])]
    done = report(save(tmp_path, text(events)[:-30]), "--format", "csv")
    records = list(csv.DictReader(io.StringIO(done.stdout)))
    safe = ["'=1+1", "'+1", "'-1", "'@SUM(A1)", "' =1", "\\t=1", "\\r=1", 'a,"b"\\x1b[2J', "漢"]
    assert [record["name"] for record in records] == safe
    assert (records[0]["table"], records[0]["self_cpu_us"], records[0]["rank"]) == ("operators", "50.0", "")
    assert (done.returncode, "[trace-cut]" in done.stderr) == (0, True)


def test_sort_rows_and_output(tmp_path):
    output = tmp_path / "out.csv"
    options = ["--format", "csv", "--sort", "total-cpu", "--rows", "1", "--output", output]
    assert report(save(tmp_path, training_step()), *options).stdout == ""
    records = list(csv.DictReader(io.StringIO(output.read_text())))
    assert [each["name"] for each in records if each["table"] in ("operators", "kernels")] == [
        "aten::copy_",
        "gemm",
    ]


def test_text_is_the_default(tmp_path):
    done = report(save(tmp_path, training_step()))
    assert (done.returncode, "aten::mm" in done.stdout, "gemm" in done.stdout) == (0, True, True)


def test_json_needs_no_slow_import(tmp_path):
    code = "import sys, envprof.cli as c; c.main(); assert not {'torch', 'pydantic', 'rich'} & {*sys.modules}"
    path = save(tmp_path, training_step())
    output = subprocess.check_output([sys.executable, "-c", code, "report", path, "--format", "json"])
    assert json.loads(output)["processes"][0]["devices"][0]["busy_us"] == 90


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["notes.txt"], "notes.txt is not a trace"),
        (["absent.json"], "absent.json"),
        (["trace.json", "--sort", "speed"], "cannot sort by 'speed'"),
        (["trace.json", "--rows", "-2"], "--rows is -2"),
        (["trace.json", "--output", "./trace.json"], "is also an input"),
        (["trace.json", "--output", "absent/out.txt"], "there is no folder absent"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(tmp_path, arguments, cause, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path, b"to do", "notes.txt")
    trace = save(tmp_path, training_step())
    done = report(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
    assert trace.read_bytes() == text(training_step())


@pytest.mark.parametrize(("delay_s", "shown"), [(0, True), (60, False)])
def test_the_bar_shows_on_a_terminal_once_a_read_is_long(delay_s, shown):
    code = f"""
from envprof.cli.progress import progress_bar
with progress_bar("Reading", delay_s={delay_s}) as update:
    update and update(1, 4)
"""
    command, environment = [sys.executable, "-c", code], {**os.environ, "TERM": "xterm"}
    assert subprocess.run(command, capture_output=True, env=environment, check=True).stderr == b""
    reader, terminal = pty.openpty()
    with open(reader, "rb", buffering=0) as screen, open(terminal, "wb", buffering=0) as stderr:
        subprocess.run(command, stderr=stderr, env=environment, check=True)
        stderr.write(b"end")
        seen = b""
        while not seen.endswith(b"end"):
            seen += screen.read(4096)
    assert (b"25%" in seen) is shown
